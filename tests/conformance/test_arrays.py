"""Indexing, strides, views, slices and private arrays."""

import numpy as np
import pytest

import lanewise as lw
from conformance.oracle import check_function, check_kernel
from conformance.values import STRONG, drawn

pytestmark = pytest.mark.usefixtures("device")

RNG = np.random.default_rng(4)


def numbered(*shape, dtype=np.int32):
    return np.arange(np.prod(shape)).astype(dtype).reshape(shape)


LAYOUTS = {
    "contiguous": lambda base: base[:19, :21],
    "every other": lambda base: base[:38:2, :42:2],
    "reversed": lambda base: base[18::-1, 20::-1],
    "transposed": lambda base: base[:21, :19].T,
    "one row reversed": lambda base: base[:19, 41::-2],
}


@lw.kernel
def add_one(x, y):
    at = lw.index()
    y[at] = x[at] + 1


@pytest.mark.parametrize("place", [np.asarray, lw.asarray], ids=["numpy", "device"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_strides_are_honoured(layout, place):
    view = LAYOUTS[layout]
    x, expected = numbered(40, 43), np.zeros((40, 43), np.int32)
    y = place(expected.copy())
    add_one.over((19, 21))(view(place(x)), view(y))
    view(expected)[...] = view(x) + 1
    np.testing.assert_array_equal(y if isinstance(y, np.ndarray) else y.numpy(), expected)


def test_fortran_and_broadcast_arrays():
    fortran = np.asfortranarray(numbered(19, 21))
    for x in (fortran, *(np.broadcast_to(numbered(*s), (19, 21)) for s in ((21,), (19, 1)))):
        y = np.zeros((19, 21), np.int32)
        add_one.over(x.shape)(x, y)
        np.testing.assert_array_equal(y, x + 1)


def test_unaligned_arrays():
    x, y = (np.zeros(8 * 50 + 1, np.uint8)[1:].view(np.float64) for _ in range(2))
    x[:] = np.arange(50)
    add_one.over(50)(x, y)
    np.testing.assert_array_equal(y, x + 1)


def test_arrays_of_no_elements_and_of_no_axes():
    def sizes(empty, scalar, out):
        for value in empty:
            out[0] += value[0]
        out[1], out[2] = empty.size + len(empty), scalar[()] + scalar.ndim
        scalar[()] = empty.shape[1]

    check_kernel(sizes, 1, np.zeros((0, 3)), np.array(2.5), np.ones(3))


def test_every_dtype_is_loaded_and_stored_side_by_side_and_scattered():
    def move(sources, order, targets):
        i = lw.index()
        for x, y in zip(sources, targets, strict=True):
            y[0, i] = x[i]
            if order[i] % 3:
                y[1, i] = x[order[i]]
                y[2, order[i]] = x[i]

    sources = tuple(np.array(drawn(kind, 45), kind) for kind in STRONG)
    targets = tuple(np.zeros((3, 45), kind) for kind in STRONG)
    check_kernel(move, 45, sources, RNG.permutation(45), targets)


def test_negative_indices_wrap():
    def read(x, k, out):
        i = lw.index()
        out[i] = x[k[i], -1], x[-1, k[i]], x[0, i - 20], x[1, -1 - i], x[2][k[0]]

    k = RNG.integers(-40, 40, 40)
    k[0] = -1
    check_kernel(read, 40, numbered(40, 40), k, np.zeros((40, 5), np.int32))


def test_an_index_may_have_any_integer_type():
    def read(x, indices, out):
        i = lw.index()
        for slot, k in enumerate(indices):
            out[i, slot] = x[k[i]]

    indices = np.int8([-128, 127]), np.uint8([255, 128]), np.uint32([299, 0]), np.uint64([1, 2])
    check_kernel(read, 2, numbered(300), indices, np.zeros((2, 4), np.int32))


def test_an_array_beyond_four_gibibytes():
    @lw.kernel
    def mark(x, step):
        x[lw.index() * step] = lw.index() + 1

    x = lw.empty(2**32 + 9, np.uint8)
    mark.over(5)(x, 2**30 + 2)
    assert [x[k * (2**30 + 2)] for k in range(5)] == [1, 2, 3, 4, 5]


def test_attributes():
    def describe(x):
        planes, rows, columns = x.shape
        return (
            *(planes, rows, columns, x.shape[-1], x.size, x.ndim, len(x), len(x[0]), x.itemsize),
            *(x.T.shape[0], x.T[3, 2, 1], x[0].T[1][2], x.dtype == np.int32, x.strides[1]),
        )

    check_function(describe, numbered(5, 2, 3, 4))


def test_rows_and_slices_are_views():
    def views(a, out):
        i = lw.index()
        row, column, tail = a[i], a[:, i], a[i, 2:]
        out[i, :4] = a[i][3], column[-2], tail[0], len(tail)
        out[i, 4:] = row[::-2][1], a[1:, ::3][2, 1], a[..., i][0], a[i, None, :].shape[1]
        at = i, 1
        out[i][1:][0] += a[at] + a[(*at[:1], 2)]

    check_kernel(views, 20, numbered(20, 20), np.zeros((20, 8), np.int32))


def test_slices_with_run_time_bounds_clamp_as_python_s_do():
    def cut(x, bounds, out):
        i = lw.index()
        start, stop, step = bounds[i]
        parts = x[start:stop], x[start:], x[:stop], x[start:stop:step], x[::step], x[start::-1]
        for slot, part in enumerate(parts):
            out[i, slot, 0] = len(part)
            for value in part:
                out[i, slot, 1] = out[i, slot, 1] * 3 + value

    bounds = RNG.integers(-12, 13, (300, 3))
    bounds[:, 2] = RNG.choice([-9, -3, -1, 1, 2, 11], 300)
    check_kernel(cut, 300, numbered(9) + 1, bounds, np.zeros((300, 6, 2), np.int64))


def test_assignment_to_a_slice():
    def assign(x, out):
        i = lw.index()
        block = out[i]
        block[...] = -1
        block[0] = x[i]
        block[1, : i % 7] = i
        block[2, ::2] = x[i, 1::2]
        block[3, 1:4] = 1.5, i, True
        block[4:6] = x[0]
        block[4:, 0] = x[i, :3]
        block[5, 2:] += 10
        block[6, :] *= x[i]

    check_kernel(assign, 37, numbered(37, 6), np.zeros((37, 7, 6), np.float32))


def test_overlapping_slices_are_copied_as_numpy_does():
    def shift(a):
        rows = a[lw.index()]
        rows[0, 1:] = rows[0, :-1]
        rows[1, :-2] = rows[1, 2:]
        rows[2, :] = rows[2, :]

    check_kernel(shift, 21, numbered(21, 3, 7))


def test_arguments_that_share_memory_see_each_other_s_writes():
    @lw.kernel
    def twice(a, b, out):
        i = lw.index()
        before = b[i]
        a[i] = before + 1
        out[i] = b[i] - before

    a, out = numbered(50), np.zeros(50, np.int32)
    twice.over(50)(a, a, out)
    np.testing.assert_array_equal(out, 1)


def test_a_variable_may_hold_one_array_or_another():
    def choose(a, b, iterations):
        i = lw.index()
        source, target = a[i], b[i]
        for _ in range(iterations[i]):
            target[0] = source[0] + source[1]
            source, target = target, source
        (a if i % 3 else b)[i, 1] = -1

    check_kernel(choose, 41, numbered(41, 2), numbered(41, 2) * 2, RNG.integers(0, 5, 41))


def test_parts_of_a_complex_array_are_views():
    def swap(z):
        i = lw.index()
        z.real[i], z.imag[i] = z.imag[i], z[i].real * 2

    check_kernel(swap, 33, (numbered(33) * (1 - 3j)).astype(np.complex64))


def test_an_array_of_many_axes():
    x, y = numbered(2, 3, 1, 2, 3, 2, 5), np.zeros((2, 3, 1, 2, 3, 2, 5), np.int32)
    add_one.over(x.shape)(x, y)
    np.testing.assert_array_equal(y, x + 1)


def test_private_arrays_belong_to_one_work_item():
    def mode(row):
        counts = lw.private(5, np.int16)
        table = lw.private((2, 3), np.float64)
        counts[:] = 0
        for value in row:
            counts[value] += 1
        for k in range(6):
            table[k // 3, k % 3] = counts[k - 1] / 2
        return max(counts), counts[row[0]], table[row[1] % 2][row[2] % 3], table.T[2, 1], table.size

    check_function(mode, RNG.integers(0, 5, (150, 9)))


def test_each_call_of_a_helper_has_its_own_private_array():
    def pair(value):
        array = lw.private(2, np.int64)
        array[0], array[1] = value, -value
        return array

    def use(k):
        first, second = pair(k), pair(k + 100)
        return first[k % 2], second[k % 2]

    check_function(use, np.arange(40))


def test_a_private_stack_in_a_divergent_loop():
    def leaves(n):
        stack = lw.private(16, np.int32)
        stack[0], depth, count = n, 1, 0
        while depth:
            depth -= 1
            if (top := stack[depth]) < 2:
                count += 1
            else:
                stack[depth : depth + 2] = top - 1, top - 2
                depth += 2
        return count

    check_function(leaves, RNG.integers(0, 11, 75))


def test_methods_that_give_views():
    def views(block):
        flat = block.ravel()
        return (
            *(flat[7], block.reshape(-1, 2)[4, 1], flat.reshape((2, 6))[1, 0], flat[3:4].item()),
            *(block.transpose(1, 0)[3, 2], block.view(np.uint8)[1, 4], block.view(np.int64)[2, 1]),
            *(block.transpose()[3, 2], block.transpose(None)[3, 2]),
        )

    check_function(views, numbered(33, 3, 4))


def test_methods_that_reduce_or_fill():
    def summarise(blocks, out):
        i = lw.index()
        block = blocks[i]
        out[i, :4] = block.sum(), block.min(), np.max(block), block[0].prod()
        out[i, 4:] = block.any(), np.all(block), np.dot(block[0], block[1])
        block[1].fill(i)

    blocks = RNG.integers(-2, 120, (45, 2, 3), np.int8)
    check_kernel(summarise, 45, blocks, np.zeros((45, 7), np.int64))
