"""Reads the numbers that a user gives to a pool, a stream or a scheduler."""

from __future__ import annotations

import math
import operator
from numbers import Real
from typing import Any

from lanewise.errors import Error, error_of


def integer(value: Any, what: str) -> int:
    try:
        return operator.index(value)
    except TypeError:
        raise error_of(Error, TypeError, f"{what} is an int, not {value!r}") from None


def priority(value: Any) -> int:
    return integer(value, "a stream's priority")


def positive(value: Any, what: str) -> float:
    if not isinstance(value, Real):
        raise error_of(Error, TypeError, f"{what} is a number, not {value!r}")
    try:
        number = float(value)
    except OverflowError:
        number = math.inf
    if not 0 < number < math.inf:
        raise error_of(Error, ValueError, f"{what} must be positive and finite, not {number}")
    return number
