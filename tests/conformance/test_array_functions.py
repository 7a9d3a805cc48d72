"""NumPy's functions that join, multiply, sort and search small arrays."""

import itertools

import numpy as np
import pytest

import lanewise as lw
from conformance.oracle import check_refused, quietly
from conformance.sources import define

ROWS = 7


def check(expressions, rtol=0, **operands):
    """Each expression has NumPy's dtype, shape and values, for each row of the operands."""
    rows = [dict(zip(operands, row, strict=True)) for row in zip(*operands.values(), strict=True)]
    with quietly():
        expected = [
            np.array([eval(text, {"np": np, **row}) for row in rows]) for text in expressions
        ]
    lines = ["def evaluate(operands, outs):", "i = lw.index()"]
    lines += [f"{name} = operands[{k}][i]" for k, name in enumerate(operands)]
    for k, text in enumerate(expressions):
        lines += [f"result, out = {text}, outs[{k}]", "out[i] = result"]
        lines += [f"assert result.dtype == out.dtype and result.shape == out.shape[1:], {text!r}"]
    outs = tuple(map(np.zeros_like, expected))
    lw.kernel(define("\n    ".join(lines)).evaluate).over(len(rows))((*operands.values(),), outs)
    for text, out, wanted in zip(expressions, outs, expected, strict=True):
        np.testing.assert_allclose(out, wanted, rtol, err_msg=text)


def whole(dtype, *shape):
    """Small whole numbers, whose sums of products are exact in any order."""
    return np.random.default_rng(shape).integers(-9, 10, (ROWS, *shape)).astype(dtype)


def test_joining(device):
    expressions = [
        "np.stack([v, m[0], m[1]])",
        "np.stack((m, m * 2), axis=-1)",
        "np.stack([v, n], 1)",
        "np.stack([v[0], v[2]])",
        "np.stack(m, axis=1)",
        "np.stack([n, n], dtype=np.float32)",
        "np.concatenate([v, n, v[:0]])",
        "np.concatenate((m, v[None]))",
        "np.concatenate([m, m[:, :1]], axis=-1)",
        "np.concatenate([m.T, v], axis=None)",
        "np.concatenate(m)",
        "np.concatenate([n, [1]])",
        "np.hstack([v, v[0]])",
        "np.hstack([m, m])",
        "np.vstack([m, v])",
    ]
    check(expressions, v=whole("f4", 3), m=whole("f4", 2, 3), n=whole("i2", 3))


def test_diagonals(device):
    expressions = [f"np.diag({x}, {k})" for x in "vm" for k in (0, 1, -1)]
    expressions += ["np.diag(m, k=5)", "np.diag([v[0], v[1]])", "m.diagonal()", "m.T.trace(-1)"]
    expressions += ["np.diagonal(t, 1, 2, 0)", "np.trace(m)", "np.trace(t, axis1=-1, axis2=1)"]
    expressions += ["np.trace(t > 0)", "np.trace(t, dtype=np.float32)"]
    check(expressions, v=whole("f4", 3), m=whole("f4", 2, 3), t=whole("i1", 2, 3, 2))


def test_outer_and_cross_products(device):
    expressions = ["np.outer(v, n)", "np.outer(m.T, v)", "np.outer(n[0], n)", "np.cross(v, n)"]
    expressions += [
        "np.cross(m, v)",
        "np.cross(m.T, v, axisa=0)",
        "np.cross(m.T, m.T[::-1], axis=0)",
    ]
    expressions += [
        "np.cross(n, (0, 0, 1))",
        "np.linalg.cross(v, m)",
        "np.cross(n * 9, n[::-1] * 9)",
    ]
    check(expressions, v=whole("f4", 3), m=whole("f4", 2, 3), n=whole("i1", 3))


def test_einsum(device):
    calls = {
        "m, v": ["ij,j", "ij,k->kji", "ij, j -> ij", "...j,j->...", "ij,j->", "Ba,a"],
        "s": ["ii", "ii->i", "ji", "ij->j", "...", "i...->..."],
        "t, t": ["...ij,...kj->...ik", "iji,iki"],
        "v, s, v": ["i,ij,j"],
        "m[:, :1], s": ["ij,jk"],
        "m > 0, s > 0": ["ij,jk"],
        "v[0], v": [",i"],
        "big, big": ["ij,jk->ik"],
    }
    expressions = [f"np.einsum({text!r}, {given})" for given in calls for text in calls[given]]
    expressions += [
        "np.einsum('i,i', v, v, optimize=True)",
        "np.einsum('iji,iki', t, t, dtype='f4')",
    ]
    operands = {"v": whole("f4", 3), "m": whole("f4", 2, 3), "s": whole("i2", 3, 3)}
    check(expressions, **operands, t=whole("i1", 2, 3, 2) * 9, big=whole("f4", 9, 9))


def with_ties(dtype, *shape):
    values = [-np.inf, -1, -0.0, 0, 1, 1, 2, np.inf, np.nan]
    parts = np.random.default_rng(shape).choice(values, (40, *shape, 2)).astype("f4")
    return parts.view("c8")[..., 0] if dtype == "c8" else parts[..., 0].astype(dtype)


