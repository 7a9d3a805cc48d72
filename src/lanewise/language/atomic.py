"""Atomic operations on one element of an array.

Each takes an int or a tuple as the index, converts its value as a store would, and returns what the
element held before. They are relaxed and hold across the device; `lw.fence()` orders them.
"""

import operator as _operator
from collections.abc import Callable as _Callable
from typing import Any as _Any

import numpy as _np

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


def add(array: _Any, index: _Any, value: _Any) -> _Any:
    """Add `value` to the element. For a complex one, each part is atomic by itself."""
    return _update(array, index, value, _operator.add)


def sub(array: _Any, index: _Any, value: _Any) -> _Any:
    """Subtract `value` from the element. For a complex one, each part is atomic by itself."""
    return _update(array, index, value, _operator.sub)


def min(array: _Any, index: _Any, value: _Any) -> _Any:
    """Keep the smaller of the element and `value`. A NaN loses to any number."""
    return _update(array, index, value, _np.fmin)


def max(array: _Any, index: _Any, value: _Any) -> _Any:
    """Keep the larger of the element and `value`. A NaN loses to any number."""
    return _update(array, index, value, _np.fmax)


def and_(array: _Any, index: _Any, value: _Any) -> _Any:
    """Clear the element's bits that are clear in `value`."""
    return _update(array, index, value, _operator.and_)


def or_(array: _Any, index: _Any, value: _Any) -> _Any:
    """Set the element's bits that are set in `value`."""
    return _update(array, index, value, _operator.or_)


def xor(array: _Any, index: _Any, value: _Any) -> _Any:
    """Flip the element's bits that are set in `value`."""
    return _update(array, index, value, _operator.xor)


def exchange(array: _Any, index: _Any, value: _Any) -> _Any:
    """Replace the element with `value`."""
    return _update(array, index, value, lambda _, new: new)


def compare_exchange(array: _Any, index: _Any, expected: _Any, value: _Any) -> _Any:
    """Replace the element with `value` if it has the same bits as `expected`."""
    bits = _stored(array, expected).tobytes()
    return _update(array, index, value, lambda old, new: new if old.tobytes() == bits else old)


def load(array: _Any, index: _Any) -> _Any:
    """Read the element afresh, while others may be writing it."""
    return array[index]


def store(array: _Any, index: _Any, value: _Any) -> None:
    """Write the element, while others may be reading it."""
    exchange(array, index, value)


def _stored(array: _Any, value: _Any) -> _Any:
    element = _np.empty(1, array.dtype)
    element[0] = value
    return element[0]


def _update(array: _Any, index: _Any, value: _Any, combine: _Callable[..., _Any]) -> _Any:
    old = array[index]
    array[index] = combine(old, _stored(array, value))
    return old
