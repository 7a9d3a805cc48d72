"""A cancel stops any kernel before its end, and polls change no result.

Each kernel here ends by itself after some seconds, so that a fault can't hang a GPU.
"""

import time

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import lanewise as lw

GROUPS, SIZE = 2, 64
LONG = 2**31
"""Steps of a nanosecond or so."""


def scrambled(x):
    return (x ^ x >> 7) * np.uint32(0x9E3779B1) + np.uint32(1)


def while_true(x, steps, data):
    while True:
        x = scrambled(x)
        steps -= 2
        if steps < 0:
            return x


def counted_while(x, steps, data):
    k = 0
    while k < steps and x != 0:
        x, k = scrambled(x) | 1, k + 1
    return x


def huge_for(x, steps, data):
    for k in range(steps):
        x = scrambled(x) + data[k % SIZE]
    return x


def run_time_step(x, steps, data):
    step = int(data[0]) - 3
    for _ in range(0, steps * step, step):
        x = scrambled(x)
    return x


def many_short_loops(x, steps, data):
    for _ in range(steps // 4):
        for _ in range(data[0] + 4):
            x = scrambled(x)
    return x


def nest_of_constant_loops(x, steps, data):
    for _ in range(steps // LONG):
        for _ in range(2**10):
            for _ in range(2**10):
                for _ in range(2**11):
                    x = scrambled(x)
    return x


def calls(inner, depth):
    """A helper that calls `inner` 2**depth times with no loop, so that it isn't inlined."""

    def twice(x, steps, data):
        return inner(inner(x, steps, data) + 1, steps, data)

    return calls(twice, depth - 1) if depth > 1 else twice


LOOP_IN_CALLS = calls(huge_for, 10)
ONLY_CALLS = calls(lambda x, steps, data: scrambled(x), 30)


def loop_in_helpers(x, steps, data):
    return LOOP_IN_CALLS(x, steps >> 10, data)


def helpers_alone(x, steps, data):
    return ONLY_CALLS(x, steps, data) if steps else x


def barriers_in_a_loop(x, steps, data):
    tile = lw.shared(SIZE, np.uint32)
    for _ in range(steps // 16):
        tile[lw.local_id()] = scrambled(x)
        lw.barrier()
        x = tile[SIZE - 1 - lw.local_id()]
        lw.barrier()
    return x


def one_keeps_the_others_waiting(x, steps, data):
    if lw.local_id() == 37:
        x = huge_for(x, steps, data)
    lw.barrier()
    return x


def indices_through_shared_memory(x, steps, data):
    """Until a work-item has finished a round, its place holds an index far outside any memory."""
    places = lw.shared(SIZE, np.int64)
    for _ in range(steps >> 12):
        places[lw.local_id()] = 2**45
        x = huge_for(x, (lw.local_id() % 7) << 11, data)
        places[lw.local_id()] = x % SIZE
        lw.barrier()
        x += data[places[SIZE - 1 - lw.local_id()]]
        lw.barrier()
    return x


def indices_through_subgroups(x, steps, data):
    """The sum is an index only if no lane is missing."""
    for _ in range(steps >> 12):
        x = huge_for(x, (lw.local_id() % 7) << 11, data)
        x += data[lw.subgroup.sum(2**40) - lw.subgroup.size() * 2**40]
    return x


def shuffles_in_a_loop(x, steps, data):
    for _ in range(steps // 16):
        x = scrambled(lw.subgroup.shuffle_xor(x, 1))
    return x


def subgroups_and_barriers(x, steps, data):
    x = indices_through_subgroups(x, steps, data)
    lw.barrier()
    return x


def lock_that_is_never_released(x, steps, data):
    lw.atomic.store(data, 1, 1)
    while lw.atomic.compare_exchange(data, 1, 0, 1) and steps > 0:
        steps -= 256
    return x


def contended_updates(x, steps, data):
    for _ in range(steps >> 10):
        data[1] *= 3
    return x


def allocations(x, steps, data):
    for _ in range(steps >> 10):
        block = lw.malloc(4, np.uint32)
        block[1] = x
        x = scrambled(block[1])
        lw.free(block)
    return x


def prints(x, steps, data):
    for _ in range(steps >> 11):
        print(end="")
    return x


@lw.host_function
def echo(x: np.uint32) -> np.uint32:
    return x


def host_calls(x, steps, data):
    for _ in range(steps >> 17):
        x = echo(x)
    return x


def assert_stops(launch, steps=LONG):
    """`launch(marks, steps)` sets the first mark as it starts, and the second as it ends."""
    launch(marks := lw.zeros(2, np.int32), 0)
    assert marks.numpy().all()
    for seconds in 0.02, 0.2, 1:
        marks = lw.zeros(2, np.int32)
        lw.synchronize()
        launch(marks, steps)
        time.sleep(seconds)
        lw.current_stream().cancel()
        with pytest.raises(lw.CancelledError):
            lw.synchronize()
        has_started, has_ended = marks.numpy()
        assert not has_ended
        if has_started:
            break
    assert has_started
    launch(marks, 0)
    assert marks.numpy().all()


def marking(spin, checks):
    @lw.kernel(checks=checks)
    def kernel(marks, steps, data, out):
        marks[0] = 1
        out[lw.global_id()] = spin(np.uint32(lw.global_id() + 1), steps, data)
        marks[1] = 1

    return kernel


SPINS = [
    while_true,
    counted_while,
    huge_for,
    run_time_step,
    many_short_loops,
    nest_of_constant_loops,
    loop_in_helpers,
    helpers_alone,
    barriers_in_a_loop,
    one_keeps_the_others_waiting,
    indices_through_shared_memory,
    indices_through_subgroups,
    shuffles_in_a_loop,
    subgroups_and_barriers,
    lock_that_is_never_released,
    contended_updates,
    allocations,
    prints,
    host_calls,
]


@pytest.mark.parametrize("checks", [True, False], ids=["checked", "unchecked"])
@pytest.mark.parametrize("spin", SPINS, ids=lambda spin: spin.__name__)
def test_a_running_kernel_stops(device, spin, checks):
    kernel = marking(spin, checks)[GROUPS, SIZE]

    def launch(marks, steps):
        kernel(marks, steps, lw.zeros(SIZE, np.uint32), lw.zeros(GROUPS * SIZE, np.uint32))

    assert_stops(launch)


def test_no_lock_of_an_update_stays_held(device):
    @lw.kernel
    def rotate(marks, steps, z):
        marks[0] = 1
        for _ in range(steps + 1):
            z[0] *= 1j
        marks[1] = 1

    assert_stops(lambda marks, n: rotate.over(SIZE)(marks, n, lw.ones(1, np.complex128)), 2**20)


def test_a_grid_far_larger_than_the_device_stops(device):
    @lw.kernel
    def short(marks, half, counts):
        """Its loop is too short for a poll. The second mark says that half of the grid has run."""
        i, x = lw.index(), np.uint32(lw.index() % 251)
        for _ in range(4000):
            x = scrambled(x)
        if x == 0 or i % 2**16 == 0:
            marks[0] = 1
            if lw.atomic.add(counts, 0, int(i % 2**16 == 0)) >= half >> 16:
                marks[1] = 1

    def launch(marks, size):
        short.over(size or 1)(marks, size // 2, lw.zeros(1, np.int32))

    assert_stops(launch, 2**30 if device.backend == "cuda" else 2**26)


@pytest.mark.parametrize("size", [5, 2**18], ids=["scalar", "coarsened"])
def test_queued_launches_neither_write_nor_follow_garbage_indices(device, size):
    @lw.kernel
    def slow_indices(indices, steps, data):
        indices[lw.index()] = huge_for(np.uint32(1), steps, data) % SIZE

    @lw.kernel(checks=False)
    def gather(table, indices, out):
        out[lw.index()] = table[indices[lw.index()]]

    table, outs = lw.ones(SIZE, np.uint32), [lw.zeros(size, np.uint32) for _ in range(3)]
    slow_indices.over(1)(indices := lw.zeros(size, np.int64), 0, table)
    gather.over(size)(table, indices, lw.zeros(size, np.uint32))
    indices = lw.full(size, 2**45, np.int64)
    lw.synchronize()
    slow_indices.over(1)(indices, LONG, table)
    for out in outs:
        gather.over(size)(table, indices, out)
    lw.current_stream().cancel()
    with pytest.raises(lw.CancelledError):
        lw.synchronize()
    for out in outs:
        with pytest.raises(lw.CancelledError):
            out.numpy()
        assert not out.numpy().any()


def test_the_host_runs_no_more_calls_of_a_cancelled_launch(device):
    calls = []

    @lw.host_function
    def slow() -> None:
        calls.append(None)
        time.sleep(0.02)

    @lw.kernel
    def call_once(marks):
        slow()
        marks[lw.index()] = 1

    call_once.over(256)(marks := lw.zeros(256, np.int32))
    while not calls:
        time.sleep(0.001)
    lw.current_stream().cancel()
    started = len(calls)
    with pytest.raises(lw.CancelledError):
        lw.synchronize()
    assert len(calls) <= started + 1 and marks.numpy().sum() <= len(calls) < 256


@lw.kernel
def sums(bounds, out):
    """Each way of counting, with each work-item's own bounds."""
    i = lw.index()
    start, stop, step = bounds[i, 0], bounds[i, 1], bounds[i, 2]
    for k in range(start, stop, step):
        out[i, 0] += k & 0xFFFF
    if step == 1:
        for k in range(start, stop):
            out[i, 1] += k & 0xFFFF
        k = start
        while k < stop:
            out[i, 2] += k & 0xFFFF
            k += 1
    elif step == -3:
        for k in range(start, stop, -3):
            out[i, 1] += k & 0xFFFF
        k = start
        while k > stop:
            out[i, 2] += k & 0xFFFF
            if k - stop <= 3:
                break
            k -= 3
    else:
        out[i, 1] = out[i, 2] = out[i, 0]


@lw.kernel
def uniform_sum(start, stop, out):
    total = 0
    for k in range(start, stop):
        total += k & 0xFFFF
    out[lw.index()] = total


TRIPS = [0, 1, *(2**power + more for power in range(3, 16) for more in (-1, 0, 1))]


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_loops_make_the_same_iterations_across_strips_and_at_the_ends_of_their_type(device, dtype):
    least, greatest = int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)
    ranges = []
    for trips in TRIPS:
        for step in 1, 7, -3, -1, greatest >> 16, least >> 16:
            near, far = (least, greatest) if step > 0 else (greatest, least)
            for start in near, -5, far - trips * step:
                ranges.append(range(start, start + trips * step, step))
    bounds = np.array([(each.start, each.stop, each.step) for each in ranges], dtype)
    sums.over(len(ranges))(lw.asarray(bounds), out := lw.zeros((len(ranges), 3), np.int64))
    expected = [((r.start + np.arange(len(r)) * r.step) & 0xFFFF).sum() for r in ranges]
    assert_array_equal(out.numpy().T, [expected] * 3)
    for each, total in zip(ranges, expected, strict=True):
        if each.step == 1:
            uniform_sum.over(3)(dtype(each.start), dtype(each.stop), out[0])
            assert_array_equal(out[0].numpy(), total)


@pytest.mark.parametrize("dtype", [np.uint32, np.uint64])
def test_an_unsigned_counter_counts_down_across_strips(device, dtype):
    @lw.kernel
    def count_down(k, stop, out):
        while k > stop:
            k -= 1
            out[lw.index()] += int(k & 0xFFFF)

    greatest = int(np.iinfo(dtype).max)
    for trips in TRIPS:
        for stop in 0, greatest // 2 - 5, greatest - trips:
            count_down.over(3)(dtype(stop + trips), dtype(stop), out := lw.zeros(3, np.int64))
            assert_array_equal(out.numpy(), ((stop % 2**16 + np.arange(trips)) & 0xFFFF).sum())
    assert count_down.over(3).compile(dtype(1), dtype(0), out, target="sm_90").binary


def test_a_loop_with_two_conditions_ends_by_the_first_that_fails(device):
    @lw.kernel
    def count(limits, most, out):
        limit, k, x = limits[lw.index()], 0, np.float32(0)
        while k < most and x < limit:
            k, x = k + 1, x + 1
        out[lw.index()] = k

    limits, out = lw.asarray(np.float32(TRIPS)), lw.zeros(len(TRIPS), np.int64)
    for most in TRIPS:
        count.over(len(TRIPS))(limits, most, out)
        assert_array_equal(out.numpy(), np.minimum(TRIPS, most))


def test_a_group_stays_in_step_across_strips(device):
    @lw.kernel
    def pass_round(trips, out):
        tile, me = lw.shared(SIZE, np.int64), lw.local_id()
        value = me
        for _ in range(me, me + trips * (me + 1), me + 1):
            tile[me] = value
            lw.barrier()
            value = lw.subgroup.shuffle_xor(lw.subgroup.shuffle_xor(tile[(me + 1) % SIZE], 1), 1)
            lw.barrier()
        out[me] = value

    for trips in TRIPS[:29]:
        pass_round[1, SIZE](trips, out := lw.zeros(SIZE, np.int64))
        assert_array_equal(out.numpy(), (np.arange(SIZE) + trips) % SIZE)


def test_the_hidden_words_leave_room_for_the_most_arguments(device):
    @lw.kernel
    def total(out, values):
        out[lw.index()] = sum(values)

    if device.limits.argument_bytes < 32_000:
        pytest.skip("this device's own limit is lower")
    total.over(2)(out := lw.zeros(2), tuple(np.ones(4000 - 4)))
    assert_array_equal(out.numpy(), 3996)
