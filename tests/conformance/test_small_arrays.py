"""Small arrays as values, against NumPy: expressions first, then views, mutation and joins."""

import dataclasses
import re
import textwrap

import numpy as np
import pytest

import lanewise as lw
from conformance.oracle import check_kernel, type_number
from conformance.sources import define
from conformance.values import has_float64

COUNT, ROOM = 5, 48
OPERANDS = {
    "v": ("f4", 3),
    "w": ("f4", 3),
    "m": ("f4", 3, 3),
    "r": ("f4", 2, 3),
    "t": ("f4", 2, 3, 4),
    "k": ("i4", 3),
    "q": ("i2", 3, 3),
    "u": ("u1", 3),
    "h": ("f2", 3),
    "z": ("c8", 3),
    "p": ("?", 3),
    "a": ("f4", 21),
    "b": ("f4", 21),
}


def operands():
    """Small whole numbers, but for 0, so that most results are exact."""
    rng, made = np.random.default_rng(0), []
    for dtype, *shape in OPERANDS.values():
        values = rng.choice([-4, -3, -2, -1, 1, 2, 3, 4, 5], (COUNT, *shape))
        values = values + 1j * values[::-1] if dtype == "c8" else values
        made.append((values > 0 if dtype == "?" else values).astype(dtype))
    return tuple(made)


def show(out, values):
    """Store each value's type, its shape and its elements."""
    start = 0
    for value in values if isinstance(values, tuple) else (values,):
        array = np.asarray(value)
        shape = sum([size * 100**axis for axis, size in enumerate(array.shape)])
        out[start] = type_number(array.dtype.type(0)) + 20 * isinstance(value, np.ndarray)
        out[start + 1], flat = shape, array.flatten()
        flat = flat.real + flat.imag / 64 if flat.dtype.kind == "c" else flat
        for n in range(len(flat) * (len(out) > 0)):  # unlike an unrolled loop, it compiles quickly
            out[start + 2 + n] = flat[n]
        start += 2 + len(flat)


def check(body, slots=1, **options):
    """Run statements that have a row of each operand. They show values in `out[i]`."""
    used = [(k, name) for k, name in enumerate(OPERANDS) if re.search(rf"\b{name}\b", body)]
    rows = "".join(f"{name} = arrays[{k}][i]\n" for k, name in used)
    lines = textwrap.indent(f"i = lw.index()\n{rows}{body}", "    ")
    function = define(f"def case(out, arrays):\n{lines}", show=show, Body=Body, turn=turn).case
    out = np.zeros((COUNT, slots, ROOM), np.float32)
    check_kernel(function, (COUNT,), out, operands(), rtol=2e-6, atol=1e-6, **options)


def check_expressions(text):
    """One to a line. Those that end in `# 64` have a float64 in NumPy."""
    lines = [line.strip() for line in text.strip().splitlines()]
    kept = [line.removesuffix("# 64") for line in lines if has_float64() or "# 64" not in line]
    check("\n".join(f"show(out[i, {k}], ({x}))" for k, x in enumerate(kept)), len(kept))


def test_operators_broadcast_and_promote():
    check_expressions("""
        v + w, v - 1, 2 * w
        v / w, v // w, v % w
        v ** 2, 2 ** abs(k), -v
        m * v
        r - w
        m[:, :1] * w
        v[:, None] * w[None, :]
        t + r[..., None]
        k + u, u * 100, ~u
        k & 3, k | u, k << 2
        k + 0.5, k / q[0], k * v  # 64
        h * 2, h + v, h + u
        z * v, z / 2, abs(z)
        v < w, k == 2, 1 >= h
        p & (v > 0), ~p, p * p
        v + (1, 2, 3), [1, 2, 3] * k  # 64
        divmod(k, 3)
        v * i, k + i
        a * 2 + b
    """)


def test_ufuncs():
    check_expressions("""
        np.sqrt(abs(v)), np.exp(w), np.floor(v / 2)
        np.maximum(v, w), np.minimum(k, 0), np.hypot(v, 2)
        np.where(v > 0, v, 0), np.where(p, k, u), np.where(i > 2, v, w)
        np.clip(v, -1, 2), v.clip(w, None), np.clip(k, a_min=0, a_max=q[0])
        np.isnan(v), np.logical_or(v, p), np.sign(k)
        np.frexp(v)
        np.round(v / 3, 1), np.isclose(v, w), z.conj()
        np.real(z * 2), (z + 1).imag, np.angle(z)
        np.add(v, 1, out=w), w
        np.maximum([1, i, 3], 2), np.float32(k), np.int16((1, i))
        np.sqrt(abs(k)), np.sqrt((1, 4))  # 64
    """)


