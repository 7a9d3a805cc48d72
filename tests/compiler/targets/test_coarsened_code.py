"""What a GPU's code under `over` gains from the facts that a launch proves."""

import math
import re

import numpy as np
import pytest

import lanewise as lw

X = np.zeros(1024, np.float32)
GRID = np.zeros((512, 512), np.float32)


def ptx(function, shape, *arguments):
    return lw.kernel(function).over(shape).compile(*arguments, target="sm_90").assembly


def wide_accesses(assembly):
    """How many loads and stores of 16 bytes it has."""
    pattern = r"\.global(?:\.nc)?\.(?:v4\.[buf]32|v2\.[buf]64)"
    return tuple(len(re.findall(kind + pattern, assembly)) for kind in ("ld", "st"))


def saxpy(a, x, y):
    i = lw.index()
    y[i] += a * x[i]


@pytest.mark.parametrize("dtype", ["i1", "f2", "f4", "f8", "c8", "c16"])
def test_saxpy_loads_and_stores_16_bytes(dtype):
    x = X.astype(dtype)
    assert wide_accesses(ptx(saxpy, x.size, x[0], x, x.copy())) == (2, 1)


def test_a_stencil_loads_each_row_once_and_stores_aligned():
    def smooth(x, y):
        i, j = lw.index()
        y[i + 1, j + 1] = x[i, j + 1] + x[i + 1, j] + x[i + 1, j + 2] + x[i + 2, j + 1]

    assert wide_accesses(ptx(smooth, (510, 510), GRID, GRID.copy())) == (3, 1)


def test_a_branch_on_the_data_whose_sides_store_alike_is_no_obstacle():
    def leak(x, y):
        i = lw.index()
        if x[i] > 0:
            y[i] = x[i]
        else:
            y[i] = 0.1 * x[i]

    assert wide_accesses(ptx(leak, X.size, X, X.copy())) == (1, 1)


def heavy(x, y):
    i, j = lw.index()
    value = x[i, j]
    for _ in range(8):
        value = math.sin(value)
    y[i, j] = value


def divergent(x, y):
    i, j = lw.index()
    while x[i, j] > y[i, j]:
        y[i, j] += 1


def transposing(x, y):
    i, j = lw.index()
    y[i, j] = x[j, i]


@pytest.mark.parametrize("function", [heavy, divergent, transposing])
def test_a_thread_takes_one_index_where_more_would_hurt(function):
    assert wide_accesses(ptx(function, GRID.shape, GRID, GRID.copy())) == (0, 0)


@pytest.mark.parametrize("shape", [(64, 64), (4, 4, 256)])
def test_an_index_needs_no_division(shape):
    def double(x):
        x[lw.index()] *= 2

    assembly = ptx(double, shape, np.zeros(shape, np.float32))
    assert wide_accesses(assembly) == (1, 1) and not re.search(r"\b(div|rem)\.|mul\.hi", assembly)


def test_only_an_array_that_nobody_changes_is_read_through_the_read_only_cache():
    def after_a_fence(a, x, y):
        lw.fence()
        saxpy(a, x, y)

    def after_a_flag(a, x, y):
        saxpy(lw.atomic.load(y, 0), x, y)

    assert ptx(saxpy, 1, 2.0, X, X.copy()).count("ld.global.nc") == 1
    for function in after_a_fence, after_a_flag:
        assert "ld.global.nc" not in ptx(function, 1, 2.0, X, X.copy())


def test_a_value_that_others_may_write_is_loaded_again_after_a_barrier():
    @lw.kernel
    def pass_on(x, y):
        i = lw.local_id()
        y[i] = x[i]
        lw.barrier()
        y[i] = y[i] + 1

    assembly = pass_on.compile(X, X.copy(), target="sm_90").assembly
    assert re.search(r"ld\.global\.nc\.[bf]32", assembly)
    assert re.search(r"ld\.global\.[bf]32", assembly)
