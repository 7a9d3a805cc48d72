"""The library under MLIR's programs: a synchronous launch, its memory, and a program's start."""

from __future__ import annotations

import ctypes
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path

import numpy as np

import lanewise as lw
from benchmarks.harness import Result, interleave, need_device, need_program, row, wall
from benchmarks.launch import LAUNCHES, SIZE, floor_ptx
from benchmarks.memory import resident_bytes

EMPTY = ".version 7.0\n.target sm_60\n.address_size 64\n.visible .entry floor() { ret; }"


def build(path: Path, *options: str | Path) -> Path:
    source = Path(__file__).with_suffix(".c")
    subprocess.run([need_program("cc"), "-O2", source, *options, "-ldl", "-o", path], check=True)
    return path


@cache
def library() -> ctypes.CDLL:
    with tempfile.TemporaryDirectory() as folder:
        path = build(Path(folder, "mgpu.so"), "-shared", "-fPIC", lw.mlir.library_path())
        built = ctypes.CDLL(str(path))
    built.mgpuMemAlloc.restype = ctypes.c_uint64
    return built


class Work:
    """Two sets of arrays from `mgpuMemAlloc`. A launch adds a set's other arrays to its last."""

    def __init__(self, inputs: int) -> None:
        self.inputs, self.ptx, self.launches = inputs, floor_ptx(inputs, False), 0
        arrays = [library().mgpuMemAlloc(4 * SIZE, None, 0) for _ in range(2 * inputs + 2)]
        for address in arrays:
            one = int(np.float32(1).view(np.int32))
            library().mgpuMemset32(ctypes.c_void_p(address), one, SIZE, None)
        library().mgpuStreamSynchronize(None)
        self.words = np.array(arrays, np.uint64)

    def run(self, function: str, launches: int, *rest: object) -> int:
        self.launches += launches
        return getattr(library(), function)(launches, self.words.ctypes, self.inputs + 1, *rest)

    def check(self) -> None:
        result = np.zeros(SIZE, np.float32)
        library().mgpuMemcpy(result.ctypes, ctypes.c_void_p(int(self.words[-1])), 4 * SIZE, None)
        library().mgpuStreamSynchronize(None)
        lw.mlir.check()
        assert (result == 1 + self.launches // 2 * self.inputs).all()


@row("mgpu")
def sequence(quick: bool) -> Iterator[Result]:
    with need_device("cuda") as gpu:
        for inputs, reload, target in ((2, False, 0.9), (15, False, 0.9), (2, True, None)):
            work = Work(inputs)
            assert library().prepare(work.ptx, b"floor") == 0
            ours, theirs, floor = interleave(
                wall(partial(work.run, "sequences", LAUNCHES, work.ptx, reload)),
                wall(partial(work.run, "with_new_streams", LAUNCHES)),
                wall(partial(work.run, "run", LAUNCHES, True)),
                rounds=1 if quick else 31,
            )
            work.check()
            name = f"five calls, {inputs + 1} arrays" + ", and a reload" * reload
            yield Result(name, ours / LAUNCHES, "C, a new stream", theirs / LAUNCHES, target, gpu)
            yield Result(name, ours / LAUNCHES, "C, launch and wait", floor / LAUNCHES, None, gpu)


@row("mgpu-leaks")
def leaks(quick: bool) -> Iterator[Result]:
    count, device = 1000 if quick else 1_000_000, lw.device()
    with device:
        if device.backend == "cuda":
            work = Work(2)
            repeat, kind = lambda n: work.run("sequences", n, work.ptx, False), "launches"
        else:
            x = lw.zeros(1, np.int32)
            repeat, kind = lambda n: library().fills(n, ctypes.c_void_p(x.ptr)), "fills"
        repeat(count // 50)
        before = resident_bytes()
        repeat(count)
        growth = max(resident_bytes() - before, 0)
        if kind == "launches":
            work.check()
        else:
            assert x[0] == count
    name = f"growth: {count:,} synchronous {kind}"
    yield Result(name, growth, "the allowance", 10e6, 1.0, device, in_bytes=True)


@row("mgpu-start")
def start(quick: bool) -> Iterator[Result]:
    """The whole process, with and without the library."""
    device = lw.device()
    arguments = [EMPTY] * (device.backend == "cuda")
    settings = os.environ | {"LANEWISE_DEVICE": str(device), "LANEWISE_PYTHON": sys.executable}
    with tempfile.TemporaryDirectory() as folder:
        programs = (
            build(Path(folder, "with"), lw.mlir.library_path()),
            build(Path(folder, "without"), "-DWITHOUT_LIBRARY"),
        )
        runs = (
            partial(subprocess.run, [p, *arguments], env=settings, check=True) for p in programs
        )
        ours, theirs = interleave(*map(wall, runs), rounds=1 if quick else 5)
    work, peer = ("one launch", "C on the driver") if arguments else ("one stream", "empty C")
    yield Result(f"a plain program of {work}", ours, peer, theirs, None, device)
