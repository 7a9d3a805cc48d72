"""Random numbers that keep no state: each is a function of a seed and a counter.

They are plain helpers, which give the same bits in a kernel on any device and in plain Python. The
counter is an int or a tuple of ints, such as `(i, step)`. Give each draw a counter of its own.
"""

from typing import Any as _Any

import numpy as _np
from numpy.typing import DTypeLike as _DTypeLike

from lanewise.errors import Error as _Error
from lanewise.errors import error_of as _error_of
from lanewise.library import box_muller as _box_muller
from lanewise.library import philox as _philox
from lanewise.library.philox import Counter as _Counter
from lanewise.library.philox import Integer as _Integer
from lanewise.library.philox import philox

__all__ = ["bits", "integers", "normal", "philox", "uniform"]


def bits(seed: _Integer, counter: _Counter, dtype: _DTypeLike = _np.uint32) -> _Any:
    """A uint32 or a uint64, all of whose bits are random."""
    a, b, _, _ = philox(seed, counter)
    if _np.dtype(dtype) == _np.uint32:
        return a
    if _np.dtype(dtype) == _np.uint64:
        return _joined(a, b)
    raise _error_of(_Error, TypeError, f"lw.random.bits gives uint32 or uint64, not {dtype}")


def uniform(seed: _Integer, counter: _Counter, dtype: _DTypeLike = _np.float32) -> _Any:
    """A float32 or a float64 that is at least 0 and below 1."""
    a, b, _, _ = philox(seed, counter)
    if _np.dtype(dtype) == _np.float32:
        return _np.float32(a >> 8) * 2.0**-24
    if _np.dtype(dtype) == _np.float64:
        return _np.float64(_joined(a, b) >> 11) * 2.0**-53
    raise _error_of(_Error, TypeError, f"lw.random.uniform gives float32 or float64, not {dtype}")


def normal(seed: _Integer, counter: _Counter, dtype: _DTypeLike = _np.float32) -> _Any:
    """A float32 or a float64 from the normal distribution with mean 0 and variance 1."""
    a, b, c, d = philox(seed, counter)
    if _np.dtype(dtype) == _np.float32:
        return _box_muller.box_muller(a, b, _box_muller.SINGLE)
    if _np.dtype(dtype) == _np.float64:
        return _box_muller.box_muller(_joined(a, b), _joined(c, d), _box_muller.DOUBLE)
    raise _error_of(_Error, TypeError, f"lw.random.normal gives float32 or float64, not {dtype}")


def integers(seed: _Integer, counter: _Counter, low: _Integer, high: _Integer | None = None) -> int:
    """A Python int that is at least `low` and below `high`; with one bound, from 0 to below it."""
    if high is None:
        return _between(philox(seed, counter), 0, low)
    return _between(philox(seed, counter), low, high)


def _between(words: _philox.Words, low: _Integer, high: _Integer) -> int:
    start, stop = _philox.checked(low, "lower bound"), _philox.checked(high, "upper bound")
    if low >= high:
        raise _error_of(_Error, ValueError, f"no integer is at least {low} and below {high}")
    if high - 1 > 2**63 - 1:
        raise _error_of(_Error, OverflowError, f"the upper bound is {high}, but 2**63 is the most")

    # The words are a fraction of 128 bits, and this is the whole part of its product with the
    # span. That leaves a bias below 2**-64, with no loop of rejections for lanes to diverge in.
    span_low, span_high = _philox.halves(stop - start)
    whole = _np.uint64(0)
    for word in words:
        carry = (_np.uint64(word) * span_low + (whole & 0xFFFFFFFF)) >> 32
        whole = _np.uint64(word) * span_high + (whole >> 32) + carry
    return start + int(whole)


def _joined(low: _np.uint32, high: _np.uint32) -> _np.uint64:
    return _np.uint64(high) << 32 | _np.uint64(low)
