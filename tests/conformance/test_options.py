"""The arguments of `@kernel`."""

import numpy as np
import pytest

import lanewise as lw
from conformance.oracle import check_expressions
from conformance.values import spread

pytestmark = pytest.mark.usefixtures("device")


def gather(x, indices, out):
    i = lw.index()
    out[i] = x[indices[i]] + x[-1]


def test_dropping_the_checks_changes_no_result():
    expressions = ["a // b", "a % b", "a ** abs(b)", "a << abs(b)", "TABLE[b]", "np.int8(3) + a"]
    operands = {"a": spread(int, -99, 99), "b": [n or 1 for n in spread(int, -9, 9, seed=1)]}
    names = {"TABLE": np.arange(10)}
    check_expressions(expressions, operands, options={"checks": False}, names=names)


def test_assert_and_raise_stay_without_the_checks():
    @lw.kernel(checks=False)
    def insist(x):
        assert x[0] != 1
        if x[0] == 2:
            raise KeyError(x[0])

    with pytest.raises(AssertionError):
        insist.over(1)(np.array([1]))
    with pytest.raises(KeyError):
        insist.over(1)(np.array([2]))


def test_without_wraparound_only_a_constant_index_may_be_negative():
    launch = lw.kernel(wraparound=False)(gather).over(2)
    x, out = np.arange(5), np.zeros(2)
    launch(x, np.array([1, 4]), out)
    assert out.tolist() == [5, 8]
    with pytest.raises(IndexError, match="-1"):
        launch(x, np.array([1, -1]), out)


@pytest.mark.parametrize("kind", [np.float32, np.float64])
def test_fast_math_stays_close(kind):
    functions = "sin", "cos", "exp", "log", "sqrt", "tanh"
    expressions = [f"np.{f}(a) + 3" for f in functions] + ["a / b", "a ** b", "a * b + a"]
    operands = {"a": spread(kind, 0.5, 3), "b": spread(kind, 0.5, 3, seed=1)}
    check_expressions(expressions, operands, ulps=64, options={"fast_math": True})


def test_unsafe_atomics_add_ordinary_floats():
    @lw.kernel(unsafe_fp_atomics=True)
    def add_up(total):
        lw.atomic.add(total, 0, 0.5)

    total = np.zeros(1, np.float32)
    add_up.over(10_001)(total)
    assert total[0] == 5000.5


def test_a_failure_names_the_kernel_by_its_given_name():
    with pytest.raises(IndexError, match="of look_up"):
        lw.kernel(name="look_up")(gather).over(1)(np.zeros(1), np.array([1]), np.zeros(1))
