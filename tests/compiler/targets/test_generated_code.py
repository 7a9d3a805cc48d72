"""What must and must not be in the code, for it to be fast."""

import math
import re

import numpy as np
import pytest

import lanewise as lw
from compiler.kernels import without_polls

X = np.zeros(64, np.float32)
REPORTS = "fence.sc.sys"
"""In PTX, only the code that reports a failure has this."""


@pytest.mark.parametrize("target", ["cpu", "sm_90"])
def test_python_s_floats_bring_no_float64_into_float32_code(target):
    @lw.kernel
    def scale(x, y, factor):
        i = lw.index()
        y[i] = x[i] * 0.1 + 1 + x[i] * factor + math.sqrt(x[i]) * 2.0**-3

    compiled = scale.over(1).compile(X, X, 0.1, target=target)
    assert "float" in compiled.llvm and "double" not in compiled.llvm


def test_an_index_that_is_proved_has_no_check():
    @lw.kernel
    def total(x, out):
        own = lw.private(4, np.float32)
        own[:] = 0
        for j in range(len(x)):
            own[j & 3] += x[j]
        if len(out) > 0:
            out[0] = own[0] + own[-1]

    assert REPORTS not in total.compile(X, X, target="sm_90").assembly
    assert REPORTS in lw.kernel(lambda x: x[5:6].item()).compile(X, target="sm_90").assembly


def test_the_naive_product_has_no_check_in_its_loop():
    @lw.kernel
    def product(a, b, c):
        i, j = lw.index()
        total = 0.0
        for k in range(a.shape[1]):
            total += a[i, k] * b[k, j]
        c[i, j] = total

    def counts_failures(b):
        grid = X.reshape(8, 8)
        return REPORTS in product.over((8, 8)).compile(grid, b, grid, target="sm_90").assembly

    assert not counts_failures(X.reshape(8, 8))
    assert counts_failures(X.reshape(8, 8)[:7])


def test_a_loop_with_bounds_from_memory_is_tested_once_and_counts_in_32_bits():
    @lw.kernel
    def total(bounds, x, out):
        result = 0.0
        for k in range(bounds[0], bounds[1]):
            result += x[k]
        out[0] = result

    code = total.over(1).compile(np.zeros(2, np.int32), X, X, target="sm_90").llvm
    blocks = re.findall(r"^(\S+):.*\n((?:  .*\n)+)", code, re.MULTILINE)
    # A check would leave the loop, and so cut it into several blocks.
    loops = [body for label, body in blocks if re.search(rf"label %{re.escape(label)}\b", body)]
    assert any(body.count("load float") >= 4 and "phi i32" in body for body in loops)


@pytest.mark.parametrize("step", [1, 3])
def test_the_polls_for_a_cancel_stay_out_of_a_counted_loop(step):
    def total(x, out):
        result = 0.0
        for k in range(0, len(x), step):
            result += x[k]
        out[0] = result

    def innermost_loops():
        code = lw.kernel(total).over(1).compile(X, X.copy(), target="sm_90").llvm
        blocks = re.findall(r"^(\S+):.*\n((?:  .*\n)+)", code, re.MULTILINE)
        loops = [body for label, body in blocks if re.search(rf"label %{re.escape(label)}\b", body)]
        return "load atomic" in code, [body.count("\n") for body in loops]

    with without_polls():
        has_polls, sizes = innermost_loops()
    assert sizes and not has_polls
    assert innermost_loops() == (True, sizes)


def test_a_private_array_with_constant_loops_is_in_registers():
    @lw.kernel
    def smooth(x):
        window = lw.private(24, np.float32)
        for k in range(24):
            window[k] = x[lw.index() + k]
        for k in range(23):
            window[k + 1] += window[k] * window[23 - k]
        x[lw.index()] = window[23]

    assert ".local" not in smooth.over(1).compile(X, target="sm_90").assembly


def test_a_float_atomic_is_one_instruction():
    with without_polls():
        assembly = lw.kernel(lambda x: lw.atomic.add(x, 0, 1)).compile(X, target="sm_90").assembly
    assert re.search(r"(atom|red)\.\S*add\.f32", assembly) and ".cas" not in assembly


def test_a_unit_stride_is_no_parameter():
    @lw.kernel(checks=False)
    def clear(x):
        x[lw.global_id()] = 0

    counts = [clear.compile(x, target="sm_90").assembly.count("\t.param") for x in (X, X[::2])]
    assert counts == [4, 5]  # three are hidden
