"""When, where and how often a kernel's failure is raised."""

import asyncio
import gc
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import lanewise as lw
from lanewise._contract import REPORT_WORDS
from lanewise.compiler.failures import VALUES_WORD
from lanewise.compiler.limits import MESSAGE_VALUES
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


def test_no_failure_hides_another(any_device, hold):
    x = lw.zeros(10)
    count_below.over(0)(x, 0)
    go_on = hold(lw.default_stream())  # so that all are queued before any fails
    for limit in (7, 10, 2, 7):
        count_below.over(10)(x, limit)
    go_on()
    with pytest.raises(ValueError, match=r"past 7 .*3 in all") as caught:
        lw.synchronize()
    assert caught.value.__notes__ == [
        "1 of the launches after it failed at the same line.",
        "1 more failed, for the next wait to raise.",
    ]
    with pytest.raises(ValueError, match=r"past 2 .*8 in all"):
        lw.synchronize()
    assert_array_equal(x.numpy(), [4] * 2 + [3] * 5 + [1] * 3)


@pytest.mark.parametrize("count", [2, 500])
def test_each_output_raises_its_own_failure_after_a_wait_has_raised_the_first(device, hold, count):
    arrays = [lw.zeros(600) for _ in range(count)]
    count_below.over(0)(arrays[0], 0)
    go_on = hold(lw.default_stream())
    for limit, x in enumerate(arrays):
        count_below.over(600)(x, limit)
    go_on()
    with pytest.raises(ValueError, match="past 0 "):
        lw.synchronize()
    for limit, x in enumerate(arrays):
        if limit:
            with pytest.raises(ValueError, match=f"past {limit} .*{600 - limit} in all"):
                x.numpy()
        assert x.numpy().sum() == limit


def test_a_loop_of_failing_launches_raises_once(device, hold):
    x = lw.zeros(4)
    count_below.over(0)(x, 0)
    go_on = hold(lw.default_stream())
    for step in range(2000):
        count_below.over(4)(x, -step)
    go_on()
    with pytest.raises(ValueError, match="past 0") as caught:
        lw.synchronize()
    assert caught.value.__notes__ == ["1999 of the launches after it failed at the same line."]
    assert not x.numpy().any()


@lw.kernel
def add(destination, source):
    destination[lw.index()] += source[lw.index()]


@lw.kernel
def long_winded(x):
    if x[0]:
        raise ValueError(tuple([x[k] for k in range(40)]))


def test_long_reports_keep_their_values_and_spare_their_neighbours(device):
    fine, bad = lw.zeros(40, np.int64), [lw.asarray(np.arange(40) + k) for k in (1, 2)]
    for _ in range(40):  # more than a lap of the ring, with the reports at ever other places
        for x in (*[fine] * 20, bad[0], fine, bad[1], fine):
            long_winded.over(1)(x)
        for k in (1, 2):
            with pytest.raises(ValueError) as caught:
                lw.synchronize()
            assert caught.value.args == (tuple(range(k, 40 + k)),)


@pytest.mark.parametrize("is_known", [False, True])
def test_a_failure_follows_its_data_through_streams_devices_and_temporaries(
    device, other_device, hold, is_known
):
    x, y, beside = lw.zeros(8), lw.zeros(4), lw.ones(4)
    add.over(0)(y, x), count_below.over(0)(x, 0)
    go_on = hold(lw.default_stream())
    count_below.over(4)(x[:4], 3)
    while is_known and not (go_on() or lw.default_stream().done):
        pass
    with lw.Stream():
        far = x[:4].to(other_device)
        lw.copy(y, far.to(device))
        add.over(4)(beside, x[4:])
    go_on()
    assert in_a_thread(lambda: (beside[0], x[4])) == (1, 0)
    for array in (x, y, far):
        with pytest.raises(ValueError, match="past 3"):
            in_a_thread(array.numpy)
    with pytest.raises(ValueError, match="past 3"):
        y.numpy()
    assert x[0] == far[0] == 1


def test_a_launch_passes_on_a_failure_that_is_not_known_yet(any_device, hold):
    x, y, z, host = lw.zeros(4), lw.zeros(4), lw.zeros(4), np.zeros(4)
    add.over(0)(y, x), count_below.over(0)(x, 0), add.over(4)(host, x)
    go_on = hold(lw.default_stream())
    count_below.over(4)(x, 3)
    in_a_thread(lambda: (add.over(4)(y, x), add.over(4)(z, y)))
    threading.Timer(0.05, go_on).start()
    for use in (lambda: add.over(4)(host, z), z.numpy, lambda: add.over(4)(z, lw.ones_like(z))):
        with pytest.raises(ValueError, match="past 3"):
            in_a_thread(use)
    with pytest.raises(ValueError, match="past 3"):
        lw.synchronize()


