"""The complex functions, in the kernel language, from the vendor's real ones.

The inverse functions use Kahan's formulas ("Branch cuts for complex elementary functions", 1987),
so that a zero's sign picks the side of a cut. At infinities and NaN the results are those of the
C standard's Annex G, which both `cmath` and NumPy follow. A function that C lacks follows NumPy.
"""

import math
from typing import Any

import numpy as np

from lanewise.compiler.frontend import prelude
from lanewise.compiler.frontend.prelude import make_complex


def _times_i(z: Any) -> Any:
    return make_complex(-z.imag, z.real)


def _over_i(z: Any) -> Any:
    return make_complex(z.imag, -z.real)


def _scaled(z: Any, factor: Any) -> Any:
    """Unlike `z * factor`, this keeps an infinite part from making the other NaN."""
    return make_complex(z.real * factor, z.imag * factor)


def _by_magnitude(z: Any, if_large: float, if_small: float, otherwise: float) -> Any:
    """Chooses by whether `abs(z)` might overflow, or lose digits as a subnormal number."""
    largest = np.fmax(abs(z.real), abs(z.imag))
    kind = type(largest)
    if_not_large = kind(if_small) if largest < 1e-30 else kind(otherwise)
    return kind(if_large) if largest > 1e30 else if_not_large


def _square_overflows(z: Any) -> Any:
    return np.fmax(abs(z.real), abs(z.imag)) > math.sqrt(np.finfo(z.dtype).max) / 4


def _exp_limit(x: Any) -> float:
    """A little below where `exp` overflows. It is whole, so subtracting it is exact."""
    return 87.0 if x.dtype == np.float32 else 708.0


def _times_large_exp(z: Any, x: Any, weight: float) -> Any:
    """`z * exp(x) * weight`, which a small part of `z` can keep finite where `exp(x)` isn't."""
    limit = _exp_limit(x)
    w, rest = _scaled(z, math.exp(limit) * weight), x - limit
    if rest > limit:  # a subnormal part stays finite after a second scaling
        w, rest = _scaled(w, math.exp(limit)), rest - limit
    w = _scaled(w, np.exp(rest))
    real = x if np.isinf(x) and np.isnan(z.real) else w.real
    return make_complex(real, z.imag if z.imag == 0 else w.imag)


def sqrt(z: Any) -> Any:
    x, y = z.real, z.imag
    if np.isinf(y):
        return make_complex(abs(y), y)
    if z == 0:
        return make_complex(abs(x), y)
    w = _scaled(z, _by_magnitude(z, 0.25, 2.0**60, 1.0))
    root = np.sqrt((abs(w.real) + abs(w)) / 2) * _by_magnitude(z, 2.0, 2.0**-30, 1.0)
    other = abs(y) / (2 * root)
    if x >= 0:
        return make_complex(root, np.copysign(other, y))
    return make_complex(other, np.copysign(root, y))


def exp(z: Any) -> Any:
    x, y = z.real, z.imag
    cosine, sine = np.cos(y), np.sin(y)
    if x > _exp_limit(x):
        return _times_large_exp(make_complex(cosine, sine), x, 1.0)
    if x == -math.inf and not np.isfinite(y):
        return type(z)(0)
    size = np.exp(x)
    return make_complex(size * cosine, y if y == 0 else size * sine)


def exp2(z: Any) -> Any:
    return exp(_scaled(z, math.log(2)))


def expm1(z: Any) -> Any:
    x, y = z.real, z.imag
    cosine, sine = np.cos(y), np.sin(y)
    if _exp_limit(x) < x < math.inf:
        return _times_large_exp(make_complex(cosine, sine), x, 1.0)
    return make_complex(np.expm1(x) * cosine - 2 * np.sin(y / 2) ** 2, np.exp(x) * sine)


