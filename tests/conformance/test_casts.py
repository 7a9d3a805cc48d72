"""Conversions between types of numbers: calls, `astype`, stores and bit casts."""

import numpy as np
import pytest

import lanewise as lw
from conformance.departures import cast
from conformance.oracle import assert_same, check_expressions, check_kernel, quietly
from conformance.sources import define
from conformance.values import FLOATS, INTEGERS, STRONG, TYPES, edges, letter, name

pytestmark = pytest.mark.usefixtures("device")


def targets(source, kinds):
    """A complex number converts only to complex ones, and to bool."""
    return [kind for kind in kinds if letter(source) != "c" or letter(kind) in "bc"]


def samples(kind):
    beyond = [127.9, 128, -128.9, -0.9, 256, 65519.9, 65520, 2.0**31, 2.0**32, 2.0**63, 2.0**64]
    with quietly():
        return edges(kind) + ([kind(x) for x in beyond] if letter(kind) == "f" else [])


@pytest.mark.parametrize("source", TYPES, ids=name)
def test_calling_a_type(source):
    names = {name(kind).replace("-", "_"): kind for kind in targets(source, TYPES)}
    expressions = {
        f"{key}(a)": f"{key}(a)" if letter(kind) in "iu" else f"cast({key}, a)"
        for key, kind in names.items()
    }
    check_expressions(expressions, {"a": samples(source)}, names={**names, "cast": cast})


@pytest.mark.parametrize("source", [np.int64, np.uint8, np.float32, np.float64], ids=name)
def test_one_array_is_assigned_to_another_as_astype_converts(source):
    @lw.kernel
    def store(x, outputs):
        i = lw.index()
        for out in outputs:
            out[i : i + 1] = x[i : i + 1]

    values = samples(source)
    outputs = tuple(np.zeros(len(values), kind) for kind in STRONG)
    store.over(len(values))(np.array(values), outputs)
    for kind, out in zip(STRONG, outputs, strict=True):
        with quietly():
            assert_same(out, np.array([cast(kind, value) for value in values], kind))


def in_element(kind, value):
    element = lw.private(1, kind)
    element[0] = value
    return element[0]


def in_numpy_s_element(kind, value):
    element = np.zeros(1, kind)
    element[0] = value
    is_undefined = letter(kind) == "u" and isinstance(value, np.floating)
    return cast(kind, value) if is_undefined else element[0]


@pytest.mark.parametrize(
    "source", [int, float, np.int8, np.int64, np.uint32, np.uint64, np.float32], ids=name
)
def test_a_store_raises_where_numpy_s_does_and_else_wraps(source):
    expressions = {
        f"in_element(np.{name(kind)}, a)": f"in_numpy_s_element(np.{name(kind)}, a)"
        for kind in INTEGERS
    }
    names = {"in_element": in_element, "in_numpy_s_element": in_numpy_s_element}
    check_expressions(expressions, {"a": samples(source)}, names=names)


@pytest.mark.parametrize("kind", INTEGERS, ids=name)
def test_astype_wraps_a_float_wherever_numpy_defines_that(kind):
    values = np.float32([300.5, -1.5, 70000, -70000, 2e9])
    results = np.zeros(len(values), kind)

    @lw.kernel
    def convert(x, out):
        out[lw.index()] = x[lw.index()].astype(out.dtype)

    convert.over(len(values))(values, results)
    assert_same(results, values.astype(np.int64).astype(kind))


def test_a_nan_is_counted_in_no_bin():
    @lw.kernel
    def count(x, counts):
        counts[int(x[lw.index()] * 4)] += 1

    counts = lw.zeros(4, np.int32)
    with pytest.raises(ValueError, match=r"NaN to integer \(work-item 1 "):
        count.over(3)(lw.asarray(np.float32([0.3, np.nan, 0.9])), counts)
        lw.synchronize()
    assert counts.numpy().tolist() == [0, 1, 0, 1]


@pytest.mark.parametrize("value", [2**31 + 5, 3e12])
@pytest.mark.parametrize(
    "line",
    [
        *("out[0] = value", "out[:] = value", "out.fill(value)", "out[:] = 1, value"),
        *("out[0] += value", "lw.atomic.add(out, 0, value)", "records[0] = (value,)"),
    ],
)
def test_no_kind_of_store_hides_a_value_that_does_not_fit(line, value):
    kernel = lw.kernel(define(f"def store(out, records, value): {line}").store)
    out, records = np.zeros(2, np.int32), np.zeros(1, [("field", np.int32)])
    with pytest.raises(OverflowError, match="out of bounds for int32"):
        kernel.over(1)(out, records, value)
    assert out.max() <= 1 and not records["field"].any()


