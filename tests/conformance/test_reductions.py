"""Reductions in a kernel have NumPy's accuracy and types."""

import numpy as np
import pytest
from ml_dtypes import bfloat16

import lanewise as lw
from conformance.oracle import check_expressions, quietly, record, recorded
from conformance.sources import define
from conformance.values import STRONG, computed_as, name, spread

pytestmark = pytest.mark.usefixtures("device")


def reduced(text, *arrays):
    source = f"def apply(results, x, y=None): record(results, 0, 0, {text})"
    real = computed_as(float)
    results = tuple(np.zeros((1, 1), dtype) for dtype in ("i1", "i8", real, real))
    lw.kernel(define(source, record=record).apply).over(1)(results, *arrays)
    return recorded(results, 0, 0)


@pytest.mark.parametrize("text", ["x.sum()", "np.sum(x.reshape(-1, 4))", "np.dot(x, x)"])
@pytest.mark.parametrize(
    ("kind", "count"), [(np.float16, 4096), (bfloat16, 4096), (np.float32, 20_000_000)]
)
def test_a_long_sum_of_ones_loses_none(text, kind, count):
    assert repr(reduced(text, np.ones(count, kind))) == repr(kind(count))


@pytest.mark.parametrize("kind", [np.float32, np.complex64, np.float64], ids=name)
def test_a_long_sum_is_as_accurate_as_numpy_s(kind):
    x = np.full(1_000_003, 0.1, kind)
    exact = x.astype(np.clongdouble).sum()
    assert abs(reduced("x.sum()", x) - exact) <= 2 * np.finfo(kind).eps * abs(exact)


@pytest.mark.parametrize("odd", [np.inf, -np.inf, np.nan, 3e38])
def test_a_sum_keeps_infinities(odd):
    x = np.ones(100, np.float32)
    x[[3, 40]] = odd
    with quietly():
        np.testing.assert_equal(reduced("x.sum()", x), x.sum())


@pytest.mark.parametrize("kind", [kind for kind in STRONG if kind is not bfloat16], ids=name)
@pytest.mark.parametrize("count", [0, 3, 40])
def test_each_reduction_has_numpy_s_type(kind, count):
    x = (np.arange(count) % 3 + 1).astype(kind)
    y = x.real.astype(np.uint8)
    texts = "x.sum()", "x[:7].prod()", "np.dot(x, x)", "x.dot(y)", "x.any()", "np.all(x)"
    for text in texts:
        expected = eval(text, {"np": np, "x": x, "y": y})
        assert repr(reduced(text, x, y)) == repr(expected), text


def test_a_product_of_halves_is_rounded_once():
    x = np.float16([200, 400, 0.001, 1.001, 1.003])
    assert reduced("x.prod()", x) == x.prod()


def test_a_tuple_is_reduced_as_the_array_that_numpy_makes_of_it():
    operands = {"h": spread(np.float16, 1, 2000), "x": spread(np.float32, 0, 1)}
    expressions = ["np.sum((h, h, x))", "np.max((h, x))", "np.sum(((h, x), (x, h)))", "np.sum(h)"]
    check_expressions([*expressions, "np.dot((h, x), (x, x))"], operands, ulps=1)


def test_python_s_sum_of_floats_is_that_of_this_python():
    if computed_as(float) is not float:
        pytest.skip("the device has no float64")
    expressions = ["sum(a for _ in range(n))", "sum((1e16, a, -1e16))", "sum((a, a, a), a)"]
    check_expressions(expressions, {"a": [0.1, 1 / 3, np.inf.real], "n": [10, 30, 2]})