OVERWRITES = {
    "fill": lambda x: x.fill(1.0),
    "upload": lambda x: x.__setitem__(..., np.ones(x.size)),
    "copy": lambda x: lw.copy(x, lw.ones_like(x)),
    "conversion": lambda x: x.__setitem__(..., lw.ones(x.size, np.int8, device=x.device)),
    "halves": lambda x: (x[:2].fill(1.0), x[2:].fill(1.0)),
}


@pytest.mark.parametrize("size", [4, 1 << 21])
@pytest.mark.parametrize("is_known", [False, True])
@pytest.mark.parametrize("overwrite", OVERWRITES.values(), ids=OVERWRITES)
def test_an_array_that_is_overwritten_has_no_failure(any_device, overwrite, is_known, size):
    x = lw.zeros(size)
    count_below.over(4)(x, 3)
    while is_known and not lw.default_stream().done:
        pass
    assert in_a_thread(lambda: (overwrite(x), x.numpy().min())[1]) == 1
    with pytest.raises(ValueError, match="past 3"):
        lw.synchronize()


def test_what_a_caller_computes_after_catching_a_failure_is_clean(any_device):
    x, y = lw.zeros(4), lw.zeros(4)
    count_below.over(4)(x, 3)
    with pytest.raises(ValueError, match="past 3"):
        x.numpy()
    add.over(4)(y, x)
    assert in_a_thread(y.numpy).tolist() == [1, 1, 1, 0]
    with pytest.raises(ValueError, match="past 3"):
        in_a_thread(x.numpy)


def test_only_a_graph_s_own_data_carries_its_failure(any_device):
    x, y, beside = lw.zeros(4), lw.zeros(4), lw.zeros(4)
    with lw.capture() as graph:
        count_below.over(4)(x, 3)
        count_below.over(4)(beside, 4)
        add.over(4)(y, x)
    graph.launch()
    assert beside[0] == 1
    with pytest.raises(ValueError, match="past 3"):
        y.numpy()


@lw.kernel
def pick(out, table, places):
    out[lw.index()] = table[places[lw.index()]]


@pytest.mark.parametrize("bad", [[0], [2], [1, 3]])
def test_no_failed_launch_of_a_graph_leaves_clean_data(any_device, hold, bad):
    out, table, places = lw.zeros(4), lw.ones(4), lw.zeros(4, np.int64)
    with lw.capture() as graph:
        pick.over(4)(out, table, places)
    graph.launch()
    go_on, results = hold(lw.current_stream()), []
    for batch in range(4):
        places.fill(9 if batch in bad else 0), out.fill(0)
        graph.launch()
        results.append(out.copy())
    go_on()
    for batch in bad:
        with pytest.raises(IndexError):
            results[batch].numpy()
    for _ in range(4):
        with suppress(IndexError):
            lw.synchronize()
    places.fill(0), out.fill(0)
    graph.launch()
    assert in_a_thread(out.numpy).sum() == 4


def test_a_strided_copy_passes_a_failure_on_and_replaces_only_what_it_writes(any_device):
    a, b, c = lw.zeros(4), lw.zeros(8), lw.zeros(8)
    for limit, x in enumerate((a, b, c)):
        count_below.over(4)(x, limit)
    while not lw.default_stream().done:
        pass
    a[:] = b[::2]
    c[::2] = lw.ones(4)
    for x, limit in ((a, 1), (c, 2)):
        with pytest.raises(ValueError, match=f"past {limit}"):
            x.numpy()
    assert a.numpy().tolist() == [1, 0, 0, 0]
    with pytest.raises(ValueError, match="past 0"):
        lw.synchronize()


def test_streams_are_reused_once_anybody_has_had_their_failures(device):
    def launch():
        with lw.Stream() as stream:
            count_below.over(4)(x := lw.zeros(4), 3)
        return x, stream._impl

    used = set()
    with lw.Context([device]) as context, ThreadPoolExecutor(1) as pool:
        pool.submit(context.__enter__).result()
        for _ in range(20):
            x, stream = pool.submit(launch).result()
            with pytest.raises(ValueError, match="past 3"):
                x.numpy()
            used.add(stream)
        pool.submit(context.__exit__, None).result()
    assert len(used) < 5


def test_tasks_inside_asyncio_s_own_coroutines_are_told_apart(device):
    async def a():
        count_below.over(4)(x := lw.zeros(4), 3)
        await asyncio.sleep(0.01)
        with pytest.raises(ValueError, match="past 3"):
            x.numpy()

    async def b():
        await asyncio.sleep(0)
        lw.synchronize()

    async def main():
        lw.zeros(4)
        await asyncio.gather(asyncio.wait_for(a(), 30), asyncio.wait_for(b(), 30))

    asyncio.run(main())


