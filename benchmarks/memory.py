"""Allocation and transfers beside the peers, and how memory and time grow with the work."""

from __future__ import annotations

import ctypes
import os
import random
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

import lanewise as lw
from benchmarks.harness import Result, interleave, need_device, need_module, row, wall

MIB = 1 << 20


@lw.kernel
def increment(x):
    x[lw.index()] += 1


@row("gpu-allocate")
def gpu_allocate(quick: bool) -> Iterator[Result]:
    gpu, torch, times = need_device("cuda"), need_module("torch"), 2000
    there = torch.device("cuda", gpu.index)

    def with_ours() -> None:
        for _ in range(times):
            lw.empty(MIB // 4, np.float32, device=gpu)

    def with_torch() -> None:
        for _ in range(times):
            torch.empty(MIB // 4, dtype=torch.float32, device=there)

    ours, theirs = interleave(wall(with_ours), wall(with_torch), rounds=1 if quick else 31)
    yield Result("make and drop 1 MiB", ours / times, "PyTorch", theirs / times, 0.6, gpu)


@row("gpu-transfer")
def gpu_transfer(quick: bool) -> Iterator[Result]:
    gpu, torch, cupy = need_device("cuda"), need_module("torch"), need_module("cupy")
    size = 32 * MIB if quick else 1024 * MIB
    source, back = np.arange(size // 4, dtype=np.int32), np.ones(size // 4, np.int32)
    ours, theirs = lw.empty_like(source, device=gpu), cupy.empty(size // 4, np.int32)
    tensor, driver = torch.from_dlpack(theirs), ctypes.CDLL("libcuda.so.1")
    lw.copy(ours, source)
    lw.copy(back, ours)
    assert np.array_equal(back, source)

    def by_driver(to: int, origin: int) -> None:
        assert driver.cuMemcpy(*map(ctypes.c_uint64, (to, origin, size))) == 0

    up = [
        partial(lw.copy, ours, source),
        partial(by_driver, theirs.data.ptr, source.ctypes.data),
        partial(theirs.set, source),
        partial(tensor.copy_, torch.from_numpy(source)),
    ]
    down = [
        partial(lw.copy, back, ours),
        partial(by_driver, back.ctypes.data, theirs.data.ptr),
        partial(theirs.get, out=back),
        partial(torch.from_numpy(back).copy_, tensor),
    ]
    for way, copies, factor in (("from", up, 3), ("to", down, 2)):
        timers = [wall(lambda copy=copy: (copy(), torch.cuda.synchronize())) for copy in copies]
        mine, *others = interleave(*timers, rounds=1 if quick else 5)
        peers = zip(("the driver", "CuPy", "PyTorch"), others, (1 / factor, 1, 1), strict=True)
        for peer, seconds, target in peers:
            yield Result(f"{size // MIB} MiB {way} NumPy", mine, peer, seconds, target, gpu)


def resident_bytes() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


@row("leaks")
def leaks(quick: bool) -> Iterator[Result]:
    def resident_after(steps: int) -> int:
        for _ in range(steps):
            increment.over(4)(x)
            stream.record()
            lw.empty(1000)
        return resident_bytes()

    x, stream, steps = lw.zeros(4, np.int64), lw.current_stream(), 1000 if quick else 1_000_000
    before = resident_after(steps // 50)
    growth = max(resident_after(steps) - before, 0)
    assert x[0] == steps + steps // 50
    work = f"growth: {steps:,} of each, no wait"
    yield Result(work, growth, "the allowance", 10e6, 1.0, x.device, in_bytes=True)


@row("pool")
def pool(quick: bool) -> Iterator[Result]:
    chance, pool, live, most = random.Random(0), lw.Pool(), [], 0
    for _ in range(1000 if quick else 100_000):
        if len(live) == 200:
            live.pop(chance.randrange(200))
        live.append(lw.empty(int(256 * 2 ** chance.uniform(0, 17)), np.uint8, pool=pool))
        most = max(most, sum(pool.stats()[:2]))
    work, peak = "reserved, on a random trace", pool.stats().peak
    yield Result(work, most, "peak of live bytes", peak, 1.3, pool.device, in_bytes=True)


@row("runtime-growth")
def runtime_growth(quick: bool) -> Iterator[Result]:
    def arrays(count: int) -> float:
        pool, chance, start = lw.Pool(), random.Random(0), time.perf_counter()
        live = [lw.empty(chance.randrange(1, 500), pool=pool) for _ in range(count)]
        chance.shuffle(live)
        live.clear()
        assert pool.stats().live == 0
        return time.perf_counter() - start

    def launches(count: int) -> None:
        for _ in range(count):
            increment.over(4)(x)
        lw.synchronize()

    x, few = lw.zeros(4, np.int64), 100 if quick else 10_000
    for what, timer in (
        ("live arrays", lambda count: partial(arrays, count)),
        ("queued launches", lambda count: wall(partial(launches, count))),
    ):
        many, some = interleave(timer(10 * few), timer(few), rounds=1 if quick else 3)
        yield Result(f"{10 * few:,} {what}", many, f"{few:,}", some, 15, x.device)
