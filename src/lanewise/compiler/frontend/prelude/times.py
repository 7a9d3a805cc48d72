"""NumPy's arithmetic on datetime64 and timedelta64, on their int64 counts of one unit."""

from __future__ import annotations

from typing import Any

import numpy as np

NAT = np.int64(-(2**63))

_ERA = 146_097
"""The days in 400 years, after which the calendar repeats."""
_EPOCH = 719_468
"""The days from 0000-03-01 to 1970-01-01. A year that starts in March ends in its leap day."""


def unless_nat(result: Any, a: Any, b: Any) -> Any:
    return NAT if (a == NAT) | (b == NAT) else result


def add(a: Any, b: Any) -> Any:
    return unless_nat(a + b, a, b)


def subtract(a: Any, b: Any) -> Any:
    return unless_nat(a - b, a, b)


def remainder(a: Any, b: Any) -> Any:
    return unless_nat(a % b, a, b) if b else NAT


def minimum(a: Any, b: Any) -> Any:
    return min(a, b)


def maximum(a: Any, b: Any) -> Any:
    return unless_nat(max(a, b), a, b)


def fmin(a: Any, b: Any) -> Any:
    return max(a, b) if (a == NAT) | (b == NAT) else min(a, b)


def fmax(a: Any, b: Any) -> Any:
    return max(a, b)


def from_float(count: Any) -> Any:
    return count.astype(np.int64) if abs(count) < 2.0**63 else NAT


def scaled(a: Any, factor: Any) -> Any:
    if isinstance(factor, np.integer):
        return unless_nat(a * factor, a, a)
    return unless_nat(from_float(a * factor), a, a)


def divided(a: Any, divisor: Any) -> Any:
    """By a number, for `/` and `//` alike. It rounds towards zero."""
    if isinstance(divisor, np.integer):
        return unless_nat((a - np.fmod(a, divisor)) // divisor, a, a) if divisor else NAT
    return unless_nat(from_float(a / divisor), a, a)


def divide(a: Any, b: Any) -> Any:
    return np.nan if (a == NAT) | (b == NAT) else a / b


def floor_divide(a: Any, b: Any) -> Any:
    return a // b if (a != NAT) & (b != NAT) & (b != 0) else np.int64(0)


def rescaled(count: Any, numerator: int, denominator: int) -> Any:
    return count * numerator // denominator


def days_of(months: Any) -> Any:
    """The first day of a month. Both count from 1970."""
    year, month = divmod(months + (12 * 1970 - 2), 12)
    leap_days = year // 4 - year // 100 + year // 400
    return 365 * year + leap_days + (153 * month + 2) // 5 - _EPOCH


def months_of(days: Any) -> Any:
    """The month that has a day. A month of average length is never wrong by more than one."""
    era, day = divmod(days, _ERA)
    month = day * 4800 // _ERA
    month += int(days_of(month + 1) <= day) - int(days_of(month) > day)
    return 4800 * era + month