def test_products():
    check_expressions("""
        m @ v, v @ m, v @ w
        m @ m.T
        r @ m
        r @ t
        v @ t
        q @ q
        p @ p, z @ z, h @ h
        np.dot(m, v), r.dot(w), np.dot(2, k)
        np.dot(r, t)
        np.matmul(t.mT, v)
        a @ b, np.dot(a - b, a)
        m @ (1, 0, 2)  # 64
        np.vecdot(z, v), np.vecdot(r, w), np.vecdot(k, q)
        np.vecdot(p, p), np.vecdot(a - b, a)
        np.matmul(m, v, out=v), v
    """)


@pytest.mark.skipif(not hasattr(np, "matvec"), reason="needs NumPy 2.2")
def test_products_of_stacks_of_vectors():
    check_expressions("""
        np.matvec(m, z), np.matvec(m, r)
        np.vecmat(z, m), np.vecmat(r, t)
    """)


def test_making_arrays():
    check_expressions("""
        np.zeros(3), np.ones((2, 2)), np.full(2, 1.5)  # 64
        np.zeros((2, 3), np.int8), np.ones(v.shape, bool), np.full((2, 3), k)
        np.zeros_like(m), np.ones_like(k, np.float32), np.full_like(k, 2.7)
        np.empty(0, np.float32), np.empty_like(v).shape[0], np.full(2, i)
        np.eye(3), np.identity(2)  # 64
        np.eye(2, 3, k=1, dtype=int), np.eye(len(v), dtype=v.dtype)
        np.arange(4), np.arange(i, i + 6, 2), np.arange(3, 0, -1, dtype=np.float32)
        np.arange(0, 1, 0.25), np.array([v[0], 1.0]), np.array([k[0], v[0]])  # 64
        np.array([v, w]), np.array([[1, i], [k[0], 4]]), np.array(range(3))
        np.array((1, 2.5), np.float32), np.array(v, np.int16), np.asarray([True, False])
        np.array([x * 2 for x in v]), np.array(tuple(k)), k.tolist()[1]
        v.copy(), np.copy(m.T), v.astype(np.int32)
        (m * 2).T.reshape(9), (r + 1).reshape(3, -1), m.T.flatten()
        a.copy()
    """)


@pytest.mark.parametrize(
    "name", ["sum", "prod", "mean", "var", "std", "min", "max", "argmin", "argmax", "any", "all"]
)
def test_reductions(name):
    check_expressions(f"""
        v.{name}(), np.{name}(m), (a / b).{name}()
        m.{name}(0), np.{name}(r, axis=-1), m.{name}(axis=1, keepdims=True)
        (t / 2).{name}(1)
        k.{name}(), q.{name}(0), p.{name}()  # 64
    """)


def test_other_reductions():
    check_expressions("""
        t.sum((0, 2)), t.max(axis=(1, 2)), m.sum(keepdims=True)
        u.sum(dtype=np.uint8), v.sum(dtype=np.int32), k.mean(dtype=np.float32)
        z.mean(), z.var(), v.std(ddof=1)
        v.cumsum(), np.cumsum(m), u.cumsum()
        m.cumsum(0), np.cumprod(r, axis=1), p.cumsum()
        a.cumsum()
        np.allclose(v, v + 1e-7), np.allclose(a * 2, b), np.array_equal(k, k * (i % 2))
        np.array_equal(v, m), int(np.count_nonzero(a > b)), np.count_nonzero(m > 0, axis=1)
        np.sqrt(v).argmin(), np.sqrt(w).argmax(), np.isnan(np.sqrt(v).max())
        sum(m), sum(v * w), max(v + w)
        sum(row * 2 for row in r), sum(q[n] > 0 for n in range(i + 1) if n < 3), sum(m, v)
    """)


def test_arrays_of_indices():
    check_expressions("""
        v[[2, 0, -1, 0]], a[k], m[k % 3]
        m[[0, 1], [2, 1]], m[:, [1, 0]], m[i % 3, k % 3]
        t[[0, 1], :, [3, 0]], t[1, :, [3, 0]], t[..., [2]]
        t[:, [[0], [2]], [1, 2]], a[q], m[None, [1, 2], ::2]
    """)


