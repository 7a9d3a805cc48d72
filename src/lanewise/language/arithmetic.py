"""Arithmetic that Python has no operator for."""

import math
from typing import Any

import numpy as np


def fma(a: Any, b: Any, c: Any) -> Any:
    """`a * b + c` with one rounding, in the floats' common type. An integer counts as a `float`."""
    from fractions import Fraction

    given = [float(x) if isinstance(x, int | np.integer | np.bool_) else x for x in (a, b, c)]
    own: list[Any] = [type(x)(0) for x in given if isinstance(x, np.generic)]
    kind: Any = type(sum(own[1:], own[0])) if own else float
    x, y, z = (float(kind(number)) for number in given)
    if not all(map(math.isfinite, (x, y, z))):
        return kind(z if math.isfinite(x) and math.isfinite(y) else x * y + z)
    exact = Fraction(x) * Fraction(y) + Fraction(z)
    if not exact or abs(exact) >= 2**1024 - 2**970:
        return kind(x * y + z if not exact else math.inf if exact > 0 else -math.inf)
    near = float(exact)
    if np.dtype(kind).itemsize < 8 and near != exact and not np.float64(near).view(np.int64) & 1:
        near = math.nextafter(near, math.inf if exact > near else -math.inf)  # so as to round once
    return kind(near)
