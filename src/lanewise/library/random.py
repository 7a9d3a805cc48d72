"""Random numbers that keep no state: each is a function of a seed and a counter.

They are plain helpers, which give the same bits in a kernel on any device and in plain Python. The
counter is an int or a tuple of ints, such as `(i, step)`. Give each draw a counter of its own.
"""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from lanewise.errors import Error, error_of
from lanewise.library import box_muller
from lanewise.library.philox import Counter, Integer, Words, checked, halves, philox

__all__ = ["bits", "integers", "normal", "philox", "uniform"]


def bits(seed: Integer, counter: Counter, dtype: DTypeLike = np.uint32) -> Any:
    """A uint32 or a uint64, all of whose bits are random."""
    a, b, _, _ = philox(seed, counter)
    if np.dtype(dtype) == np.uint32:
        return a
    if np.dtype(dtype) == np.uint64:
        return _joined(a, b)
    raise error_of(Error, TypeError, f"lw.random.bits gives uint32 or uint64, not {dtype}")


def uniform(seed: Integer, counter: Counter, dtype: DTypeLike = np.float32) -> Any:
    """A float32 or a float64 that is at least 0 and below 1."""
    a, b, _, _ = philox(seed, counter)
    if np.dtype(dtype) == np.float32:
        return np.float32(a >> 8) * 2.0**-24
    if np.dtype(dtype) == np.float64:
        return np.float64(_joined(a, b) >> 11) * 2.0**-53
    raise error_of(Error, TypeError, f"lw.random.uniform gives float32 or float64, not {dtype}")


def normal(seed: Integer, counter: Counter, dtype: DTypeLike = np.float32) -> Any:
    """A float32 or a float64 from the normal distribution with mean 0 and variance 1."""
    a, b, c, d = philox(seed, counter)
    if np.dtype(dtype) == np.float32:
        return box_muller.box_muller(a, b, box_muller.SINGLE)
    if np.dtype(dtype) == np.float64:
        return box_muller.box_muller(_joined(a, b), _joined(c, d), box_muller.DOUBLE)
    raise error_of(Error, TypeError, f"lw.random.normal gives float32 or float64, not {dtype}")


def integers(seed: Integer, counter: Counter, low: Integer, high: Integer | None = None) -> int:
    """A Python int that is at least `low` and below `high`; with one bound, from 0 to below it."""
    if high is None:
        return _between(philox(seed, counter), 0, low)
    return _between(philox(seed, counter), low, high)


def _between(words: Words, low: Integer, high: Integer) -> int:
    start, stop = checked(low, "lower bound"), checked(high, "upper bound")
    if low >= high:
        raise error_of(Error, ValueError, f"no integer is at least {low} and below {high}")
    if high - 1 > 2**63 - 1:
        raise error_of(Error, OverflowError, f"the upper bound is {high}, but 2**63 is the most")

    # The words are a fraction of 128 bits, and this is the whole part of its product with the
    # span. That leaves a bias below 2**-64, with no loop of rejections for lanes to diverge in.
    span_low, span_high = halves(stop - start)
    whole = np.uint64(0)
    for word in words:
        carry = (np.uint64(word) * span_low + (whole & 0xFFFFFFFF)) >> 32
        whole = np.uint64(word) * span_high + (whole >> 32) + carry
    return start + int(whole)


def _joined(low: np.uint32, high: np.uint32) -> np.uint64:
    return np.uint64(high) << 32 | np.uint64(low)