def test_a_slice_of_a_fixed_length_can_be_a_small_array():
    check_expressions("""
        a[i : i + 3].copy(), m @ a[3 * i : 3 * i + 3], tuple(b[i + 1 : i + 3])[1]
        a[i - 9 : i - 6].copy(), b[3 * i : 3 * (i + 1)].copy(), np.arange(i - 1, 2 + i)
        a[(n := int(v[0]) + 5) - 1 : n + 2].copy(), b[k[0] + 4 : k[0] + 6].copy()
    """)
    with pytest.raises(IndexError, match=r"must have 3 elements .* leaves 2"):
        launch("out[i] = x[i : i + 3].copy()[0]", np.zeros(3, "f4"), np.zeros(4, "f4"))


@dataclasses.dataclass
class Body:
    position: np.ndarray
    mass: float


def turn(vector, by):
    if by > 0:
        return vector[::-1] * by
    vector[0] += 1
    return -vector


STATEMENTS = {
    "views": "x = v + w\ny = x[::-1]\ny[0] = 9\nx[1:] *= 2\nR = x, y",
    "rows": "x = m.copy()\nfor row in x:\n    row -= row.max()\nx.T[0] += v\nR = x",
    "names": "x = v * 2\ny = x\ny += 1\nx = x + 1\nR = x, y",
    "overlap": "m -= m[0]\nx = m.copy()\nx += x.T\nv[:] = v[::-1] + 1\nR = x, v",
    "long overlap": "a[1:] = a[:-1] + 1\nb[:] = b[::-1] * 2\nb[1:-1] = b[2:] - b[:-2]\nR = a + b",
    "large overlap": "x = t * 1\nx -= x[0]\nx[:] = x[::-1, ::-1]\nR = x",
    "overlap with one element": "a -= a[0:1]\nR = a",
    "overlap in a varying part": (
        "x, n = m * 1, i % 3\nx[n + 1 :] -= x[n + 1 :, n : n + 1] * x[n]\n"
        "y = a * 1\ny[:i] = y[:i][::-1]\nR = x, y"
    ),
    "a real conjugate": "v.conj()[0] = 9\nz.conj()[0] = 9\nR = p.conj()",
    "a loop from a long view": "x = a\nfor _ in range(i):\n    x = x * 2\nb[:] = x",
    "swapped rows": "x = m * 1\nx[:2] = x[1], x[0]\nm[0], m[1] = m[1], m[0]\nR = x",
    "read before a write": "x = a + b\na[0] = 100\nR = x",
    "evaluation order": "R = (v + w) * turn(v, 0)",
    "unpacking": "x, y, _ = v * w\nfirst, *rest = m + 1\nR = x, y, first + rest[1]",
    "a varying index": "x = m * 2\nx[i % 3, k[0] % 3] = 7\nx[k[1] % 3] += 1\nR = x, x[:, i % 3]",
    "a branch": "x = v * 2\nif i % 2:\n    x = x + w\nx[0] = 1\nR = x",
    "a view or a value": "x = v\nif i % 2:\n    x = x / 2\nR = x + 1",
    "helpers": "R = turn(v * 1, w[0]), turn(w, 2)",
    "a loop": "x = np.eye(3, dtype=np.float32)\nfor _ in range(i):\n    x = x @ m\nR = x",
    "a loop from a view": "x = v\nfor _ in range(i):\n    x = m @ x\nv[:] = x",
    "a loop of updates": "x = y = v * 0\nfor n in range(i):\n    x += w * n\nR = x, y",
    "the last two": "x = y = v * 1\nfor _ in range(i):\n    x, y = y, x + y\nR = x, y",
    "swapping": "x, y = v * 1, w * 1\nfor _ in range(i):\n    x, y = y, x\n    x += 1\nR = x, y",
    "identity": "x, y = v * 1, w * 1\nc = x if i % 2 else y\nc[0] = 50\nR = x, y, c",
    "unbound at first": (
        "R = v * 0\nfor n in range(i):\n    if n:\n        R = R + x\n    x = v * n + w"
    ),
    "a large one in a loop": "x = a * 1\nfor _ in range(i):\n    x = x[::-1] + b\nR = x",
    "a loop with exits": (
        "x = v * 1\nwhile x.max() < 50:\n    x = abs(x) * 2\n"
        "    if x[0] > 20:\n        break\nR = x"
    ),
    "picked from a tuple": "R = (v + 1, w * 2, v)[i % 3]",
    "a dataclass": (
        "c = Body(v * 1, 2.0)\nfor _ in range(i):\n    c = Body(c.position + w, c.mass)\n"
        "c.position[0] = 3\nR = c.position * c.mass"
    ),
    "written back": "x = v\nif i % 2:\n    x = x / 2\nv[:] = x\nw += x\nR = x",
    "scattered": "x = v * 1\nx[[2, 0]] = x[:2]\na[k + 5] = w\nm[[0, 2], 1:] = 7\nR = x",
    "masked": "x = m * 1\nx[x < 0] = i\nm[v > 0] = 0\na[a > a[::-1]] = -9\nR = x",
    "atomics": (
        "R = lw.atomic.add(m, 1, v * 2), lw.atomic.max(arrays[5], i, 1), lw.atomic.load(m, 1)\n"
        "lw.atomic.sub(m, (slice(2), ...), m[1])\nlw.atomic.compare_exchange(k, ..., 1, k * 9)"
    ),
    "a product in place": "x = m * 1\nx @= m\nR = x",
}


