"""What goes wrong when neighbouring work-items are assumed to fare alike, and one doesn't."""

import numpy as np
import pytest

import lanewise as lw
from conformance.oracle import check_kernel, failure_count

pytestmark = pytest.mark.usefixtures("device")

COUNT = 101
"""Some whole vectors of any width, and part of one."""


def numbered(*shape, dtype=np.int32):
    return np.arange(1, np.prod(shape) + 1, dtype=dtype).reshape(shape)


def fails(launch, *arguments):
    """How many work-items raise an IndexError, its text, and the arrays afterwards."""
    given = [lw.asarray(a).copy() if isinstance(a, np.ndarray) else a for a in arguments]
    with pytest.raises(IndexError) as caught:
        launch(*given)
        lw.synchronize()
    arrays = [each.numpy() for each in given if isinstance(each, lw.Array)]
    return failure_count(caught.value), str(caught.value), *arrays


def test_rows_of_any_length_and_alignment_are_updated_once():
    @lw.kernel
    def update(x, y):
        i, j = lw.index()
        y[i, j] += x[i, j] + x[i, j - 1]

    for width, skipped in ((1, 0), (7, 1), (8, 3), (16, 0), (31, 2), (32, 1), (33, 0), (COUNT, 5)):
        x, whole = numbered(67, width), numbered(67, width + 9)
        on_device = lw.asarray(whole).copy()
        update.over(x.shape)(x, on_device[:, skipped : skipped + width])
        whole[:, skipped : skipped + width] += x + np.roll(x, 1, axis=1)
        np.testing.assert_array_equal(on_device.numpy(), whole)


def test_an_index_that_breaks_off_inside_a_vector():
    def broken(x, y, z, period):
        i = lw.index()
        y[i] += x[i - 3] + x[i % period] + x[min(i, 40)] + x[i >> 5] + (x[i] if i < 70 else 0)
        z[i] += x[i - 50] + x[(i + 11) % period] + (x[i] if i > 90 else 0)

    check_kernel(broken, COUNT, *numbered(3, COUNT), 43)


@pytest.mark.parametrize("bad", [0, 37, COUNT - 1])
@pytest.mark.parametrize("update", ["store", "atomic", "private"])
def test_what_precedes_one_work_item_s_failure_is_done_once(update, bad):
    @lw.kernel
    def run(update: lw.Const[str], places, before, after):
        i = lw.index()
        own = lw.private(2, np.int32)
        own[i & 1] = 1
        if update == "store":
            before[i] += 1
        elif update == "atomic":
            lw.atomic.add(before, i, 1)
        else:
            own[i & 1] += 1
        after[places[i]] += own[i & 1]

    places, zeros = np.arange(COUNT), np.zeros(COUNT, np.int32)
    places[bad] = 555
    count, text, _, before, after = fails(run.over(COUNT), update, places, zeros, zeros)
    assert count == 1 and "index 555" in text
    assert (before == (update != "private")).all()
    np.testing.assert_array_equal(after, (places != 555) * (1 + (update == "private")))


def test_shared_memory_is_updated_once_before_a_failure():
    @lw.kernel
    def run(places, out):
        me = lw.local_id()
        tile = lw.shared(64, np.int32)
        tile[me] = me
        lw.barrier()
        tile[me] += 100
        out[0, me] = places[places[me]]
        lw.barrier()
        out[1, me] = tile[63 - me]

    places = np.arange(64)
    places[21] = 64
    count, _, _, out = fails(run[1, 64], places, np.zeros((2, 64), np.int32))
    assert count == 1
    np.testing.assert_array_equal(out[1], np.where(places < 64, 163 - places, 0))


