"""`np.linalg` in a kernel. Factors that aren't unique are tested by their residuals."""

import numpy as np
import pytest
from numpy.linalg import LinAlgError

import lanewise as lw
from conformance.oracle import check_kernel, check_refused, failure_count, quietly


def run(function, *stacks):
    """Call `function` on each item of the stacks, in a kernel. Types must be those of NumPy."""
    with quietly():
        sample = function(
            *(np.broadcast_to(eye_like(stack[0]), stack.shape[1:]) for stack in stacks)
        )
    parts = sample if isinstance(sample, tuple) else (sample,)
    outs = tuple(np.zeros((len(stacks[0]), *part.shape), part.dtype) for part in parts)

    @lw.kernel
    def each(stacks, outs):
        i = lw.index()
        result = function(*[stack[i] for stack in stacks])
        for out, part in zip(outs, result if isinstance(result, tuple) else (result,), strict=True):
            assert part.dtype == out.dtype and part.shape == out.shape[1:]
            out[i] = part

    before = [stack.tobytes() for stack in stacks]
    each.over(len(stacks[0]))(stacks, outs)
    assert before == [stack.tobytes() for stack in stacks]
    return outs if isinstance(sample, tuple) else outs[0]


def eye_like(a):
    return np.eye(*a.shape[-2:], dtype=a.dtype) if a.ndim > 1 else np.ones_like(a)


def random(dtype, *shape):
    real, imaginary = np.random.default_rng(shape).standard_normal((2, *shape))
    return (real + 1j * imaginary if np.dtype(dtype).kind == "c" else real).astype(dtype)


def awkward(dtype, rows, columns):
    """Ordinary matrices; singular ones; those with repeated values; and tiny and huge ones."""
    limits, plain, k = np.finfo(dtype), random(dtype, 24, rows, columns), min(rows, columns)
    u, _, vh = np.linalg.svd(plain[0], full_matrices=False)
    eye, a = np.eye(rows, columns), plain[1].astype(np.complex128 if u.dtype.kind == "c" else float)
    spectra = [1] * k, [2, *[1] * (k - 1)], [*[1] * (k - 1), 0], np.logspace(0, -25, k)
    special = [
        *(0 * eye, eye, -eye, eye[::-1], np.ones_like(eye), eye * np.arange(columns)),
        *(u * spectrum @ vh for spectrum in spectra),
        *(np.outer(a[:, 0], a[0]), eye + a * limits.eps, np.triu(a), np.triu(a, 1)),
        *(a * np.logspace(0, -30, columns), a * np.logspace(-30, 0, rows)[:, None]),
        *(a * float(limits.tiny) * 1e3, a * (float(limits.max) / 50), a * 1e-20, a * 1e20),
    ]
    return np.concatenate([plain, np.array(special).astype(dtype)])


def assert_close(actual, expected, like, units=12):
    """Within so many rounding errors of each matrix's largest element, for each row."""
    scale = abs(like).reshape(len(like), -1).max(axis=1).astype(np.longdouble)
    errors = abs(actual - expected).reshape(len(like), -1).max(axis=1)
    limits = units * max(like.shape[1:]) * np.finfo(like.dtype).eps * scale
    assert (errors <= limits).all(), np.flatnonzero(~(errors <= limits))


def assert_orthonormal(columns):
    eye = np.broadcast_to(np.eye(columns.shape[2]), (len(columns), *[columns.shape[2]] * 2))
    assert_close(columns.conj().mT @ columns, eye, np.ones_like(columns))


def wide(a):
    return a.astype(np.complex128)


SQUARE = [("f4", 1), ("f4", 2), ("f4", 3), ("f8", 4), ("c8", 3), ("f4", 9)]
OBLONG = [("f4", 3, 3), ("f8", 2, 2), ("f4", 4, 2), ("c8", 2, 3), ("f4", 1, 2), ("f8", 5, 6)]


@pytest.mark.parametrize(("dtype", "rows", "columns"), OBLONG)
def test_svd(device, dtype, rows, columns):
    a, k = awkward(dtype, rows, columns), min(rows, columns)
    u, s, vh = run(np.linalg.svd, a)
    assert_orthonormal(u)
    assert_orthonormal(vh.mT)
    assert (s[:, :-1] >= s[:, 1:]).all() and (s >= 0).all()
    assert_close(s, np.linalg.svdvals(a), a)
    assert_close(wide(u[:, :, :k]) * s[:, None] @ vh[:, :k], a, a)


def test_the_other_forms_of_svd(device):
    def forms(a):
        thin = np.linalg.svd(a, full_matrices=False)
        return thin.U * thin.S @ thin.Vh, np.linalg.svd(a.T, compute_uv=False)

    product, s = run(forms, a := awkward("f4", 3, 2))
    assert_close(product, a, a)
    assert_close(s, np.linalg.svdvals(a), a)


