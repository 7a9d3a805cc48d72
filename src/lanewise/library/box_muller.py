"""Normal variates from two random words, with the same bits on every device.

Each vendor's `log` and `sin` round in their own way, and a device may fuse a multiply with an add.
So the two functions are series here, and each product passes through `rint` before it is added,
which no compiler can fuse across. The terms are scaled up so far that `rint` loses nothing.
"""

import math
from typing import Any

import numpy as np

from lanewise.language import bitcast

SCALE = 2.0**100


def atanh_series(terms: int) -> tuple[float, ...]:
    return tuple(SCALE / (2 * k + 1) for k in reversed(range(terms)))


def sine_series(terms: int) -> tuple[float, ...]:
    return tuple(SCALE * (-1) ** k / math.factorial(2 * k + 1) for k in reversed(range(terms)))


# For each precision: the float, the integer of its size, its fraction's bits, and enough terms.
SINGLE = np.float32, np.int32, 23, atanh_series(5), sine_series(7)
DOUBLE = np.float64, np.int64, 52, atanh_series(10), sine_series(11)


def box_muller(first: Any, second: Any, is_cosine: bool, precision: tuple[Any, ...]) -> Any:
    """`sqrt(-2 log u) sin(angle)`, from two unsigned integers of the float's size.

    The same with the cosine is a second variate, which is independent of the first.
    """
    real, integer, fraction_bits, atanh_terms, sine_terms = precision
    step = 2.0 ** (-8 * first.itemsize)

    # The lowest bit is set to keep `u` above 0, and to make the angles symmetric about 0.
    u = real(first | 1) * step
    steps = bitcast(second | 1, integer)
    if is_cosine:
        # The angles span half a turn, where no cosine is negative. The unused bit gives the sign.
        steps = np.iinfo(integer).max - abs(steps) + 1
        steps = -steps if second & 1 else steps
    angle = real(steps) * (math.pi * step)

    # With u = m * 2**exponent, and m near 1, log(m) is 2 * atanh((m - 1) / (m + 1)).
    exponent = (bitcast(u, integer) - bitcast(real(math.sqrt(0.5)), integer)) >> fraction_bits
    m = bitcast(bitcast(u, integer) - (exponent << fraction_bits), real)
    half_log_m = odd_polynomial((m - 1) / (m + 1), atanh_terms, real)
    half_log_u = np.rint(half_log_m) + np.rint(real(exponent) * (SCALE * math.log(2) / 2))

    radius = np.sqrt(half_log_u * (-4 / SCALE))
    return radius * (odd_polynomial(angle, sine_terms, real) * (1 / SCALE))


def odd_polynomial(x: Any, terms: tuple[float, ...], real: Any) -> Any:
    square = x * x
    total = real(terms[0])
    for term in terms[1:]:
        total = np.rint(total * square) + term
    return total * x
