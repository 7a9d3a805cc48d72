"""Saxpy under `over()` on arrays of 1 GiB, with checks on, beside CUDA C and the array libraries.

Every side works on the same memory. The peers launch on CUDA's default stream.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

import lanewise as lw
from benchmarks.gpu_kernels import nvcc_module, our_timer, their_timer
from benchmarks.harness import Result, Skipped, interleave, need_device, need_module, row
from examples.saxpy import saxpy

Launch = Callable[[], object]

A = 2.0
BLOCK = 256
TRITON_BLOCK = 1024


def in_cuda_c(name: str, width: int, x: lw.Array, y: lw.Array) -> Launch:
    count = x.size // width
    words = np.int32(count), np.float32(A), np.uint64(x.ptr), np.uint64(y.ptr)
    return partial(nvcc_module("bandwidth").get_function(name), (count // BLOCK,), (BLOCK,), words)


def in_cupy(x: lw.Array, y: lw.Array) -> Launch:
    """One fused kernel: `y += a * x` would pass over a temporary."""
    cupy = need_module("cupy")
    fused = cupy.ElementwiseKernel("float32 a, float32 x", "float32 y", "y += a * x", "saxpy")
    return partial(fused, np.float32(A), cupy.from_dlpack(x), cupy.from_dlpack(y))


def in_torch(x: lw.Array, y: lw.Array) -> Launch:
    torch = need_module("torch")
    return partial(torch.from_dlpack(y).add_, torch.from_dlpack(x), alpha=A)


def in_triton(x: lw.Array, y: lw.Array) -> Launch:
    torch, triton, tl = map(need_module, ("torch", "triton", "triton.language"))

    def blocks(a, x, y, n, block: tl.constexpr):
        i = tl.program_id(0) * block + tl.arange(0, block)
        tl.store(y + i, tl.load(y + i, i < n) + a * tl.load(x + i, i < n), i < n)

    launch = triton.jit(blocks)[(triton.cdiv(x.size, TRITON_BLOCK),)]
    return partial(launch, A, torch.from_dlpack(x), torch.from_dlpack(y), x.size, TRITON_BLOCK)


PEERS: dict[str, tuple[Callable[[lw.Array, lw.Array], Launch], float | None]] = {
    "CUDA C, float4": (partial(in_cuda_c, "vectors", 4), 1 / 0.95),
    "CUDA C, plain": (partial(in_cuda_c, "plain", 1), None),
    "CuPy": (in_cupy, None),
    "PyTorch": (in_torch, None),
    "Triton": (in_triton, None),
}
"""The peers, each with the target for the ratio of times."""


@row("bandwidth")
def bandwidth_row(quick: bool) -> Iterator[Result]:
    gpu, cupy = need_device("cuda"), need_module("cupy")
    size = 2**20 if quick else 2**28
    pattern = np.random.default_rng(0).integers(1, 1000, 2**20).astype(np.float32)
    x, y = (lw.empty(size, np.float32, device=gpu) for _ in range(2))
    rows_x, rows_y = (cupy.from_dlpack(each).reshape(-1, pattern.size) for each in (x, y))
    rows_x[:] = cupy.asarray(pattern)

    ours = partial(saxpy.over(size), A, x, y)
    peers, missing = {}, None
    for name, (make, _) in PEERS.items():
        try:
            peers[name] = make(x, y)
        except Skipped as reason:
            missing = reason
    for launch in (ours, *peers.values()):
        rows_y.fill(1)
        cupy.cuda.Device().synchronize()
        launch()
        cupy.cuda.Device().synchronize()
        assert (rows_y == cupy.asarray(1 + A * pattern)).all()

    timers = our_timer(ours), *map(their_timer, peers.values())
    time, *theirs = interleave(*timers, rounds=1 if quick else 15)
    work = f"saxpy, {'4 MiB' if quick else '1 GiB'} arrays"
    for name, other in zip(peers, theirs, strict=True):
        yield Result(work, time, name, other, PEERS[name][1], gpu)
    if missing:
        raise missing
