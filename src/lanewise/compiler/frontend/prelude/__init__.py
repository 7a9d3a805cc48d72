"""Arithmetic that is written in the kernel language. Tracebacks leave its frames out.

The front end passes these functions NumPy floats of 32 or 64 bits, and converts their results.
"""

import math
from typing import Any

import numpy as np

from lanewise.language import bitcast, fma, subgroup, trailing_zeros


def make_complex(real: Any, imag: Any) -> Any:
    """As `complex`, but two float32 give a complex64. It is a built-in in a kernel."""
    return np.result_type(real, imag, 1j).type(complex(real, imag))


def library_power(x: Any, y: Any) -> Any:
    """The device library's `pow`. It is a built-in in a kernel."""
    return x**y


def integer_power(base: Any, exponent: Any) -> Any:
    """Square-and-multiply, for a non-negative exponent. No unused square can overflow."""
    result = base if exponent & 1 else type(base)(1)
    while exponent := exponent >> 1:
        base *= base
        if exponent & 1:
            result *= base
    return result


def may_be_exact(exponent: Any) -> Any:
    """Whether some float64 other than 1, raised to this exponent, is exactly a float."""
    return abs(exponent) < 2048 and exponent * 1024 == np.rint(exponent * 1024)


def power(x: Any, y: Any) -> Any:
    """A library's `pow` may be inexact where the result is a float. Roots and products aren't."""
    if may_be_exact(y) and x != 0:
        root, count = x, y
        while count != np.rint(count) and (lower := np.sqrt(root)) * lower == root:
            root, count = lower, count * 2
        fraction_bits = np.finfo(x.dtype).nmant
        bits = bitcast(root, np.uint32 if x.itemsize == 4 else np.uint64)
        used = fraction_bits - trailing_zeros(bits | 1 << fraction_bits)
        is_short = not used or count == -1 or 0 <= used * count <= fraction_bits
        if is_short and count == np.rint(count):
            return integer_power(root if count > 0 else 1 / root, np.int32(abs(count)))
    return library_power(x, y)


def quotient(a: Any, b: Any) -> float:
    """The correctly rounded `a / b` of two uint64, by long division."""
    whole, rest, places = a // b, a % b, np.uint64(0)
    while whole < 2**54 and a:
        carries = rest >= b - rest
        rest = rest - (b - rest) if carries else rest + rest
        whole, places = whole + whole + carries, places + 1
    return float((whole | (rest != 0)) * bitcast(1023 - places << 52, np.float64))


def round_float(x: float, digits: int, scale: float) -> float:
    """Python's `round`. The error of the scaling breaks what only looks like a tie."""
    scaled = x * scale if digits >= 0 else x / scale
    if not abs(scaled) < 2**53:
        return x
    lost = fma(x, scale, -scaled) if digits >= 0 else fma(-scaled, scale, x)
    whole = float(np.rint(scaled))
    if abs(scaled - whole) == 0.5 and lost:
        whole = math.copysign(scaled + math.copysign(0.5, lost), x)
    return whole if not whole else whole / scale if digits >= 0 else whole * scale


