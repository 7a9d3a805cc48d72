"""QR by Householder's reflections, and eigenvalues and singular values by Jacobi's rotations.

The functions have the form of those in `elimination`. An output that is `None` isn't computed.
"""

from typing import Any

import numpy as np

from lanewise.compiler.frontend.prelude.elimination import exchange
from lanewise.compiler.frontend.prelude.loops import indices
from lanewise.compiler.frontend.prelude.norms import squared
from lanewise.language import bitcast

SWEEPS = 40
"""Jacobi's methods converge quadratically, in 3 to 10 sweeps. The limit only ensures an end."""


def qr(q: Any, r: Any, a: Any) -> None:
    """`q` is square, or has only the columns that are needed. The signs are LAPACK's."""
    rows, columns = a.shape
    size, steps = max(rows, columns), min(rows, columns)
    weights = np.empty(steps, a.dtype)
    for k in indices(size, 0, steps):
        weights[k] = _make_reflector(a, k)
        for j in indices(size, k + 1, columns):
            _reflect(a[:, j], a, k, np.conj(weights[k]))
    for i in indices(size, 0, len(r)):
        for j in indices(size, 0, columns):
            r[i, j] = a[i, j] if i <= j else 0
    if q is not None:
        q[...] = np.eye(rows, q.shape[1], dtype=a.dtype)
        for done in indices(size, 0, steps):
            k = steps - 1 - done
            for j in indices(size, k, q.shape[1]):
                _reflect(q[:, j], a, k, weights[k])


def _make_reflector(a: Any, k: int) -> Any:
    """Find `I - weight * outer(v, conj(v))`, which clears column `k` below the diagonal.

    `v` starts with a 1, and the rest of it replaces what was cleared. The result is the weight.
    """
    rows, size = len(a), max(a.shape)
    below = abs(a.dtype.type(0))
    for i in indices(size, k + 1, rows):
        below = np.fmax(below, _extent(a[i, k]))
    scale = _unit_scale(np.fmax(below, _extent(a[k, k])))
    head = a[k, k] * scale
    total = squared(head)
    for i in indices(size, k + 1, rows):
        total += squared(a[i, k] * scale)
    if below == 0 and head.imag == 0 and not np.isnan(total):  # `fmax` passed over any NaN
        return a.dtype.type(0)
    diagonal = -np.copysign(np.sqrt(total), head.real)
    inverse = 1 / (head - diagonal)
    for i in indices(size, k + 1, rows):
        a[i, k] = a[i, k] * scale * inverse
    a[k, k] = diagonal / scale
    return (diagonal - head) / diagonal


def _reflect(column: Any, a: Any, k: int, weight: Any) -> None:
    """Apply the reflector that is stored in column `k` of `a`."""
    rows, size = len(a), max(a.shape)
    along = column[k]
    for i in indices(size, k + 1, rows):
        along += np.conj(a[i, k]) * column[i]
    along *= weight
    column[k] -= along
    for i in indices(size, k + 1, rows):
        column[i] -= along * a[i, k]


def eigh(values: Any, vectors: Any, a: Any, upper: bool = False) -> None:
    """The cyclic Jacobi method, on the lower or the upper triangle."""
    n = len(a)
    _mirror(a, upper)
    scale = _normalise(a, "Eigenvalues did not converge")
    turned = np.eye(n, dtype=a.dtype)
    for _ in range(SWEEPS):
        is_diagonal = True
        for p in indices(n, 0, n - 1):
            for q in indices(n, p + 1, n):
                first, second, coupling = a[p, p].real, a[q, q].real, a[p, q]
                if _is_coupled(first, second, coupling, 1):
                    is_diagonal = False
                    cosine, sine, shift = _rotation(first, second, coupling)
                    _rotate(a.T, p, q, cosine, sine)
                    a[p, p], a[q, q], a[p, q], a[q, p] = first - shift, second + shift, 0, 0
                    for k in indices(n, 0, n):
                        a[p, k], a[q, k] = np.conj(a[k, p]), np.conj(a[k, q])
                    if vectors is not None:
                        _rotate(turned, p, q, cosine, sine)
        if is_diagonal:
            break
    for k in indices(n, 0, n):
        values[k] = a[k, k].real / scale
    for p in indices(n, 0, n - 1):
        for q in indices(n, p + 1, n):
            is_less = values[q] < values[p]
            exchange(is_less, values, p, q)
            exchange(is_less, turned, p, q)
    if vectors is not None:
        vectors[...] = turned.T


def _mirror(a: Any, upper: bool) -> None:
    """Make the matrix Hermitian, from one of its triangles."""
    n = len(a)
    for i in indices(n, 0, n):
        a[i, i] = a[i, i].real
        for j in indices(n, 0, i):
            below = np.conj(a[j, i]) if upper else a[i, j]
            a[i, j], a[j, i] = below, np.conj(below)


