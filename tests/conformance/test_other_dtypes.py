"""Times, float8, fixed-length bytes, and the fields of records that a kernel only moves."""

import itertools
import pickle

import ml_dtypes
import numpy as np
import pytest

import lanewise as lw
from conformance.oracle import check_kernel, quietly
from conformance.sources import define

pytestmark = pytest.mark.usefixtures("device")

E4M3, E5M2 = ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2
FLOAT8 = [getattr(ml_dtypes, name) for name in dir(ml_dtypes) if name.startswith("float8_")]
COMPARISONS = [f"a {sign} b" for sign in ("==", "!=", "<", "<=", ">", ">=")]
COUNTS = [0, 1, -1, 7, -7, 59, 365, -366, 11_016, 19_782, -25_508, -(2**63)]


def assert_same(actual, expected, text=""):
    assert actual.dtype == expected.dtype, text
    if actual.dtype.type in FLOAT8:
        actual, expected = actual.astype(np.float32), expected.astype(np.float32)
        assert (np.signbit(actual) == np.signbit(expected))[actual == 0].all(), text
    np.testing.assert_array_equal(actual, expected, text)


def check(expressions, **operands):
    """Each expression has NumPy's dtype and value, for every combination of the operands."""
    indices = np.array([*itertools.product(*[range(len(x)) for x in operands.values()])]).T
    columns = tuple(x[at] for x, at in zip(operands.values(), indices, strict=True))
    lines = ["def f(columns, outs, kinds):", "i = lw.index()"]
    lines += [f"{name} = columns[{n}][i]" for n, name in enumerate(operands)]
    for n, text in enumerate(expressions):
        lines += [f"outs[{n}][i] = value = {text}"]
        lines += [f"kinds[{n}] = getattr(value, 'dtype', outs[{n}].dtype) == outs[{n}].dtype"]
    program = define("\n    ".join(lines), E4M3=E4M3, E5M2=E5M2)
    rows = [dict(zip(operands, row, strict=True)) for row in zip(*columns, strict=True)]
    with quietly():
        expected = [np.array([eval(x, vars(program) | row) for row in rows]) for x in expressions]
    outs, kinds = tuple(map(np.zeros_like, expected)), np.zeros(len(expressions), bool)
    lw.kernel(program.f).over(len(rows))(columns, outs, kinds)
    for text, actual, wanted, kind in zip(expressions, outs, expected, kinds, strict=True):
        assert_same(actual, wanted, text)
        assert kind or wanted.dtype.kind == "S", text


def times(dtype):
    return np.array(COUNTS).view(dtype)


@pytest.mark.parametrize("units", [("s", "s"), ("D", "ms"), ("15m", "2h"), ("Y", "M")])
def test_timedeltas(units):
    functions = [f"np.{name}(a, b)" for name in ("minimum", "maximum", "fmin", "fmax")]
    expressions = ["a + b", "a - b", "a // b", "a % b", "divmod(a, b)[1]", "-a", "abs(a)", "+a"]
    expressions += ["np.isnat(a)", "np.isfinite(a)", "bool(a)", "a > 0", "a + 2", "np.sign(a)"]
    expressions += ["np.where(a > b, a, b)", "a.astype(np.int64)", "a.view(np.int64)"]
    a, b = (times(f"m8[{unit}]") for unit in units)
    check([*COMPARISONS, *functions, *expressions], a=a, b=b)


def test_timedeltas_with_numbers():
    operands = {"a": times("m8[s]"), "n": np.int32([0, 1, -2, 3])}
    casts = ["np.timedelta64(n, 'h')", "n.astype('m8[D]')", "np.int64(n).view('M8[s]')"]
    check(["a * n", "n * a", "a / n", "a // n", "a - n", "a * 3", "a // 2", *casts], **operands)


def test_timedeltas_with_floats():
    operands = {"a": times("m8[s]"), "x": np.array([0, -1.5, 0.3, np.inf, np.nan])}
    quotients = ["a / np.timedelta64(2, 'ms')", "np.timedelta64(1, 'h') / a"]
    check(["a * x", "a / x", "a // x", "x.astype('m8[s]')", "a * 0.5", *quotients], **operands)


