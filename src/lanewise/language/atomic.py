"""Atomic operations on the elements of an array.

Each takes an int or a tuple as the index, converts its value as a store would, and returns what the
element held before. They are relaxed and hold across the device; `lw.fence()` orders them. If the
index gives a small array, the value is broadcast to that, and each element is atomic by itself.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

__all__ = [
    "add",
    "and_",
    "compare_exchange",
    "exchange",
    "load",
    "max",
    "min",
    "or_",
    "store",
    "sub",
    "xor",
]


def add(array: Any, index: Any, value: Any) -> Any:
    """Add `value` to the element. For a complex one, each part is atomic by itself."""
    return _update(array, index, value, operator.add)


def sub(array: Any, index: Any, value: Any) -> Any:
    """Subtract `value` from the element. For a complex one, each part is atomic by itself."""
    return _update(array, index, value, operator.sub)


def min(array: Any, index: Any, value: Any) -> Any:
    """Keep the smaller of the element and `value`. A NaN loses to any number."""
    return _update(array, index, value, np.fmin)


def max(array: Any, index: Any, value: Any) -> Any:
    """Keep the larger of the element and `value`. A NaN loses to any number."""
    return _update(array, index, value, np.fmax)


def and_(array: Any, index: Any, value: Any) -> Any:
    """Clear the element's bits that are clear in `value`."""
    return _update(array, index, value, operator.and_)


def or_(array: Any, index: Any, value: Any) -> Any:
    """Set the element's bits that are set in `value`."""
    return _update(array, index, value, operator.or_)


def xor(array: Any, index: Any, value: Any) -> Any:
    """Flip the element's bits that are set in `value`."""
    return _update(array, index, value, operator.xor)


def exchange(array: Any, index: Any, value: Any) -> Any:
    """Replace the element with `value`."""
    return _update(array, index, value, lambda _, new: new)


def compare_exchange(array: Any, index: Any, expected: Any, value: Any) -> Any:
    """Replace the element with `value` if it has the same bits as `expected`."""

    def swap(old: Any, new: Any) -> Any:
        bits = f"u{array.itemsize}"
        return np.where(old.view(bits) == _stored(array, expected).view(bits), new, old)

    return _update(array, index, value, swap)


def load(array: Any, index: Any) -> Any:
    """Read the element afresh, while others may be writing it."""
    return array[index].copy()


def store(array: Any, index: Any, value: Any) -> None:
    """Write the element, while others may be reading it."""
    exchange(array, index, value)


def _stored(array: Any, value: Any) -> Any:
    element = np.empty((1, *np.shape(value)), array.dtype)
    element[0] = value
    return element[0]


def _update(array: Any, index: Any, value: Any, combine: Callable[..., Any]) -> Any:
    old = load(array, index)
    array[index] = combine(old, _stored(array, value))
    return old