@pytest.mark.parametrize("name", STATEMENTS)
def test_statements(name):
    body = STATEMENTS[name]
    check(body + "\nshow(out[i, 0], R)" * ("R =" in body))


def kernel_of(body, **options):
    lines = textwrap.indent(f"i = lw.index()\n{body}", "    ")
    return lw.kernel(define(f"def case(out, x):\n{lines}").case, **options)


def launch(body, out, x):
    kernel_of(body).over(len(out))(out, x)
    lw.synchronize()


@pytest.mark.parametrize("width", [3, 7])
def test_no_update_of_a_row_is_lost(width):
    out, x = np.zeros((2, width), np.int32), np.arange(2000 * width, dtype=np.int32) % 7
    x = x.reshape(2000, width)
    kernel_of("out[0] += 2 * x[i]\nlw.atomic.add(out, 1, x[i] + 1)").over(len(x))(out, x)
    np.testing.assert_array_equal(out, [2 * x.sum(0), (x + 1).sum(0)])


def test_a_record_s_field_is_a_small_array():
    def move(bodies):
        body = bodies[lw.index()]
        body["x"] += body["spin"] @ body["x"]
        body["spin"] = body["spin"].T * 2

    bodies = np.zeros(4, [("id", "u1"), ("x", "f4", 2), ("spin", "f4", (2, 2))])
    bodies["x"], bodies["spin"] = np.arange(8).reshape(4, 2), np.arange(16).reshape(4, 2, 2)
    check_kernel(move, (4,), bodies)


def test_a_row_of_any_length_needs_no_temporary():
    def rows(out, distances, a, b):
        i = lw.index()
        difference = a[i] - b[1 - i]
        distances[i] = np.sqrt((difference * difference).mean())
        out[i] = np.where(a[i] > 0, a[i] * 2 + b[i], 0)
        out[i, 1:] -= out[i, :-1] * 2

    a, b = np.random.default_rng(0).integers(-9, 9, (2, 2, 5000)).astype(np.float32)
    check_kernel(rows, (2,), np.zeros_like(a), np.zeros(2, np.float32), a, b, rtol=1e-6)


def test_a_large_product():
    def product(out, a, b):
        i = lw.index()
        out[i] = a[i] @ b[i] + a[i].T

    a, b = np.random.default_rng(0).integers(-9, 9, (2, 3, 24, 24)).astype(np.float32)
    check_kernel(product, (3,), np.zeros_like(a), a, b)


@pytest.mark.parametrize("width", [3, 40])
def test_a_target_may_overlap_another_argument(width):
    data = np.arange(4.0 * (width + 1), dtype=np.float32).reshape(4, -1)
    expected, given = data.copy(), lw.asarray(data.copy())
    expected[:, 1:] = data[:, :-1] * 2 + 1
    kernel_of("out[i] = x[i] * 2 + 1").over(4)(given[:, 1:], given[:, :-1])
    np.testing.assert_array_equal(given.numpy(), expected)


def test_a_copy_at_a_join_never_hides_a_write_through_another_argument():
    kernel = kernel_of("v = x[i]\nif i % 2:\n    v = v * 2\nout[i] = v + 1\nout[i] += v")
    out, x = lw.zeros((2, 3), np.float32), lw.asarray(np.ones((2, 3), np.float32))
    kernel.over(2)(out, x)
    np.testing.assert_array_equal(out.numpy(), [[3] * 3, [5] * 3])
    with pytest.raises(NotImplementedError, match="two arguments overlap"):
        kernel.over(2)(x, x)
        lw.synchronize()