@pytest.mark.parametrize("units", [("D", "D"), ("s", "h"), ("M", "D"), ("Y", "W")])
def test_datetimes(units):
    a, b = (times(f"M8[{unit}]") for unit in units)
    expressions = ["a - b", "a + 1", "a + np.timedelta64(36, 'h')", "np.maximum(a, b)"]
    expressions += [
        "np.clip(a, b, np.datetime64('2000-01'))",
        "a >= np.datetime64('2000-02-29')",
        "a == np.datetime64('NaT')",
    ]
    check([*COMPARISONS, *expressions], a=a, b=b)


@pytest.mark.parametrize("kind", "Mm")
def test_every_unit_converts_to_every_other(kind):
    units = "Y", "3M", "M", "W", "D", "6h", "s", "us"
    counts = np.random.default_rng(0).integers(-(10**5), 10**5, 200)
    for unit in units:
        a = np.array([*COUNTS, *counts]).view(f"{kind}8[{unit}]")
        if (kind, unit) != ("m", "Y"):
            a = a[np.isnat(a) | (abs(a.view(np.int64)) < 30_000)]
        check([f"a.astype('{kind}8[{to}]')" for to in units[:-1]], a=a)


def test_each_day_of_four_centuries_has_its_month():
    days = np.arange(-80_000, 80_000).view("M8[D]")
    months = lw.empty(len(days), "M8[M]")
    months[...] = lw.asarray(days)
    assert_same(months.numpy(), days.astype("M8[M]"))


def test_times_go_round_loops_and_are_arguments_and_globals():
    limit = np.timedelta64(1, "m")

    @lw.kernel
    def gaps(stamps, since, out, last):
        total, latest = 0, np.datetime64("NaT")
        for k in range(1, len(stamps)):
            if stamps[k] > since and (gap := stamps[k] - stamps[k - 1]) < limit:
                total += gap
                latest = stamps[k]
        out[0] += total
        last[0], last[1], last[2] = latest, max(stamps), "2001-02-03"

    stamps = np.array([0, 10, 30, 200, 245, 900], "M8[s]")
    for since, total in [((15, "s"), 65), ((15, "ms"), 75), ((1, "m"), 45)] * 2:
        out, last = lw.zeros(1, "m8[ms]"), lw.zeros(3, "M8[s]")
        gaps.over(500)(lw.asarray(stamps), np.datetime64(*since), out, last)
        assert out[0] == np.timedelta64(500 * total, "s")
        assert_same(last.numpy(), np.array([stamps[4], stamps[5], "2001-02-03"], "M8[s]"))


@pytest.mark.parametrize("kind", FLOAT8)
def test_every_float8_is_read_and_every_float_is_rounded(kind):
    codes = np.arange(256, dtype=np.uint8).view(kind)
    check(["a.astype(np.float32)", "np.float32(a)", "a.view(np.uint8)", "bool(a)"], a=codes)
    if float(ml_dtypes.finfo(kind).min) < 0:
        values = np.unique(codes.astype(np.float32))
        ties = values[:-1] / 2 + values[1:] / 2
        near = [np.nextafter(ties, np.float32(end)) for end in (-np.inf, np.inf)]
        ends = float(ml_dtypes.finfo(kind).max) * np.linspace(-1.2, 1.2, 241)
        x = np.float32([*values, *ties, *np.ravel(near), *ends, 1e38, -np.inf, 1e-45, -0.0])
        check([f"x.astype('{kind.__name__}')"], x=x)


@pytest.mark.parametrize("kind", [E4M3, E5M2, ml_dtypes.float8_e4m3fnuz])
def test_float8_arithmetic(kind):
    a = np.float32([0, 0.3, -1.5, 2, 13, -200, 0.004, np.nan]).astype(kind)
    expressions = [
        "a + b",
        "a - b",
        "a * b",
        "a / b",
        "-a",
        "abs(a)",
        "a * 0.3",
        "3 - a",
        "a == 0.3",
    ]
    expressions += ["a * np.float32(b)", "a + E5M2(np.float32(b))", "np.sqrt(a)", "np.isnan(a)"]
    expressions += ["np.maximum(a, b)", "max(a, b)", "np.where(a < 1, a, b)", "a * b + a"]
    check([*COMPARISONS, *expressions], a=a, b=a)


