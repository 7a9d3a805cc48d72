"""What the errors about small arrays advise, and that the advice works."""

import heapq
import textwrap

import numpy as np
import pytest

import lanewise as lw
from conformance.sources import define


def function_of(body):
    source = "def case(x, out, n):\n" + textwrap.indent(body, "    ") + "\n"
    return define(source, heapq=heapq).case


def arguments():
    return np.float32([[1, -2, 3], [-4, 5, 6], [7, 8, -9]]), np.zeros(4, np.float32), 2


LOOP = "v = x[0]\nfor _ in range(n): v = {}\nout[0] = v[0]"


@pytest.mark.parametrize(
    ("body", "said", "unsaid"),
    [
        (LOOP.format("np.eye(3) @ v"), ["floats=np.float32", "dtype=", "float64"], "private"),
        (LOOP.format("v + np.array([0, 1.5, 0])"), ["floats=np.float32"], "starting from"),
        (LOOP.format("v > 0"), ["of bool", "of float32", "astype"], "floats="),
        (LOOP.format("x[:2, : len(v)] @ v"), ["(3,)", "(2,)"], "dtype"),
        (LOOP.format("v[None] * 2"), ["(3,)", "(1, 3)"], "dtype"),
        ("v = lw.private(3, 'f4') if n else x[0]", ["private array on one path"], "dtype"),
        ("out[0] = np.ones(n + 1, 'f4').sum()", ["lw.Const[int]"], "row"),
        ("out[0] = np.ones(int(x[0, 0]), 'f4').sum()", ["constants"], "lw.Const"),
        ("out[0] = (x[: int(x[0, 0])] ** 2).sum(axis=1).min()", ["loop over the rows"], "lw.Const"),
        ("out[:] = np.r_[0, x[0]]", ["np.concatenate(([0], w))"], "argument"),
        ("out[0] = np.c_[x[0], x[1]][0, 0]", ["np.stack"], "argument"),
        ("heapq.heappush([], n)", ["Stack"], "decorator"),
        ("s = [n]; out[0] = s.pop()", ["Stack"], "decorator"),
        ("b = None\nfor j in range(n):\n    if b is None: b = j\nout[0] = b", ["-1"], "np.zeros"),
        ("x[:n].squeeze()", ["`axis`"], "private"),
        ("x.squeeze(2)", ["axis 2 is out of bounds"], "private"),
    ],
)
def test_hints(body, said, unsaid):
    with pytest.raises(lw.CompileError) as caught:
        lw.kernel(function_of(body)).over(1)(*arguments())
    for text in said:
        assert text in str(caught.value)
    assert unsaid not in str(caught.value)


@pytest.mark.parametrize(
    "body",
    [
        "out[:3] = (x @ x[0].reshape(-1, 1)).squeeze()",
        "v = np.squeeze(x[None, 1, :, None]); v[n] = v.ndim",
        "v = x[None, :n, :1].squeeze(-1); out[:2] = v.shape; out[2:] = v[0]",
        "out[0] = x[:1, 1:2].squeeze((0, 1)) + np.squeeze([[n]])",
        "out[:3] = (x[n - 1 : n] * 2).squeeze(0)",
        "v = x[1]; v[v < 0] = 0",
        "out[:] = np.concatenate(([np.float32(0)], x[0]))",
        "for k in range(4): out[k] = 1 + np.linalg.norm(x[1, :k], np.inf)",
    ],
)
def test_as_numpy(body):
    if "norm" in body and np.lib.NumpyVersion(np.__version__) < "2.3.0":
        pytest.skip("NumPy raised for an empty vector's norm")
    given, expected = arguments(), arguments()
    function_of(body)(*expected)
    lw.kernel(function_of(body)).over(1)(*given)
    np.testing.assert_equal(given, expected)


def test_only_an_axis_of_one_is_squeezed():
    with pytest.raises(ValueError, match=r"axis 0 .* shape \(2, 3\)"):
        lw.kernel(function_of("out[:3] = x[:n].squeeze(0)")).over(1)(*arguments())
        lw.synchronize()