@pytest.mark.parametrize("shares_context", [False, True])
def test_each_failure_of_a_task_that_has_ended_is_raised_to_its_thread(device, shares_context):
    async def launch(limit):
        count_below.over(4)(lw.zeros(4), limit)

    with asyncio.Runner() as runner:
        for limit in (1, 2):
            (runner.run if shares_context else asyncio.run)(launch(limit))
    gc.collect()
    for limit in (1, 2):
        with pytest.raises(ValueError, match=f"past {limit}"):
            lw.synchronize()


def test_a_failure_follows_another_library_s_memory_for_as_long_as_we_have_it():
    memory = np.zeros(4)
    with lw.device("cpu"):
        x = lw.from_dlpack(memory)
        count_below.over(4)(x, 3)
        for read in (x.numpy, lambda: lw.asarray(memory), lambda: add.over(4)(np.zeros(4), memory)):
            with pytest.raises(ValueError, match="past 3"):
                in_a_thread(lambda read=read: (lw.set_device("cpu"), read()))
        with pytest.raises(ValueError, match="past 3"):
            lw.synchronize()
        del x, read
        assert in_a_thread(lambda: lw.asarray(memory)[0]) == 1


def own_result(wait):
    mine, host = lw.zeros(4), np.zeros(4)
    count_below.over(4)(mine, 4)
    count_below.over(4)(host, 4)
    wait()
    return mine.numpy().sum() + host.sum()


@pytest.mark.parametrize("finds_by", ["read", "wait"])
def test_each_task_of_a_loop_gets_its_own_failure(any_device, finds_by):
    async def a(turn):
        count_below.over(4)(x := lw.zeros(4), 3)
        await turn
        with pytest.raises(ValueError, match="past 3"):
            x.numpy() if finds_by == "read" else await lw.current_stream()
        return x.numpy().sum()

    async def b():
        await lw.current_stream()
        return own_result(lw.synchronize)

    async def main():
        first = asyncio.create_task(a(turn := asyncio.Future()))
        second = await asyncio.create_task(b())
        turn.set_result(None)
        return await first, second

    assert asyncio.run(main()) == (3, 8)


def test_a_pool_s_next_job_gets_no_failure_from_its_own_arrays(any_device):
    x = lw.zeros(4)
    with ThreadPoolExecutor(1, initializer=lw.set_device, initargs=[any_device]) as pool:
        pool.submit(count_below.over(4), x, 3).result()
        assert pool.submit(own_result, int).result() == 8
        with pytest.raises(ValueError, match="past 3"):
            pool.submit(x.numpy).result()


def test_a_thread_and_its_tasks_wait_for_each_other_s_failures(device):
    async def launch():
        count_below.over(4)(lw.zeros(4), 3)

    async def wait():
        await lw.current_stream()

    asyncio.run(launch())
    with pytest.raises(ValueError, match="past 3"):
        lw.synchronize()
    count_below.over(4)(x := lw.zeros(4), 2)
    with pytest.raises(ValueError, match="past 2"):
        asyncio.run(wait())
    with pytest.raises(ValueError, match="past 2"):
        x.numpy()


class Refusal(OSError):
    def __init__(self, *, key):
        super().__init__(13, f"no {key}")
        self.key = key


@lw.host_function
def look_up(key: int) -> int:
    raise Refusal(key=key)


def test_each_thread_gets_an_exception_of_its_own(device):
    x = lw.zeros(1, np.int64)
    lw.kernel(store_looked_up).over(1)(x)

    def caught():
        with pytest.raises(Refusal, match="no 7") as raised:
            x.numpy()
        return raised.value, [entry.name for entry in raised.traceback][-2:]

    (first, frames), (second, same_frames) = caught(), in_a_thread(caught)
    assert first is not second and frames == same_frames == ["store_looked_up", "look_up"]
    assert (second.errno, second.key, second.__notes__) == (13, 7, first.__notes__)


class Source:
    def __init__(self):
        self.out = lw.zeros(1, np.int64)

    def refuse(self, key: int) -> int:
        try:
            {}[key]
        except KeyError as error:
            raise ValueError(key) from error


def test_an_array_s_failure_does_not_keep_the_array_alive(device):
    def fail():
        source = Source()
        ask = lw.host_function(source.refuse)
        lw.kernel(lambda x: x.fill(ask(7))).over(1)(source.out)
        with suppress(ValueError):
            lw.synchronize()
        gc.collect()  # which may close a generator, and link its frame to this one
        with pytest.raises(ValueError) as caught:
            in_a_thread(source.out.numpy)
        assert isinstance(caught.value.__cause__, KeyError)
        return weakref.ref(source.out)

    out = fail()
    while gc.collect():
        lw.synchronize()
    assert out() is None


def store_looked_up(x):
    x[0] = look_up(7)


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
    for _ in range(20_000):
        other.fill(1)
    with pytest.raises(ValueError, match=r"past 2 .*2 in all"):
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
    assert REPORT_WORDS >= VALUES_WORD + MESSAGE_VALUES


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