def test_updates_of_float8_are_not_lost():
    @lw.kernel
    def count(totals, step):
        totals[lw.index() % len(totals)] += step

    totals = np.zeros(100, E4M3)
    count.over(1200)(totals, E4M3(1))
    assert totals.astype(np.float32).tolist() == [12] * 100


def test_bytes():
    a = np.array([b"", b"a", b"ab", b"a\0b", b"abcd", b"b", b"\xffa", b"ab" * 4, b"ab" * 5])
    expressions = ["len(a)", "bool(a)", "a == b'ab'", "b'abcde' > a", "a == b'a\\0'", "sum(a)"]
    expressions += ["a.startswith(b)", "a.endswith((b, b'cd'))", "b in a", "98 in a", "a[:2] == b"]
    expressions += ["a[-1] * 256 if a else -1", "a[::-1]", "a[len(b) :]", "a[:2] == b'a\\0'"]
    expressions += ["max(a, b)", "b'yes' if a else b'no'", "a in (b'a', b'b')"]
    check([*COMPARISONS, *expressions], a=a, b=a.astype("S9"))


def test_bytes_are_cut_or_padded_when_stored_and_compared_with_an_argument():
    @lw.kernel
    def rename(names, key, new, short):
        i = lw.index()
        short[i] = names[i]
        if names[i] == key:
            names[i] = new

    for key, new in [(b"ab", b"vwxyz"), (b"", b"q"), (b"abcde", b""), (np.bytes_(b"abcd"), "s")]:
        names, short = np.array([b"", b"ab", b"abcd"]), np.full(3, b"??")
        expected = np.where(names == key, np.array(new, "S4"), names)
        rename.over(3)(names, key, new, short)
        assert_same(names, expected)
        assert short.tolist() == [b"", b"ab", b"ab"]


@pytest.mark.parametrize("length", [3, 70])
def test_rows_take_elementwise_operations(length):
    def f(stamps, weights, names, gaps, totals):
        i = lw.index()
        gaps[i] = (stamps[i] - stamps[0, 1]) * 2
        totals[i, 0] = (stamps[i] > np.datetime64("1970-01-20")).sum() + np.isnat(gaps[i]).sum()
        totals[i, 1] = (weights[i].astype(np.float32) * 3).sum() + (names[i] == b"7").sum()
        weights[i] = np.where(weights[i] > 4, weights[i] * 0.3, -weights[i]) + E5M2(1)
        first = stamps[i, :2].copy()
        stamps[i, 2] = (first + np.timedelta64(36, "h"))[0]
        gaps[i] += gaps[i] // 3

    counts = np.arange(3 * length).reshape(3, length) % 23
    stamps = np.where(counts == 5, np.datetime64("NaT"), counts.astype("M8[D]"))
    given = stamps, counts.astype(E4M3), counts.astype("S2"), counts.astype("m8[h]")
    check_kernel(f, 3, *given, np.zeros((3, 2), np.float32))


SAMPLES = [
    np.array(["2020-02-29T12:00", "NaT", "1969-12-31T23:59"], "M8[m]"),
    np.array([90, "NaT", -1], "m8[s]"),
    np.array([b"abc", b"", b"a\0b"]),
    np.float32([0.5, -3, 448]).astype(E4M3),
    np.float32([0.5, -3, np.inf]).astype(E5M2),
]


@pytest.mark.parametrize("values", SAMPLES, ids=lambda values: str(values.dtype))
def test_arrays_copy_fill_pickle_and_print(values, any_device, capsys):
    @lw.kernel
    def show(x):
        print(x[0], f"{x[1]}", repr(x[2]) if x.dtype.kind != "S" else len(x[2]))

    x = lw.asarray(values)
    assert_same(pickle.loads(pickle.dumps(x))[::-1].copy().numpy(), values[::-1])
    assert_same(lw.full((2, 3), values[2])[:, ::2].numpy(), np.full((2, 2), values[2]))
    assert_same(lw.zeros_like(x).numpy(), np.zeros_like(values))
    assert_same(lw.Buffer(values).numpy(), values)
    assert str(x) == str(values) and x[0] == values[0]
    show.over(1)(x)
    lw.synchronize()
    last = repr(values[2]) if values.dtype.kind != "S" else 3
    assert capsys.readouterr().out == f"{values[0]!s} {values[1]} {last}\n"
    x[1::-1] = x[1:]
    assert_same(x.numpy(), values[[2, 1, 2]])


