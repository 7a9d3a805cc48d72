"""Random programs over streams, devices and threads give the results of running in order."""

import gc
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial

import numpy as np
import pytest

import lanewise as lw
from lanewise.runtime.memory.allocator import Allocator
from lanewise.runtime.streams.stream_impl import StreamImpl
from runtime.delays import mix

SIZE = 64
ACTIONS = {
    "launch": 10,
    "copy": 5,
    "fill": 2,
    "upload": 2,
    "replace": 5,
    "buffer": 4,
    "graph": 2,
    "delay": 5,
    "wait": 2,
    "read": 1,
}


@lw.kernel
def add(destination, source):
    i = lw.index()
    destination[i] += source[i]


def ordinary_streams(device, chance):
    return [lw.Stream(device), lw.Stream(device, priority=1), None]


def scheduled_streams(device, chance):
    scheduler = lw.Scheduler(chance.choice([lw.policies.Priority, lw.policies.Share])(), device)
    return [*(scheduler.stream(chance.randrange(3), 1 + n) for n in range(3)), None]


class Program:
    def __init__(self, seed, devices, streams):
        self.chance = random.Random(seed)
        self.streams = {d: streams(d, self.chance) for d in devices}
        self.model = [np.full(SIZE, n, np.int32) for n in range(3 * len(devices))]
        self.arrays = [lw.asarray(m, device=devices[n // 3]) for n, m in enumerate(self.model)]
        self.buffer_model = np.arange(SIZE, dtype=np.int32)
        self.buffer = lw.Buffer(self.buffer_model)
        self.agrees = True

    def step(self, number):
        chance, arrays, model = self.chance, self.arrays, self.model
        action = chance.choices(list(ACTIONS), list(ACTIONS.values()))[0]
        a = chance.randrange(len(arrays))
        near = a // 3 * 3 + (a + chance.choice([1, 2])) % 3
        far = chance.choice([n for n in range(len(arrays)) if n != a])
        size, device = chance.randrange(2, 32), arrays[a].device
        to, source = (slice(at, at + size) for at in chance.choices(range(32), k=2))
        with chance.choice(self.streams[device]) or lw.default_stream(device) as stream:
            if isinstance(stream, lw.ScheduledStream) and chance.random() < 0.2:
                stream.suspend()
                threading.Timer(chance.random() / 50, stream.resume).start()
            if action == "launch":
                mix.over(size)(arrays[a][to], arrays[near][source], chance.choice([0, 30_000]))
                model[a][to] = 3 * model[a][to] + model[near][source]
            elif action == "copy":
                lw.copy(arrays[a][to], arrays[far][source][::-1])
                model[a][to] = model[far][source][::-1]
            elif action in ("fill", "upload"):
                arrays[a][to] = model[a][to] = number + (action == "upload" and np.arange(size))
            elif action == "replace":
                arrays[a], model[a] = lw.empty(SIZE, np.int32, device=device), model[far].copy()
                lw.copy(arrays[a], arrays[far])
            elif action == "buffer":
                pairs = [(arrays[a], model[a]), (self.buffer, self.buffer_model)]
                (ours, theirs), (our_source, their_source) = chance.sample(pairs, 2)
                mix.over(SIZE)(ours, our_source, 0)
                theirs[:] = 3 * theirs + their_source
            elif action == "graph":
                with lw.capture() as graph:
                    mix.over(size)(arrays[a][to], arrays[near][source], 0)
                for _ in range(2):
                    graph.launch()
                    model[a][to] = 3 * model[a][to] + model[near][source]
            elif action == "delay":
                stream.call(partial(time.sleep, chance.random() / 100))
            elif action == "wait":
                other = chance.choice(self.streams[arrays[far].device][:2])
                stream.wait(other.record() if chance.random() < 0.5 else other)
            else:
                self.agrees &= np.array_equal(arrays[a][to].numpy(), model[a][to])


def agrees(seed, devices, streams=ordinary_streams):
    program = Program(seed, devices, streams)
    with ExitStack() as stack:
        threads = [stack.enter_context(ThreadPoolExecutor(1)) for _ in range(3)]
        for number in range(400):
            program.chance.choice(threads).submit(program.step, number).result()
    results = [each.numpy() for each in (*program.arrays, program.buffer)]
    for device in devices:
        device.synchronize()
    return program.agrees and np.array_equal(results, [*program.model, program.buffer_model])


@pytest.fixture
def devices(other_device):
    twin = lw.Device("twin", 0, type(lw.device("cpu")._impl.driver)(threads=2))
    return [*lw.devices()[:1], *({lw.device("cpu")} - {lw.devices()[0]} or {twin}), other_device]


@pytest.mark.parametrize("seed", range(6))
def test_a_random_program_gives_the_results_of_running_in_order(seed, devices):
    assert agrees(seed, devices)


@pytest.mark.filterwarnings("ignore:.*which is suspended")
@pytest.mark.parametrize("seed", range(6))
def test_it_does_with_scheduled_streams_that_are_suspended_at_random(seed, devices):
    assert agrees(seed, devices, scheduled_streams)


@pytest.mark.races_on_purpose
def test_it_does_not_without_the_waits_between_streams(devices, monkeypatch):
    monkeypatch.setattr(StreamImpl, "_follow_command", StreamImpl._set_followed)
    monkeypatch.setitem(ACTIONS, "graph", 0)  # whose reports would be overwritten too
    assert not all(agrees(seed, devices) for seed in range(6))


@pytest.mark.races_on_purpose
def test_it_does_not_if_a_pool_forgets_who_used_its_memory(devices, monkeypatch):
    absorb = Allocator._absorb

    def forgetful(allocator, *arguments):
        absorb(allocator, *arguments)
        for free in allocator._small.with_users:
            free.users = {}

    monkeypatch.setattr(Allocator, "_absorb", forgetful)
    monkeypatch.setitem(ACTIONS, "graph", 0)  # whose reports would be overwritten too
    assert not all(agrees(seed, devices) for seed in range(6))


@pytest.mark.parametrize("scheduled", [False, True])
def test_threads_that_race_through_every_part_lose_no_update(devices, scheduled):
    schedulers = [lw.Scheduler(lw.policies.Priority(), each) for each in devices]
    makers = [each.stream if scheduled else partial(lw.Stream, each.device) for each in schedulers]
    buffer, shared = lw.Buffer(np.zeros(SIZE, np.int32)), [make() for make in makers]

    def work(seed):
        chance = random.Random(seed)
        for _ in range(300):
            stream = chance.choice([*shared, chance.choice(makers)(priority=chance.randrange(2))])
            with stream.device, stream:
                ones = lw.asarray(np.ones(chance.randrange(SIZE, 5000), np.int32))
                add.over(SIZE)(buffer, ones.to(chance.choice(devices)).to(stream.device))
                chance.choice(
                    [gc_young, lw.default_pool().trim, *[partial(stream.call, int)] * 6]
                )()

    gc_young = partial(gc.collect, 0)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
    assert (buffer.numpy() == 1200).all()
