"""Kernels at and beyond the limits, and those whose helpers can't all be inlined."""

import traceback

import numpy as np
import pytest

import lanewise as lw
from conformance.sources import define


def diamonds(depth):
    """Each helper calls the next in two places, so there are `2**depth` paths."""
    source = "def level0(x, i, v):\n    return v * 0.5 + x[i + int(v < 0) * 1000], i % 3 == 0\n"
    for k in range(1, depth + 1):
        source += (
            f"def level{k}(x, i, v):\n"
            f"    if i >> {k % 5} & 1:\n"
            f"        return level{k - 1}(x, i, v + 1)\n"
            f"    total, flag = level{k - 1}(x, i, v * 0.75)\n"
            f"    return total - {k}, not flag\n"
        )
    return define(
        source + "def kernel(x, y, flags):\n"
        "    i = lw.global_id()\n"
        f"    y[i], flags[i] = level{depth}(x, i, x[i])\n"
    )


def frames(error):
    entries = traceback.extract_tb(error.__traceback__)
    return [(entry.name, entry.lineno) for entry in entries if entry.name.startswith("level")]


def test_paths_through_helpers_do_not_multiply_the_code(device):
    module = diamonds(24)
    kernel, x = lw.kernel(module.kernel), np.arange(50.0)
    y, flags = np.zeros(50), np.zeros(50, bool)
    kernel[1, 50](x, y, flags)
    expected = [module.level24(x, i, x[i]) for i in range(50)]
    np.testing.assert_allclose(y, [value for value, _ in expected], rtol=1e-12)
    assert flags.tolist() == [flag for _, flag in expected]

    x[21] = -1e9
    with pytest.raises(IndexError) as python:
        module.level24(x, 21, x[21])
    y[:] = 7
    with pytest.raises(IndexError, match=r"index 1021 .* \(work-item 21 of kernel\)") as ours:
        kernel[1, 50](x, y, flags)
    assert frames(ours.value) == frames(python.value)
    assert np.flatnonzero(y == 7).tolist() == [21]


def test_a_helper_that_writes_or_has_its_own_array_is_right_however_often_it_is_called(device):
    steps = "".join(f"    row[{k % 4}] += row[{(k + 1) % 4}] * {k} % 7\n" for k in range(12))
    module = define(
        f"def mix(row):\n{steps}"
        f"def copied(source):\n    row = lw.private(4, np.int64)\n    row[:] = source\n{steps}"
        "    return row\n"
        "def body(row):\n" + "    mix(row)\n" * 12 + "    rows = [copied(row) for _ in range(8)]\n"
        "    for k, own in enumerate(rows):\n        mix(own)\n        row[k % 4] += own[k % 4]\n"
    )
    x = np.random.default_rng(0).integers(0, 100, (37, 4))
    expected = x.copy()
    for row in expected:
        module.body(row)
    lw.kernel(lambda x: module.body(x[lw.index()])).over(37)(x)
    np.testing.assert_array_equal(x, expected)


@pytest.mark.parametrize("length", [40, 39])
def test_a_launch_that_fails_its_one_test_still_checks_each_index(device, length):
    @lw.kernel
    def totals(x, weights, out):
        i = lw.index()
        for k in range(x.shape[1]):
            out[i] += x[i, k] * weights[k]

    x, weights, out = np.ones((5, 40)), np.ones(length), np.zeros(5)
    if length < 40:
        with pytest.raises(IndexError, match=r"index 39 .* 5 in all"):
            totals.over(5)(x, weights, out)
    else:
        totals.over(5)(x, weights, out)
    assert out.tolist() == [length] * 5


def test_long_chains_compile(device):
    cases = "".join(f"    elif n == {k}:\n        return {k * k}\n" for k in range(1, 300))
    module = define(
        f"def square(n):\n    if n == 0:\n        return 0\n{cases}"
        f"    return {' + '.join(['n'] * 400)}\n"
    )
    x = np.arange(0, 310, 7)
    expected = [module.square(n) for n in x]
    lw.kernel(lambda x: x[lw.index() :][:1].fill(module.square(x[lw.index()]))).over(len(x))(x)
    assert x.tolist() == expected


def chain(count, body):
    helpers = [f"def h{k}(x):\n    {body.format(f'h{k + 1}(x)')}\n" for k in range(count)]
    return "".join(helpers) + f"def h{count}(x):\n    return 1\ndef kernel(x):\n    h0(x)\n"


def kernel_of(*lines):
    return "def kernel(x):\n" + "".join(f"    {line}\n" for line in lines)


@pytest.mark.parametrize(
    ("source", "limit"),
    [
        (chain(600, "return {}"), "1000"),
        (chain(70, "for _ in x: {}"), "64"),
        (kernel_of("lw.private(2**14 + 1, np.float32)"), "65,536"),
        (kernel_of("lw.shared(2**12, np.float64)", "lw.shared(2**12, np.float64)"), "49,152"),
        (kernel_of("x[0] = 2**5000 % 7"), "4096 bits"),
        (kernel_of("x[0] = BIG[0]") + "BIG = (1, 0.5) * 5000", "8,192"),
        (kernel_of("raise ValueError((x[0],) * 200)"), "160"),
        (kernel_of("x[0] = len((1, 2) * 10**9)"), "500,000"),
    ],
    ids=["calls", "loops", "private", "shared", "integer", "table", "message", "tuple"],
)
def test_past_a_limit_the_error_names_it(source, limit):
    with pytest.raises(lw.CompileError, match=f"limit of {limit}|limit is {limit}") as caught:
        lw.kernel(define(source).kernel).compile(np.zeros(3), target="sm_90")
    assert ", line " in str(caught.value)
    files = [entry.filename for entry in traceback.extract_tb(caught.value.__traceback__)]
    assert not any("lanewise/compiler/frontend" in name for name in files)


def test_too_many_argument_bytes_are_an_error():
    @lw.kernel
    def total(x, values):
        x[0] = sum(values)

    with pytest.raises(lw.CompileError, match="limit of 32,000"):
        total.compile(np.zeros(1), tuple(np.arange(4001.0)), target="sm_90")


@pytest.mark.parametrize(
    "leaf", ["return v * 0.5 + x[i]", "own = lw.private(2, float); own[:] = v; return own[i % 2]"]
)
def test_nested_functions_and_private_arrays_do_not_multiply_the_code(device, leaf):
    levels = [
        f"def level{k}(v): return level{k - 1}(v + x[i]) if i >> {k % 5} & 1 else level{k - 1}(-v)"
        for k in range(1, 21)
    ]
    lines = f"def level0(v): {leaf}", *levels, "return level20(x[i])"
    module = define("def body(x, i):\n" + "".join(f"    {line}\n" for line in lines))
    x, y = np.arange(40.0), np.zeros(40)

    @lw.kernel
    def each(x, y):
        y[lw.index()] = module.body(x, lw.index())

    each.over(40)(x, y)
    assert y.tolist() == [module.body(x, i) for i in range(40)]


def test_a_hundred_barriers_in_a_row(device):
    iteration = "tile[i] = v", "lw.barrier()", "v += tile[(i + 1) % 8] % 5", "lw.barrier()"
    start = "i = lw.local_id(); tile = lw.shared(8, np.int64); v = x[i]"
    x = expected = np.arange(8)
    for _ in range(60):
        expected = expected + np.roll(expected, -1) % 5
    lw.kernel(define(kernel_of(start, *iteration * 60, "x[i] = v")).kernel)[1, 8](x)
    assert x.tolist() == expected.tolist()
