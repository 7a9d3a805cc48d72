"""Kernels that are legal, but probably not what their author meant."""

import warnings

import numpy as np
import pytest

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
