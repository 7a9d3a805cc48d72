"""Rounds to the formats of float8 that have a sign, an exponent and a fraction."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from lanewise.language import bitcast


class Format(NamedTuple):
    fraction_bits: int
    least_exponent: int
    """That of the least normal number."""
    largest: int
    """The code of the largest finite number. The next three are codes too."""
    overflow: int
    nan: int
    negative_zero: int


def encode(x: Any, format: Format) -> Any:
    """The code of the nearest value to a float32 or a float64. A tie goes to the even code."""
    size = np.fmin(abs(x), 2.0**64)
    exponent = (bitcast(size.astype(np.float32), np.int32) >> 23) - 127
    exponent = np.maximum(exponent, format.least_exponent)
    scale = bitcast(127 + format.fraction_bits - exponent << 23, np.float32)
    steps = np.rint(size * scale).astype(np.int32)
    code = (exponent - format.least_exponent << format.fraction_bits) + steps
    code = np.where(x != x, format.nan, np.where(code > format.largest, format.overflow, code))
    negative = np.where(code == 0, format.negative_zero, code | 0x80)
    return np.where(np.signbit(x), negative, code).astype(np.uint8)
