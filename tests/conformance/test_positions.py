"""Where a work-item is, in both kinds of launch."""

import numpy as np
import pytest

import lanewise as lw

pytestmark = pytest.mark.usefixtures("device")


@lw.kernel
def visit(counts):
    lw.atomic.add(counts, lw.index(), 1)


@lw.kernel
def increment(counts):
    counts[lw.index()] += 1


@pytest.mark.parametrize(
    "shape",
    [
        *[(size,) for size in (1, 7, 16, 17, 255, 257, 100_003)],
        *[(1, 1), (3, 50), (50, 3), (70_000, 1), (2, 3, 4), (70_000, 1, 2), (3, 2, 5, 17)],
    ],
    ids=str,
)
def test_over_visits_each_index_once_and_no_other(shape):
    inside = tuple(slice(size) for size in shape)
    expected = np.zeros([size + 1 for size in shape], np.int32)
    counts = expected.copy()
    visit.over(shape)(counts)
    increment.over(shape)(counts)
    expected[inside] = 2
    np.testing.assert_array_equal(counts, expected)


def test_one_axis_gives_an_int_however_it_is_written():
    @lw.kernel
    def ramp(out):
        out[lw.index()] = lw.index() * 2

    for shape in (3, (3,), np.int32(3)):
        out = np.zeros(3)
        ramp.over(shape)(out)
        assert out.tolist() == [0, 2, 4]


def test_an_index_is_a_python_int():
    @lw.kernel
    def scale(x, out):
        i = lw.index()
        out[i] = x[i] * i, -i // 2, (i + 1) << 40

    x, out = np.full(20, 0.1, np.float32), np.zeros((20, 3))
    scale.over(20)(x, out)
    assert out.tolist() == [[x[i] * i, -i // 2, (i + 1) << 40] for i in range(20)]


def test_an_empty_launch_runs_nothing():
    @lw.kernel
    def mark(out):
        out[0] = 1

    out = np.zeros(1)
    mark.over(0)(out)
    mark.over((4, 0))(out)
    mark[0, 32](out)
    increment.over(0)(np.zeros(0))
    assert out[0] == 0


def test_more_work_items_than_an_int32_counts():
    size = 2**31 + 5

    @lw.kernel
    def by_index(out):
        if lw.index() >= size - 2:
            out[lw.index() - size] = lw.index()

    @lw.kernel
    def by_group(out):
        i = lw.group_id() * lw.group_size() + lw.local_id()
        if size - 2 <= i < size:
            out[i - size] = lw.global_id()

    out = np.zeros((2, 2), np.int64)
    by_index.over(size)(out[0])
    widest = lw.device().limits.max_group_size
    by_group[size // widest + 1, widest](out[1])
    assert out.tolist() == [[2**31 + 3, 2**31 + 4]] * 2


@lw.kernel
def locate(out):
    place = out[lw.global_id(2), lw.global_id(1), lw.global_id()]
    for axis in (0, 1, 2):
        place[axis, :3] = lw.local_id(axis), lw.group_id(axis), lw.group_size(axis)
        place[axis, 3:] = lw.num_groups(axis), lw.global_size(axis)


@pytest.mark.parametrize(
    ("groups", "group_size"),
    [
        *[(1, 1), (3, 5), (2, 33), (2, None), ((2, 3), (16, 16)), ((3, 2), (5, 7))],
        *[((2, 1, 3), (3, 4, 5)), (2, (1, 9)), ((1, 2, 2), 20)],
    ],
    ids=str,
)
def test_places_in_groups(groups, group_size):
    group_size = group_size or lw.device().limits.max_group_size
    counts, sizes = ([*np.atleast_1d(axes), 1, 1][:3] for axes in (groups, group_size))
    totals = np.multiply(counts, sizes)
    out = np.full((*totals[::-1], 3, 5), -1)
    locate[groups, group_size](out)

    for axis, ids in enumerate(np.indices(totals[::-1])[::-1]):
        facts = ids % sizes[axis], ids // sizes[axis], sizes[axis], counts[axis], totals[axis]
        np.testing.assert_array_equal(out[..., axis, :], np.stack(np.broadcast_arrays(*facts), -1))
