"""The host's time for a cached launch: beside C and the peers on a GPU, and Numba on the CPU."""

from __future__ import annotations

import ctypes
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path

import numpy as np

import lanewise as lw
from benchmarks import launch_peers
from benchmarks.harness import (
    Result,
    Timer,
    interleave,
    need_device,
    need_module,
    need_program,
    row,
    wall,
)
from benchmarks.launch_peers import OFFSET, SIZE, Peer

LAUNCHES = 400
"""The launches in a timed batch. They fit in the driver's queue, so none waits for the GPU."""


def scaled(a, value):
    return a * value + OFFSET


@lw.kernel
def saxpy(a, x, y):
    i = lw.global_id()
    y[i] += scaled(a, x[i])


@lw.kernel
def sum_of_15(a, b, c, d, e, f, g, h, j, k, m, n, p, q, r, y):
    i = lw.global_id()
    y[i] += a[i] + b[i] + c[i] + d[i] + e[i] + f[i] + g[i] + h[i]
    y[i] += j[i] + k[i] + m[i] + n[i] + p[i] + q[i] + r[i]


def floor_ptx(inputs: int, scalar: bool) -> bytes:
    """The same work with no checks, and no parameters but the scalar and the pointers."""
    pointers = [f"p{number}" for number in range(inputs + 1)]
    declared = [".param .f32 a"] * scalar + [f".param .u64 {name}" for name in pointers]
    scale = "ld.param.f32 %a, [a]; fma.rn.f32 %x, %a, %x, 1.0;" if scalar else ""
    loads = "".join(
        f"ld.param.u64 %p, [{name}]; add.u64 %p, %p, %offset; ld.global.f32 %x, [%p];"
        f"{scale if name != pointers[-1] else ''} add.f32 %sum, %sum, %x;\n"
        for name in pointers
    )
    return f""".version 7.0
        .target sm_60
        .address_size 64
        .visible .entry floor({", ".join(declared)}) {{
            .reg .u32 %i; .reg .u64 %p, %offset; .reg .f32 %a, %x, %sum;
            mov.u32 %i, %tid.x; mul.wide.u32 %offset, %i, 4; mov.f32 %sum, 0.0;
            {loads}
            st.global.f32 [%p], %sum;
            ret;
        }}""".encode()


@cache
def floor_library() -> ctypes.CDLL:
    with tempfile.TemporaryDirectory() as folder:
        source, library = Path(__file__).with_suffix(".c"), Path(folder, "launch.so")
        command = [need_program("cc"), "-O2", "-shared", "-fPIC", source, "-o", library, "-ldl"]
        subprocess.run(command, check=True)
        return ctypes.CDLL(str(library))


def per_launch(batch: Callable[[], object], finish: Callable[[], object]) -> Timer:
    def timer() -> float:
        start = time.perf_counter()
        batch()
        seconds = time.perf_counter() - start
        finish()
        return seconds / LAUNCHES

    return timer


def beside_c(
    batch: Callable[..., None], inputs: int, wait_each: bool, peers: dict[str, Peer], rounds: int
) -> tuple[float, dict[str, float]]:
    """`batch` takes two lists of arrays, and alternates between them."""
    gpu, library, scalar = need_device("cuda"), floor_library(), inputs == 1
    ours, theirs = (
        [[lw.ones(SIZE, np.float32, device=gpu) for _ in range(inputs + 1)] for _ in range(2)]
        for _ in range(2)
    )
    lw.synchronize()
    two = [int(np.float32(2).view(np.uint32))] * scalar
    words = np.array([two + [array.ptr for array in arrays] for arrays in theirs], np.uint64)
    assert library.prepare(floor_ptx(inputs, scalar), b"floor") == 0

    def from_c() -> None:
        assert library.run(LAUNCHES, words.ctypes, words.shape[1], wait_each) == 0

    timers = [per_launch(lambda: batch(*ours), lw.synchronize), per_launch(from_c, library.finish)]
    for timer in timers:
        timer()
    gain = LAUNCHES // 2 * (3 if scalar else inputs)
    for arrays in (*ours, *theirs):
        assert (arrays[-1].numpy() == 1 + gain).all()
    for peer in peers.values():
        before = peer.results()
        timers.append(per_launch(partial(peer.batch, LAUNCHES, wait_each), peer.wait))
        timers[-1]()
        assert (peer.results() == before + gain).all()
    mine, *others = interleave(*timers, rounds=rounds)
    return mine, dict(zip(("C", *peers), others, strict=True))