def test_without_checks_a_conversion_never_raises():
    @lw.kernel(checks=False)
    def convert(x, out):
        out[lw.index()] = int(x[lw.index()])

    out = np.ones(3, np.int32)
    convert.over(3)(np.float32([np.nan, -7.5, 3e12]), out)
    assert out[1] == -7


def test_float64_to_float16_rounds_once():
    """Each is just past the middle of two halves, by less than a float32 can hold."""
    values = [np.float64(1 + 2.0**-11 + 2.0**-40), np.float64(1 + 3 * 2.0**-11 - 2.0**-40)]
    check_expressions(["np.float16(a)"], {"a": values})


def test_every_half_survives_a_round_trip():
    @lw.kernel
    def widen(halves, wide, back):
        i = lw.index()
        wide[i] = halves[i]
        back[i] = wide[i] * 1

    for kind in FLOATS[:2]:
        halves = np.arange(2**16, dtype=np.uint16).view(kind)
        wide, back = np.zeros(2**16, np.float32), np.zeros(2**16, kind)
        widen.over(2**16)(halves, wide, back)
        with quietly():
            assert_same(wide, halves.astype(np.float32))
            assert_same(back, halves)


def test_methods_and_attributes_of_scalars():
    expressions = [
        *("a.astype(np.int8)", "a.astype('f8')", "b.astype(a.dtype)", "a.dtype.type(b)"),
        *("a.view(np.float32) > 0", "b.view(np.uint32)", "a.item()", "b.item()", "a.itemsize"),
        *("b.dtype == np.float32", "a.dtype.kind == 'i'", "b.real", "b.imag", "complex(a, b)"),
        *("np.iinfo(a.dtype).max", "np.finfo(b.dtype).eps", "np.dtype(np.int16).type(a)"),
    ]
    operands = {"a": list(np.int32([1, -300, 70000])), "b": list(np.float32([0.5, -2.75, 1e6]))}
    check_expressions(expressions, operands)


@pytest.mark.parametrize("kind", [*INTEGERS, int], ids=name)
def test_counting_bits(kind):
    functions = "popcount", "leading_zeros", "trailing_zeros", "reverse_bits"
    expressions = [f"lw.{function}(a)" for function in functions]
    expressions += ["a.bit_count()", "int(a).bit_length()", "np.bitwise_count(a)"]
    check_expressions(expressions, {"a": edges(kind)})


def test_counts_of_bits_are_the_documented_ones():
    expressions = {
        "lw.popcount(a)": "(0, 2, 16)[k]",
        "lw.leading_zeros(a)": "(16, 12, 0)[k]",
        "lw.trailing_zeros(a)": "(16, 2, 0)[k]",
        "lw.reverse_bits(a)": "np.int16((0, 0x3000, -1)[k])",
    }
    check_expressions(expressions, {"a": list(np.int16([0, 12, -1])), "k": [0, 1, 2]})


@pytest.mark.parametrize("kind", FLOATS, ids=name)
def test_bit_casts(kind):
    bits = 8 * np.dtype(kind).itemsize
    expressions = [
        f"lw.bitcast(a, np.uint{bits})",
        f"lw.bitcast(a, np.int{bits})",
        f"lw.bitcast(lw.bitcast(a, np.int{bits}) ^ 1, a.dtype)",
    ]
    check_expressions(expressions, {"a": edges(kind)[:-1]})


@pytest.mark.parametrize("kind", [np.float32, np.float64], ids=name)
def test_the_low_bits_of_a_computed_float_are_stored_as_bits(kind):
    def truncate(x, outputs):
        i = lw.index()
        for out in outputs:
            out[i] = lw.bitcast(x[i] + 1, unsigned).astype(out.dtype)

    unsigned = np.dtype(f"u{np.dtype(kind).itemsize}")
    outputs = tuple(np.zeros(40, dtype) for dtype in ("u1", "u2", "u4"))
    check_kernel(truncate, 40, np.linspace(1, 99, 40, dtype=kind), outputs)
