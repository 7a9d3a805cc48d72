"""`lw.sum`, `min`, `max` and `cumsum` against NumPy."""

import numpy as np
import pytest
from ml_dtypes import bfloat16

import lanewise as lw

pytestmark = pytest.mark.usefixtures("device")

RNG = np.random.default_rng(0)
NAMES = "sum", "min", "max", "cumsum"


def check(name, x, *arguments, view=lambda array: array, **keywords):
    result = getattr(lw, name)(view(lw.asarray(x)), *arguments, **keywords)
    expected = getattr(np, name)(view(x), *arguments, **keywords)
    assert isinstance(result, lw.Array)
    np.testing.assert_array_equal(result.numpy(), expected, strict=True)


@pytest.mark.parametrize("size", [1, 31, 32, 33, 257, 4095, 4096, 4097, 131_073, 600_001])
@pytest.mark.parametrize("name", NAMES)
def test_lengths_around_those_of_the_segments(name, size):
    check(name, RNG.integers(-(10**9), 10**9, size))


@pytest.mark.parametrize(
    "shape", [(3, 5000), (5000, 3), (70, 90), (2, 40, 3), (4, 1, 33, 5)], ids=str
)
@pytest.mark.parametrize("name", ["sum", "cumsum"])
def test_each_axis(name, shape):
    x = RNG.integers(-99, 99, shape)
    for axis in (None, -1, *range(len(shape))):
        check(name, x, axis)


def test_several_axes_and_keepdims():
    x = RNG.integers(-99, 99, (5, 6, 40, 3))
    for axis in ((0, 2), (1, 2), (3, 0, 1), (), None, 1):
        check("sum", x, axis)
        check("max", x, axis=axis, keepdims=True)


@pytest.mark.parametrize(
    "view",
    [lambda a: a.T, lambda a: a[::-1, 1::2], lambda a: a[:, :, 0], lambda a: a[2:5, :, ::-1].T],
    ids=["transposed", "stepped", "column", "mixed"],
)
@pytest.mark.parametrize("name", ["sum", "cumsum"])
def test_views(name, view):
    x = RNG.integers(-99, 99, (7, 50, 4))
    for axis in (None, 0, 1):
        check(name, x, axis, view=view)


@pytest.mark.parametrize("dtype", ["?", "i1", "u2", "i4", "u8", "f2", "f4", "f8", "c8"])
@pytest.mark.parametrize("name", NAMES)
def test_dtypes_are_numpy_s(name, dtype):
    x = RNG.integers(0, 4, 300)
    check(name, (x + 1j * x[::-1] if dtype == "c8" else x).astype(dtype))


def test_a_sum_in_the_dtype_asked_for():
    check("sum", np.full(5000, 100, np.int32), dtype=np.int8)
    check("sum", np.full(5000, 1.75), dtype=np.int32)
    check("cumsum", np.int8([100, 100]), dtype=np.float32)
    check("cumsum", np.array([0, -1, 1, 0]), dtype=bool)


@pytest.mark.parametrize("dtype", ["i8", "u8"])
@pytest.mark.parametrize("name", ["sum", "cumsum"])
def test_a_sum_of_integers_wraps_as_numpy_s(name, dtype):
    check(name, np.full(5000, 2**62 + 12345, dtype))
    check(name, np.full(5000, 2**31 + 5, dtype), dtype=np.int32)


@pytest.mark.parametrize("dtype", [np.float16, bfloat16])
def test_halves_are_summed_in_float32(dtype):
    total = lw.sum(lw.ones(8192, dtype))
    assert (total.dtype, float(total.numpy())) == (dtype, 8192)


def test_a_long_float32_sum_stays_accurate():
    x = RNG.random(3_000_000, np.float32)
    exact = x.cumsum(dtype=np.float64)
    np.testing.assert_allclose(lw.sum(x).item(), exact[-1], rtol=3e-7)
    np.testing.assert_allclose(lw.cumsum(x).numpy(), exact, rtol=1e-6)


def test_a_float32_sum_goes_on_past_the_last_count_that_it_can_add_one_to():
    x = lw.ones((20_000_000, 1), np.float32)
    assert lw.sum(x).item() == lw.sum(x, 0).item() == lw.cumsum(x)[-1] == 20_000_000


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize("special", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("name", NAMES)
def test_nan_and_infinity(name, special):
    x = np.ones(9000, np.float32)
    x[4500] = special
    check(name, x)
    check(name, np.full(40, special, np.float32))


def test_arrays_of_no_elements_or_no_axes():
    for name in NAMES:
        check(name, np.array(5))
        check(name, np.zeros((0, 3), np.int64), 1)
    check("sum", np.zeros((0, 3), np.float32), 0)
    check("sum", np.zeros(0, np.int8))
    check("cumsum", np.zeros(0))


def test_the_result_is_on_the_array_s_device(device):
    x = lw.ones(100, np.int64)
    with lw.device("cpu"):
        assert lw.sum(x).device == lw.cumsum(x).device == device


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: lw.min(lw.zeros((0, 3))), ValueError, r"axis 0 of the shape \(0, 3\) is empty"),
        (lambda: lw.sum(lw.zeros(3), 1), np.exceptions.AxisError, r"axis 1 .* \(3,\)"),
        (lambda: lw.sum(lw.zeros((3, 3)), (0, -2)), ValueError, "twice"),
        (lambda: lw.cumsum(lw.zeros(3), 0.0), TypeError, "an axis is an int"),
        (lambda: lw.max(lw.zeros(3, [("a", "f4")])), TypeError, "takes numbers"),
        (lambda: lw.sum(lw.zeros(3, "c8"), dtype="f4"), TypeError, "imaginary"),
        (lambda: lw.sum(lw.zeros(3), dtype="nonsense"), TypeError, "no dtype"),
    ],
)
def test_errors(call, error, message):
    with pytest.raises(error, match=message) as caught:
        call()
    assert isinstance(caught.value, lw.Error)