@pytest.mark.parametrize(("dtype", "n"), SQUARE)
def test_eigh(device, dtype, n):
    a = awkward(dtype, n, n)
    a = np.concatenate([a, a[24:34] @ a[24:34].conj().mT])
    w, v = run(np.linalg.eigh, a)
    assert_orthonormal(v)
    assert (w[:, :-1] <= w[:, 1:]).all()
    below = np.tril(wide(a), -1)
    hermitian = below + below.conj().mT + np.eye(n) * a.real
    assert_close(w, np.linalg.eigvalsh(a), a)
    assert_close(hermitian @ v, wide(v) * w[:, None], a)


def test_eigh_of_the_upper_triangle(device):
    def forms(a):
        both = np.linalg.eigh(a, UPLO="U")
        return both.eigenvectors * both.eigenvalues @ np.conj(
            both.eigenvectors.T
        ), np.linalg.eigvalsh(a, "U")

    a = random("c8", 20, 2, 2)
    for ours, theirs in zip(run(forms, a), zip(*map(forms, a), strict=True), strict=True):
        assert_close(ours, theirs, a)


@pytest.mark.parametrize(("dtype", "rows", "columns"), OBLONG)
def test_qr(device, dtype, rows, columns):
    q, r = run(np.linalg.qr, a := awkward(dtype, rows, columns))
    assert_orthonormal(q)
    assert not np.tril(r, -1).any()
    assert_close(wide(q) @ r, a, a)
    for ours, theirs in zip((q, r), np.linalg.qr(a[:28]), strict=True):  # with the same signs
        assert_close(ours[:28], theirs, theirs, units=100)


def test_the_other_forms_of_qr(device):
    def forms(a):
        whole = np.linalg.qr(a, mode="complete")
        return whole.Q, whole.R, np.linalg.qr(a, "r")

    a = random("f4", 20, 3, 2)
    for ours, theirs in zip(run(forms, a), forms(a), strict=True):
        assert_close(ours, theirs, theirs, units=100)


@pytest.mark.parametrize(("dtype", "n"), SQUARE)
def test_elimination(device, dtype, n):
    def solved(a, b):
        return np.linalg.det(a), np.linalg.inv(a), np.linalg.solve(a, b)

    a, b = random(dtype, 30, n, n), random(dtype, 30, n)
    a[0], a[1] = np.eye(n)[::-1], np.roll(np.eye(n), 1, 0)
    a[2, 0, 0] = 1e-20 if n > 1 else 3
    a[3:5] *= np.array([1e-4, 1e4])[:, None, None]
    det, inverse, x = run(solved, a, b)
    errors = 4 * n * np.finfo(dtype).eps * np.linalg.cond(a)
    assert (abs(det / np.linalg.det(a) - 1) <= 4 * errors).all()
    assert (abs(wide(a) @ inverse - np.eye(n)).max(axis=(1, 2)) <= errors).all()
    assert_close((wide(a) @ x[..., None])[..., 0], b, abs(a) * abs(x).max(axis=1)[:, None, None])


def test_a_determinant_overflows_only_if_its_value_does(device):
    diagonals = [(1e30, 1e30, -1e-30), (1e-30, 1e-30, 1e30), (1e-22, 1e-22, 1e30), (1e30, 1e30, 0)]
    diagonals += [(1e30, -1e30, 1), (1e-30, 1e-30, 1), (0, 0, 0), (np.inf, 1, 1), (1, np.nan, 1)]
    a = np.float32([*map(np.diag, diagonals), [[1, 2, 3], [0.1, 7, 0.3], [0.1, 7, 0.3]]])
    with quietly():
        np.testing.assert_allclose(run(np.linalg.det, a), np.linalg.det(a), rtol=1e-6)


@pytest.mark.parametrize(("dtype", "n"), SQUARE[1:])
def test_cholesky(device, dtype, n):
    def both(a):
        return np.linalg.cholesky(np.conj(a.T)), np.linalg.cholesky(a, upper=True)

    a = random(dtype, 20, n, n)
    a = np.triu(a @ a.conj().mT + np.eye(n, dtype=dtype)) + np.tril(a, -1)  # half is never read
    a[:2] *= np.array([1e-30, 1e30])[:, None, None]
    upper = np.linalg.cholesky(a, upper=True)
    for ours, theirs in zip(run(both, a), (upper.conj().mT, upper), strict=True):
        assert_close(ours, theirs, theirs)


def test_slogdet(device):
    a = np.concatenate([random("f4", 9, 3, 3) * 1e20, np.ones((1, 3, 3), "f4")])
    for ours, theirs in zip(run(np.linalg.slogdet, a), np.linalg.slogdet(a), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-6)


def test_empty_matrices_and_the_hermitian_svd(device):
    def odd(a):
        empty = a[:0, :0]
        others = np.linalg.svd(a[:0]).Vh, np.linalg.eigvalsh(empty), np.linalg.det(empty)
        return *others, np.linalg.svd(a, compute_uv=False, hermitian=True)

    a = random("f4", 5, 2, 2)
    for ours, theirs in zip(run(odd, a), zip(*map(odd, a), strict=True), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-6)


