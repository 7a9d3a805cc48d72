"""Host calls, printing and malloc, and what the service thread costs while it has no work."""

from __future__ import annotations

import contextlib
import io
import statistics
import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise

import numpy as np

import lanewise as lw
from benchmarks.harness import Result, interleave, row, wall

moments: list[float] = []


@lw.host_function
def note_the_time() -> None:
    moments.append(time.perf_counter())


@lw.host_function
def triple(n: int) -> int:
    return 3 * n


@lw.kernel
def call_again(times):
    for _ in range(times):
        note_the_time()


@lw.kernel
def call_at_once(out):
    out[lw.index()] = triple(lw.index())


def plain_line(i, x):
    print(i, x[i])


def formatted_line(i, x):
    print(f"item {i}: {x[i]:.3f}")


def short_line(i, x):
    print(i)


@lw.kernel
def print_each(line, x):
    line(lw.index(), x)


@lw.kernel
def quiet(x, may_print: lw.Const[bool]):
    if may_print and x[0] < 0:
        print(x[0])


@lw.kernel
def use_a_block(out):
    i = lw.index()
    block = lw.malloc(1 + i % 100, np.int32)
    block[-1] = i
    out[i] = block[-1]
    lw.free(block)


@row("host-call")
def host_call(quick: bool) -> Iterator[Result]:
    times, items = (100, 1000) if quick else (100_000, 1_000_000)
    moments.clear()
    call_again.over(1)(times)
    lw.synchronize()
    assert len(moments) == times
    median = statistics.median(after - before for before, after in pairwise(moments))
    yield Result("there and back, median", median, "the allowance", 10e-6, 1.0, lw.device())

    out = lw.zeros(items, np.int64)
    ours, theirs = interleave(
        wall(lambda: (call_at_once.over(items)(out), lw.synchronize())),
        wall(lambda: [triple(n) for n in range(items)]),
        rounds=1 if quick else 3,
    )
    assert np.array_equal(out.numpy(), 3 * np.arange(items))
    yield Result(f"{items:,} calls at once", ours, "a loop in Python", theirs, None, out.device)


def _printed(work: Callable[[], object]) -> str:
    with contextlib.redirect_stdout(io.StringIO()) as text:
        work()
    return text.getvalue()


@row("print")
def printing(quick: bool) -> Iterator[Result]:
    values = np.random.default_rng(0).random(1000 if quick else 1_000_000, np.float32)
    x = lw.asarray(values)
    for line in (short_line, plain_line, formatted_line):

        def by_kernel(line: Callable[..., None] = line) -> str:
            return _printed(lambda: (print_each.over(x.size)(line, x), lw.synchronize()))

        def by_python(line: Callable[..., None] = line) -> str:
            return _printed(lambda: [line(i, values) for i in range(x.size)])

        assert sorted(by_kernel().splitlines()) == sorted(by_python().splitlines())
        ours, theirs = interleave(wall(by_kernel), wall(by_python), rounds=1 if quick else 3)
        work = f"{x.size:,} {line.__name__.replace('_', ' ')}s"
        yield Result(work, ours, "Python's print", theirs, 2.0, x.device)

    def round_trips(may_print: bool) -> None:
        for _ in range(times):
            quiet.over(1)(x, may_print)
            lw.synchronize()

    times = 10 if quick else 1000
    timers = [wall(partial(round_trips, may_print)) for may_print in (True, False)]
    ours, theirs = (seconds / times for seconds in interleave(*timers, rounds=1 if quick else 9))
    yield Result("launch and wait, print not reached", ours, "no print", theirs, None, x.device)


@row("malloc")
def malloc(quick: bool) -> Iterator[Result]:
    items = 1000 if quick else 1_000_000
    out = lw.zeros(items, np.int32)
    ours, theirs = interleave(
        wall(lambda: (use_a_block.over(items)(out), lw.synchronize())),
        wall(lambda: (out.copy(), lw.synchronize())),
        rounds=1 if quick else 5,
    )
    assert np.array_equal(out.numpy(), np.arange(items))
    yield Result(f"{items:,} blocks, made and freed", ours, "a copy", theirs, None, out.device)


@row("idle")
def idle(quick: bool) -> Iterator[Result]:
    call_again.over(1)(1)
    lw.synchronize()
    seconds = 0.05 if quick else 3.0
    time.sleep(seconds / 10)
    before = time.process_time()
    time.sleep(seconds)
    used = time.process_time() - before
    yield Result("processor time after a host call", used, "wall time", seconds, 0.01, lw.device())
