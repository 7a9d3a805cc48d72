"""What the threads do. Each action checks its own results, and needs nothing of an earlier one."""

import asyncio
import gc
import itertools
import json
import random
import tempfile
import time
from collections import deque
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from queue import SimpleQueue

import numpy as np

import lanewise as lw
from runtime.delays import mix
from stress import kernels
from stress.kernels import PlannedError, increment

LIMIT = 8 << 20
"""The bytes of the pool that the threads compete for."""

WEIGHTS = {}
_tags = itertools.count(1)


class Common:
    """What the threads of a round share."""

    def __init__(self, interrupts=False):
        self.interrupts = interrupts
        self.counter = lw.zeros(512, np.int32)
        self.begun, self.queued = itertools.count(), itertools.count()
        """The increments of the counter. Ctrl-C may come before or after one is queued."""
        self.is_spoilt = False
        """Whether an increment may have been cancelled halfway, and a thread has accepted that."""
        self.pool = lw.Pool(limit=LIMIT)
        self.handed = deque(maxlen=8)
        self.streams = [lw.Stream(priority=priority) for priority in (0, 0, 1)]
        self.schedulers = [lw.Scheduler(lw.policies.Priority()), lw.Scheduler(lw.policies.Share())]

    def check(self):
        if self.is_spoilt:
            return
        counts = self.counter.numpy()
        same(counts, counts[0])
        assert next(self.queued) <= counts[0] <= next(self.begun), counts[0]


class Chance(random.Random):
    def __init__(self, seed, common):
        super().__init__(seed)
        self.common = common

    def values(self, size=None):
        size = size or int(2 ** self.uniform(1, 15))
        return np.arange(size, dtype=np.int32) + self.randrange(1 << 20)

    def steps(self):
        return self.choice([0, 0, 10, 200])

    def scheduled(self):
        return self.choice(self.common.schedulers).stream(self.randrange(3), self.uniform(1, 4))

    def own_stream(self):
        return self.choice([lw.Stream, lw.Stream, self.scheduled])()

    def stream(self):
        if self.random() < 0.15:
            return self.own_stream()
        return self.choice([lw.default_stream(), *self.common.streams])


def same(found, expected):
    found = np.asarray(found)
    assert (found == expected).all(), f"found {found}, and not {expected}"


@contextmanager
def raises(kind, text=""):
    try:
        yield
    except kind as error:
        assert text in str(error), f"found {error!r}, and not {text!r}"
    else:
        raise AssertionError(f"no {kind.__name__} was raised")


def action(weight):
    def register(function):
        WEIGHTS[function] = weight
        return function

    return register


@action(20)
def launch_across_streams(chance):
    a = chance.values()
    b = chance.values(a.size)
    x, y = lw.asarray(a), lw.asarray(b)
    for _ in range(chance.randrange(1, 12)):
        mix.over(a.size, chance.stream())(x, y, chance.steps())
        x, y, a, b = y, x, b, 3 * a + b
    same(y, b)
    same(x, a)


@action(3)
def fill_the_queue(chance):
    x, count = lw.zeros(4, np.int32), int(2 ** chance.uniform(4, 11))
    with chance.stream():
        for _ in range(count):
            increment.over(4)(x, 0)
    same(x, count)


