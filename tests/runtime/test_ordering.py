"""Each thread has its own stream, and work on shared memory is ordered between them."""

import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import lanewise as lw

SLOW = 3_000_000
"""Steps that take far longer than it takes another thread to queue something."""


@lw.kernel
def mix(destination, source, steps):
    """`destination = 3 * destination + source`, after a delay that no compiler can remove."""
    i = lw.index()
    state = np.uint32(i + 1)
    for _ in range(steps):
        state ^= state << 13
        state ^= state >> 17
        state ^= state << 5
    if state:  # always, as xorshift never reaches 0
        destination[i] = 3 * destination[i] + source[i]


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
    address = x.ptr
    mix.over(4)(y, x, SLOW)
    del x
    (reused,) = threads[0](ints, 100)
    assert reused.ptr == address
    assert_array_equal(y.numpy(), [7] * 4)


def test_a_thread_does_not_wait_for_work_on_other_bytes(threads):
    x, y = ints(1, 2)
    lw.synchronize()
    stream = lw.default_stream()
    stream._hold()
    mix.over(2)(y[:2], x[:2], 0)
    threads[0](mix.over(2), y[2:], x[:2], 0)
    assert_array_equal(threads[0](y[2:].numpy), [7, 7])
    assert not stream.done
    assert_array_equal(threads[0](y.numpy), [7] * 4)


@pytest.mark.parametrize("seed", range(3))
def test_random_programs_give_the_results_of_running_in_order(threads, seed):
    chance = random.Random(seed)
    model = [np.full(64, number, np.int32) for number in range(4)]
    arrays = [lw.asarray(values) for values in model]
    for step in range(300):
        thread, (a, b) = chance.choice(threads), chance.sample(range(4), 2)
        size = chance.randrange(2, 32)
        to, source = (slice(at, at + size) for at in chance.choices(range(32), k=2))
        action = chance.choices(["launch", "copy", "fill", "replace", "read"], [8, 3, 3, 2, 1])[0]
        if action == "launch":
            thread(mix.over(size), arrays[a][to], arrays[b][source], chance.choice([0, 100_000]))
            model[a][to] = 3 * model[a][to] + model[b][source]
        elif action == "copy":
            thread(lw.copy, arrays[a][to], arrays[b][source])
            model[a][to] = model[b][source]
        elif action == "fill":
            thread(arrays[a][to].fill, step)
            model[a][to] = step
        elif action == "replace":
            arrays[a], model[a] = thread(arrays[b].copy), model[b].copy()
        else:
            assert_array_equal(thread(arrays[a][to].numpy), model[a][to])
    assert_array_equal([array.numpy() for array in arrays], model)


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
        while not stop.is_set():
            for _ in range(2):
                mix.over(4)(y, x, SLOW // 10)
            started.set()
            time.sleep(0.001)

    thread = threading.Thread(target=keep_busy)
    thread.start()
    try:
        started.wait()
        any_device.synchronize()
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
