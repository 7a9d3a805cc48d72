"""`@kernel(floats=np.float32)`."""

import math
import pickle
import re

import numpy as np
import pytest

import lanewise as lw
from conformance.oracle import check_kernel
from conformance.sources import define

pytestmark = pytest.mark.usefixtures("device")

EXPRESSIONS = [
    *(
        "i * dx",
        "i / 7",
        "(i + 1) ** -1",
        "dx**i",
        "dx / 3 + dx**2",
        "i // dx + i % dx",
        "x[i] * i",
    ),
    *("k[i] / 3", "k[i] * 0.1", "k[i] * x[i]", "np.sqrt(i)", "np.sqrt(k[i])", "np.add(dx, 0.1)"),
    *("math.sin(i * dx)", "math.hypot(i, dx)", "math.log(i + 2, 3)", "math.floor(i * dx)"),
    *("float(i) / 3", "x[i].item() * 3", "round(i * dx, 2)", "np.round(i * dx, 2)", "i < dx * 9"),
    *("0.1 if i % 2 else 0.7", "(0.1, 0.2, 0.7)[i % 3] * i", "min(i * dx, 1.1)", "np.sinc(i)"),
    *("np.where(i > 2, 0.1, dx) * 3", "np.clip(dx, 0, i) * 3", "sum(j * dx for j in range(i))"),
    *("abs(complex(i, dx) * 1j)", "cmath.exp(1j * i).real", "math.sqrt(2) / 3 * x[i]"),
    *("math.modf(i * dx)[0]", "np.sum((dx, 0.1)) * i", "lw.fma(i, dx, 0.1)"),
    *("(np.eye(2) * dx + np.ones(2))[0, i % 2]", "np.array([dx, i, 0.1]).sum()", "k[:2].mean()"),
    *("np.linalg.norm(np.full(2, dx) * i)", "np.linalg.det(np.eye(2) * i)", "(k[:2] * dx).sum()"),
]


def test_python_s_floats_have_32_bits_and_leave_no_float64_in_the_code():
    lines = "".join(f"\n    out[{n}, i] = {text}" for n, text in enumerate(EXPRESSIONS))
    function = define(f"def f(out, x, k, dx):\n    i = lw.index(){lines}").f
    out = np.zeros((len(EXPRESSIONS), 9), np.float32)
    arguments = out, np.linspace(1, 2, 9, dtype=np.float32), np.arange(9, dtype=np.int32), 0.31
    check_kernel(function, 9, *arguments, rtol=2e-5, atol=1e-6, floats=np.float32)
    code = lw.kernel(floats=np.float32)(function).over(9).compile(*arguments, target="cpu")
    assert not re.findall(r".*\bdouble\b.*", code.llvm)


def test_each_operation_rounds_to_32_bits_and_stays_a_python_float():
    @lw.kernel(floats="float32")
    def f(out, halves, dx):
        i = lw.index()
        value = i * dx + 1e8
        out[i] = value - 1e8, isinstance(value, float), (halves[i] * value).itemsize

    out = np.zeros((20, 3), np.float32)
    pickle.loads(pickle.dumps(f)).over(20)(out, np.zeros(20, np.float16), 0.7)
    large = np.float32(1e8)
    rounded = np.arange(20, dtype=np.float32) * np.float32(0.7) + large - large
    assert out.tolist() == [[value, 1, 2] for value in rounded]


def test_a_float64_that_is_asked_for_keeps_its_digits():
    def f(out, x, dx):
        i = lw.index()
        total = 0.0
        for value in x:
            total += value * dx
        out[i, :4] = x[i] * 0.1, x[i] * (1 / 3 + 0.1), total, np.float64(i) * dx
        out[i, 4:] = math.sqrt(x[i]) * 0.1, x[i] ** dx, x[i] % 0.3, x[i] * i, x[i] * math.sqrt(2)

    x = np.linspace(1, 2, 7)
    check_kernel(f, 7, np.zeros((7, 9)), x, 0.7, rtol=1e-14, floats=np.float32)


@pytest.mark.parametrize(("floats", "error"), [(np.float16, ValueError), ("f5", TypeError)])
def test_other_types_are_refused(floats, error):
    with pytest.raises(error, match=r"np\.float32 or np\.float64"):
        lw.kernel(floats=floats)
