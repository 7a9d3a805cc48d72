"""Expressions, assignments, and the types of variables."""

import itertools
import subprocess
import sys

import numpy as np
import pytest

import lanewise as lw
from conformance.oracle import check_expressions, check_function, check_kernel
from conformance.values import spread

pytestmark = pytest.mark.usefixtures("device")

A, B = np.random.default_rng(1).integers(-6, 7, (2, 131))
OPERANDS = {"a": A.tolist(), "b": B.tolist()}


def test_chained_comparisons():
    expressions = ["-2 < a <= b", "a < b < 4 != a", "a == b == 0", "0 < a < 12 // a", "a > b < 0"]
    check_expressions(expressions, OPERANDS)


def test_logic_gives_an_operand_and_stops_early():
    expressions = [
        *("a and b", "a or b", "a and b or 7", "not a or not b", "a and 12 // a", "a or 1 // b"),
        *("b == 0 or a % b == 0", "b != 0 and a // b > 1 and a > 0", "not (a and b)"),
    ]
    check_expressions(expressions, OPERANDS)


def test_conditional_expressions_evaluate_one_side():
    expressions = [
        "a // b if b else -1",
        "1 if a < 0 else 2 if b < 0 else 3",
        "(a if b else b) * 2",
    ]
    check_expressions([*expressions, "((a, b) if a < b else (b, a))[0]"], OPERANDS)


def test_membership():
    expressions = ["a in (1, 3, -5)", "a not in (0, b)", "a in [2, 4]", "a in {1, 2}", "a in ()"]
    check_expressions([*expressions, "a in range(-4, 5, 3)", "a in range(b)"], OPERANDS)


def test_membership_of_a_range_that_is_longer_than_the_largest_int():
    expressions = [
        "2**62 + a in range(-(2**62) - 50, 2**63 - 1, 3)",
        "a - 2**62 in range(2**62 + 50, -(2**63), -7)",
    ]
    check_expressions(expressions, {"a": list(range(-20, 20))})


def test_tuples():
    expressions = [
        *("(a, b)[-1]", "(a, b, 3)[1:][0]", "(a, b, 3)[::-1][0]", "((a, b) + (1,))[2]"),
        *("((a,) * 3)[2]", "(*(a, b), 4)[1]", "(a, (b, 5))[1][0]", "(a, b, 9)[a % 3]"),
        *("(a, b, 9)[b]", "(a, b) == (b, a)", "(a, b) != (1, b)", "(a, b) < (b, 0)"),
    ]
    check_expressions(expressions, OPERANDS)


def test_unpacking():
    def unpack(a, b, row):
        a, b = b, a
        (c, d), e = (a + 1, b + 2), 3
        first, *middle, last = a, b, c, d
        [f, g] = middle
        x, y, z = row
        p = q = x + y
        return a, b, c, d, e, first, last, f, g, z, p, q

    check_function(unpack, A, B, np.arange(131 * 3).reshape(131, 3))


def test_augmented_annotated_and_named_assignment():
    def update(a, b):
        total: int = a
        unused: float  # noqa: F842
        total += b
        total *= 5
        total -= 1
        total //= 2
        total **= 2
        total %= 97
        total <<= 3
        total |= 5
        total ^= b
        total &= 0x3FF
        total >>= 1
        ratio = float(total)
        ratio /= 4
        if (gap := a - b) > 2 and (gap := gap * 2) > 9:
            gap += 100
        while (b := b + 3) < 9:
            total += 1
        return total, ratio, gap, b

    check_function(update, A, B)


def test_effects_happen_once_and_in_python_s_order():
    def note(log, value):
        log[0] = log[0] * 10 + value
        return value

    def ordered(logs, out):
        i = lw.index()
        log, row = logs[i], out[i]
        row[note(log, 1)] = note(log, 2) - note(log, 3)
        row[note(log, 4)] += note(log, 5)
        row[0] = note(log, 1) < note(log, i % 4) < note(log, 3)
        row[note(log, 2)], row[3] = note(log, 6), log[0] % 7 + note(log, 7)

    check_kernel(ordered, 40, np.zeros((40, 1), np.int64), np.zeros((40, 5), np.int64))


