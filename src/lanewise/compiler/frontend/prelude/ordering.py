"""Sorting and searching, in NumPy's order: NaN last, and complex numbers by their parts."""

from typing import Any

import numpy as np

from lanewise.compiler.frontend.prelude.elimination import exchange
from lanewise.compiler.frontend.prelude.loops import indices


def precedes(x: Any, y: Any) -> Any:
    if not isinstance(x, np.complexfloating):
        return _is_less(x, y)
    by_parts = _is_less(x.real, y.real) | (~_is_less(y.real, x.real) & _is_less(x.imag, y.imag))
    x_rank, y_rank = _nan_rank(x), _nan_rank(y)
    return (x_rank < y_rank) | ((x_rank == y_rank) & by_parts)


def _is_less(x: Any, y: Any) -> Any:
    return np.bool_(x < y) | np.bool_((y != y) & (x == x))


def _nan_rank(x: Any) -> Any:
    return 2 * np.int32(np.isnan(x.real)) + np.int32(np.isnan(x.imag))


def sort(keys: Any, order: Any = None) -> None:
    """Sort a vector in place, by Batcher's merge exchange, whose comparisons are fixed in advance.

    `order` is permuted with it and breaks ties, so the sort is stable if that starts as a range.
    """
    n = len(keys)
    size = (n + 3) // 4  # a vector is unrolled if it has no more elements than such a matrix
    levels = max(n - 1, 0).bit_length()
    for level in indices(size, 0, levels):
        bit = 1 << levels - 1 - level
        for step in indices(size, 0, level + 1):
            gap = (1 << levels - step) - bit if step else bit
            for i in indices(size, 0, n - gap):
                if (i & bit != 0) == (step != 0):
                    j = i + gap
                    is_reversed = precedes(keys[j], keys[i])
                    if order is not None:
                        is_reversed |= ~precedes(keys[i], keys[j]) & (order[j] < order[i])
                        exchange(is_reversed, order, i, j)
                    exchange(is_reversed, keys, i, j)


def searchsorted(a: Any, value: Any, is_right: bool, sorter: Any = None) -> Any:
    """Where `value` belongs in a sorted vector: before its equals, or after them if `is_right`."""
    if sorter is not None and len(sorter) != len(a):
        raise ValueError("sorter.size must equal a.size")
    low, high = 0, len(a)
    while low < high:
        middle = (low + high) >> 1
        item, wanted = _comparable(a[middle if sorter is None else sorter[middle]], value)
        if ~precedes(wanted, item) if is_right else precedes(item, wanted):
            low = middle + 1
        else:
            high = middle
    return np.intp(low)


def _comparable(x: Any, y: Any) -> Any:
    """Integers compare exactly as they are, even with mixed signs."""
    are_integers = isinstance(x, np.integer) and isinstance(y, (int, np.integer))
    return (x, y) if are_integers else np.array((x, y))


def interp(x: Any, xp: Any, fp: Any, left: Any, right: Any, result: Any) -> Any:
    """NumPy's linear interpolation at one point, in the scalar type `result`."""
    if len(xp) != len(fp):
        raise ValueError("fp and xp are not of the same length.")
    if len(xp) == 0:
        raise ValueError("array of sample points is empty")
    real = np.finfo(result).dtype.type
    at, last = real(x), len(xp) - 1
    if at != at and last:
        return result(at)
    if at > xp[last]:
        return result(fp[last] if right is None else right)
    if at < xp[0]:
        return result(fp[0] if left is None else left)
    j = max(int(searchsorted(xp, at, True)) - 1, 0)
    if j == last or xp[j] == at:
        return result(fp[j])
    x0, x1, f0, f1 = real(xp[j]), real(xp[j + 1]), result(fp[j]), result(fp[j + 1])
    slope = (f1 - f0) / (x1 - x0)
    value = slope * (at - x0) + f0
    if value != value:  # an infinity is among the samples
        value = slope * (at - x1) + f1
    return f0 if value != value and f0 == f1 else value
