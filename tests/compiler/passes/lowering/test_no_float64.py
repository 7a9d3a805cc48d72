"""The language on a device with no float64. The CPU stands in for one, so that results show."""

import math

import numpy as np
import pytest

import lanewise as lw
from conformance.sources import define
from lanewise.compiler.targets.cpu import Cpu

WIDE = np.float64(0.1)
WIDE_TABLE = np.array([0.1, 0.2])
NUMBERS = (
    0.1,
    -1e-40,
    1e-46,
    7.1e-46,
    3.4028235e38,
    3.4028236e38,
    -math.inf,
    math.nan,
    -0.0,
    1e300,
)
RECORD = np.dtype([("wide", "f8"), ("narrow", "f4")])


@pytest.fixture(autouse=True)
def cpu_without_float64(monkeypatch):
    monkeypatch.setattr(Cpu, "has_float64", False)
    with lw.device("cpu"):
        yield


def run(function, size, *arguments):
    kernel = lw.kernel(function)
    assert "double" not in kernel.over(size).compile(*arguments, target="spirv-nofp64").llvm
    kernel.over(size)(*arguments)
    lw.synchronize()


def test_a_python_float_has_32_bits():
    def sums(c, z, counts, out):
        total = 0.0
        for _ in range(counts[0]):
            total += c
        out[:] = total, (c + 1e8) - 1e8, counts[0] / counts[1], (z * z).real, np.sqrt(counts[0])

    out = np.zeros(5, np.float32)
    run(sums, 1, 0.1, 2 + 3j, np.int32([10_000, 3]), out)
    total = np.cumsum(np.full(10_000, 0.1, np.float32))[-1]
    np.testing.assert_array_equal(out, np.float32([total, 0, 10_000 / 3, -5, 100]))


@pytest.mark.parametrize(
    ("function", "argument", "named"),
    [
        (lambda x: x.fill(1), np.zeros(1), "an element of float64"),
        (lambda x: x.fill(x[0]), np.zeros(1, complex), "an element of complex128"),
        (lambda x: lw.atomic.store(x, 0, 1), np.zeros(1), "an element of float64"),
        (lambda x: x["wide"].fill(1), np.zeros(1, RECORD), "an element of float64"),
        (lambda x: None, np.float64(1), "an argument of float64"),
        (lambda x: x.fill(np.float64(x[0])), np.zeros(1, "f4"), "a cast to float64"),
        (lambda x: x.fill(x[0].view("f8")), np.zeros(1, "i8"), "a bit cast to float64"),
        (lambda x: x.fill(WIDE), np.zeros(1, "f4"), "a constant of float64"),
        (lambda x: x.fill(WIDE_TABLE[x[0]]), np.zeros(1, "i4"), "an element of float64"),
        (lambda x: lw.private(2, float).fill(1), 0, "an element of float64"),
        (lambda x: x.fill(lw.random.normal(1, 2, "f8")), np.zeros(1, "f4"), "a cast to float64"),
    ],
)
def test_an_explicit_float64_is_refused(function, argument, named):
    with pytest.raises(lw.CompileError, match=f"no float64, so .* {named}\n  File") as caught:
        lw.kernel(function).over(1).compile(argument, target="spirv-nofp64")
    assert isinstance(caught.value, TypeError)


def test_a_record_s_other_fields_can_be_used():
    records = np.zeros(3, RECORD)
    run(lambda x: x["narrow"].fill(0.5), 1, records)
    assert records.tolist() == [(0, 0.5)] * 3


def test_a_table_of_python_floats_is_rounded_as_numpy_rounds():
    rng = np.random.default_rng(0)
    ties = [(1 + (2 * k + 1) * 2.0**-24) * 2.0**e for k in (0, 1) for e in (-127, -126, 0)]
    drawn = rng.uniform(-2, 2, 200) * 2.0 ** rng.integers(-152, 129, 200)
    table = (*NUMBERS, *ties, 2.0**-150, 3 * 2.0**-150, *drawn.tolist())

    def look_up(out):
        out[lw.index()] = table[lw.index()]

    out = np.zeros(len(table), np.float32)
    run(look_up, len(table), out)
    with np.errstate(over="ignore"):
        assert out.tobytes() == np.float32(table).tobytes()


def test_a_python_float_leaves_the_kernel_as_a_float64():
    def bits(x, out):
        out[lw.index()] = lw.bitcast(float(x[lw.index()]), np.int64)

    x = np.float32([*NUMBERS[:5], *NUMBERS[6:9], 2.0**-149, 2.0**-126, 2.0**-127])
    out = np.zeros(x.size, np.int64)
    run(bits, x.size, x, out)
    assert out.tobytes() == x.astype(np.float64).tobytes()

    def complain(c):
        raise ValueError(f"{c * 2} and {complex(c, -c)}")

    with pytest.raises(ValueError, match=r"2\.5 and \(1\.25-1\.25j\)"):
        run(complain, 1, 1.25)


def test_what_depends_on_a_float_s_precision():
    def each(n, x, roots, out):
        i = lw.index()
        roots[i] = math.isqrt(int(n[i]))
        f = float(x[i])
        out[i] = math.ulp(f), np.nan_to_num(f * math.inf), int(n[i]) == 2.0**24, np.signbit(-f)

    n = [
        0,
        2**24 + 1,
        2**24,
        2**63 - 1,
        *(k * k - d for k in (3037000499, 94906267) for d in (0, 1)),
    ]
    roots, out = np.zeros(len(n), np.int64), np.zeros((len(n), 4), np.float32)
    run(each, len(n), np.array(n), np.ones(len(n), np.float32), roots, out)
    assert roots.tolist() == list(map(math.isqrt, n))
    info = np.finfo(np.float32)
    assert out.tolist() == [[info.eps, info.max, k == 2**24, 1] for k in n]


def test_a_helper_that_is_not_inlined_takes_gives_and_reports_python_floats():
    module = define(
        "def series(x, c):\n    assert x < 1e6, x\n"
        + "    x = x * 0.5 + c\n" * 30
        + "    return x\ndef many(c, out):\n"
        + "".join(f"    out[{k}] = series(c * {k}, c / 4)\n" for k in range(12))
    )
    out = np.zeros(12, np.float32)
    assert "@helper" in lw.kernel(module.many).compile(0.5, out, target="spirv-nofp64").llvm
    run(module.many, 1, 0.5, out)
    np.testing.assert_allclose(out, 0.25, rtol=1e-6)
    with pytest.raises(AssertionError, match=r"^1250000\.0"):
        run(module.many, 1, 1.25e6, out)