def svd(u: Any, s: Any, vh: Any, a: Any, hermitian: bool = False) -> None:
    """The one-sided Jacobi method. The shapes of `u` and `vh` say whether they are full."""
    if hermitian:
        _mirror(a, False)
    if len(a) >= a.shape[1]:
        _tall_svd(u, s, vh, a)
    elif u is None:
        _tall_svd(None, s, None, a.T)
    else:
        _tall_svd(vh.T, s, u.T, a.T)


def _tall_svd(u: Any, s: Any, vh: Any, a: Any) -> None:
    rows, n = a.shape
    scale = _normalise(a, "SVD did not converge")
    columns, turned = a.T, np.eye(n, dtype=a.dtype)
    for _ in range(SWEEPS):
        is_orthogonal = True
        for p in indices(rows, 0, n - 1):
            for q in indices(rows, p + 1, n):
                x, y = columns[p], columns[q]
                first, second, coupling = _inner(x, x).real, _inner(y, y).real, _inner(x, y)
                if _is_coupled(first, second, coupling, rows):
                    is_orthogonal = False
                    cosine, sine, _ = _rotation(first, second, coupling)
                    _rotate(columns, p, q, cosine, sine)
                    if u is not None:
                        _rotate(turned, p, q, cosine, sine)
        if is_orthogonal:
            break
    for k in indices(rows, 0, n):
        s[k] = _length(columns[k]) / scale
    for p in indices(rows, 0, n - 1):
        for q in indices(rows, p + 1, n):
            is_larger = s[q] > s[p]
            exchange(is_larger, s, p, q)
            exchange(is_larger, columns, p, q)
            exchange(is_larger, turned, p, q)
    if u is not None:
        # Dividing the columns by their lengths would give no orthogonal `u` for a singular matrix.
        r = np.empty((n, n), a.dtype)
        qr(u, r, a)
        for k in indices(rows, 0, n):
            u[:, k] *= np.copysign(1, r[k, k].real)
            vh[k] = np.conj(turned[k])


def _normalise(a: Any, problem: str) -> Any:
    """Multiply by the power of two that brings the largest element near 1, and give that."""
    if not a.size:
        return 1
    largest = _extent(a).max()
    if not largest < np.inf:
        raise np.linalg.LinAlgError(problem)
    scale = _unit_scale(largest)
    a *= scale
    return scale


def _is_coupled(first: Any, second: Any, coupling: Any, terms: int) -> Any:
    """Whether an off-diagonal element is above the rounding error of a sum of so many terms.

    The floor ends the rotations of what is only noise, as the null space of a singular matrix is.
    """
    eps = np.finfo(first.dtype).eps
    return squared(coupling) > terms * eps * eps * abs(first * second) + eps * eps * eps * eps * eps


def _rotation(first: Any, second: Any, coupling: Any) -> tuple[Any, Any, Any]:
    """The smaller rotation that diagonalises `[[first, coupling], [conj(coupling), second]]`.

    Gives its cosine, its sine, and how much it moves from `first` to `second`.
    """
    half_gap, size = (second - first) * 0.5, squared(coupling)
    inverse = 1 / (half_gap + np.copysign(np.sqrt(half_gap * half_gap + size), half_gap))
    tangent = coupling * inverse
    cosine = 1 / np.sqrt(1 + squared(tangent))
    return cosine, tangent * cosine, size * inverse


def _rotate(rows: Any, p: int, q: int, cosine: Any, sine: Any) -> None:
    for k in indices(max(rows.shape), 0, rows.shape[1]):
        x, y = rows[p, k], rows[q, k]
        rows[p, k], rows[q, k] = cosine * x - np.conj(sine) * y, sine * x + cosine * y


def _inner(x: Any, y: Any) -> Any:
    return np.dot(np.conj(x), y)


def _length(x: Any) -> Any:
    """The 2-norm, also where the squares would underflow."""
    scale = _unit_scale(_extent(x).max())
    return np.sqrt(squared(x * scale).sum()) / scale


def _extent(x: Any) -> Any:
    return np.maximum(abs(x.real), abs(x.imag)) if x.dtype.kind == "c" else abs(x)


def _unit_scale(x: Any) -> Any:
    """The power of two that brings `x` between 2 and 4, as far as a normal number can."""
    limits = np.finfo(x.dtype)
    word = np.int32 if x.itemsize == 4 else np.int64
    exponent = bitcast(x, word) >> limits.nmant
    highest = 2 * limits.maxexp - 2
    return bitcast(
        min(max(highest + 1 - exponent, word(1)), word(highest)) << limits.nmant, x.dtype
    )
