"""Random numbers that keep no state: each is a function of a seed and a counter.

They are plain helpers, which give the same bits in a kernel on any device and in plain Python. The
counter is an int or a tuple of ints, such as `(i, step)`. Give each draw a counter of its own.
"""

from collections.abc import Callable
from typing import Any, TypeAlias, overload

import numpy as np
from numpy.typing import DTypeLike, NDArray

from lanewise.errors import Error, error_of
from lanewise.library import box_muller
from lanewise.library.philox import Counter, Integer, Words, checked, continued, halves, philox

__all__ = ["bits", "integers", "normal", "philox", "uniform"]

Shape: TypeAlias = int | tuple[int, ...]
Size: TypeAlias = Shape | None

UNROLLED = 16
"""An array of up to so many numbers is filled with no loop, so that it can stay in registers."""


def bits(
    seed: Integer, counter: Counter, dtype: DTypeLike = np.uint32, *, size: Size = None
) -> Any:
    """A uint32 or a uint64, all of whose bits are random; or an array of the shape `size`."""
    if np.dtype(dtype) == np.uint32:
        return _draw(seed, counter, size, dtype, 4, _word)
    if np.dtype(dtype) == np.uint64:
        return _draw(seed, counter, size, dtype, 2, _long_word)
    raise error_of(Error, TypeError, f"lw.random.bits gives uint32 or uint64, not {dtype}")


def uniform(
    seed: Integer, counter: Counter, dtype: DTypeLike = np.float32, *, size: Size = None
) -> Any:
    """A float32 or a float64 that is at least 0 and below 1; or an array of the shape `size`."""
    if np.dtype(dtype) == np.float32:
        return _draw(seed, counter, size, dtype, 4, _uniform_single)
    if np.dtype(dtype) == np.float64:
        return _draw(seed, counter, size, dtype, 2, _uniform_double)
    raise error_of(Error, TypeError, f"lw.random.uniform gives float32 or float64, not {dtype}")


def normal(
    seed: Integer, counter: Counter, dtype: DTypeLike = np.float32, *, size: Size = None
) -> Any:
    """A normal float32 or float64 with mean 0 and variance 1; or an array of the shape `size`."""
    if np.dtype(dtype) == np.float32:
        return _draw(seed, counter, size, dtype, 4, _normal_single)
    if np.dtype(dtype) == np.float64:
        return _draw(seed, counter, size, dtype, 2, _normal_double)
    raise error_of(Error, TypeError, f"lw.random.normal gives float32 or float64, not {dtype}")


@overload
def integers(
    seed: Integer, counter: Counter, low: Integer, high: Integer | None = None, *, size: None = None
) -> int: ...
@overload
def integers(
    seed: Integer, counter: Counter, low: Integer, high: Integer | None = None, *, size: Shape
) -> NDArray[np.int64]: ...
def integers(
    seed: Integer, counter: Counter, low: Integer, high: Integer | None = None, *, size: Size = None
) -> Any:
    """A Python int that is at least `low` and below `high`; with one bound, from 0 to below it.

    With `size`, an int64 array of that shape.
    """
    start, stop = (0, low) if high is None else (low, high)
    return _draw(seed, counter, size, np.int64, 1, lambda words, _: _between(words, start, stop))


def _draw(
    seed: Integer,
    counter: Counter,
    size: Size,
    dtype: DTypeLike,
    per_block: int,
    number: Callable[[Words, int], Any],
) -> Any:
    """`number(words, k)` makes the `k`th of the `per_block` numbers that 128 bits give."""
    first = philox(seed, counter)
    if size is None:
        return number(first, 0)
    result = np.empty(size, dtype)
    flat = result.reshape(-1)
    count = -(-len(flat) // per_block)
    for block in tuple(range(count)) if len(flat) <= UNROLLED else range(count):
        words = first if block == 0 else continued(seed, first, block)
        for place in tuple(range(per_block)):
            if block * per_block + place < len(flat):
                flat[block * per_block + place] = number(words, place)
    return result


def _word(words: Words, place: int) -> np.uint32:
    return words[place]


def _long_word(words: Words, place: int) -> np.uint64:
    return np.uint64(words[2 * place + 1]) << 32 | np.uint64(words[2 * place])


def _uniform_single(words: Words, place: int) -> Any:
    return np.float32(words[place] >> 8) * 2.0**-24


def _uniform_double(words: Words, place: int) -> Any:
    return np.float64(_long_word(words, place) >> 11) * 2.0**-53


def _normal_single(words: Words, place: int) -> Any:
    first, second = words[place & 2], words[place | 1]
    return box_muller.box_muller(first, second, place % 2 == 1, box_muller.SINGLE)


def _normal_double(words: Words, place: int) -> Any:
    first, second = _long_word(words, 0), _long_word(words, 1)
    return box_muller.box_muller(first, second, place == 1, box_muller.DOUBLE)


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
