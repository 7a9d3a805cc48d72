"""Each thread has its own stream, and work on shared memory is ordered between them."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import lanewise as lw
from runtime.delays import mix

SLOW = 3_000_000
"""Steps that take far longer than it takes another thread to queue something."""


@pytest.fixture
def threads(any_device):
    """Three threads, each of which runs a function and gives its result."""
    mix.over(1)(lw.zeros(2, np.int32), lw.zeros(2, np.int32), 0)
    with ExitStack() as stack:
        pools = [
            stack.enter_context(ThreadPoolExecutor(1, "", lw.set_device, [any_device]))
            for _ in range(3)
        ]
        yield [lambda *call, pool=pool: pool.submit(*call).result() for pool in pools]


def ints(*values):
    return [lw.full(4, value, np.int32) for value in values]


def test_a_read_waits_for_another_thread_s_write(threads):
    x, y, z = ints(1, 2, 0)
    threads[0](mix.over(4), y, x, SLOW)
    threads[1](mix.over(4), z, y, 0)
    assert_array_equal(z.numpy(), [7] * 4)


@pytest.mark.parametrize("value", [100, np.full(4, 100)], ids=["fill", "upload"])
def test_a_write_waits_for_another_thread_s_read_and_write(threads, value):
    x, y, z = ints(1, 2, 3)
    threads[0](mix.over(4), y, x, SLOW)
    threads[1](x.__setitem__, ..., value)
    assert_array_equal(y.numpy(), [7] * 4)
    threads[0](mix.over(4), z, x, SLOW)
    threads[1](z.__setitem__, ..., value)
    z.device.synchronize()
    assert_array_equal(z.numpy(), [100] * 4)


def test_dropped_memory_is_not_overwritten_while_it_is_read(threads):
    x, y = ints(1, 2)
    mix.over(4)(y, x, SLOW)
    del x
    threads[0](ints, 100)
    assert_array_equal(y.numpy(), [7] * 4)


def test_a_thread_does_not_wait_for_work_on_other_bytes(threads, hold):
    x, y = ints(1, 2)
    lw.synchronize()
    stream = lw.default_stream()
    go_on = hold(stream)
    mix.over(2)(y[:2], x[:2], 0)
    threads[0](mix.over(2), y[2:], x[:2], 0)
    assert_array_equal(threads[0](y[2:].numpy), [7, 7])
    assert not stream.done
    go_on()
    assert_array_equal(threads[0](y.numpy), [7] * 4)


@lw.kernel
def increment(x):
    x[lw.index()] += 1


def test_threads_that_race_on_one_array_lose_no_update(any_device):
    x = lw.zeros(300, np.int32)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: [increment.over(300)(x) for _ in range(5000)], range(4)))
    assert_array_equal(x.numpy(), [20_000] * 300)


def test_a_wait_ends_though_another_thread_keeps_the_device_busy(any_device):
    (x, y), started, stop = ints(1, 2), threading.Event(), threading.Event()

    def keep_busy():
        end = time.monotonic() + 60  # a wait that needs an idle device ends only after this
        while not stop.is_set() and time.monotonic() < end:
            for _ in range(2):
                mix.over(4)(y, x, SLOW // 10)
            started.set()
            time.sleep(0.001)

    thread = threading.Thread(target=keep_busy)
    thread.start()
    try:
        started.wait()
        any_device.synchronize()
        assert thread.is_alive()
    finally:
        stop.set()
        thread.join()


def test_elapsed_times_the_device_s_work(any_device):
    x, y = ints(1, 2)
    mix.over(4)(y, x, 0)
    start = time.perf_counter()
    with lw.elapsed() as timer:
        mix.over(4)(y, x, SLOW)
        with pytest.raises(lw.Error, match="ended"):
            _ = timer.seconds
    assert lw.default_stream().done
    assert SLOW * 1e-10 < timer.seconds < time.perf_counter() - start  # no step takes under 0.1 ns


@pytest.mark.parametrize(
    "wrap", [lambda view: [view, view], lambda view: ([view], [[7] * 4]), memoryview]
)
@pytest.mark.parametrize("make", [lw.asarray, lw.Buffer, lambda source: lw.full((2, 2, 4), source)])
def test_a_list_of_host_views_is_read_after_their_writers(any_device, wrap, make):
    x, y = lw.full(4, 1, np.int32), lw.full(4, 2, np.int32, memory="host")
    view = y.host_view()
    mix.over(4)(y, x, SLOW)
    assert_array_equal(make(wrap(view)).numpy(), 7)


def test_a_list_that_holds_itself_is_refused():
    endless = []
    endless.append(endless)
    with pytest.raises(lw.Error, match="can't be made"):
        lw.asarray(endless)
