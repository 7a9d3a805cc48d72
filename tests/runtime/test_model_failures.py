"""In random programs over threads and tasks, each error reaches exactly those that it concerns."""

import asyncio
import random
import re
import threading
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import numpy as np
import pytest

import lanewise as lw
from lanewise.runtime.streams import taints
from lanewise.runtime.streams.failures import MOST_APART
from runtime.delays import delay

SIZE, ARRAYS, CANCEL = 16, 4, "cancel"
ACTIONS = {
    "launch": 10,
    "fail": 2,
    "copy": 4,
    "fill": 4,
    "new": 2,
    "cancel": 1,
    "read": 4,
    "wait": 1,
}


@lw.kernel
def add(destination, source, steps, tag):
    i = lw.index()
    if tag and i == 0:
        raise ValueError(f"tag {tag}")
    if delay(i, steps):
        destination[i] += source[i]


@contextmanager
def task_runners(count):
    """Functions that each run a job in an asyncio task of its own, all on one thread."""
    loop = asyncio.new_event_loop()
    (thread := threading.Thread(target=loop.run_forever)).start()
    queues = [asyncio.Queue() for _ in range(count)]

    async def serve(queue):
        while job := await queue.get():
            try:
                job[1].set_result(job[0]())
            except BaseException as error:
                job[1].set_exception(error)

    def runner(queue):
        def submit(function):
            loop.call_soon_threadsafe(queue.put_nowait, (function, done := Future()))
            return done

        return submit

    tasks = [asyncio.run_coroutine_threadsafe(serve(queue), loop) for queue in queues]
    try:
        yield list(map(runner, queues))
    finally:
        for queue, task in zip(queues, tasks, strict=True):
            loop.call_soon_threadsafe(queue.put_nowait, None)
            task.result()
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()


def error_of(action):
    """A failure's tag, `CANCEL` or `None`."""
    try:
        action()
    except lw.CancelledError:
        return CANCEL
    except ValueError as error:
        return int(re.search(r"tag (\d+)", str(error))[1])


class Program:
    """The model has each element's value, and the failures that have reached it."""

    def __init__(self, seed, device):
        self.chance, self.device = random.Random(seed), device
        self.streams = [lw.Stream(), lw.Stream(), None]
        self.arrays = [lw.ones(SIZE, np.int64) for _ in range(ARRAYS)]
        self.values = np.ones((ARRAYS, SIZE), np.int64)
        self.reached = [[set() for _ in range(SIZE)] for _ in range(ARRAYS)]
        self.cancelled = np.zeros((ARRAYS, SIZE), bool)
        """The elements that a cancel may have reached."""
        self.launchers, self.seen, self.used = {}, {}, {}

    def failures(self, *parts):
        return set().union(*(each for a, part in parts for each in self.reached[a][part]))

    def errors(self, me, action):
        """All that `action` raises until it succeeds. No failure may come twice."""
        found = set()
        while error := error_of(action):
            assert error == CANCEL or error not in self.seen[me]
            found.add(error), self.seen[me].add(error)
        return found

    def step(self, me):
        chance, arrays = self.chance, self.arrays
        seen, used = self.seen.setdefault(me, set()), self.used.setdefault(me, set())
        action = chance.choices(list(ACTIONS), list(ACTIONS.values()))[0]
        a, b = chance.sample(range(ARRAYS), 2)
        size = chance.randrange(2, 8)
        to, source = (slice(at, at + size) for at in chance.choices(range(8), k=2))
        parts = (a, to), (b, source)
        stream = chance.choice(self.streams) or lw.default_stream(self.device)
        if action in ("launch", "fail", "cancel"):
            tag = len(self.launchers) + 1 if action == "fail" else 0
            tag *= tag <= MOST_APART  # more at one line would be raised as one
            if action == "cancel":
                stream = lw.Scheduler(lw.policies.Priority(), self.device).stream()
                stream.suspend()
            arguments = arrays[a][to], arrays[b][source], chance.choice([0, 30_000]), tag
            errors = self.errors(me, lambda: add.over(size, stream)(*arguments))
            is_cancelled = any(self.cancelled[part].any() for part in parts)
            assert errors <= self.failures(*parts) | ({CANCEL} if is_cancelled else set())
            passed = (self.failures(*parts) - seen) | ({tag} if tag else set())
            self.reached[a][to] = [passed] * size
            self.cancelled[a, to] = is_cancelled or action == "cancel"
            used |= passed
            if tag:
                self.launchers[tag] = me
            if action == "cancel":
                stream.cancel()
                stream.resume()
                with ThreadPoolExecutor(1) as stranger:
                    read = arrays[a][to].numpy
                    errors = iter(lambda: stranger.submit(error_of, read).result(), None)
                    assert set(errors) == passed | {CANCEL}
            else:
                self.values[a, to][bool(tag) :] += self.values[b, source][bool(tag) :]
        elif action == "copy":
            lw.copy(arrays[a][to], arrays[b][source], stream)
            self.reached[a][to] = [passed := self.failures(parts[1]) - seen] * size
            self.values[a, to] = self.values[b, source]
            self.cancelled[a, to] = self.cancelled[b, source].any()
            used |= passed
        elif action in ("fill", "new"):
            if action == "new":
                arrays[a], to = lw.empty(SIZE, np.int64, device=self.device), slice(SIZE)
            with stream:
                arrays[a][to] = self.values[a, to] = chance.choice([0, 7])
            self.reached[a][to] = [set()] * len(self.values[a, to])
            self.cancelled[a, to] = False
        elif action == "read":
            self.read(me, a, to)
        else:
            self.wait(me)

    def read(self, me, a, part):
        due = self.failures((a, part)) - self.seen[me]
        errors = self.errors(me, self.arrays[a][part].numpy)
        assert errors - {CANCEL} == due
        assert CANCEL not in errors or self.cancelled[a, part].any()
        assert np.array_equal(self.arrays[a][part].numpy(), self.values[a, part])

    def wait(self, me):
        own = {tag for tag, launcher in self.launchers.items() if launcher is me} - self.seen[me]
        assert own <= self.errors(me, self.device.synchronize) - {CANCEL} <= self.used[me]


def run(seed, device):
    program = Program(seed, device)
    with ExitStack() as stack:
        threads = [stack.enter_context(ThreadPoolExecutor(1)).submit for _ in range(2)]
        callers = [*threads, *stack.enter_context(task_runners(3))]
        try:
            for me in [*callers, *program.chance.choices(callers, k=150)]:
                me(lambda me=me: program.step(me)).result()
            for me in callers:
                me(lambda me=me: program.wait(me)).result()
                for a in range(ARRAYS):
                    me(lambda me=me, a=a: program.read(me, a, slice(SIZE))).result()
        finally:
            for me in callers:
                while me(lambda: error_of(device.synchronize)).result():
                    pass
    return len(program.launchers)


@pytest.mark.parametrize("seed", range(6))
def test_each_error_reaches_those_that_it_concerns(any_device, seed):
    assert run(seed, any_device) > 2


def test_it_does_not_if_a_pending_command_passes_no_failure_on(device, monkeypatch):
    spread = taints.spread

    def forgetful(steps, failures):
        writes = ([each for each in step.accesses if each.write] for step in steps)
        return spread(
            [s._replace(accesses=w) for s, w in zip(steps, writes, strict=True)], failures
        )

    monkeypatch.setattr(taints, "spread", forgetful)
    with pytest.raises(AssertionError):
        for seed in range(20):
            run(seed, device)