@pytest.mark.parametrize("steps", [4, 40], ids=["unrolled", "not unrolled"])
@pytest.mark.parametrize("stores", [False, True])
def test_a_loop_that_fails_on_its_last_step(steps, stores):
    @lw.kernel
    def window(x, seen, out):
        i, total = lw.index(), 0
        for k in range(steps):
            total += x[i + k]
            if stores:
                seen[i] += 1
        out[i] = total

    x, zeros = numbered(64 + steps - 2), np.zeros(64, np.int32)
    count, text, _, seen, out = fails(window.over(64), x, zeros, zeros)
    assert count == 1 and f"index {len(x)} " in text
    assert out.tolist() == [x[i : i + steps].sum() for i in range(63)] + [0]
    assert seen.tolist() == [steps * stores] * 63 + [(steps - 1) * stores]


def test_a_loop_of_no_iterations_makes_no_check_and_no_division():
    def run(x, out, iterations, zero):
        i, total = lw.index(), 1
        for _ in range(iterations):
            total += x[i + 1000] + i // zero + 7 % zero
        out[i] = total

    check_kernel(run, COUNT, *numbered(2, COUNT), 0, 0)


def test_overlapping_arguments_are_updated_once():
    @lw.kernel
    def run(x, same, table):
        i = lw.index()
        same[i] = x[i] + 1
        same[i] = x[i] * 2 + table[i - 5]

    x, table = lw.asarray(numbered(COUNT)).copy(), numbered(COUNT)
    run.over(COUNT)(x, x[:], table)
    np.testing.assert_array_equal(x.numpy(), (table + 1) * 2 + np.roll(table, 5))


def test_small_indices_reach_beyond_four_gibibytes():
    @lw.kernel
    def move(rows, places, out):
        i = lw.index()
        rows[places[i], i] = i + 1
        out[i] = rows[places[i], i]

    rows = lw.empty((5, 2**30 + 64), np.uint8)
    places, out = np.arange(64, dtype=np.int32) % 7 - 2, np.zeros(64, np.uint8)
    move.over(64)(rows, places, out)
    assert out.tolist() == [rows[place, i] for i, place in enumerate(places)] == [*range(1, 65)]


def test_variables_that_trade_places_across_barriers():
    @lw.kernel
    def trade(out, iterations):
        me = lw.local_id()
        tile = lw.shared(40, np.int64)
        a, b = me, 1
        for _ in range(iterations):
            tile[me] = b
            lw.barrier()
            a, b = b, a + tile[39 - me]
            lw.barrier()
        out[me] = a * 1000 + b

    out, a, b = np.zeros(40, np.int64), np.arange(40), np.ones(40, int)
    trade[1, 40](out, 5)
    for _ in range(5):
        a, b = b, a + b[::-1]
    np.testing.assert_array_equal(out, a * 1000 + b)


@pytest.mark.parametrize(
    ("index_type", "dtype", "step"),
    [(np.int8, np.float64, 1), (np.uint16, np.uint8, -3), (np.int32, np.float32, 1)],
)
def test_a_gather_follows_no_index_of_a_work_item_that_skips_it(index_type, dtype, step):
    @lw.kernel
    def pick(table, places, out):
        place = places[lw.index()]
        if -len(table) <= place < len(table):
            out[lw.index()] = table[place]

    table, limits = np.arange(1, 61, dtype=dtype)[::step], np.iinfo(index_type)
    places = (np.arange(COUNT) * 7 % 40 - 20).astype(index_type)
    places[::3], places[::5] = limits.max, limits.min
    out = np.zeros(COUNT, dtype)
    pick.over(COUNT)(table, places, out)
    assert out.tolist() == [table[p] if abs(p + 0.5) < len(table) else 0 for p in places.tolist()]


def test_an_unsigned_index_above_two_gibibytes_is_not_taken_for_a_negative_one():
    @lw.kernel
    def move(table, places, out):
        place = places[lw.index()]
        table[place] = lw.index() + 1
        out[lw.index()] = table[place]

    table, out = lw.empty(2**31 + 64, np.uint8), np.zeros(64, np.uint8)
    places = np.arange(64, dtype=np.uint32) * 5 % 64 + (2**31 - 32)
    move.over(64)(table, places, out)
    assert out.tolist() == [table[int(place)] for place in places] == [*range(1, 65)]
