"""How a benchmark, or *row*, is declared and measured.

A row is a generator in any module of this package. It checks its results, times each side in turn,
and yields what it found:

    @row("cpu-saxpy")
    def saxpy(quick: bool) -> Iterator[Result]:
        numba = need_module("numba")
        ...
        ours, theirs = interleave(wall(run_ours), wall(run_theirs), rounds=3 if quick else 15)
        yield Result("saxpy, 2^24", ours, "Numba prange", theirs, target=1.0, device=cpu)
"""

from __future__ import annotations

import importlib
import shutil
import statistics
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from types import ModuleType
from typing import Any

import lanewise as lw

Timer = Callable[[], float]
"""Does the work once, and returns the seconds that it took."""


@dataclass(frozen=True)
class Result:
    """Our time and a baseline's or a peer's, both in seconds, unless `in_bytes`."""

    work: str
    ours: float
    peer: str
    theirs: float
    target: float | None
    """The highest `ratio` that meets the target, if there is one."""
    device: Any
    """The Lanewise device that it ran on."""
    in_bytes: bool = False

    @property
    def ratio(self) -> float:
        return self.ours / self.theirs


def geometric_mean(work: str, results: Sequence[Result], target: float | None) -> Result:
    """Combine results against one peer. The ratio is the geometric mean of their ratios."""
    ours = statistics.geometric_mean(result.ours for result in results)
    theirs = statistics.geometric_mean(result.theirs for result in results)
    return replace(results[0], work=work, ours=ours, theirs=theirs, target=target)


Row = Callable[[bool], Iterable[Result]]
"""Takes `quick`, which asks for small sizes and few rounds."""

ROWS: dict[str, Row] = {}


class Skipped(Exception):
    """This machine can't run a row. The message says what it lacks."""


def row(name: str) -> Callable[[Row], Row]:
    def register(function: Row) -> Row:
        ROWS[name] = function
        return function

    return register


def need_device(backend: str) -> Any:
    for device in lw.devices():
        if device.backend == backend:
            return device
    raise Skipped(f"no {backend} device")


def need_module(name: str) -> ModuleType:
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise Skipped(f"{name} can't be imported: {error}") from error


def optional(name: str) -> ModuleType | None:
    """A peer that is missing is left out of its row."""
    try:
        return need_module(name)
    except Skipped as reason:
        left_out(reason)
        return None


def left_out(reason: Skipped) -> None:
    print(f"left out: {reason}", file=sys.stderr)


def need_program(name: str) -> str:
    if (path := shutil.which(name)) is None:
        raise Skipped(f"{name} isn't on PATH")
    return path


def wall(work: Callable[[], object]) -> Timer:
    """Time `work` by the host's clock. It must wait for whatever it starts."""

    def timer() -> float:
        start = time.perf_counter()
        work()
        return time.perf_counter() - start

    return timer


def interleave(*timers: Timer, rounds: int) -> list[float]:
    """Each timer's median, after one round to warm up.

    The timers alternate, and a different one starts each round, so that a drifting clock speed or
    a busy neighbour costs them all the same.
    """
    for timer in timers:
        timer()
    samples: list[list[float]] = [[] for _ in timers]
    for first in range(rounds):
        for offset in range(len(timers)):
            turn = (first + offset) % len(timers)
            samples[turn].append(timers[turn]())
    return [statistics.median(times) for times in samples]
