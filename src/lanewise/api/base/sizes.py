"""Reads the sizes that a user gives: of an array, of an index space, and of groups."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any, SupportsIndex, TypeAlias

import numpy as np

from lanewise._contract import MAX_EXTENT, MAX_RANK
from lanewise.errors import Error, error_of
from lanewise.runtime.base.layout import Shape

Sizes: TypeAlias = SupportsIndex | Sequence[SupportsIndex]


def integers(value: Any, what: str, kind: type[Error] = Error) -> Shape:
    """An int or a sequence of ints, as a tuple of Python's own."""
    several = isinstance(value, tuple | list) or (isinstance(value, np.ndarray) and value.ndim > 0)
    items = value if several else (value,)
    try:
        if not any(isinstance(item, bool) for item in items):
            return tuple(map(operator.index, items))
    except TypeError:
        pass
    raise error_of(kind, TypeError, f"{what} must be an int or a tuple of ints, not {value!r}")


def sizes(value: Any, what: str, kind: type[Error] = Error, max_rank: int = MAX_RANK) -> Shape:
    if type(value) is int and 0 <= value <= MAX_EXTENT:
        return (value,)
    found = integers(value, what, kind)
    if len(found) > max_rank:
        problem = f"has {len(found)} axes, and the most is {max_rank}"
    elif any(size < 0 for size in found):
        problem = "can't be negative"
    elif math.prod(size or 1 for size in found) > MAX_EXTENT:
        problem = f"comes to more than the limit of 2**{MAX_EXTENT.bit_length() - 1}"
    else:
        return found
    raise error_of(kind, ValueError, f"{what} is {value!r}, which {problem}")
