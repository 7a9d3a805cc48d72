"""Kernels on the CPU, with their checks on, beside Intel's OpenCL and Numba's `prange`.

A row runs beside whichever of its peers are installed. No side has fast math.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

import lanewise as lw
from benchmarks import cpu_works, intel_opencl
from benchmarks.harness import (
    Result,
    Skipped,
    Timer,
    geometric_mean,
    interleave,
    left_out,
    need_device,
    need_module,
    optional,
    row,
    wall,
)
from benchmarks.other_shapes import OTHER_SHAPES, softmax_work
from benchmarks.subprocesses import in_subprocess
from benchmarks.work import Work

NUMBA, INTEL = "Numba prange", intel_opencl.NAME

TARGETS = {
    cpu_works.saxpy_work: {INTEL: 1.1, NUMBA: 1.0},
    cpu_works.mandelbrot_work: {INTEL: 1.3, NUMBA: 0.25},
    cpu_works.nbody_work: {INTEL: 1.3, NUMBA: 0.25},
    cpu_works.product_work: {INTEL: 1.3},
    cpu_works.math_work: {INTEL: 1.3, NUMBA: 0.25},
}

SETTLING = 0.05
"""Seconds. OpenMP's threads, which Numba uses, spin for longer than a run of saxpy takes."""


def settled(quick: bool, timer: Timer) -> Timer:
    """Run untimed first, until the previous library's threads have stopped spinning."""

    def measure() -> float:
        spent = 0.0
        while spent < SETTLING and not quick:
            spent += timer()
        return timer()

    return measure


def ours(work: Work, quick: bool) -> Timer:
    cpu, launch = need_device("cpu"), work.sized()
    arguments = [
        lw.asarray(given, device=cpu).copy() if isinstance(given, np.ndarray) else given
        for given in work.arguments
    ]
    launch(*arguments)
    work.check(arguments[work.result].numpy())
    return settled(quick, wall(lambda: (launch(*arguments), lw.synchronize())))


def numba_s(work: Work, quick: bool) -> Timer:
    loop = getattr(need_module("benchmarks._numba_loops"), work.kernel.__name__)
    arguments = [
        np.array(given, np.float32 if isinstance(given, float) else None)[()]
        for given in work.arguments
    ]
    loop(*arguments)
    work.check(arguments[work.result])
    return settled(quick, wall(partial(loop, *arguments)))


def intel_s(call: Callable[..., Any], work: Work, quick: bool) -> Timer:
    sizes = tuple(map(operator.mul, work.shape, work.group)) if work.group else work.shape[::-1]
    name, result = work.kernel.__name__, work.result % len(work.arguments)
    work.check(call("prepare", name, (*work.arguments, *work.sizes), result, sizes, work.group))
    return partial(call, "time", partial(settled, quick))


def start_intel(stack: ExitStack) -> Callable[[Work, bool], Timer]:
    call = stack.enter_context(intel_opencl.intel_opencl())
    call("build", subgroup_size())
    return partial(intel_s, call)


@lw.kernel
def _subgroup_size(size):
    size[0] = lw.subgroup.size()


def subgroup_size() -> int:
    size = lw.zeros(1, np.int32, device=need_device("cpu"))
    _subgroup_size[1, 1](size)
    return int(size[0])


def race(
    work: Work, peers: dict[str, Callable[[Work, bool], Timer]], targets: Any, quick: bool
) -> list[Result]:
    timers = [side(work, quick) for side in (ours, *peers.values())]
    our_time, *times = interleave(*timers, rounds=1 if quick else 11)
    return [
        Result(work.title, our_time, peer, time, targets.get(peer), need_device("cpu"))
        for peer, time in zip(peers, times, strict=True)
    ]


@row("cpu-kernels")
def kernels(quick: bool) -> Iterator[Result]:
    with ExitStack() as stack:
        peers: dict[str, Callable[[Work, bool], Timer]] = {}
        try:
            peers[INTEL] = start_intel(stack)
        except Skipped as reason:
            left_out(reason)
        if optional("numba"):
            peers[NUMBA] = numba_s
        if not peers:
            raise Skipped("neither Intel's OpenCL nor Numba is installed")
        results = []
        for make, targets in TARGETS.items():
            results += (found := race(make(quick), peers, targets, quick))
            yield from found
    for peer in peers:
        beside = [result for result in results if result.peer == peer]
        yield geometric_mean("geometric mean", beside, 0.9 if peer == INTEL else None)


@row("cpu-fused")
def fused(quick: bool) -> Iterator[Result]:
    """With `fuse=True`, which is what Intel's compiler does."""
    results = []
    with ExitStack() as stack:
        peers = {INTEL: start_intel(stack)}
        for make in TARGETS:
            work = make(quick)
            work = replace(work, kernel=lw.kernel(work.kernel, fuse=True))
            results += (found := race(work, peers, {}, quick))
            yield from found
    yield geometric_mean("geometric mean", results, None)


@row("cpu-shapes")
def other_shapes(quick: bool) -> Iterator[Result]:
    power, results = 14 if quick else 24, []
    with ExitStack() as stack:
        peers = {INTEL: start_intel(stack)}
        for make in OTHER_SHAPES:
            work = make(power, subgroup_size()) if make is softmax_work else make(power)
            results += (found := race(work, peers, {}, quick))
            yield from found
    yield geometric_mean("geometric mean", results, None)


class OneThread:
    """Our n-body in a process that has one worker."""

    def __init__(self, quick: bool) -> None:
        assert need_device("cpu").limits.compute_units == 1
        self.time = ours(cpu_works.nbody_work(quick), quick)


@row("cpu-threads")
def threads(quick: bool) -> Iterator[Result]:
    """Our time on all cores, against our one-thread time divided by `prange`'s speed-up."""
    cpu, numba, work = need_device("cpu"), need_module("numba"), cpu_works.nbody_work(quick)
    cores, theirs = min(cpu.limits.compute_units, numba.get_num_threads()), numba_s(work, quick)

    def theirs_on(count: int) -> float:
        numba.set_num_threads(count)
        return theirs()

    with in_subprocess(partial(OneThread, quick), LANEWISE_CPU_THREADS="1") as call:
        timers = (
            partial(call, "time"),
            ours(work, quick),
            *(partial(theirs_on, n) for n in (1, cores)),
        )
        one, every, their_one, their_every = interleave(*timers, rounds=1 if quick else 7)
    numba.set_num_threads(cores)
    gain = their_one / their_every
    title = f"n-body gains {one / every:.2f}x on {cores} cores"
    yield Result(title, every, f"prange's {gain:.2f}x", one / gain, 1 / 0.9, cpu)
