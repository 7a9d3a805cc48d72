"""When, where and how often a kernel's failure is raised."""

import gc
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import lanewise as lw
from lanewise._contract import REPORT_WORDS
from lanewise.compiler.failures import VALUES_WORD
from lanewise.compiler.limits import MESSAGE_VALUES
from lanewise.runtime.streams.launch_states import REPORT_BYTES
from runtime.failing import count_below


def in_a_thread(function):
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(function).result()


def timed(x):
    with lw.elapsed():
        pass


WAITS = {
    "synchronize": lambda x: lw.synchronize(),
    "device": lambda x: x.device.synchronize(),
    "stream": lambda x: lw.default_stream().synchronize(),
    "elapsed": timed,
    "numpy": lambda x: x.numpy(),
    "element": lambda x: x[0],
    "copy": lambda x: x[::2].copy().numpy(),
    "read in another thread": lambda x: in_a_thread(x.numpy),
    "device in another thread": lambda x: in_a_thread(x.device.synchronize),
}


@pytest.mark.parametrize("wait", WAITS.values(), ids=WAITS)
def test_a_failure_is_raised_once_at_a_wait(any_device, wait):
    x = lw.zeros(1000, np.int32)
    x[::2].copy()
    count_below.over(1000)(x, 3)
    with pytest.raises(ValueError, match=r"past 3 .*997 in all"):
        wait(x)
    wait(x)
    count_below.over(1000)(x, 1000)
    assert_array_equal(x.numpy(), [2] * 3 + [1] * 997)


def test_a_failure_is_not_raised_where_it_is_of_no_concern(any_device):
    x, other = lw.zeros(4), lw.ones(4)
    count_below.over(4)(x, 3)
    assert other[0] == 1
    in_a_thread(lambda: (count_below.over(4)(other, 4), lw.synchronize()))
    with pytest.raises(ValueError, match="past 3"):
        lw.synchronize()


def test_a_known_failure_stops_the_next_launch(any_device):
    x = lw.zeros(4)
    count_below.over(4)(x, 3)
    while not lw.default_stream().done:
        pass
    with pytest.raises(ValueError, match="past 3"):
        count_below.over(4)(x, 4)
    assert_array_equal(x.numpy(), [1, 1, 1, 0])


def test_the_first_of_several_is_raised_with_its_own_count(any_device, hold):
    x = lw.zeros(10)
    count_below.over(0)(x, 0)
    stream = lw.default_stream()
    go_on = hold(stream)  # so that all three are queued before any fails
    for limit in (7, 10, 2):
        count_below.over(10)(x, limit)
    assert not stream.done
    go_on()
    with pytest.raises(ValueError, match=r"past 7 .*3 in all") as caught:
        lw.synchronize()
    assert caught.value.__notes__ == ["1 of the launches after it failed too."]
    assert_array_equal(x.numpy(), [3] * 2 + [2] * 5 + [1] * 3)


def test_a_launch_with_numpy_arguments_raises_at_once_and_keeps_the_others_results(any_device):
    x = np.zeros(4)
    for launches in (1, 2):
        with pytest.raises(ValueError, match="past 2"):
            count_below.over(4)(x, 2)
        assert_array_equal(x, [launches, launches, 0, 0])


def test_counts_stay_right_as_the_states_are_reused(device):
    x = lw.zeros(8, np.int32)
    for limit in (5, 6, 1):
        for _ in range(8191):
            count_below.over(8)(x, 8)
        with pytest.raises(ValueError, match=f"{8 - limit} in all"), lw.synchronized():
            count_below.over(8)(x, limit)
    assert x[7] == 3 * 8191


def test_a_failure_is_not_lost_behind_more_work_than_the_queue_holds(device):
    x, other = lw.zeros(4), lw.zeros(4, np.int32)
    count_below.over(4)(x, 2)
    with pytest.raises(ValueError, match=r"past 2 .*2 in all"):
        for _ in range(20_000):
            other.fill(1)
    lw.synchronize()


def test_a_new_thread_inherits_no_failure_from_a_dead_one(device):
    x = lw.zeros(4)
    in_a_thread(lambda: count_below.over(4)(x, 2))
    for _ in range(5):
        in_a_thread(lambda: (count_below.over(4)(lw.zeros_like(x), 4), lw.synchronize()))
    with pytest.raises(ValueError, match="past 2"):
        x.numpy()


def test_a_reused_block_brings_no_failure_to_its_next_array(any_device):
    count_below.over(4)(lw.zeros(4), 2)
    lw.empty(4).numpy()
    with pytest.raises(ValueError, match="past 2"):
        lw.synchronize()


def test_the_runtime_has_room_for_the_compiler_s_reports():
    assert REPORT_BYTES >= 8 * REPORT_WORDS >= 8 * (VALUES_WORD + MESSAGE_VALUES)


@lw.host_function
def refuse(n: int) -> int:
    raise ValueError(n)


class Touchy:
    @property
    def size(self):
        raise ValueError


TOUCHY = Touchy()


def bad_index(x):
    x[len(x)] = 1


def bad_host_call(x):
    x[0] = refuse(1)


def bad_syntax(x):
    x[0] = {1: x}


def bad_constant(x):
    x[0] = TOUCHY.size


def unbound_at_first(x):
    for i in range(2):
        if i:
            x[len(x)] = earlier  # noqa: F821
        earlier = x[i]  # noqa: F841


def launching(function):
    return lambda x: lw.kernel(function).over(1)(x)


MISTAKES = {
    **{
        function.__name__: launching(function)
        for function in (bad_index, bad_host_call, bad_syntax, bad_constant, unbound_at_first)
    },
    "bad_call": lambda x: lw.current_stream().call(lambda: 1 / 0),
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_an_error_that_was_dropped_keeps_no_array(any_device, mistake):
    def fail():
        x = lw.zeros(4, np.int32, pool=pool)
        MISTAKES[mistake](x)
        lw.synchronize()

    pool = lw.Pool()
    gc.disable()
    try:
        with suppress(IndexError, ValueError, ZeroDivisionError, lw.CompileError):
            fail()
            pytest.fail("nothing was raised")
        lw.synchronize()
        assert pool.stats().live == 0
    finally:
        gc.enable()
