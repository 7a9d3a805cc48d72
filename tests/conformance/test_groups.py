"""Shared memory and barriers, also where some work-items have left."""

import numpy as np
import pytest

import lanewise as lw
from conformance.oracle import failure_count
from conformance.values import STRONG, drawn

pytestmark = pytest.mark.usefixtures("device")

RNG = np.random.default_rng(6)


def group_sum(value):
    partial = lw.shared(1024, value.dtype)
    me, count = lw.local_id(), lw.group_size()
    partial[me] = value
    while count > 1:
        lw.barrier()
        half = (count + 1) // 2
        if me + half < count:
            partial[me] += partial[me + half]
        count = half
    lw.barrier()
    return partial[0]


@lw.kernel
def reduce_twice(x, out):
    i = lw.global_id()
    out[i] = group_sum(x[i]) - group_sum(x[i] * x[i])


@pytest.mark.parametrize("size", [1, 2, 7, 32, 100, 256, 1024])
def test_a_reduction_in_a_helper(size):
    size = min(size, lw.device().limits.max_group_size)
    x = RNG.integers(-99, 99, (5, size))
    out = np.zeros_like(x)
    reduce_twice[5, size](x.ravel(), out.ravel())
    expected = (x - x * x).sum(axis=1, keepdims=True)
    np.testing.assert_array_equal(out, np.broadcast_to(expected, x.shape))


def test_a_scan_between_two_shared_arrays():
    @lw.kernel
    def scan(x):
        me, row = lw.local_id(), x[lw.group_id()]
        old, new = lw.shared(100, np.int64), lw.shared(100, np.int64)
        old[me], step = row[me], 1
        while step < len(row):
            lw.barrier()
            new[me] = old[me] + (old[me - step] if me >= step else 0)
            old, new, step = new, old, 2 * step
        row[me] = old[me]

    x = RNG.integers(0, 99, (9, 100))
    expected = x.cumsum(axis=1)
    scan[9, 100](x)
    np.testing.assert_array_equal(x, expected)


@pytest.mark.parametrize(
    "size", [(16, 16, 1), (5, 7, 1), (3, 4, 5), (1, 1, 9), (40, 2, 3)], ids=str
)
def test_groups_of_several_axes(size):
    @lw.kernel
    def mirror(blocks, shape: lw.Const[tuple]):
        tile, block = lw.shared(shape, np.float32), blocks[lw.group_id(1), lw.group_id(0)]
        z, y, x = lw.local_id(2), lw.local_id(1), lw.local_id(0)
        mine = block[z, y, x]
        tile[z, y, x] = mine
        lw.barrier()
        block[z, y, x] = tile[-1 - z, -1 - y, -1 - x] - mine

    blocks = RNG.random((2, 3, *size[::-1]), np.float32)
    expected = blocks[:, :, ::-1, ::-1, ::-1] - blocks
    mirror[(3, 2), size](blocks, size[::-1])
    np.testing.assert_array_equal(blocks, expected)


def test_values_of_every_type_outlive_a_barrier_and_pass_through_shared_memory():
    def pass_on(array, me):
        tile, mine = lw.shared(21, array.dtype), array[0, me]
        tile[me] = mine
        lw.barrier()
        array[1, me], array[2, me] = mine, tile[me - 1]

    @lw.kernel
    def exchange(arrays):
        for array in arrays:
            pass_on(array, lw.local_id())

    arrays = tuple(np.array([drawn(kind, 21)] * 3, kind) for kind in STRONG)
    for array in arrays:
        array[1:] = 0
    exchange[1, 21](arrays)
    for array in arrays:
        assert array[1].tobytes() == array[0].tobytes()
        assert array[2].tobytes() == np.roll(array[0], 1).tobytes()


def test_private_arrays_and_views_outlive_a_barrier():
    @lw.kernel
    def keep(x):
        i = lw.global_id()
        row, saved = x[i, i % 2 :], lw.private(3, np.int64)
        saved[:] = row[:3]
        lw.barrier()
        row[0] = saved[i % 3] + len(row)

    x = RNG.integers(0, 99, (150, 4))
    expected, i = x.copy(), np.arange(150)
    expected[i, i % 2] = x[i, i % 2 + i % 3] + 4 - i % 2
    keep[3, 50](x)
    np.testing.assert_array_equal(x, expected)


def test_a_barrier_orders_global_memory_in_the_group():
    @lw.kernel
    def rotate(x, iterations):
        row, me = x[lw.group_id()], lw.local_id()
        for _ in range(iterations[lw.group_id()]):
            value = row[me - 1]
            lw.barrier()
            row[me] = value
            lw.barrier()

    x, iterations = RNG.integers(0, 99, (4, 90)), np.array([0, 1, 7, 3])
    expected = [np.roll(row, iteration) for row, iteration in zip(x, iterations, strict=True)]
    rotate[4, 90](x, iterations)
    np.testing.assert_array_equal(x, expected)