@pytest.mark.parametrize(("dtype", "n"), [("f4", 3), ("f2", 5), ("c8", 4), ("f4", 77), ("?", 2)])
def test_sorting_is_stable_with_nan_last(device, dtype, n):
    check(["np.sort(v)", "np.argsort(v, kind='stable')"], v=with_ties(dtype, n))


def test_sorting_along_an_axis(device):
    expressions = ["np.sort(m)", "np.sort(m, axis=0)", "np.sort(m.T, None)", "np.sort(m[0, :0])"]
    check([*expressions, "m.argsort(0, stable=True)"], m=whole("i4", 2, 3))


def test_a_row_of_any_length_is_sorted_in_place(device):
    @lw.kernel
    def sort_starts(rows):
        rows[lw.index(), : lw.index()].sort()

    rows = np.random.default_rng(0).integers(50, size=(140, 140), dtype=np.int32)
    expected = [[*sorted(row[:i]), *row[i:]] for i, row in enumerate(rows.tolist())]
    sort_starts.over(len(rows))(rows)
    assert rows.tolist() == expected


def test_a_stable_sort_keeps_the_order_of_zeros(device):
    @lw.kernel
    def sort_rows(rows):
        rows[lw.index()] = np.sort(rows[lw.index()], kind="stable")

    rows = np.float32(list(itertools.product([0.0, -0.0, 1], repeat=5)))
    expected = np.sort(rows, kind="stable")
    sort_rows.over(len(rows))(rows)
    assert rows.tobytes() == expected.tobytes()


def test_searchsorted(device):
    expressions = ["np.searchsorted(a, v)", "np.searchsorted(a, v[0], side='right')"]
    expressions += ["a.searchsorted(1)", "np.searchsorted(a[:0], v)", "np.searchsorted(a, 1j + v)"]
    expressions += ["np.searchsorted(v, a, 'right', np.argsort(v))", "np.searchsorted((0, 1), v)"]
    check(expressions, a=np.sort(with_ties("f4", 6)), v=with_ties("f4", 3))


def test_searchsorted_compares_large_integers_exactly(device):
    @lw.kernel
    def find(keys, places):
        places[lw.index()] = np.searchsorted(keys, 2**62 + lw.index() - 1)

    find.over(5)(np.uint64(2**62) + np.uint64([0, 2, 2**63]), places := np.zeros(5, int))
    assert places.tolist() == [0, 0, 1, 1, 2]


def test_interp(device):
    expressions = ["np.interp(x, xp, fp)", "np.interp(x[0], xp, fp, left=-5, right=fp[1])"]
    expressions += ["np.interp(x, (0, 1), (5, 7))", "np.interp(x, xp[:1], fp[:1])"]
    expressions += ["np.interp(x[1] / 3, xp, xp * 1j + 1)", "np.interp(x / 3, xp, fp)"]
    xp = np.sort(np.random.default_rng(0).integers(-2, 3, (40, 5))).astype("f4")
    check(expressions, 1e-6, x=with_ties("f4", 3), xp=xp, fp=with_ties("f4", 5))


def test_a_long_table_is_searched_where_it_is(device):
    @lw.kernel(floats=np.float32)
    def look_up(x, xp, fp, places, values):
        i = lw.index()
        places[i], values[i] = np.searchsorted(xp, x[i]), np.interp(x[i], xp, fp)

    x, xp = np.float32(np.linspace(-1, 11, 99)), np.float32(np.linspace(0, 10, 100_000))
    places, values = np.zeros(99, int), np.zeros(99, np.float32)
    look_up.over(99)(x, xp, np.sin(xp), places, values)
    np.testing.assert_array_equal(places, np.searchsorted(xp, x))
    np.testing.assert_allclose(values, np.interp(x, xp, np.sin(xp)), atol=1e-6)
    with pytest.raises(ValueError, match="not of the same length"):
        look_up.over(99)(x, xp, xp[1:], places, values)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda a: np.stack([a, a[0]]), ValueError, r"same shape.*\(2, 3\).*\(3,\)"),
        (lambda a: np.concatenate([a, a], 2), ValueError, "axis 2 is out of bounds"),
        (lambda a: np.concatenate([a, a], out=a), TypeError, "out"),
        (lambda a: np.diag(a[None]), ValueError, "1- or 2-d"),
        (lambda a: np.cross(a.T, a.T), ValueError, "3 elements"),
        (lambda a: np.einsum("ij,ij", a, a.T), ValueError, "could not be broadcast"),
        (lambda a: np.einsum(a, [0, 1]), TypeError, "string"),
        (lambda a: np.sort(a, axis=int(a[0, 0])), TypeError, "must be a constant"),
        (lambda a: np.searchsorted(a[0], 1, "middle"), ValueError, "side"),
        (lambda a: np.interp(1, a, a), ValueError, "too deep"),
        (lambda a: np.interp(1, a[0], a[1], period=2), TypeError, "period"),
    ],
)
def test_bad_calls_are_refused_while_compiling(device, call, error, message):
    check_refused(call, error, message)