def _in_thirds(x: Any) -> Any:
    """Three terms that sum to a number below 2, so short that their products are exact."""
    unit = 2.0**8 if x.dtype == np.float32 else 2.0**18
    high = np.rint(x * unit) / unit
    middle = np.rint((x - high) * unit**2) / unit**2
    return high, middle, x - high - middle


def _norm_minus_one(x: Any, y: Any) -> Any:
    """`x*x + y*y - 1`, from the largest terms down, so that all that cancels is exact."""
    (a, b, c), (p, q, r) = _in_thirds(x), _in_thirds(y)
    upper = (a * a + p * p - 1) + 2 * (a * b + p * q) + (b * b + q * q + 2 * (a * c + p * r))
    return upper + 2 * (b * c + q * r) + (c * c + r * r)


def _log_abs(z: Any) -> Any:
    size = abs(_scaled(z, _by_magnitude(z, 0.5, 2.0**60, 1.0)))
    if 0.71 <= size <= 1.41:
        return np.log1p(_norm_minus_one(z.real, z.imag)) / 2
    return np.log(size) + _by_magnitude(z, math.log(2), -60 * math.log(2), 0.0)


def log(z: Any) -> Any:
    return make_complex(_log_abs(z), np.arctan2(z.imag, z.real))


def log2(z: Any) -> Any:
    return _scaled(log(z), 1 / math.log(2))


def log10(z: Any) -> Any:
    return _scaled(log(z), 1 / math.log(10))


def log1p(z: Any) -> Any:
    x, y = z.real, z.imag
    moved = x + 1
    w = log(make_complex(moved, y))
    if abs(x) < 0.5 and np.isfinite(y):
        lost = x - (moved - 1)
        return make_complex(w.real + lost * moved / (moved * moved + y * y), w.imag)
    return w


def _sinh_and_cosh(x: Any) -> Any:
    """A square root costs less than `cosh`. From 20 on, the two are equal."""
    s = np.sinh(x)
    return s, abs(s) if abs(x) > 20 else np.sqrt(1 + s * s)


def sinh(z: Any) -> Any:
    x, y = z.real, z.imag
    cosine, sine = np.cos(y), np.sin(y)
    if abs(x) > _exp_limit(x):
        return _times_large_exp(make_complex(-cosine if x < 0 else cosine, sine), abs(x), 0.5)
    s, c = _sinh_and_cosh(x)
    real = x if x == 0 and not np.isfinite(y) else s * cosine
    return make_complex(real, y if y == 0 else c * sine)


def cosh(z: Any) -> Any:
    x, y = z.real, z.imag
    cosine, sine = np.cos(y), np.sin(y)
    if abs(x) > _exp_limit(x):
        return _times_large_exp(make_complex(cosine, -sine if x < 0 else sine), abs(x), 0.5)
    s, c = _sinh_and_cosh(x)
    imag = s * sine
    return make_complex(c * cosine, 0.0 if np.isnan(imag) and (x == 0 or y == 0) else imag)


def tanh(z: Any) -> Any:
    x, y = z.real, z.imag
    if np.isinf(x) and not np.isfinite(y):
        return make_complex(np.copysign(1.0, x), 0.0)
    t = np.tan(y)
    beta = 1 + t * t
    if abs(x) > 20 and np.isfinite(y):
        return make_complex(np.copysign(1.0, x), 4 * t / beta * np.exp(-2 * abs(x)))
    s, c = _sinh_and_cosh(x)
    scale = 1 + beta * s * s
    real = x if x == 0 else beta * c * s / scale
    return make_complex(real, y if y == 0 else t / scale)


def sin(z: Any) -> Any:
    return _over_i(sinh(_times_i(z)))


def cos(z: Any) -> Any:
    return cosh(_times_i(z))


def tan(z: Any) -> Any:
    return _over_i(tanh(_times_i(z)))


def _log_of_twice(z: Any) -> Any:
    return np.log(abs(_scaled(z, 0.5))) + math.log(4)


