"""Integer division that a GPU may be tempted to do in floats."""

import numpy as np
import pytest

import lanewise as lw
from conformance.oracle import check_kernel

pytestmark = pytest.mark.usefixtures("device")


@pytest.mark.parametrize("dtype", ["u4", "i8"])
def test_a_quotient_of_24_bits_is_exact(dtype):
    """By a float32 reciprocal, each of these may come out one too high."""

    def divide(x, y, out):
        i = lw.index()
        a, b = x[i] & 0xFFFFFF, y[i] & 0xFFFFFF
        out[i, 0], out[i, 1] = a // b, a % b

    x, y = np.array([0xE3170D, 0xBF2758], dtype), np.array([0xC32, 0xBF2759], dtype)
    check_kernel(divide, 2, x, y, np.zeros((2, 2), dtype))