@action(4)
def launch_in_groups(chance):
    values = chance.values(32 * chance.randrange(1, 200))
    x = lw.asarray(values)
    kernels.reverse_groups[values.size // 32, 32, chance.stream()](x)
    same(x, values.reshape(-1, 32)[:, ::-1].ravel())


@action(10)
def write_the_common_array(chance):
    common = chance.common
    try:
        next(common.begun)
        increment.over(common.counter.size, chance.stream())(common.counter, chance.steps())
        next(common.queued)
        counts = common.counter.copy().numpy()
    except (lw.CancelledError, KeyboardInterrupt):
        common.is_spoilt = True
        raise
    if not common.is_spoilt:
        same(counts, counts[0])


@action(10)
def hand_to_another_thread(chance):
    values = chance.values()
    x = lw.asarray(values)
    increment.over(x.size, chance.stream())(x, chance.steps())
    chance.common.handed.append((x, values + 1, chance))
    with suppress(IndexError):
        if chance.random() < 0.8:
            x, values, giver = chance.common.handed.popleft()
            if not (giver is chance and chance.common.interrupts):  # a wait may have had its cancel
                same(x, values)


@action(15)
def drop_what_is_in_use(chance):
    values = chance.values()
    x, y = lw.zeros(values.size, np.int32), lw.asarray(values)
    mix.over(x.size, chance.stream())(x, y, 200)
    if chance.random() < 0.3:
        cycle = [y, chance.own_stream(), lw.current_stream().record()]
        cycle.append(cycle)
        del cycle
    del y
    with chance.stream():
        successor = lw.full(values.size, -1, np.int32)
    same(x, values)
    same(successor, -1)


@action(2)
def collect(chance):
    gc.collect(chance.choice([0, 0, 1, 1, 1, 2]))
    if chance.random() < 0.3:
        chance.choice([lw.default_pool(), chance.common.pool]).trim()


@action(1)
def compile_anew(chance):
    values, constant = chance.values(64), chance.randrange(chance.choice([4, 1 << 20]))
    x = lw.asarray(values)
    if chance.random() < 0.3:
        with raises(lw.CompileError, "sort"):
            kernels.refused(constant).over(x.size)(x)
    kernels.adder(constant).over(x.size, chance.stream())(x)
    same(x, values + constant)


@action(4)
def need_other_variants(chance):
    """Some of these break an assumption of the code so far, or pass arrays that overlap."""
    values, step = chance.values(256), chance.choice([1, 1, 2, 3])
    x, shift = lw.asarray(values), chance.choice([0, 0, 5, -3])
    source = x[1::2] if chance.random() < 0.5 else lw.asarray(values)[1::2]
    kernels.gather.over(32, chance.stream())(x[::2], source, step, shift)
    values[:64:2] = values[1::2][np.arange(32) * step + shift]
    same(x, values)


@action(1)
def trace_everyone(chance):
    values, name = chance.values(), f"traced {next(_tags)}"
    x = lw.asarray(values)
    with tempfile.NamedTemporaryFile() as file:
        with lw.trace(file.name):
            stream = lw.Stream(name=name)
            for _ in range(3):
                increment.over(x.size, stream)(x, chance.steps())
        events = json.load(file)["traceEvents"]
    same(x, values + 3)
    if chance.common.interrupts:  # the main thread may have been writing these events
        return
    (row,) = (each["tid"] for each in events if each["args"].get("name") == name)
    launches = [each for each in events if each.get("tid") == row and each.get("cat") == "launch"]
    assert [each["ph"] for each in launches] == ["X"] * 3, launches


@action(8)
def fail(chance):
    values, tag, stream = chance.values(), next(_tags), chance.stream()
    x, limit = lw.asarray(values), chance.randrange(values.size)
    kernels.fail_from.over(x.size, stream)(x, limit, tag)
    with raises(PlannedError, f"tag {tag}"):
        chance.choice([stream.synchronize, x.numpy, lambda: stream.record().synchronize()])()
    increment.over(x.size, stream)(x, 0)
    values[:limit] += 1
    same(x, values + 1)


@action(4)
def fail_in_tasks(chance):
    """Tasks share their thread's stream, and some of their launches fail."""

    async def serve(tag, limit, by_wait):
        x, y = lw.zeros(8, np.int32), lw.zeros(8, np.int32)
        kernels.fail_from.over(8)(x, limit, tag)
        await asyncio.sleep(0)
        with raises(PlannedError, f"tag {tag}") if limit < 8 else nullcontext():
            lw.copy(y, x, chance.stream())
            await lw.current_stream() if by_wait else y.numpy()
        same(y, np.arange(8) < limit)

    async def serve_all():
        requests = [(next(_tags), chance.choice([3, 8]), chance.random() < 0.5) for _ in range(4)]
        await asyncio.gather(*itertools.starmap(serve, requests))

    if not chance.common.interrupts:  # which would leave failures that no task is there to get
        _run(serve_all)


@action(2)
def cancel(chance):
    values, stream = chance.values(), chance.own_stream()
    with stream:
        before, x, copy = (lw.asarray(values) for _ in range(3))
        kernels.run_long.over(0)(x), increment.over(x.size)(copy, 0), stream.synchronize()
        # While another thread loads code or frees memory, a GPU's driver waits for the long kernel
        # and blocks all calls. So the work is held back until nothing is left to do but cancel.
        gate = SimpleQueue()
        try:
            stream.call(partial(gate.get, timeout=30))
            kernels.run_long.over(chance.choice([1, 64]))(x)
            increment.over(x.size)(x, 0)
            lw.copy(copy, x)
            gate.put(None)
            time.sleep(chance.choice([0, 1e-3]))
        finally:
            gate.put(None)
            stream.cancel()
    with raises(lw.CancelledError):
        chance.choice([x.numpy, copy.numpy, stream.synchronize])()
    increment.over(x.size, stream)(before, 0)
    same(before, values + 1)


@action(1)
def press_on_the_common_pool(chance):
    held, pool = [], chance.common.pool
    with suppress(lw.OutOfMemoryError):
        for tag in range(chance.randrange(1, 12)):
            with chance.stream():
                x = lw.full(chance.randrange(2, LIMIT // 32), tag, np.int32, pool=pool)
                increment.over(x.size)(x, 0)
            held.append(x)
    for tag, x in enumerate(held):
        same(x, tag + 1)
    live, cached, _, _ = pool.stats()
    assert live + cached <= LIMIT, pool.stats()


@action(0.3)
def run_out_and_recover(chance):
    pool = lw.Pool(limit=4 << 16)
    with chance.stream():
        held = [lw.full(1 << 14, tag, np.int32, pool=pool) for tag in range(4)]
    with raises(lw.OutOfMemoryError, "its limit is"):
        lw.empty(1 << 14, np.int32, pool=pool)
    total = lw.sum(held.pop())
    held.append(lw.full(1 << 14, 7, np.int32, pool=pool))
    same([x[-1] for x in held], [0, 1, 2, 7])
    same(total, 3 << 14)


@action(5)
def replay_a_graph(chance):
    values = chance.values()
    x, length, times = lw.asarray(values), chance.randrange(1, 8), chance.randrange(1, 5)
    with lw.capture() as graph:
        for _ in range(length):
            increment.over(x.size)(x, chance.steps())
    for _ in range(times):
        graph.launch(chance.stream())
    del graph
    same(x, values + length * times)


@action(5)
def suspend_and_resume(chance):
    values, stream = chance.values(), chance.scheduled()
    x = lw.asarray(values)
    stream.suspend()
    increment.over(x.size, stream)(x, chance.steps())
    stream.scheduler.update(stream, priority=chance.randrange(3))
    with raises(TimeoutError):
        stream.synchronize(timeout=0)
    if chance.random() < 0.5:
        stream.resume()
    del stream  # which resumes it too
    same(x, values + 1)


@action(4)
def call_the_host(chance):
    values, tag, stream = chance.values(chance.randrange(2, 100)), next(_tags), chance.own_stream()
    x = lw.asarray(values)
    kernels.ask_host.over(x.size, chance.stream())(x)
    kernels.tell.over(x.size, stream)(x, tag)
    stream.synchronize()
    same(sorted(kernels.LINES.by_tag.pop(tag)), 3 * values)
    x[0] = -tag
    kernels.ask_host.over(1, stream)(x)
    with raises(PlannedError, f"tag {tag}"):
        stream.synchronize()


@action(2)
def allocate_in_a_kernel(chance):
    sizes = chance.values(chance.randrange(2, 200)) % 100
    x = lw.asarray(sizes)
    kernels.sum_below.over(x.size, chance.stream())(x)
    same(x, sizes * (sizes - 1) // 2)


@action(5)
def call_between_launches(chance):
    x, seen, stream = lw.zeros(16, np.int32, memory="host"), [], chance.stream()
    view, count = x.host_view(), chance.randrange(1, 4)
    for _ in range(count):
        increment.over(x.size, stream)(x, chance.steps())
        stream.call(lambda: seen.append(int(view[-1])))
    stream.synchronize()
    assert seen == list(range(1, count + 1)), seen


@action(4)
def wait_in_other_ways(chance):
    values, first, second = chance.values(), chance.stream(), chance.stream()
    x = lw.asarray(values, memory="host")
    view = x.host_view()
    increment.over(x.size, first)(x, 200)
    second.wait(chance.choice([first, first.record()]))
    event = second.record()

    async def awaiting():
        await event

    with suppress(TimeoutError):
        event.synchronize(timeout=chance.choice([0, 1e-4]))
    chance.choice([second.synchronize, event.synchronize, lambda: _run(awaiting)])()
    assert event.done
    same(view, values + 1)


def _run(function):
    loop = asyncio.new_event_loop()
    loop.set_exception_handler(lambda *_: None)  # it would tell of a task that Ctrl-C has left
    try:
        loop.run_until_complete(function())
    except KeyboardInterrupt:  # asyncio's own start and end aren't safe from it
        loop._thread_id = None
        asyncio._set_running_loop(None)
        raise
    finally:
        loop.close()


@action(5)
def use_numpy_and_buffers(chance):
    values = chance.values()
    buffer, expected = lw.Buffer(values), values + 3
    for _ in range(3):
        increment.over(values.size, chance.stream())(values, chance.steps())
        increment.over(values.size, device=chance.choice([None, "cpu"]))(buffer, chance.steps())
    same(values, expected)
    same(buffer, expected)


@action(0.3)
def copy_in_chunks(chance):
    values = chance.values(chance.randrange(2 << 20, 5 << 20))
    with chance.stream():
        x = lw.asarray(values)
    same(x.to("cpu"), values)


@action(4)
def reduce(chance):
    values = chance.values(chance.choice([100, 20_000]))
    x = lw.asarray(values)
    with chance.stream():
        total, reverse = lw.sum(x), x[::-1].copy()
    del x
    same(total, values.sum())
    same(reverse, values[::-1])


@action(1)
def use_a_context(chance):
    values = chance.values()
    with lw.Context([lw.device()]), chance.choice([lw.Stream, lw.default_stream])():
        x = lw.asarray(values)
        increment.over(x.size)(x, chance.steps())
        if chance.random() < 0.5:
            kernels.ask_host.over(1)(x)
            values[0] = 3 * values[0] + 2
    same(x, values + 1)
