"""Operators on every type of number, at its edge values."""

import numpy as np
import pytest

import lanewise as lw
from conformance.oracle import check_expressions
from conformance.values import (
    COMPLEXES,
    FLOATS,
    INTEGERS,
    STRONG,
    TYPES,
    drawn,
    edges,
    letter,
    name,
    pairs,
    spread,
)

pytestmark = pytest.mark.usefixtures("device")

COMPARISONS = [f"a {symbol} b" for symbol in ("==", "!=", "<", "<=", ">", ">=")]
ARITHMETIC = [f"a {symbol} b" for symbol in ("+", "-", "*", "//", "%")] + ["-a", "+a", "abs(a)"]
BITWISE = [f"a {symbol} b" for symbol in ("&", "|", "^", "<<", ">>")]


@pytest.mark.parametrize("kind", [*INTEGERS, int], ids=name)
def test_integers(kind):
    expressions = [*ARITHMETIC, *BITWISE, *COMPARISONS, "~a", "not a", "a ** b"]
    check_expressions(expressions, pairs(kind, kind))


@pytest.mark.parametrize("kind", [*INTEGERS, int], ids=name)
def test_integers_beside_constants(kind):
    """Constants take shortcuts: shifts for division, products for powers, and folding."""
    expressions = [
        *(f"a {symbol} {n}" for symbol in ("//", "%", "*", "**") for n in (1, 2, 3, 8, 100)),
        *(f"a {symbol} {n}" for symbol in ("<<", ">>") for n in (0, 1, 7, 8, 31, 32, 63, 64, 99)),
        *("a ** 0", "2 ** a", "1 << a", "100 // a", "100 % a", "5 - a", "a * 0", "a & 0", "a | 0"),
        *("a < 1000", "a > -1", "a == -1", "a != 300", "a >= 2**40", "-(2**40) < a", "a / 1000"),
    ]
    if letter(kind) == "i":
        expressions += [f"a {symbol} {n}" for symbol in ("//", "%") for n in (-1, -2, -7)]
    check_expressions(expressions, {"a": edges(kind)}, ulps=1)


def test_a_python_int_beside_a_constant_of_more_than_64_bits():
    expressions = ["a < HUGE", "a == HUGE", "LOW < a", "a * 0x9E3779B97F4A7C15"]
    check_expressions(expressions, {"a": edges(int)}, names={"HUGE": 2**64, "LOW": -(2**63) - 1})


def test_a_constant_beside_a_uint64_has_its_whole_range():
    expressions = ["a * 0x9E3779B97F4A7C15", "a & 0xFFFFFFFFFFFFFFFF", "a >= 0x8000000000000000"]
    check_expressions(expressions, {"a": edges(np.uint64)})


@pytest.mark.parametrize("kind", [np.int8, np.uint32, np.int64, np.uint64, int], ids=name)
def test_true_division_of_integers(kind):
    check_expressions(["a / b"], pairs(kind, kind), ulps=1)


@pytest.mark.parametrize("kind", [*FLOATS, float], ids=name)
def test_floats(kind):
    expressions = [
        *ARITHMETIC,
        *COMPARISONS,
        "a / b",
        "not a",
        "a * 0.1",
        "1 / a",
        "a % 2",
        "a - 0",
    ]
    check_expressions(expressions, pairs(kind, kind))


@pytest.mark.parametrize("kind", [*FLOATS, float], ids=name)
def test_powers_of_floats(kind):
    expressions = ["a ** b", "a ** 2", "a ** 3", "a ** 0", "a ** -1", "2 ** a", "a ** 1.5"]
    expressions += ["a ** -0.5", "a ** -1.5", "a ** 2.5", "a ** 0.75", "a ** -2", "a ** 7"]
    check_expressions(expressions, pairs(kind, kind), ulps=4)


def test_a_negative_float_to_a_fractional_power_is_nan():
    check_expressions({"a ** 0.5": "math.nan"}, {"a": [-8.0, -0.25]})


def test_a_python_int_to_a_negative_constant_is_a_float():
    expressions = {"a ** -1": "1 / a", "a ** -2": "1 / (a * a)"}
    check_expressions(expressions, {"a": [1, 2, -4, 10]}, ulps=2)


@pytest.mark.parametrize("kind", [*COMPLEXES, complex], ids=name)
def test_complex_numbers(kind):
    exact = ["a + b", "a - b", "-a", "+a", "a == b", "a != b", "not a", "a.real", "a.imag"]
    check_expressions([*exact, "a.conjugate()"], pairs(kind, kind))
    rounded = ["a * b", "a / b", "abs(a)", "a ** 2", "a ** 3", "a ** -1", "a ** b", "a ** 0.5"]
    operands = {"a": spread(kind, -2, 2), "b": spread(kind, -2, 2, seed=1)}
    check_expressions([*rounded, "a * 2", "1 / a", "a + 1j", "2.5 - a"], operands, ulps=24)


