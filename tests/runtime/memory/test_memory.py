"""Pools, kinds of memory, and copies between devices."""

import gc
import itertools
import random
import signal
import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import lanewise as lw
from lanewise.runtime.memory import free_list

MIB = 1 << 20


@lw.kernel
def add(destination, source):
    i = lw.index()
    destination[i] += source[i]


def test_a_pool_splits_and_merges(device):
    pool = lw.Pool()
    lw.empty(8 * MIB, "u1", pool=pool)
    parts = [lw.empty(2 * MIB, "u1", pool=pool) for _ in range(4)]
    assert pool.stats() == (8 * MIB, 0, 8 * MIB, 1)
    for place in (1, 3, 0, 2):
        parts[place] = None
    whole = lw.empty(8 * MIB, "u1", pool=pool)
    pool.trim()
    assert pool.stats().driver_allocations == 1
    del whole
    assert pool.stats()[:2] == (0, 8 * MIB)
    pool.trim()
    assert pool.stats()[:3] == (0, 0, 8 * MIB)


def test_live_arrays_never_overlap_and_a_pool_stays_near_its_peak(device):
    chance, pool, live, most = random.Random(1), lw.Pool(), [None] * 200, 0
    for step in range(5000):
        size, alignment = int(256 * 2 ** chance.uniform(0, 15)), chance.choice([None, 4096])
        live[chance.randrange(200)] = array = lw.empty(size, "u1", pool=pool, alignment=alignment)
        assert array.ptr % (alignment or 256) == 0
        most = max(most, sum(pool.stats()[:2]))
        if step % 100 == 0:
            spans = sorted((each.ptr, each.ptr + each.size) for each in live if each is not None)
            assert all(first[1] <= second[0] for first, second in itertools.pairwise(spans))
    assert most < 1.4 * pool.stats().peak
    del live, array
    pool.trim()
    assert pool.stats()[:2] == (0, 0)


def test_a_steady_loop_calls_no_driver(any_device):
    def loop():
        for _ in range(200):
            add.over(9)(lw.zeros(MIB), lw.zeros(300))
        return lw.default_pool().stats().driver_allocations

    assert loop() == loop()


def test_memory_that_another_stream_still_reads_is_not_reused(any_device, hold):
    x, y, stream = lw.ones(1234), lw.zeros(1234), lw.Stream()
    go_on, address = hold(stream), x.ptr
    add.over(1234, stream)(y, x)
    del x
    others = [lw.full(1234, 5.0) for _ in range(20)]
    assert address not in [other.ptr for other in others] and others[0][0] == 5
    go_on()
    assert_array_equal(y.numpy(), 1)


def test_at_its_limit_a_pool_reuses_memory_behind_the_work_on_it(any_device, hold):
    pool, stream, y = lw.Pool(limit=MIB), lw.Stream(), lw.zeros(MIB, "u1")
    x = lw.ones(MIB, "u1", pool=pool)
    go_on = hold(stream)
    add.over(MIB, stream)(y, x)
    del x
    again = lw.full(MIB, 9, "u1", pool=pool)
    go_on()
    assert (y.numpy() == 1).all() and (again.numpy() == 9).all()


@pytest.mark.parametrize("size", [256, 300 << 10, 5 * MIB])
def test_all_of_a_pool_s_limit_can_be_used(device, size):
    pool = lw.Pool(limit=13 * size)
    arrays = [lw.empty(size, "u1", pool=pool) for _ in range(13)]
    with pytest.raises(lw.OutOfMemoryError):
        lw.empty(1, pool=pool)
    assert pool.stats().live == len(arrays) * size


def test_out_of_memory_first_reclaims_and_then_gives_the_figures(device):
    pool = lw.Pool(limit=10 * MIB)
    cycle = [lw.empty(3 * MIB, "u1", pool=pool), lw.empty(100, pool=pool)]
    cycle.append(cycle)
    del cycle
    kept = lw.ones(9 * MIB, "u1", pool=pool)
    with pytest.raises(lw.OutOfMemoryError, match=f"{2 * MIB:,} .*{9 * MIB:,} .*{10 * MIB:,}"):
        lw.empty(2 * MIB, "u1", pool=pool)
    assert lw.ones(MIB, "u1", pool=pool)[0] == kept[0] == 1


@pytest.mark.parametrize("memory", ["device", "host", "shared"])
def test_any_address_in_an_allocation_is_known(any_device, memory):
    array = lw.empty(1001, np.uint8, memory=memory)
    base = array.ptr
    for offset in (0, 500, 1000):
        assert lw.allocation_info(base + offset)[:4] == (base, 1001, memory, any_device)
    assert (lw.allocation_info(base).pool is lw.default_pool()) == (memory == "device")
    with pytest.raises(LookupError):
        lw.allocation_info(base + 1001)
    del array
    with pytest.raises(LookupError, match=f"{base:#x}"):
        lw.allocation_info(base)


def test_an_array_keeps_its_pool_alive(device):
    array = lw.ones(3, pool=lw.Pool(limit=MIB))
    lw.synchronize()
    assert lw.allocation_info(array.ptr).pool.limit == MIB and array[0] == 1


@pytest.mark.parametrize("memory", ["host", "shared"])
def test_the_host_shares_memory_with_kernels(any_device, memory):
    array = lw.zeros(4, memory=memory)
    array.host_view()[:] = range(4)
    add.over(4)(array, lw.ones(4))
    view = array[::-1].host_view()
    assert view.ctypes.data == array[::-1].ptr and array.memory == memory
    del array
    lw.full(4, 9.0, memory=memory).numpy()
    assert_array_equal(view, [4, 3, 2, 1])