@pytest.mark.parametrize("count", [70, 16_000])
def test_dynamic_shared_memory(count):
    @lw.kernel
    def reverse(x, sizes):
        fixed, tile = lw.shared(3, np.int8), lw.dynamic_shared(np.float32)
        for k in range(lw.local_id(), len(tile), lw.group_size()):
            tile[k] = x[lw.group_id(), k]
        if lw.local_id() == 0:
            fixed[:] = -1
        lw.barrier()
        bits = lw.dynamic_shared(np.uint32)
        for k in range(lw.local_id(), len(tile), lw.group_size()):
            x[lw.group_id(), k] = lw.bitcast(bits[-1 - k], np.float32)
        sizes[:] = len(tile), len(lw.dynamic_shared(np.float64)), fixed[2]

    x, sizes = RNG.random((3, count), np.float32), np.zeros(3, np.int64)
    expected = x[:, ::-1].copy()
    reverse[3, 64, None, 4 * count + 2](x, sizes)
    np.testing.assert_array_equal(x, expected)
    assert sizes.tolist() == [count, count // 2, -1]


def test_barriers_in_branches_that_the_whole_group_takes():
    @lw.kernel
    def shift(x, directions):
        tile, me, row = lw.shared(45, np.int64), lw.local_id(), x[lw.group_id()]
        tile[me] = row[me]
        if directions[lw.group_id(), me] > 0:
            lw.barrier()
            row[me] = tile[me - 1]
        elif directions[lw.group_id(), me] < 0:
            lw.barrier()
            row[me] = tile[(me + 1) % 45]

    x, directions = RNG.integers(0, 99, (3, 45)), np.repeat([[1], [0], [-1]], 45, axis=1)
    expected = [np.roll(row, iteration) for row, iteration in zip(x, directions[:, 0], strict=True)]
    shift[3, 45](x, directions)
    np.testing.assert_array_equal(x, expected)


def test_a_loop_with_barriers_ends_by_what_the_group_found():
    @lw.kernel
    def sort(x):
        row, me, swapped = x[lw.group_id()], lw.local_id(), lw.shared(1, np.int32)
        while True:
            swapped[0] = 0
            for first in range(2):
                lw.barrier()
                k = 2 * me + first
                if k + 1 < len(row) and row[k] > row[k + 1]:
                    row[k], row[k + 1] = row[k + 1], row[k]
                    swapped[0] = 1
            lw.barrier()
            if not swapped[0]:
                break
            lw.barrier()

    x = RNG.integers(0, 999, (4, 75))
    expected = np.sort(x)
    sort[4, 38](x)
    np.testing.assert_array_equal(x, expected)


def take_iterations(lifetimes, fail, out):
    """In each iteration the remaining work-items count themselves. Each has its own lifetime."""
    present, i = lw.shared(6, np.int32), lw.global_id()
    if lw.local_id() == 0:
        present[:] = 0
    for iteration in range(6):
        lw.barrier()
        if iteration == lifetimes[i]:
            if fail:
                raise ValueError("time is up")
            return
        lw.atomic.add(present, iteration, 1)
        lw.barrier()
        out[i, iteration] = present[iteration]


def leave_by_the_loop_s_condition(lifetimes, fail, out):
    present, i = lw.shared(6, np.int32), lw.global_id()
    if lw.local_id() == 0:
        present[:] = 0
    lw.barrier()
    for iteration in range(min(lifetimes[i], 6)):
        lw.atomic.add(present, iteration, 1)
        lw.barrier()
        out[i, iteration] = present[iteration]


@pytest.mark.parametrize(
    ("function", "fail"),
    [(take_iterations, False), (take_iterations, True), (leave_by_the_loop_s_condition, False)],
    ids=["return", "raise", "run out"],
)
def test_work_items_that_have_left_do_not_count_at_a_barrier(function, fail):
    lifetimes = RNG.integers(0, 8, (4, 100))
    lifetimes[1], lifetimes[2, :64] = 0, 1
    out = lw.zeros((400, 6), np.int32)
    launch = lw.kernel(function)[4, 100]
    if fail:
        with pytest.raises(ValueError, match="time is up") as caught:
            launch(lw.asarray(lifetimes.ravel()), fail, out)
            lw.synchronize()
        assert failure_count(caught.value) == (lifetimes < 6).sum()
    else:
        launch(lifetimes.ravel(), fail, out)

    alive = lifetimes[..., None] > np.arange(6)
    expected = alive * alive.sum(axis=1, keepdims=True)
    np.testing.assert_array_equal(out.numpy().reshape(4, 100, 6), expected)


def test_the_last_group_may_return_before_the_barrier():
    @lw.kernel
    def differences(x, out):
        tile, i, me = lw.shared(64, np.int64), lw.global_id(), lw.local_id()
        if i >= len(x):
            return
        tile[me] = x[i]
        lw.barrier()
        out[i] = tile[me] - tile[max(me - 1, 0)]

    x, out = RNG.integers(0, 99, 150), np.zeros(150, np.int64)
    differences[4, 64](x, out)
    np.testing.assert_array_equal(out, np.where(np.arange(150) % 64, x - np.roll(x, 1), 0))


def test_a_bad_index_before_a_barrier_stops_only_its_work_item():
    @lw.kernel
    def gather(x, indices, out):
        tile, me = lw.shared(50, np.int64), lw.local_id()
        tile[me] = -1
        tile[me] = x[indices[me]]
        lw.barrier()
        out[me] = tile[me - 1]

    indices, out = np.arange(50), lw.zeros(50, np.int64)
    indices[[3, 40]] = 50
    with pytest.raises(IndexError):
        gather[1, 50](lw.asarray(np.arange(50) + 100), lw.asarray(indices), out)
        lw.synchronize()
    expected = np.roll(np.where(indices < 50, indices + 100, -1), 1) * (indices < 50)
    np.testing.assert_array_equal(out.numpy(), expected)


def test_the_cpu_reports_different_barriers_with_both_lines():
    def split(out):
        if lw.local_id() < 20:
            lw.barrier()
            out[0] = 1
        else:
            lw.barrier()
            out[1] = 1

    with lw.device("cpu"), pytest.raises(RuntimeError, match="barrier") as caught:
        lw.kernel(split)[1, 40](np.zeros(2))
    for offset in (2, 5):
        assert f"line {split.__code__.co_firstlineno + offset}" in str(caught.value)
