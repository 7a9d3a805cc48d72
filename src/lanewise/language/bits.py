"""The bits of numbers. A Python int counts as an int64, and a Python float as a float64."""

from typing import Any, TypeVar

import numpy as np
from numpy.typing import DTypeLike

Integer = TypeVar("Integer", bound=int | np.integer[Any])


def bitcast(value: Any, dtype: DTypeLike) -> Any:
    """The number of `dtype` that has the same bits as `value`. Their sizes must agree."""
    return np.asarray(value).view(dtype)[()]


def popcount(value: int | np.integer[Any]) -> int:
    """The number of bits that are set, in two's complement."""
    return _digits(value).count("1")


def leading_zeros(value: int | np.integer[Any]) -> int:
    """The number of clear bits above the highest set one; for 0, the type's width."""
    return len(_digits(value).partition("1")[0])


def trailing_zeros(value: int | np.integer[Any]) -> int:
    """The number of clear bits below the lowest set one; for 0, the type's width."""
    return len(_digits(value).rpartition("1")[2])


def reverse_bits(value: Integer) -> Integer:
    """The integer of the same type with the bits in the opposite order."""
    result: Any = np.uint64(int(_digits(value)[::-1], 2)).astype(type(value))
    return result.item() if isinstance(value, int) else result  # type: ignore[no-any-return]


def _digits(value: int | np.integer[Any]) -> str:
    width = 64 if isinstance(value, int) else 8 * value.itemsize
    return format(int(value) % 2**width, f"0{width}b")