def round_int(x: int, digits: int) -> int:
    if digits >= 0 or digits < -19:
        return x if digits >= 0 else 0
    unit: int = 10**-digits
    rest = x % unit
    return x + (unit - rest) if rest + (x // unit & 1) > unit // 2 else x - rest


def two_sum(a: Any, b: Any) -> Any:
    """Knuth's TwoSum: the rounded sum, and its rounding error."""
    total = a + b
    taken = total - a
    return total, (a - (total - taken)) + (b - taken)


def add_compensated(so_far: Any, term: Any) -> Any:
    """A step of Kahan's summation. `so_far` is the total and its compensation."""
    total, lost = two_sum(so_far[0], term + so_far[1])
    return total, lost if np.isfinite(lost) else 0


def add_as_python(total: float, lost: float, term: float) -> tuple[float, float]:
    """A step of `sum` from Python 3.12 on, which accumulates the rounding errors separately."""
    total, more = two_sum(total, term)
    return total, lost + more


def corrected(total: float, lost: float) -> float:
    return total + lost if lost and math.isfinite(lost) else total


def fma_to_odd(x: Any, y: Any, z: Any) -> Any:
    """`fma` of halves in float32, rounded to odd, so that rounding it to a half is correct."""
    total, lost = two_sum(x * y, z)
    bits = bitcast(total, np.int32)
    if abs(lost) > 0 and not bits & 1:
        bits += np.int32(1) if (lost > 0) == (total > 0) else np.int32(-1)
    return bitcast(bits, np.float32) if np.isfinite(total) else fma(x, y, z)


def subgroup_total(add_up: Any, value: int) -> int:
    """A subgroup sum with an overflow check. The sum of the high bits reveals an overflow."""
    total = int(add_up(np.int64(value)))
    if subgroup.any(not -(2**56) <= value < 2**56):  # noqa: SIM102 (the sum is a collective)
        if abs(int(add_up(np.int64(value >> 8))) - (total >> 8)) > 64:
            raise OverflowError("the subgroup's sum is too large for a Python int's 64 bits")
    return total


def modular_power(base: int, exponent: int, modulus: int) -> int:
    if modulus == 0:
        raise ValueError("pow() 3rd argument cannot be 0")
    if exponent < 0:
        raise ValueError("a kernel's pow() with a modulus can't take a negative exponent")
    size = np.uint64((-modulus if modulus < 0 else modulus) & 2**64 - 1)
    factor = np.uint64(base % int(size))
    result = 1 % size
    while exponent > 0:
        if exponent & 1:
            result = _modular_product(result, factor, size)
        factor = _modular_product(factor, factor, size)
        exponent >>= 1
    return int(result) + modulus if modulus < 0 and result else int(result)


def _modular_product(a: Any, b: Any, size: Any) -> Any:
    if size <= 2**32:
        return a * b % size
    total = np.uint64(0)
    while b > 0:
        total = _modular_sum(total, a, size) if b & 1 else total
        a, b = _modular_sum(a, a, size), b >> 1
    return total


def _modular_sum(a: Any, b: Any, size: Any) -> Any:
    return a - (size - b) if a >= size - b else a + b


def gcd(a: Any, b: Any) -> Any:
    while b != 0:
        a, b = b, a % b
    return abs(a)


def lcm(a: Any, b: Any) -> Any:
    return abs(a // gcd(a, b)) * abs(b) if a != 0 else a


def isqrt(n: int, is_rough: bool) -> int:
    if n < 0:
        raise ValueError("isqrt() argument must be nonnegative")
    root = int(math.sqrt(n))
    if is_rough:  # a Newton step doubles the 24 bits of a float32
        root = (root + n // max(root, 1)) // 2
    low = np.uint64(min(root, 2**32 - 2))
    return int(np.int64(low - 1 if low * low > n else low + 1 if (low + 1) ** 2 <= n else low))


def factorial(n: int) -> int:
    if n < 0:
        raise ValueError("factorial() not defined for negative values")
    return math.prod(range(2, min(n, 66) + 1))  # from 66 on, the low 64 bits are all 0


def comb(n: int, k: int) -> int:
    if n < 0 or k < 0:
        raise ValueError("comb() takes non-negative integers")
    result = int(k <= n)
    for taken in range(min(k, n - k)):
        common = math.gcd(result, taken + 1)
        result = result // common * ((n - taken) // ((taken + 1) // common))
    return result


def perm(n: int, k: int) -> int:
    if n < 0 or k < 0:
        raise ValueError("perm() takes non-negative integers")
    return math.prod(range(n, n - min(k, 66), -1)) if k <= n else 0


def mod(x: Any, y: Any) -> Any:
    rest = np.fmod(x, y)
    moved = rest + y if (y < 0) != (rest < 0) else rest
    return moved if rest != 0 else np.copysign(0, y)


def floor_divide(x: Any, y: Any) -> Any:
    rest = np.fmod(x, y)
    quotient = np.rint((x - rest) / y)
    quotient = quotient - 1 if rest != 0 and (y < 0) != (rest < 0) else quotient
    return x / y if y == 0 else quotient if quotient != 0 else np.copysign(0, x / y)


def modf(x: Any) -> Any:
    whole = np.trunc(x)
    return np.copysign(0 if np.isinf(x) else x - whole, x), whole


def logaddexp(x: Any, y: Any) -> Any:
    return x + math.log(2) if x == y else np.maximum(x, y) + np.log1p(np.exp(-abs(x - y)))


def logaddexp2(x: Any, y: Any) -> Any:
    gain = np.log1p(np.exp2(-abs(x - y))) * (1 / math.log(2))
    return x + 1 if x == y else np.maximum(x, y) + gain


def heaviside(x: Any, at_zero: Any) -> Any:
    return x if x != x else at_zero if x == 0 else type(x)(x > 0)


def sinc(x: Any) -> Any:
    angle = math.pi * x
    return np.sin(angle) / angle if x != 0 else 1


def is_close(a: Any, b: Any, rel_tol: Any = 1e-9, abs_tol: Any = 0.0) -> bool:
    if rel_tol < 0 or abs_tol < 0:
        raise ValueError("tolerances must be non-negative")
    near = abs(a - b) <= max(rel_tol * max(abs(a), abs(b)), abs_tol)
    return bool(a == b or (near and not (np.isinf(a) or np.isinf(b))))


def is_close_numpy(
    a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: Any = False
) -> Any:
    b = b - 0.0  # integers become floats, as their difference could wrap
    near = abs(a - b) <= atol + rtol * abs(b) and np.isfinite(b)
    return np.bool_(near or a == b or (equal_nan and a != a and b != b))


def _smith(x: Any, y: Any) -> Any:
    """Smith's complex division, which doesn't overflow early: two numerators and a denominator."""
    if y == 0:
        return x.real, x.imag, abs(y.real)
    if abs(y.real) >= abs(y.imag):
        ratio = y.imag / y.real
        return x.real + x.imag * ratio, x.imag - x.real * ratio, y.real + y.imag * ratio
    ratio = y.real / y.imag
    return x.real * ratio + x.imag, x.imag * ratio - x.real, y.imag + y.real * ratio


def python_complex_divide(x: Any, y: Any) -> Any:
    real, imag, scale = _smith(x, y)
    return make_complex(real / scale, imag / scale)


def numpy_complex_divide(x: Any, y: Any) -> Any:
    real, imag, scale = _smith(x, y)
    return make_complex(real * (1 / scale), imag * (1 / scale))


def complex_power(x: Any, y: Any) -> Any:
    if y == 0:
        return 1
    if x == 0:
        return 0 if y.real > 0 else complex(math.nan, math.nan)
    if y.imag == 0 and y.real == np.rint(y.real) and abs(y.real) < 100:
        product = _whole_power(x, int(abs(y.real)))
        return product if y.real > 0 else 1 / product
    if y == 0.5:
        return np.sqrt(x)
    if y.imag == 0 and x.imag == 0 and x.real > 0:
        return make_complex(x.real**y.real, y.real * x.imag)
    return np.exp(y * np.log(x))


def _whole_power(base: Any, exponent: int) -> Any:
    result = base
    for bit in range(exponent.bit_length() - 2, -1, -1):
        result *= result
        result = result * base if exponent >> bit & 1 else result
    return result


def ulp(x: Any) -> Any:
    size = abs(x)
    above = np.nextafter(size, math.inf)
    gap = size - np.nextafter(size, 0) if np.isinf(above) else above - size
    return size if np.isinf(size) else gap