@pytest.mark.parametrize("kind", COMPLEXES, ids=name)
def test_complex_division_and_abs_do_not_overflow_on_the_way(kind):
    large = float(np.finfo(kind).max) / 16
    operands = {"a": [kind(large * (3 + 4j)), kind((3 + 4j) / large)]}
    check_expressions(["abs(a)", "a / a", "(a / 2) / a.conjugate()"], operands, ulps=8)


@pytest.mark.parametrize("kind", [np.bool_, bool], ids=name)
def test_bools(kind):
    expressions = [*COMPARISONS, "a & b", "a | b", "a ^ b", "not a", "a and b", "a or b", "a * b"]
    expressions += ["a + 1", "2 * a", "a * 0.5", "int(a) + b", "~a" if kind is np.bool_ else "-a"]
    check_expressions(expressions, pairs(kind, kind))


def refused(left, right):
    letters = letter(left) + letter(right)
    signed = {left, right} & {np.int8, np.int16, np.int32, np.int64}
    return letters == "bb" or bool(np.uint64 in (left, right) and signed)


@pytest.mark.parametrize("left", TYPES, ids=name)
def test_promotion(left):
    """A sum and a comparison of this type with every type."""
    operands, expressions = {"a": drawn(left, 150)}, []
    for number, right in enumerate(TYPES):
        operands[b := f"b{number}"] = drawn(right, 150, seed=number + 1)
        if not refused(left, right):
            expressions.append(f"a + {b}")
        expressions.append(f"a == {b}" if "c" in (letter(left), letter(right)) else f"a < {b}")
    check_expressions(expressions, operands)


@pytest.mark.parametrize(
    ("left", "right"),
    [(np.int8, np.uint8), (np.uint32, np.int16), (np.uint8, int), (int, np.int32), (np.bool_, int)],
    ids=name,
)
def test_integers_of_two_types(left, right):
    expressions = [*ARITHMETIC[:5], *BITWISE, *COMPARISONS, "a / b"]
    check_expressions(expressions, pairs(left, right), ulps=1)


@pytest.mark.parametrize("signed", [np.int64, int], ids=name)
def test_signed_and_unsigned_compare_by_value(signed):
    check_expressions(COMPARISONS, pairs(signed, np.uint64))


def test_a_python_int_and_a_python_float_compare_exactly():
    operands = {
        "a": [2**53 + 1, 2**53, 2**63 - 1, -(2**63), 3, 3],
        "b": [2.0**53, 2.0**53, 2.0**63, -(2.0**63), 3.5, float("nan")],
    }
    check_expressions(COMPARISONS, operands)


def test_literals_are_weak():
    operands = {f"a{number}": spread(kind, 1, 20) for number, kind in enumerate(STRONG)}
    forms = "{} + 3", "{} * 0.1", "{} + 1j", "{} + np.float64(2)"
    check_expressions([form.format(a) for a in operands for form in forms], operands, ulps=1)


def test_halves_round_after_each_operation():
    for kind in FLOATS[:2]:
        operands = {"a": spread(kind, -9, 9), "b": spread(kind, -9, 9, seed=1)}
        check_expressions(["a * b + a", "(a + 1000) - 1000", "a / b * b"], operands)


@pytest.mark.parametrize("factor", ["literal", "argument"])
def test_float32_stays_float32_beside_a_python_float(factor):
    def scale(x, c, y):
        i = lw.index()
        y[i] = x[i] * (0.1 if factor == "literal" else c) + 1

    x, y = np.linspace(1, 2, 50, dtype=np.float32), np.zeros(50, np.float32)
    launch = lw.kernel(scale).over(50)
    launch(x, 0.1, y)
    np.testing.assert_allclose(y, x * 0.1 + 1, rtol=2e-7)
    assert ".f64" not in launch.compile(x, 0.1, y, target="sm_90").assembly


def test_a_python_float_keeps_its_precision_for_a_float64():
    @lw.kernel
    def scale(x, argument, y):
        i = lw.index()
        c = 0.1
        y[i] = x[i] * c, x[i] * argument

    x, y = np.arange(1.0, 20), np.zeros((19, 2))
    scale.over(19)(x, 0.1, y)
    np.testing.assert_array_equal(y.T, [x * 0.1, x * 0.1])


@pytest.mark.parametrize("kind", [np.int8, np.int16, np.uint16, np.int32, np.int64], ids=name)
def test_negation_and_abs_wrap_before_they_are_widened_or_compared(kind):
    widened = ["np.int64(-a)", "np.uint32(-a)", "np.float32(-a)", "np.int64(abs(a))"]
    compared = ["7 if abs(a) >= 0 else 9", "-a < 0", "np.int32(-(a - b))", "np.int64(-a * b)"]
    check_expressions([*widened, *compared], pairs(kind, kind))