def asinh(z: Any) -> Any:
    x, y = z.real, z.imag
    if _square_overflows(z):
        real, across = np.copysign(_log_of_twice(z), x), abs(x)
    else:
        p, q = sqrt(make_complex(1 + y, -x)), sqrt(make_complex(1 - y, x))
        real = np.arcsinh(p.real * q.imag - q.real * p.imag)
        across = p.real * q.real - p.imag * q.imag
    return make_complex(real, y if y == 0 else np.arctan2(y, across))


def acosh(z: Any) -> Any:
    x, y = z.real, z.imag
    if _square_overflows(z):
        return make_complex(_log_of_twice(z), np.arctan2(y, x))
    p, q = sqrt(make_complex(x - 1, y)), sqrt(make_complex(x + 1, y))
    real = np.arcsinh(p.real * q.real + p.imag * q.imag)
    imag = np.copysign(math.pi / 2, y) if x == 0 else 2 * np.arctan2(p.imag, q.real)
    return make_complex(real, imag)


def atanh(z: Any) -> Any:
    x, y = abs(z.real), z.imag
    if _square_overflows(z):
        size = abs(_scaled(z, 0.5))
        real = 0.0 if np.isinf(size) else x / 4 / size / size
        imag = math.nan if np.isnan(z) and not np.isinf(y) else np.copysign(math.pi / 2, y)
        return make_complex(np.copysign(real, z.real), imag)
    if x == 1 and abs(y) < 1e-9:  # y * y could underflow
        real = (math.log(2) - np.log(abs(y))) / 2
    else:
        real = x if x == 0 else np.log1p(4 * x / ((1 - x) * (1 - x) + y * y)) / 4
    imag = np.arctan2(2 * y, (1 - x) * (1 + x) - y * y) / 2
    return make_complex(np.copysign(real, z.real), imag)


def asin(z: Any) -> Any:
    return _over_i(asinh(_times_i(z)))


def acos(z: Any) -> Any:
    w = acosh(z)
    return make_complex(abs(w.imag), -np.copysign(w.real, z.imag))


def atan(z: Any) -> Any:
    return _over_i(atanh(_times_i(z)))


def rint(z: Any) -> Any:
    return make_complex(np.rint(z.real), np.rint(z.imag))


def sign(z: Any) -> Any:
    x, y = z.real, z.imag
    if np.isinf(x) != np.isinf(y):
        return make_complex(np.sign(x), 0.0) if np.isinf(x) else make_complex(0.0, np.sign(y))
    if z == 0:
        return make_complex(abs(x), abs(y))
    w = _scaled(z, _by_magnitude(z, 0.5, 2.0**60, 1.0))
    size = abs(w)
    return make_complex(w.real / size, w.imag / size)


def reciprocal(z: Any) -> Any:
    """It differs from `1 / z` at zero and in the signs of zeros, as NumPy's does."""
    x, y = z.real, z.imag
    if abs(y) <= abs(x):
        ratio = y / x
        return make_complex(1 / (x + y * ratio), -ratio / (x + y * ratio))
    ratio = x / y
    return make_complex(ratio / (x * ratio + y), -1 / (x * ratio + y))


def rect(size: Any, angle: Any) -> Any:
    if size == 0 and not np.isfinite(angle):
        return make_complex(abs(size), 0.0)
    if np.isinf(size) and not np.isfinite(angle):
        return make_complex(abs(size), math.nan)
    imag = angle * np.copysign(1.0, size) if angle == 0 else size * np.sin(angle)
    return make_complex(size * np.cos(angle), imag)


def is_close(a: Any, b: Any, *, rel_tol: Any = 1e-9, abs_tol: Any = 0.0) -> bool:
    # Any number would be within a tolerance that is relative to an overflowed size.
    scale = type(a.real)(0.25 if np.isinf(abs(a)) or np.isinf(abs(b)) else 1.0)
    return prelude.is_close(_scaled(a, scale), _scaled(b, scale), rel_tol, abs_tol * scale)
