"""Python's built-in functions."""

import functools

import numpy as np
import pytest

import lanewise as lw
from conformance.oracle import check_expressions, check_function
from conformance.values import name, pairs, spread

pytestmark = pytest.mark.usefixtures("device")


@pytest.mark.parametrize("kind", [np.uint8, np.int32, int, np.float32, float], ids=name)
def test_min_and_max_keep_the_first_of_equals_and_of_nans(kind):
    forms = "{}(a, b)", "{}(b, a)", "{}(a, b, b, a)", "{}((a, b))", "{}(x for x in (b, a))"
    check_expressions([form.format(f) for form in forms for f in ("min", "max")], pairs(kind, kind))


def test_min_and_max_give_the_join_of_their_arguments():
    expressions = {
        "max(a, 0)": "np.float32(max(a, 0))",
        "min(a, 0.5)": "np.float32(min(a, 0.5))",
        "min(n, 3)": "np.int16(min(n, 3))",
        "max(int(n), 2.5)": "float(max(n, 2.5))",
    }
    check_expressions(expressions, {"a": spread(np.float32, -2, 2), "n": spread(np.int16, -9, 9)})


@pytest.mark.parametrize("kind", [np.int16, int, np.float32, np.float64], ids=name)
def test_divmod(kind):
    check_expressions({"divmod(a, b)[0]": "a // b", "divmod(a, b)[1]": "a % b"}, pairs(kind, kind))


def test_pow():
    expressions = ["pow(a, b)", "pow(a, b, m)", "pow(a, b + 60, 2**61 - 1)", "pow(a, 2, -m)"]
    operands = {"a": spread(int, -9, 9), "b": spread(int, 0, 12, seed=1), "m": spread(int, 1, 99)}
    check_expressions(expressions, operands)


@pytest.mark.parametrize("kind", [np.float32, np.float64, float, np.int32, int], ids=name)
def test_round_to_digits(kind):
    values = spread(kind, -900, 900) + [kind(x) for x in (15, 25, -35, 0.125, 250)]
    expressions = ["round(a)", "round(a, 0)", "round(a, 2)", "round(a, -1)", "round(a, -2)"]
    check_expressions(expressions, {"a": values}, ulps=1)


def test_sum_any_and_all_of_tuples_and_generators():
    expressions = [
        *("sum((a, b, a))", "sum((a, b), 10)", "sum(x * x for x in (a, b))", "sum(()) + a"),
        *("any((a > 3, b > 3))", "all((a, b))", "any(x < 0 for x in (a, b))", "all(())"),
        *("len((a, b, 1))", "tuple(x + 1 for x in (a, b))[1]", "bool(a)", "float(a)"),
        *("sum(k for k in range(a))", "sum(k * j for k in range(a) for j in range(k) if j % 2)"),
        *("any(k == b for k in range(a))", "all(12 // k for k in range(-b, 0))"),
        *("max(k % 5 for k in range(a))", "min((k - b) ** 2 for k in range(9))"),
    ]
    operands = {"a": spread(np.int32, -3, 9), "b": spread(np.int32, -3, 9, seed=1)}
    check_expressions(expressions, operands)


def test_any_and_all_stop_at_the_answer():
    """The division by zero is never reached."""
    expressions = [
        "any(6 // k > 2 for k in range(a, -1, -1))",
        "all(6 // k < 3 for k in (a, 1, 0))",
    ]
    check_expressions(expressions, {"a": spread(int, 1, 9)})


def test_built_ins_over_an_array():
    def summary(row):
        return sum(row), min(row), max(row), any(row), all(row), len(row), sum(x > 1 for x in row)

    check_function(summary, np.random.default_rng(0).integers(0, 4, (70, 3), np.int32))


def test_isinstance_is_decided_while_compiling():
    expressions = [
        f"isinstance({value}, {kind})"
        for value in ("a", "n", "float(a)", "int(n)", "n > 0", "(a, n)", "np.float64(a)")
        for kind in ("int", "float", "np.floating", "np.integer", "(bool, np.bool_)", "tuple")
    ]
    check_expressions(expressions, {"a": [np.float32(1)], "n": [np.int8(1)]})


def test_built_ins_that_take_functions():
    expressions = [
        *("sum(map(abs, (a, b)))", "sum(map(lambda x, y: x * y, range(a), range(b, 9)))"),
        *("reduce(lambda x, y: x * 3 + y, range(a), b)", "max(a, b, key=abs)"),
        *("min(range(a), key=lambda k: (k - b) ** 2, default=-1)", "[x * x for x in (a, b)][1]"),
    ]
    operands = {"a": spread(int, -3, 9), "b": spread(int, -3, 9, seed=1)}
    check_expressions(expressions, operands, names={"reduce": functools.reduce})


def test_min_and_max_call_their_key_once_for_each_item():
    @lw.kernel
    def pick(x, out):
        def rank(item):
            out[2] += 1
            return item - out[2]

        out[0] = max(x, key=rank)
        out[1] = min(x[:1], key=rank)

    x = np.array([3, 1, 4, 1, 5, 9, 2, 11])
    pick.__wrapped__(x, expected := np.zeros(3, int))
    pick.over(1)(x, out := np.zeros(3, int))
    assert out.tolist() == expected.tolist() == [9, 3, 9]