@pytest.mark.parametrize(
    ("sample", "dtype"),
    [(0, "M8[D]"), (0, "i8"), (1, "m8[ms]"), (2, "S2"), (3, "f4"), (3, E5M2), (4, "f2"), (3, "i4")],
)
def test_arrays_convert(sample, dtype):
    values = SAMPLES[sample]
    assert_same(lw.asarray(lw.asarray(values), dtype).numpy(), values.astype(dtype))


def test_in_place_operators_and_dtypes_that_the_values_complete():
    stamps, weights = lw.asarray(["2020-02-28", "NaT"], "datetime64"), lw.asarray(SAMPLES[3])
    stamps += np.timedelta64(2, "D")
    stamps -= lw.asarray([1, 1])
    weights *= 0.3
    assert_same(stamps.numpy(), np.array(["2020-02-29", "NaT"], "M8[D]"))
    assert_same(weights.numpy(), (SAMPLES[3] * 0.3).astype(E4M3))
    assert lw.asarray(["ab", "c"], "S").dtype == "S2"


def test_dlpack_shares_float8_and_refuses_the_rest():
    class Producer:
        array = lw.asarray(SAMPLES[4])
        __dlpack__, __dlpack_device__ = array.__dlpack__, array.__dlpack_device__

    assert_same(lw.from_dlpack(Producer()).numpy(), SAMPLES[4])
    for values in SAMPLES[:3]:
        with pytest.raises(BufferError, match="DLPack has no"):
            lw.asarray(values).__dlpack__()


def test_a_record_s_other_fields_may_have_any_dtype(any_device):
    @lw.kernel
    def swap_and_scale(rows):
        rows[0], rows[1] = rows[1].copy(), rows[0].copy()
        rows[0].x *= 2

    @lw.kernel
    def scale(rows):
        rows[lw.index()]["x"] *= 2

    fields = [("name", "U3"), ("x", "f4"), ("big", ">i4"), ("long", np.longdouble), ("at", "M8[D]")]
    rows = np.array([("é", 1, 2, 3, "2020-01-01"), ("xyz", 4, 5, 6, "NaT")], fields)
    x = lw.asarray(rows)
    swap_and_scale.over(1)(x)
    rows["x"][1] *= 2
    assert x.numpy().tolist() == rows[::-1].tolist()

    rows = np.array([([1], 1), ({}, 2)], [("tag", object), ("x", "f4")])
    scale.over(2)(rows)
    assert rows.tolist() == [([1], 2), ({}, 4)]
    with pytest.raises(lw.CompileError, match="'tag', of Python's objects"):
        swap_and_scale.over(1)(rows)
    with pytest.raises(TypeError, match="Python's objects"):
        lw.asarray(rows)


@pytest.mark.parametrize(
    ("statement", "problem"),
    [
        ("r.at + r.at", r"add doesn't take datetime64\[D\] and datetime64"),
        ("r.at + np.timedelta64(1, 'M')", "timedelta64"),
        ("r.x = r.at", r"(?s)not datetime64\[D\].*Its \.astype"),
        ("r.at = r.x", r"float32 can't become datetime64\[D\]"),
        ("r.at.astype('M8[as]')", "above an int64"),
        ("r.name == 'a'", "== doesn't work on <U3"),
        ("r.code == 'a'", r"== doesn't work on \|S2 and str"),
        ("r.code += b'a'", r"\+ doesn't work on \|S2"),
        ("r.big + 1", "doesn't work on >i4"),
        ("r.scale = r.x", "can't round to it"),
        ("r.code.startswith(b'a', 1)", r"startswith\(\) in a kernel: too many"),
        ("lw.atomic.add(rows['at'], 0, 1)", r"datetime64\[D\]"),
    ],
)
def test_what_has_no_meaning_is_a_clear_error(statement, problem):
    fields = {"x": "f4", "at": "M8[D]", "name": "U3", "code": "S2", "big": ">i4"}
    rows = np.zeros(1, [*fields.items(), ("scale", ml_dtypes.float8_e8m0fnu)])
    f = define(f"def f(rows):\n    r = rows[0]\n    {statement}").f
    with pytest.raises(lw.CompileError, match=problem):
        lw.kernel(f).over(1)(rows)
