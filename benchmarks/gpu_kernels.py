"""Work on an NVIDIA GPU by the device's clock: kernels beside `nvcc -O3`, sums beside CuPy."""

from __future__ import annotations

import subprocess
import tempfile
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

import lanewise as lw
from benchmarks.harness import Result, interleave, need_device, need_module, need_program, row
from examples.matmul import TILE, multiply
from examples.saxpy import saxpy

CALLS = 10
"""The calls between two events. As in a real program, the host queues one while another runs."""


def race(ours: Callable[[], object], theirs: Callable[[], object], quick: bool) -> list[float]:
    cuda = need_module("cupy").cuda

    def our_timer() -> float:
        with need_device("cuda"), lw.elapsed() as timer:
            for _ in range(CALLS):
                ours()
        return timer.seconds / CALLS

    def their_timer() -> float:
        start, end = cuda.Event(), cuda.Event()
        start.record()
        for _ in range(CALLS):
            theirs()
        end.record()
        end.synchronize()
        return cuda.get_elapsed_time(start, end) / 1e3 / CALLS

    return interleave(our_timer, their_timer, rounds=1 if quick else 15)


@cache
def nvcc_kernel(name: str) -> Any:
    """A kernel of gpu_kernels.cu, as machine code for this GPU. CuPy only launches it."""
    nvcc, cupy = need_program("nvcc"), need_module("cupy")
    architecture = f"-arch=sm_{cupy.cuda.Device().compute_capability}"
    with tempfile.TemporaryDirectory() as folder:
        source, cubin = Path(__file__).with_suffix(".cu"), Path(folder, "kernels.cubin")
        subprocess.run([nvcc, "-O3", "-cubin", architecture, source, "-o", cubin], check=True)
        return cupy.RawModule(path=str(cubin)).get_function(name)


@row("gpu-saxpy")
def saxpy_row(quick: bool) -> Iterator[Result]:
    gpu, cupy, peer = need_device("cuda"), need_module("cupy"), nvcc_kernel("saxpy")
    power = 16 if quick else 28
    host = np.random.default_rng(0).random(2**power, np.float32)
    x, y = cupy.asarray(host), cupy.ones(host.shape, host.dtype)
    our_x, our_y = lw.asarray(host, device=gpu), lw.ones(host.shape, host.dtype, device=gpu)
    sides = (
        lambda: saxpy.over(x.size)(2.0, our_x, our_y),
        lambda: peer((x.size // 256,), (256,), (np.int32(x.size), np.float32(2), x, y)),
    )
    for side in sides:
        side()
    assert np.array_equal(our_y.numpy(), y.get())

    ours, theirs = race(*sides, quick)
    yield Result(f"saxpy, 2^{power}", ours, "nvcc -O3", theirs, 1.15, gpu)


@row("gpu-matmul")
def matmul_row(quick: bool) -> Iterator[Result]:
    gpu, cupy, peer = need_device("cuda"), need_module("cupy"), nvcc_kernel("tiled_product")
    size = 128 if quick else 2048
    factors = np.random.default_rng(0).random((2, size, size), np.float32)
    a, b = map(cupy.asarray, factors)
    our_a, our_b = (lw.asarray(factor, device=gpu) for factor in factors)
    c, our_c = cupy.empty_like(a), lw.empty_like(our_a)
    groups, n = (size // TILE, size // TILE), np.int32(size)
    sides = (
        lambda: multiply(our_a, our_b, our_c),
        lambda: peer(groups, (TILE, TILE), (n, n, n, a, b, c)),
    )
    for side in sides:
        side()
    for product in (our_c.numpy(), c.get()):
        np.testing.assert_allclose(product, factors[0] @ factors[1], rtol=1e-4)

    ours, theirs = race(*sides, quick)
    yield Result(f"tiled product, {size}^2", ours, "nvcc -O3", theirs, 1.15, gpu)


@row("gpu-sums")
def sums_row(quick: bool) -> Iterator[Result]:
    gpu, cupy = need_device("cuda"), need_module("cupy")
    host = np.random.default_rng(0).random(2**18 if quick else 2**28, np.float32)
    x, our_x = cupy.asarray(host), lw.asarray(host, device=gpu)
    size = "1 MiB" if quick else "1 GiB"
    exact = x.cumsum(dtype=np.float64)
    for name, expected in (("sum", exact[-1]), ("cumsum", exact)):
        sides = partial(getattr(lw, name), our_x), partial(getattr(cupy, name), x)
        assert cupy.allclose(cupy.asarray(sides[0]().numpy()), expected, rtol=1e-5)
        assert cupy.allclose(sides[1](), expected, rtol=1e-3)

        ours, theirs = race(*sides, quick)
        yield Result(f"lw.{name}, {size} of float32", ours, "CuPy", theirs, 1.15, gpu)
