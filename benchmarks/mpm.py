"""The step of examples/mpm.py on the CPU, beside the same in Warp: its time, and its compile."""

from __future__ import annotations

import importlib
import importlib.util
import tempfile
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

import lanewise as lw
from benchmarks.harness import Result, Skipped, interleave, need_device, need_module, row, wall
from benchmarks.subprocesses import in_subprocess

CELLS = 64
DT = 0.012 / CELLS


class Ours:
    def __init__(self, start: Any) -> None:
        self.example = importlib.import_module("examples.mpm")
        self.snow = self.example.Snow(*(lw.asarray(field, device="cpu") for field in start))
        self.grids = [lw.zeros((CELLS,) * 3 + (n,), np.float32, device="cpu") for n in (4, 3)]

    def advance(self, dt: float) -> None:
        self.example.advance(self.snow, *self.grids, dt)
        lw.synchronize()


class Side:
    """One library's simulation, in a process that has compiled nothing yet."""

    def __init__(self, is_ours: bool, start: Any) -> None:
        if is_ours:
            self.simulation = Ours(start)
        else:
            importlib.import_module("warp").config.log_level = 30  # only warnings
            self.simulation = need_module("benchmarks._warp_mpm").Simulation(start, CELLS)

    def step(self) -> float:
        return wall(partial(self.simulation.advance, DT))()

    def state(self) -> list[Any]:
        return [field.numpy() for field in self.simulation.snow]


@row("cpu-mpm")
def mpm(quick: bool) -> Iterator[Result]:
    if importlib.util.find_spec("warp") is None:
        raise Skipped("warp-lang isn't installed")
    cpu, example = need_device("cpu"), need_module("examples.mpm")
    count = 2000 if quick else 100_000
    start = example.snowballs(count)
    start.F[...] += np.random.default_rng(1).normal(0, 0.01, start.F.shape)  # work for the SVD
    expected = example.advance_numpy(example.Snow(*map(np.float64, start)), CELLS, DT)
    with (
        tempfile.TemporaryDirectory() as folder,
        in_subprocess(partial(Side, True, start), LANEWISE_CACHE_DIR="") as ours,
        in_subprocess(partial(Side, False, start), WARP_CACHE_PATH=folder) as theirs,
    ):
        first = ours("step"), theirs("step")
        for side in (ours, theirs):
            for field, wanted in zip(side("state"), expected, strict=True):
                np.testing.assert_allclose(field, wanted, atol=5e-3 * abs(wanted).max())
        timers = partial(ours, "step"), partial(theirs, "step")
        later = interleave(*timers, rounds=2 if quick else 21)
    yield Result(f"an MPM step, {count:,} particles", later[0], "Warp", later[1], 0.5, cpu)
    yield Result("compiling it", first[0] - later[0], "Warp", first[1] - later[1], 1.0, cpu)