def test_copies_with_pinned_memory_and_between_devices_do_not_wait(any_device, other_device, hold):
    up, down = lw.ones(MIB, memory="host"), lw.zeros(MIB, memory="host")
    here, there = lw.zeros(MIB), lw.zeros(MIB, device=other_device)
    go_on = hold(lw.current_stream())
    for destination, source in ((here, up), (there, here), (down, there)):
        lw.copy(destination, source)
    go_on()
    assert (down.host_view() == 1).all()


@pytest.mark.parametrize("source", [np.s_[:4, :6], np.s_[::-2, ::2], np.s_[3, 1:7]])
@pytest.mark.parametrize("memory", ["device", "host"])
def test_any_strides_are_copied_between_devices(device, other_device, source, memory):
    values = np.arange(96, dtype=np.int16).reshape(8, 12)
    for first, second in itertools.permutations([device, other_device]):
        result, expected = lw.zeros((6, 8), "f4", device=second), np.zeros((6, 8), "f4")
        result.T[::2] = lw.asarray(values, device=first, memory=memory)[source]
        expected.T[::2] = values[source]
        assert_array_equal(result.numpy(), expected)
        assert_array_equal(lw.asarray(values, device=first).T.to(second).numpy(), values.T)


def test_a_large_array_goes_both_ways_in_chunks(any_device):
    values = np.random.default_rng(0).integers(0, 255, 37 * MIB + 5, np.uint8)
    expected, array = values.copy(), lw.asarray(values)
    values[:] = 0
    assert np.array_equal(array.numpy(), expected)
    assert np.array_equal(array[::-1].numpy(), expected[::-1])


@pytest.mark.parametrize(
    ("act", "kind", "words"),
    [
        (lambda other: lw.empty(1, alignment=48), ValueError, "power of two.* 48"),
        (lambda other: lw.empty(1, alignment=0), ValueError, "not 0"),
        (lambda other: lw.empty(1, alignment=2**62), ValueError, str(2**62)),
        (lambda other: lw.empty(1, alignment=2.0), TypeError, "2.0"),
        (lambda other: lw.zeros(1, memory="pinned"), ValueError, "'pinned'"),
        (lambda other: lw.empty(2**45, "u1", memory="host"), MemoryError, "host memory"),
        (lambda other: lw.empty(2**45, "u1", memory="shared"), MemoryError, "shared memory"),
        (lambda other: lw.ones(1, pool="mine"), TypeError, "'mine'"),
        (lambda other: lw.ones(1, pool=lw.Pool(), device=other), ValueError, "discrete:0"),
        (lambda other: lw.ones(1, pool=lw.Pool(), memory="host"), ValueError, "host memory"),
        (lambda other: lw.Pool(limit=-1), ValueError, "-1"),
        (lambda other: lw.empty(1, pool=lw.Pool(limit=0)), MemoryError, "limit is 0"),
        (lambda other: lw.allocation_info("x"), TypeError, "'x'"),
        (lambda other: lw.allocation_info(0), LookupError, "0x0"),
        (lambda other: lw.ones(1, device=other).host_view(), ValueError, "can't reach"),
    ],
)
def test_bad_input_is_refused(device, other_device, act, kind, words):
    with pytest.raises(kind, match=words) as caught:
        act(other_device)
    assert isinstance(caught.value, lw.Error)


@pytest.mark.parametrize("small", [100, 300 << 10])
@pytest.mark.parametrize("earlier", [0, 4 * MIB, 8 * MIB])
def test_a_small_array_leaves_the_rest_of_a_limit_free(device, small, earlier):
    pool = lw.Pool(limit=8 * MIB)
    lw.empty(earlier, "u1", pool=pool)
    arrays = lw.empty(small, "u1", pool=pool), lw.empty(15 * MIB // 2, "u1", pool=pool)
    with pytest.raises(lw.OutOfMemoryError, match="no room for 1,000,001 bytes"):
        lw.empty(1_000_001, "u1", pool=pool, alignment=4096)
    assert pool.stats().live >= sum(array.nbytes for array in arrays)


def test_a_pool_works_after_ctrl_c_at_any_line_of_an_allocation(device):
    def interrupt(frame, event, argument):
        if frame.f_code.co_filename != free_list.__file__:
            return None
        if event == "line" and next(lines) == 0:
            signal.raise_signal(signal.SIGINT)
        return interrupt

    for chosen in range(500):
        pool, lines, tracer = lw.Pool(), itertools.count(-chosen), sys.gettrace()
        arrays = [lw.empty(100, pool=pool) for _ in range(4)]
        del arrays[1:3]
        lw.synchronize()
        sys.settrace(interrupt)
        try:
            lw.empty(150, pool=pool)
            break
        except KeyboardInterrupt:
            pass
        finally:
            sys.settrace(tracer)
        arrays += [lw.empty(size, pool=pool) for size in (30, 100, 200, 30, 1000)]
        arrays.sort(key=lambda array: array.ptr)
        assert all(a.ptr + a.nbytes <= b.ptr for a, b in itertools.pairwise(arrays))
    assert 20 < chosen < 499


@pytest.mark.parametrize("in_groups", [False, True])
def test_a_launch_that_compiles_keeps_no_array_for_the_collector(device, in_groups):
    @lw.kernel
    def shift(x, by):
        x[(lw.global_id() if in_groups else lw.index()) + by] = 1

    pool = lw.Pool()
    gc.disable()
    try:
        (shift[1, 4] if in_groups else shift.over(4))(lw.zeros(6, pool=pool), 2)
        lw.synchronize()
        assert pool.stats().live == 0
    finally:
        gc.enable()
