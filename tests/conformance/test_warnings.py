"""Kernels that are legal, but probably not what their author meant."""

import warnings

import numpy as np
import pytest

import lanewise as lw
from conformance.sources import define

ADD_UP = """
@lw.kernel
def add_up(x, out):
    total = {start}
    for k in range(len(x)):
        total += {term}
    out[lw.index()] = total
"""


def add_up(start, term):
    return define(ADD_UP.format(start=start, term=term)).add_up.over(1)


def test_a_python_int_that_ends_up_narrow_gives_one_warning(device):
    launch = add_up(0, "x[k]")
    x, out = np.full(3, 100, np.uint8), np.zeros(1, np.int64)
    with pytest.warns(RuntimeWarning, match="total.*uint8") as caught:
        launch(x, out)
        launch(x[::-1], out)
    assert [warning.lineno for warning in caught] == [6]
    assert out[0] == 300 % 256


def test_float64_in_a_loop_gives_a_warning_only_for_a_gpu_with_no_float64_array():
    x, out = np.zeros(3, np.float32), np.zeros(1, np.float32)
    with warnings.catch_warnings(action="error"):
        add_up(0.0, "x[k] * (k / 3)").compile(x, out, target="cpu")
        add_up(0.0, "x[k] * (k / 3)").compile(x, np.zeros(1), target="sm_90")
        add_up(0.0, "x[k] * 0.1").compile(x, out, target="sm_90")
    with pytest.warns(RuntimeWarning, match="float64") as caught:
        add_up(0.0, "x[k] * (k / 3)").compile(x, out, target="sm_90")
    assert [warning.lineno for warning in caught] == [6]


FILL = """
def fill(x, dx, n):
    i = lw.index()
    value = {value}
    x[i] = value
"""


def compile_fill(value, **options):
    fill = lw.kernel(**options)(define(FILL.format(value=value)).fill)
    return fill.over(3).compile(np.zeros(3, np.float32), 0.5, 3, target="sm_90")


@pytest.mark.parametrize("value", ["math.sin(i * dx)", "(i * dx) ** dx", "1 / (1 + i / n) / dx"])
def test_float64_outside_loops_gives_a_warning_where_it_sets_the_speed(value):
    with pytest.warns(RuntimeWarning, match="floats=np.float32") as caught:
        compile_fill(value)
    assert [warning.lineno for warning in caught] == [4]
    with warnings.catch_warnings(action="error"):
        compile_fill(value, floats=np.float32)
        compile_fill(value, floats=np.float64)


@pytest.mark.parametrize(
    "value",
    [
        "(i + 0.5) * dx - 1",
        "i / n",
        "math.floor(i * dx)",
        "math.sin(x[i] * dx) * 0.1",
        "x[i] * (math.exp(-dx) / dx**2 / n)",
        "math.sin(np.float64(x[i]))",
        "math.sin(i * dx) * sum(x[k] * x[i] for k in range(n))",
    ],
)
def test_an_ordinary_float32_kernel_gives_no_warning(value):
    with warnings.catch_warnings(action="error"):
        compile_fill(value)
