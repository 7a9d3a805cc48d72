"""`==` and truth on the kinds that aren't numbers, against plain Python."""

import enum
import functools
import itertools

import numpy as np

import lanewise as lw


class Suffix(enum.StrEnum):
    NONE = ""
    PLURAL = "s"


def test_ranges_are_equal_if_their_items_are(device):
    @lw.kernel
    def compare(bounds, out):
        i, j = lw.index()
        x, y = [range(bounds[k, 0], bounds[k, 1], bounds[k, 2]) for k in (i, j)]
        out[i, j] = (x == y) + 2 * (x != y)

    bounds = list(itertools.product((0, 1, 4), (0, 1, 2, 5), (1, 2, -1, 7)))
    compare.over((48, 48))(np.array(bounds), out := np.zeros((48, 48), int))
    assert out.tolist() == [[1 if range(*x) == range(*y) else 2 for y in bounds] for x in bounds]


def test_a_member_that_is_chosen_at_run_time_may_be_false(device):
    @lw.kernel
    def truth(x):
        i = lw.index()
        x[i] = 10 if (Suffix.PLURAL if x[i] else Suffix.NONE) else 20

    truth.over(2)(x := np.array([0, 1]))
    assert x.tolist() == [20, 10]


def test_a_nested_function_equals_only_itself(device):
    def compare(out):
        def first():
            pass

        def second():
            pass

        same = first
        out[0], out[1], out[2] = same == first, same == second, same != first

    lw.kernel(compare).over(1)(out := np.zeros(3, bool))
    assert out.tolist() == [True, False, False]


def test_a_partial_equals_itself_and_no_plain_function(device):
    def add(x, y):
        return x + y

    def compare(out):
        step = functools.partial(add, out[0])
        same = step
        out[0], out[1], out[2] = step == add, add != step, same == step

    lw.kernel(compare).over(1)(out := np.zeros(3, bool))
    assert out.tolist() == [False, True, True]
