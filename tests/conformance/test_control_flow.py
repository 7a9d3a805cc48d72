"""Branches and loops, in which neighbouring work-items take different paths."""

import numpy as np
import pytest

import lanewise as lw
from conformance.oracle import check_function, check_kernel

pytestmark = pytest.mark.usefixtures("device")

A, B, C = np.random.default_rng(0).integers(-12, 13, (3, 203))


def test_nested_branches():
    def classify(a, b):
        if a < 0:
            if b < 0:
                kind = 1
            elif b == 0:
                kind = 2
            else:
                kind = 3
                a = -a
        elif a == b:
            kind = 4
        else:
            kind = 5
            if a % 2:
                pass
            else:
                b += a
        return kind, a, b

    check_function(classify, A, B)


def test_while_loops_of_different_lengths():
    def collatz(n):
        steps, highest = 0, n
        while n != 1:
            n = n // 2 if n % 2 == 0 else 3 * n + 1
            highest = max(highest, n)
            steps += 1
        return steps, highest

    check_function(collatz, np.arange(1, 300))


def test_ranges_with_any_bounds_and_step():
    def walk(start, stop, step):
        total, last = 0, -99
        for k in range(start, stop, step or 5):
            total, last = total * 3 % 1009 + k, k
        down = 0
        for k in range(start, stop, -3):
            down += k
        back = 0
        for k in reversed(range(start, stop, step or 5)):
            back = back * 3 % 1009 + k
        return total, last, down, back, len(range(start, stop, step or 5))

    check_function(walk, A, B, C)


def test_a_range_ends_at_the_limits_of_an_int():
    def count(start, stop, step):
        iterations = 0
        for _ in range(start, stop, step):
            iterations += 1
        return iterations

    top = 2**63 - 1
    cases = [
        (top - 5, top, 3),
        (-top + 5, -top - 1, -4),
        (-top, top, 2**62),
        (2**31 - 2, 2**31 + 2, 1),
    ]
    check_function(count, *np.array(cases).T)


def test_the_loop_variable_outlives_the_loop_and_may_be_assigned():
    def after(n):
        k, total = -1, 0
        for k in range(n):
            total += k
            k *= 10
            n = 0
        return k, total

    check_function(after, A)


def test_break_continue_and_else():
    def search(a, b):
        found = skipped = 0
        for k in range(a):
            if k % 3 == 0:
                skipped += 1
                continue
            if k == b:
                found = k
                break
        else:
            found = -1
        while b > 0:
            b -= 2
            if b == a:
                break
            if b % 3:
                continue
            skipped += 100
        else:
            b -= 50
        return found, skipped, b

    check_function(search, A, B)


def test_leaving_nested_loops():
    def factor(n, limit):
        iterations = 0
        for p in range(2, n):
            for q in range(p, n):
                iterations += 1
                if p * q == n:
                    return p, q, iterations
                if p * q > n:
                    break
            else:
                continue
            if p > limit:
                break
        return 0, 0, iterations

    check_function(factor, np.arange(203), A)


def test_a_break_in_an_else_leaves_the_outer_loop():
    def rows(a, b):
        total = 0
        while True:
            a += 1
            for k in range(3):
                if a + k < b:
                    break
                total += 1
            else:
                break
        return a, total

    check_function(rows, A, B)


def test_a_value_that_all_lanes_share_in_a_loop_differs_after_it():
    def leave(a):
        count, scale = 0, 1.0
        while count < 10:
            count += 1
            if count * count > a * 5:
                break
            scale *= 0.5
        return count, scale

    check_function(leave, A)


def test_variables_swap_in_a_loop():
    def rotate(n):
        a, b, c = 0, 1, 2
        previous = -1
        for _ in range(n):
            previous = a
            a, b, c = b, c, a + b
        return a, b, c, previous

    check_function(rotate, A)


def test_early_returns_from_a_kernel():
    def mark(x, out):
        i = lw.index()
        if x[i] < -6:
            return
        out[i, 0] = 1
        for k in range(1, 8):
            if k > x[i] > 0:
                return
            out[i, k] = k
        out[i, 0] = 2

    check_kernel(mark, len(A), A, np.zeros((len(A), 8), np.int8))


def test_a_branch_that_no_work_item_takes_has_no_effect():
    def idle(x, far, zero, out):
        i = lw.index()
        if x[i] > 100:
            out[0] = x[far] // zero
        for _ in range(x[i] - 100):
            out[1] = x[far]
        out[i + 2] = 1

    check_kernel(idle, len(A), A, 2**40, 0, np.zeros(len(A) + 2, np.int64))


def test_loops_over_arrays_and_tuples():
    def fold(row, other):
        total = 0
        for value in row:
            total = total * 2 + value
        for place, value in enumerate(reversed(row), 1):
            total += place * value
        for place, (a, b) in enumerate(zip(row, other[1:], strict=False)):
            total += a * b - place
        for a, weight in zip(row, range(10, 99, 7), strict=False):
            total += a * weight
        for value in (row[0], 3, other[1]):
            if value < -5:
                continue
            if value > 5:
                break
            total -= value
        else:
            total += 1000
        for a, b in reversed(((1, row[1]), (2, row[2]))):
            total = total * a + b
        return total

    check_function(fold, A[:200].reshape(50, 4), B[:200].reshape(50, 4))


def test_a_loop_over_a_tuple_of_different_types():
    def add_up(a, b):
        total = 0.0
        for value in (a, np.float32(b) / 4, True, 2):
            total += float(value)
        return total

    check_function(add_up, A, B)


def test_a_loop_over_the_rows_of_a_matrix():
    def trace(matrix):
        total = 0
        for k, row in enumerate(matrix):
            total += row[k]
        return total

    check_function(trace, A[:198].reshape(22, 3, 3))


def test_a_loop_reads_what_its_earlier_iterations_wrote():
    def sort(rows):
        row = rows[lw.index()]
        for end in range(1, len(row)):
            k = end
            while k > 0 and row[k - 1] > row[k]:
                row[k - 1], row[k] = row[k], row[k - 1]
                k -= 1

    check_kernel(sort, 29, A.reshape(29, 7).copy())


def test_match():
    def describe(a, b):
        match a:
            case 0:
                kind = 10
            case 1 | -1 | 5:
                kind = 20
            case other if other > b:
                kind = other * 100
            case _:
                kind = -1
        return kind

    check_function(describe, A, B)
