"""Code is made for the chip and the glibc at hand. So each setting of the rig tests other code."""

import math
import os
import platform

import numpy as np
from numpy.testing import assert_allclose

import lanewise as lw

CHIP, GLIBC = os.environ["ARM_RIG_CPU"], os.environ["ARM_RIG_GLIBC"]


def test_the_process_is_aarch64_s():
    assert (platform.machine(), platform.libc_ver()[1]) == ("aarch64", GLIBC)


def test_an_atomic_is_one_instruction_after_armv8_0():
    @lw.kernel
    def number(count, tickets):
        tickets[lw.index()] = lw.atomic.add(count, 0, 1)

    arrays = np.zeros(1, np.int64), np.zeros(100_000, np.int64)
    number.over(100_000)(*arrays)
    assert sorted(arrays[1]) == list(range(100_000))
    assert ("ldadd" in number.over(100_000).compile(*arrays).assembly) == (CHIP != "cortex-a53")


def test_a_product_of_int64_uses_sve_where_the_chip_has_it():
    @lw.kernel
    def square(x):
        x[lw.index()] = x[lw.index()] * x[lw.index()]

    square.over(99)(x := np.arange(99) - 2**30)
    assert x.tolist() == [(n - 2**30) ** 2 for n in range(99)]
    assert ("mul\tz" in square.over(99).compile(x).assembly) == (CHIP == "neoverse-v1")


def test_math_calls_libmvec_where_glibc_has_it():
    @lw.kernel
    def sines(x, y):
        y[lw.index()] = math.sin(x[lw.index()])

    for dtype, symbol in ("f4", "_ZGVnN4v_sinf"), ("f8", "_ZGVnN2v_sin"):
        x, y = np.linspace(-9, 9, 99, dtype=dtype), np.zeros(99, dtype)
        sines.over(99)(x, y)
        assert_allclose(y, np.sin(x), rtol=5 * np.finfo(dtype).eps)
        assert (symbol in sines.over(99).compile(x, y).assembly) == (GLIBC == "2.39")
