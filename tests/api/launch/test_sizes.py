"""A kernel is specialised on the sizes that it needs as constants, and on no others."""

import pickle

import numpy as np
import pytest

import lanewise as lw

BASIS = np.eye(2, dtype=np.float32)


def square(m):
    m[lw.index()] = m[lw.index()] @ m[lw.index()]


def double(x):
    x[lw.index()] = x[lw.index()] * 2


def given(*shape):
    return np.random.default_rng(0).integers(-5, 5, shape).astype(np.float32)


def check_square(kernel, count, size):
    m = given(count, size, size)
    kernel.over(count)(result := lw.asarray(m.copy()))
    np.testing.assert_array_equal(result.numpy(), m @ m)


def check_double(kernel, count, size):
    x = given(count, size)
    kernel.over(count)(result := lw.asarray(x.copy()))
    np.testing.assert_array_equal(result.numpy(), x * 2)


def test_each_trailing_size_compiles_once_and_then_takes_the_fast_path(device, compiles, slow):
    kernel, sizes = lw.kernel(square), (3, 2, 5, 4, 6)
    for size in sizes:
        check_square(kernel, 7, size)
    assert compiles.count("square") == len(sizes)
    slow.clear()
    for count in (1, 2, 3, 100):
        for size in sizes:
            check_square(kernel, count, size)
    assert compiles.count("square") == len(sizes) and not slow


def test_long_rows_share_their_code(device, compiles):
    kernel = lw.kernel(double)
    for size in (3, 5, 17, 3000, 3):
        check_double(kernel, 4, size)
    assert compiles.count("double") == 2


def test_a_row_that_turns_out_to_be_stretched(device):
    @lw.kernel
    def add(out, a):
        out[lw.index()] = out[lw.index()] + a[lw.index()]

    for size in (9, 1, 9):
        add.over(2)(out := lw.asarray(given(2, 9)), lw.asarray(a := given(2, size)))
        np.testing.assert_array_equal(out.numpy(), given(2, 9) + a)


def test_compiled_code_and_pickles_take_other_sizes(device):
    compiled = lw.kernel(square).over(7).compile(lw.asarray(given(7, 3, 3)))
    assert compiled.launch_config()[0] > 0
    for kernel in (compiled, pickle.loads(pickle.dumps(lw.kernel(square)))):
        for size in (2, 3, 4):
            check_square(kernel, 5, size)


def stored(function, *shape):
    compiled = lw.kernel(function).over(shape[0]).compile(lw.asarray(given(*shape)))
    return lw.load_module(compiled.binary).kernel(function.__name__)


def test_a_binary_takes_any_size_that_it_needs_no_constant_for(device):
    kernel = stored(double, 7, 3)
    for size in (3, 2, 50, 3):
        check_double(kernel, 5, size)


@pytest.mark.parametrize("is_warm", [False, True])
def test_a_binary_refuses_another_size_that_it_does(device, is_warm):
    kernel = stored(square, 7, 3, 3)
    if is_warm:
        check_square(kernel, 5, 3)
    with pytest.raises(lw.LaunchError, match=r"a size of 3 along axis . .* was given 4"):
        check_square(kernel, 5, 4)
    check_square(kernel, 9, 3)


def test_a_graph_keeps_the_code_for_each_size(device):
    kernel, arrays = lw.kernel(square), [given(4, size, size) for size in (2, 3)]
    results = [lw.asarray(m.copy()) for m in arrays]
    with lw.capture() as graph:
        for result in results:
            kernel.over(4)(result)
    graph.launch()
    for m, result in zip(arrays, results, strict=True):
        np.testing.assert_array_equal(result.numpy(), m @ m)


def test_a_global_array_s_sizes_may_change(device, monkeypatch):
    @lw.kernel
    def total(out):
        out[lw.index()] = (BASIS @ BASIS).sum()

    for size in (2, 3, 2, 4):
        monkeypatch.setitem(globals(), "BASIS", lw.asarray(basis := given(size, size)))
        total.over(1)(out := lw.zeros(1, np.float32))
        assert out[0] == (basis @ basis).sum()
