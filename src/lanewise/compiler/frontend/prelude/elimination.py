"""Determinants, inverses, linear systems and Cholesky factors, of one matrix at a time.

Each function has the form of a generalised ufunc's loop: it gets its outputs first, and then
copies of its inputs, which it may overwrite. All have one float or complex dtype. No index depends
on the data, so the arrays can live in registers.
"""

from typing import Any

import numpy as np

from lanewise.compiler.frontend.prelude.loops import indices


def det(out: Any, a: Any) -> None:
    n, limits = len(a), np.finfo(a.dtype)
    total = sign = a.dtype.type(_eliminate(a, None))
    is_in_range = True
    for k in indices(n, 0, n):
        total *= a[k, k]
        is_in_range &= bool(limits.tiny <= abs(total) <= limits.max)
    out[()] = total if is_in_range else _wide_product(a, sign)


def _wide_product(a: Any, sign: Any) -> Any:
    """The product of the diagonal, with no overflow or underflow before the end."""
    n = len(a)
    fraction, exponent = np.finfo(a.dtype).dtype.type(1), 0
    for k in indices(n, 0, n):
        factor, power = np.frexp(abs(a[k, k]))
        fraction, carry = np.frexp(fraction * factor)
        sign, exponent = sign * np.sign(a[k, k]), exponent + int(power + carry)
    return sign * np.ldexp(fraction, exponent) if sign != 0 else a.dtype.type(0)


def slogdet(sign: Any, logarithm: Any, a: Any) -> None:
    sign[()], logarithm[()] = _eliminate(a, None), 0
    for k in indices(len(a), 0, len(a)):
        sign[()] *= np.sign(a[k, k])
        logarithm[()] += np.log(abs(a[k, k]))


def inv(out: Any, a: Any) -> None:
    solve(out, a, np.eye(len(a), dtype=a.dtype))


def solve(out: Any, a: Any, b: Any) -> None:
    """`b` is a vector or a matrix."""
    n = len(a)
    _eliminate(a, b)
    for done in indices(n, 0, n):
        k = n - 1 - done
        if a[k, k] == 0:
            raise np.linalg.LinAlgError("Singular matrix")
        for j in indices(n, k + 1, n):
            b[k] -= a[k, j] * b[j]
        b[k] /= a[k, k]
    out[...] = b


def _eliminate(a: Any, b: Any) -> Any:
    """Gaussian elimination with partial pivoting. Gives the sign of the rows' permutation.

    It leaves U in the upper triangle of `a`, and does the same to the rows of `b`, if there is one.
    """
    n = len(a)
    sign: Any = np.int32(1)
    for k in indices(n, 0, n - 1):
        for i in indices(n, k + 1, n):
            is_larger = _magnitude(a[i, k]) > _magnitude(a[k, k])
            sign = np.where(is_larger, -sign, sign)
            exchange(is_larger, a, k, i)
            if b is not None:
                exchange(is_larger, b, k, i)
        pivot = np.where(a[k, k] == 0, 1, a[k, k])
        for i in indices(n, k + 1, n):
            # A product with the reciprocal would leave a remainder of a row that repeats another.
            ratio = a[i, k] / pivot
            for j in indices(n, k + 1, n):
                a[i, j] -= ratio * a[k, j]
            if b is not None:
                b[i] -= ratio * b[k]
    return sign


def _magnitude(x: Any) -> Any:
    """What LAPACK compares pivots by."""
    return abs(x.real) + abs(x.imag) if isinstance(x, np.complexfloating) else abs(x)


def exchange(wanted: Any, a: Any, i: int, j: int) -> None:
    """Swap two elements or two rows if `wanted`, with no branch."""
    a[i], a[j] = np.where(wanted, a[j], a[i]), np.where(wanted, a[i], a[j])


def cholesky(out: Any, a: Any, upper: bool = False) -> None:
    n = len(a)
    out[...] = 0
    factor, given = (out.T, a.T) if upper else (out, a)
    for j in indices(n, 0, n):
        for i in indices(n, j, n):
            rest = given[i, j]
            for k in indices(n, 0, j):
                rest -= factor[i, k] * np.conj(factor[j, k])
            if i > j:
                factor[i, j] = rest / factor[j, j].real
            elif rest.real <= 0:
                raise np.linalg.LinAlgError("Matrix is not positive definite")
            else:
                factor[j, j] = np.sqrt(rest.real)