def test_a_small_array_prints(capsys):
    x = np.float32([[1, 2.5]])
    launch("print(x[i], x[i] * 2, np.eye(2, dtype=int))", x.copy(), x)
    assert capsys.readouterr().out == f"{x[0]} {x[0] * 2} {np.eye(2, dtype=int)}\n"


CHOSEN = "v = x[i]\nif i:\n    v = v * 2\n"
CARRIED = "v = first = x[i] * 2\nfor _ in range(i):\n    v[0] += 1\n    v = v + 1\n"


@pytest.mark.parametrize(
    ("body", "error", "problem"),
    [
        ("out[i] = x[i] + np.ones(4, 'f4')", ValueError, r"shapes \(3,\) and \(4,\)"),
        ("out[i] = np.ones((3, 2), 'f4') @ x[i]", ValueError, r"shapes \(3, 2\) and \(3,\)"),
        ("out[i] = np.array([x[i], x[i, :2]])[0]", ValueError, r"\(3,\) and \(2,\)"),
        ("out[i] = np.zeros((33, 32), 'f4')[0, 0]", ValueError, r"\(33, 32\).* limit of 1,024"),
        ("out[i] = np.zeros((0, 2**62), 'f4').size", ValueError, "limit of 1,024"),
        ("out[i] = np.zeros(-1, 'f4').size", ValueError, "negative dimensions"),
        ("out[i] = (x[i, :i] * 2)[0]", TypeError, "known while compiling"),
        ("out[i] = x[i].sum(axis=1)", ValueError, "axis 1 is out of bounds"),
        ("out[i] = x[i][x[i] > 0].sum()", IndexError, "np.where"),
        ("out[i] = x[i].max(initial=0)", TypeError, r"^max\(\) in a kernel"),
        ("out[i, [0, 1]] += 1", TypeError, "no array of indices"),
        ("out[i] = 1 if x[i] > 0 else 0", ValueError, r"\.any\(\)"),
        ("v = np.arange(3); v /= 2", TypeError, "can't take float"),
        ("out[i] @= np.eye(3, dtype='f4')", NotImplementedError, "can't be atomic"),
        ("v = 0\nfor row in x: v = v + row", TypeError, "np.zeros"),
        (CHOSEN + "v[0] = 1", NotImplementedError, "a view on one path"),
        (CHOSEN + "x[i, 0] = 1; out[i] = v", NotImplementedError, "under another name"),
        (CHOSEN + "x[i] = v[::-1]; out[i] = v", NotImplementedError, "under another name"),
        (CARRIED + "out[i] = first + v", NotImplementedError, "under another name"),
    ],
)
def test_refused(body, error, problem):
    with pytest.raises(lw.CompileError, match=problem) as caught:
        launch(body, np.zeros((2, 3), np.float32), np.ones((2, 3), np.float32))
    assert isinstance(caught.value, error)
    assert f", line {body.count(chr(10)) + 3}, in case" in str(caught.value)


@pytest.mark.parametrize(
    ("body", "error", "problem"),
    [
        ("out[i] = x[i] + out[i]", ValueError, r"shapes \(7,\) and \(9,\)"),
        ("out[i] = x[i] * 2", ValueError, r"shape \(7,\) into shape \(9,\)"),
        ("out[i] = x[i] @ out[i]", ValueError, r"shapes \(7,\) and \(9,\)"),
        ("out[i] = np.ones(3, 'f4')[i + 2]", IndexError, "index 3 is out of bounds"),
        ("out[i] = x[i, [0, 6 + i]].sum()", IndexError, "index 7 is out of bounds"),
        ("out[i][x[i] > 0] = 1", IndexError, r"mask of shape \(7,\) .* shape \(9,\)"),
        ("out[i] = x[i, :i].argmax()", ValueError, "argmax of an empty"),
        ("out[i] = sum(row[:2] for row in x[:i])[0]", ValueError, "at least one"),
    ],
)
def test_fails_at_run_time(body, error, problem):
    with pytest.raises(error, match=problem) as caught:
        launch(body, np.zeros((2, 9), np.float32), np.ones((2, 7), np.float32))
    assert not isinstance(caught.value, lw.CompileError)