def test_stacks_of_matrices_broadcast(device):
    def stacked(a, b):
        return np.linalg.solve(a, b), np.linalg.solve(a, b[0, 0, :, 0]), np.linalg.det(a)

    a, b = random("f4", 5, 3, 2, 2) + np.float32(4 * np.eye(2)), random("f4", 5, 2, 1, 2, 3)
    for ours, theirs in zip(run(stacked, a, b), zip(*map(stacked, a, b), strict=True), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5)


def test_integers_and_lists_are_computed_in_float64(device):
    if "float64" not in device.features:
        pytest.skip("the device has no float64")

    def mixed(a, b):
        return np.linalg.inv(a), np.linalg.solve(a, b), np.linalg.det([[b[0], 2], [3, a[0, 0]]])

    a, b = np.int8([[[100, 2], [3, 100]]]), np.float32([[1, 2]])
    for ours, theirs in zip(run(mixed, a, b), mixed(a[0], b[0]), strict=True):
        np.testing.assert_allclose(ours[0], theirs, rtol=1e-14)


@pytest.mark.parametrize(
    ("function", "bad", "message"),
    [
        (np.linalg.inv, [[0.3, 0.7], [0.3, 0.7]], "Singular matrix"),
        (lambda a: np.linalg.solve(a, a[0]), [[0, 1], [0, 2]], "Singular matrix"),
        (np.linalg.cholesky, [[1, 2], [2, 1]], "not positive definite"),
        (np.linalg.svd, [[1, np.nan], [0, 1]], "SVD did not converge"),
        (np.linalg.svdvals, [[1, np.inf], [0, 1]], "SVD did not converge"),
        (np.linalg.eigh, [[1, 0], [np.nan, 1]], "Eigenvalues did not converge"),
        (np.linalg.eigvalsh, [[-np.inf, 0], [0, 1]], "Eigenvalues did not converge"),
    ],
)
def test_a_matrix_with_no_answer_raises(device, function, bad, message):
    with pytest.raises(LinAlgError, match=message) as caught:
        run(function, np.float32([np.eye(2), bad, np.eye(2)]))
    assert failure_count(caught.value) == 1


def test_nan_spreads_through_the_direct_methods(device):
    def direct(a):
        return np.linalg.inv(a), np.linalg.cholesky(a), np.linalg.qr(a).R

    a = np.float32([[[4, 1], [np.nan, 3]], [[np.nan, 0], [0, 3]], [[4, 0], [np.nan, np.inf]]])
    for result in run(direct, a):
        assert np.isnan(result).any(axis=(1, 2)).all()


def test_norms(device):
    def norms(a, whole, out):
        i, norm = lw.index(), np.linalg.norm
        for k, order in enumerate((None, 0, 1, 2, 3, -1, 0.5, np.inf, -np.inf)):
            out[i, k] = norm(a[i, 0], order)
        for k, order in enumerate((None, "fro", "nuc", 1, -1, -2, np.inf, -np.inf)):
            out[i, 9 + k] = norm(a[i], order)
        out[i, 17:19] = norm(a[i], axis=-1)
        out[i, 19:22] = norm(a[i], 1, axis=0, keepdims=True)[0]
        out[i, 22] = norm(a[i], 1, axis=(1, 0), keepdims=True)[0, 0]
        out[i, 23] = norm(whole[i]) + norm((3, 4)) + norm(a[i, 0] + 1j * a[i, 1])

    a = random("f4", 9, 2, 3)
    a[0, 0, 1] = 0
    check_kernel(norms, 9, a, np.int8([[100, -128]] * 9), np.zeros((9, 24), "f4"), rtol=1e-5)


def test_the_norm_of_a_row_of_any_length(device):
    def distances(a, out):
        out[lw.index()] = np.linalg.norm(a[lw.index(), : 1000 * lw.index()] - 1)

    check_kernel(distances, 40, random("f4", 40, 40_000), np.zeros(40, "f4"), rtol=1e-5)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda a: np.linalg.inv(a), LinAlgError, r"must be square.*\(2, 3\)"),
        (lambda a: np.linalg.svd(a[0]), LinAlgError, "at least two-dimensional"),
        (lambda a: np.linalg.solve(a[:, :2], a[0]), ValueError, r"mismatch.*\(2, 2\).*\(3,\)"),
        (lambda a: np.linalg.qr(a.astype(np.float16)), TypeError, "float16 is unsupported"),
        (lambda a: np.linalg.qr(a, "raw"), NotImplementedError, "raw"),
        (lambda a: np.linalg.eigh(a[:, :2], "X"), ValueError, "UPLO"),
        (lambda a: np.linalg.norm(a, 3), ValueError, "Invalid norm order"),
        (lambda a: np.linalg.norm(a[0], a[0, 0]), TypeError, "must be a constant"),
    ],
)
def test_bad_calls_are_refused_while_compiling(device, call, error, message):
    check_refused(call, error, message)