def launches(first, second):
    (x, y), (u, v) = first, second
    for _ in range(LAUNCHES // 2):
        saxpy[1, SIZE](2.0, x, y)
        saxpy[1, SIZE](2.0, u, v)


def long_launches(first, second):
    first, second = tuple(first), tuple(second)
    for _ in range(LAUNCHES // 2):
        sum_of_15[1, SIZE](*first)
        sum_of_15[1, SIZE](*second)


def round_trips(first, second):
    (x, y), (u, v) = first, second
    for _ in range(LAUNCHES // 2):
        saxpy[1, SIZE](2.0, x, y)
        lw.synchronize()
        saxpy[1, SIZE](2.0, u, v)
        lw.synchronize()


@row("gpu-launch")
def gpu_launch(quick: bool) -> Iterator[Result]:
    gpu = need_device("cuda")
    everyone = launch_peers.installed(gpu, floor_ptx(1, True))
    for work, batch, inputs, wait_each, peers, rounds, target in (
        ("a cached launch, 3 arguments", launches, 1, False, everyone, 41, 1.15),
        ("a cached launch, 16 arrays", long_launches, 15, False, {}, 101, 1.4),
        ("launch and wait", round_trips, 1, True, everyone, 21, 1.15),
    ):
        ours, others = beside_c(batch, inputs, wait_each, peers, 1 if quick else rounds)
        for peer, theirs in others.items():
            yield Result(work, ours, peer, theirs, target if peer == "C" else None, gpu)


@row("gpu-graph")
def gpu_graph(quick: bool) -> Iterator[Result]:
    gpu, library, kernels, replays = need_device("cuda"), floor_library(), 100, 20
    x, y, u, v = (lw.ones(SIZE, np.float32, device=gpu) for _ in range(4))
    with lw.capture() as graph:
        for _ in range(kernels):
            saxpy[1, SIZE](2.0, x, y)
    lw.synchronize()
    words = np.array([[np.float32(2).view(np.uint32), u.ptr, v.ptr]] * 2, np.uint64)
    assert library.prepare(floor_ptx(1, True), b"floor") == 0
    assert library.capture(kernels, words.ctypes, 3) == 0

    def replay() -> None:
        for _ in range(replays):
            graph.launch()
        lw.synchronize()

    replay()
    assert library.replay(replays) == 0 and y[0] == v[0] == 1 + 3 * kernels * replays
    timers = wall(replay), wall(lambda: library.replay(replays))
    ours, theirs = (each / replays for each in interleave(*timers, rounds=1 if quick else 31))
    yield Result("replay of 100 small kernels", ours, "C", theirs, 1.1, gpu)


@row("gpu-tensors")
def gpu_tensors(quick: bool) -> Iterator[Result]:
    gpu, torch = need_device("cuda"), need_module("torch")
    tensors = [[torch.ones(SIZE, device="cuda") for _ in range(2)] for _ in range(2)]
    arrays = [[lw.ones(SIZE, np.float32, device=gpu) for _ in range(2)] for _ in range(2)]
    timers = [per_launch(partial(launches, *each), lw.synchronize) for each in (tensors, arrays)]
    timers[0]()
    assert (tensors[0][1] == 1 + LAUNCHES // 2 * 3).all()
    with_tensors, with_arrays = interleave(*timers, rounds=1 if quick else 7)
    work = "a launch with two PyTorch tensors"
    yield Result(work, with_tensors, "our arrays", with_arrays, None, gpu)


@row("cpu-launch")
def cpu_launch(quick: bool) -> Iterator[Result]:
    cpu, numba = need_device("cpu"), need_module("numba")
    prange = numba.prange

    @numba.njit(parallel=True)
    def peer(a, x, y):
        for i in prange(x.size):
            y[i] += a * x[i] + OFFSET

    def calls() -> None:
        for _ in range(LAUNCHES):
            peer(2.0, x, y)

    x, y = np.ones((2, SIZE), np.float32)
    arrays = [[lw.ones(SIZE, np.float32, device=cpu) for _ in range(2)] for _ in range(2)]
    # Each side's idle threads spin for a while, and would take the cores from the next batch.
    settle = partial(time.sleep, 0.02)
    timers = per_launch(partial(round_trips, *arrays), settle), per_launch(calls, settle)
    for timer in timers:
        timer()
    assert (arrays[0][1].numpy() == 1 + LAUNCHES // 2 * 3).all() and (y == 1 + LAUNCHES * 3).all()
    ours, theirs = interleave(*timers, rounds=1 if quick else 31)
    yield Result("launch and wait", ours, "Numba prange", theirs, 1.0, cpu)
