"""Bursts of urgent kernels beside background work, and what scheduling costs the background."""

from __future__ import annotations

import random
import statistics
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import numpy as np

import lanewise as lw
from benchmarks.harness import Result, interleave, need_device, row, wall

BURST = 20
PERIOD = 0.003, 0.005


@lw.kernel
def churn(runs, steps, progress, number):
    i = lw.index()
    state = np.uint32(i + 1)
    for _ in range(steps):
        state ^= state << 13
        state ^= state >> 17
        state ^= state << 5
    runs[i] += state != 0
    if i == 0:
        progress[0] = number


class Job:
    """Launches that take about `seconds` each, with `items` work-items for each compute unit."""

    def __init__(self, device: lw.Device, seconds: float, items: int = 2048) -> None:
        self.runs = lw.zeros(device.limits.compute_units * items, np.int32, device=device)
        self.progress = lw.zeros(1, np.int64, device=device, memory="host")
        self.started = self.progress.host_view()
        self.launches, self.steps, stream = 0, 64, lw.Stream(device)
        count = max(int(0.02 / seconds), 1)
        for rounds_left in reversed(range(5)):
            self.seconds = wall(partial(self.run, stream, count))() / count
            if not rounds_left or abs(self.seconds / seconds - 1) < 0.03:
                break
            self.steps = max(round(self.steps * seconds / self.seconds), 1)

    def launch(self, stream: lw.Stream) -> None:
        self.launches += 1
        churn.over(self.runs.size, stream)(self.runs, self.steps, self.progress, self.launches)

    def run(self, stream: lw.Stream, count: int) -> None:
        for _ in range(count):
            self.launch(stream)
        stream.synchronize()

    def check(self) -> None:
        assert lw.min(self.runs).item() == lw.max(self.runs).item() == self.launches

    @contextmanager
    def running(self, stream: lw.Stream, seconds: float) -> Iterator[None]:
        """Another thread keeps the stream full, with enough work for `seconds`."""
        stop, first = threading.Event(), self.launches

        def feed() -> None:
            for _ in range(int(seconds / self.seconds) + 1):
                if not stop.is_set():
                    self.launch(stream)

        (thread := threading.Thread(target=feed)).start()
        try:
            while self.started[0] == first or (thread.is_alive() and self.started[0] < first + 200):
                time.sleep(0.001)
            yield
        finally:
            stop.set()
            thread.join()
            stream.synchronize()


def bursts(job: Job, stream: lw.Stream, seconds: float) -> list[float]:
    """Each burst's time, from its first launch to the end of the wait for its last."""
    chance, times = random.Random(0), []
    end = time.perf_counter() + seconds
    while (start := time.perf_counter()) < end:
        job.run(stream, BURST)
        times.append(time.perf_counter() - start)
        time.sleep(max(start + chance.uniform(*PERIOD) - time.perf_counter(), 0))
    return times


def p99(times: list[float]) -> float:
    return float(np.percentile(times, 99))


class Bench:
    def __init__(self, device: lw.Device, quick: bool) -> None:
        self.device, self.seconds = device, 0.05 if quick else 3.0
        self.targets = "host_memory" not in device.features
        Job(device, 100e-6)  # compiles, and warms the device up
        self.request, self.batch = Job(device, 100e-6), Job(device, 200e-6)
        items = [2**12] if quick else [2**21, 2**19, 2**17] if self.targets else [2**20]
        self.long = [Job(device, 0.02 if quick else 0.5, each) for each in items]
        self.alone = bursts(self.request, lw.Stream(device), self.seconds)

    def result(self, work: str, ours: float, peer: str, theirs: float, target: float) -> Result:
        return Result(work, ours, peer, theirs, target if self.targets else None, self.device)

    def streams(self) -> tuple[lw.Stream, lw.Stream]:
        scheduler = lw.Scheduler(lw.policies.Priority(), self.device)
        return scheduler.stream(priority=1), scheduler.stream()

    def unscheduled(self) -> Iterator[Result]:
        with self.batch.running(lw.Stream(self.device), self.seconds):
            times = bursts(self.request, lw.Stream(self.device, priority=1), self.seconds / 2)
        work = "p99, with native priority alone"
        yield Result(work, p99(times), "the burst alone", p99(self.alone), None, self.device)

    def beside_short(self) -> Iterator[Result]:
        urgent, background = self.streams()
        batch = self.batch
        with batch.running(background, self.seconds * 0.6 + 0.1):
            first, start = int(batch.started[0]), time.perf_counter()
            times = bursts(self.request, urgent, self.seconds)
            count, seconds = int(batch.started[0]) - first, time.perf_counter() - start
        work = "p99, beside 200 us kernels"
        yield self.result(work, p99(times), "the burst alone", p99(self.alone), 1.2)
        left = seconds - len(times) * statistics.median(self.alone)
        work = "one of those, in the time left"
        yield self.result(work, left / max(count, 1), "one alone", batch.seconds, 1 / 0.9)

    def beside_long(self) -> Iterator[Result]:
        for job in self.long:
            urgent, background = self.streams()
            start, first = time.perf_counter(), job.launches
            with job.running(background, self.seconds / 4):
                times = bursts(self.request, urgent, self.seconds / 2)
            left = time.perf_counter() - start - len(times) * statistics.median(self.alone)
            work = f"p99, beside 500 ms of {job.runs.size / 1e6:.0f}M items"
            yield self.result(work, p99(times), "the burst alone", p99(self.alone), 1.5)
            left /= job.launches - first
            yield Result(
                "that launch, in the time left", left, "whole", job.seconds, None, self.device
            )
            del urgent
            sliced = wall(partial(job.run, background, 1))()
            yield Result(
                "that launch, alone, in slices", sliced, "whole", job.seconds, None, self.device
            )

    def by_itself(self) -> Iterator[Result]:
        (_urgent, scheduled), count = self.streams(), int(self.seconds * 200)
        streams = scheduled, lw.Stream(self.device)
        timers = (wall(partial(self.request.run, each, count)) for each in streams)
        ours, theirs = interleave(*timers, rounds=5)
        work = "100 us kernels, scheduled, alone"
        yield self.result(work, ours / count, "an ordinary stream", theirs / count, 1.03)

    def shares(self) -> Iterator[Result]:
        """The kernels differ in length, so round-robin by count would miss the target."""
        scheduler, seconds = lw.Scheduler(lw.policies.Share(), self.device), self.seconds / 4
        small, large = self.batch, self.request
        with (
            small.running(scheduler.stream(share=1), seconds / 2 + 0.15),
            large.running(scheduler.stream(share=3), seconds + 0.1),
        ):
            before = [int(job.started[0]) for job in (small, large)]
            time.sleep(seconds)
            after = [int(job.started[0]) for job in (small, large)]
        one = max(after[0] - before[0], 1) * small.seconds
        third = max(after[1] - before[1], 1) * large.seconds / 3
        work = "shares 1:3, the more time per share"
        yield self.result(work, max(one, third), "the less", min(one, third), 1.05)

    def check(self) -> None:
        for job in (self.request, self.batch, *self.long):
            job.check()


def measure(backend: str, quick: bool) -> Iterator[Result]:
    bench = Bench(need_device(backend), quick)
    parts = bench.unscheduled, bench.beside_short, bench.beside_long, bench.by_itself, bench.shares
    results = [result for part in parts for result in part()]
    bench.check()
    yield from results


row("gpu-urgent")(partial(measure, "cuda"))
row("cpu-urgent")(partial(measure, "cpu"))