def test_a_variable_has_the_join_of_what_is_assigned_to_it():
    def accumulate(x):
        total = 0
        for _ in range(2):
            total += x
        return total

    def either(n, first, second):
        value = first
        if n > 0:
            value = second
        return value

    expressions = {
        "accumulate(x)": "x + x",
        "either(n, 1, 0.5)": "float(either(n, 1, 0.5))",
        "either(n, 0.5, x)": "np.float32(either(n, 0.5, x))",
        "either(n, x, np.float64(2))": "np.float64(either(n, x, 2))",
        "either(n, n, 7)": "np.int32(either(n, n, 7))",
        "either(n, n, x)": "np.float64(either(n, n, x))",
        "either(n, True, 5)": "int(either(n, True, 5))",
        "either(n, x, 1j)": "np.complex64(either(n, x, 1j))",
        "x if n else 0": "np.float32(x if n else 0)",
    }
    operands = {"n": spread(np.int32, -3, 3), "x": spread(np.float32, -3, 3)}
    check_expressions(expressions, operands, names={"accumulate": accumulate, "either": either})


def test_a_total_that_starts_as_an_int_keeps_fractions():
    def add_up(row):
        total = 0
        for j in range(len(row)):
            total += row[j]
        return total

    check_function(add_up, np.float32([[0.25, 0.5]]))


def test_a_type_travels_along_a_chain_of_variables_in_a_loop():
    def delay(x):
        a = b = c = 0
        for _ in range(4):
            a, b, c = b, c, x
        return a

    check_function(delay, A / 4)


def test_a_variable_may_be_assigned_on_some_paths_only():
    def partial(a):
        if a > 0:
            doubled = 2 * a
        for k in range(a):
            last = k
        return doubled + last if a > 0 else -1

    check_function(partial, A)


@pytest.mark.parametrize("size", [3, 40])
def test_a_product_takes_the_items_that_its_arrays_had(size):
    def pairs(a, out):
        for p, q in itertools.product(a, a[:2]):
            a[1] += 1
            a[-1] += 2
            out[0] += p * q

    check_kernel(pairs, 1, np.arange(size), np.zeros(1, np.int64))


def test_a_product_over_an_array_too_long_to_keep_says_so():
    @lw.kernel
    def pairs(a):
        for p, _ in itertools.product(a, range(2)):
            a[0] += p

    with pytest.raises(ValueError, match="written in the loop"):
        pairs.over(1)(np.zeros(5000, np.int64))


def test_a_generator_expression_sees_the_writes_of_the_loop_over_it():
    def shift(a):
        for k, value in enumerate(a[j] for j in range(3)):
            a[k + 1] = value

    check_kernel(shift, 1, np.arange(4))


def test_reshape_works_out_a_size_that_is_negative_at_run_time():
    def shapes(a, sizes, out):
        out[0] = len(a.reshape(sizes[0]))
        out[1:] = a.reshape(sizes[1], sizes[0]).shape

    check_kernel(shapes, 1, np.arange(12), np.int64([-1, 3]), np.zeros(3, np.int64))
    with pytest.raises(ValueError, match="cannot reshape"):
        lw.kernel(shapes).over(1)(np.arange(12), np.int64([-1, -1]), np.zeros(3, np.int64))


def test_assert_does_nothing_under_python_s_optimising_flag(tmp_path, device):
    script = tmp_path / "script.py"
    script.write_text(
        "import lanewise as lw\n"
        "@lw.kernel\n"
        "def fill(x):\n"
        "    assert x[0] > 0\n"
        "    x[0] = 7\n"
        f"fill.over(1)(x := lw.zeros(1, 'i4', device='{device.backend}:{device.index}'))\n"
        "print(x.numpy())\n"
    )
    assert subprocess.check_output([sys.executable, "-O", script], text=True) == "[7]\n"
