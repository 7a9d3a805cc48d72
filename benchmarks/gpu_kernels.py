"""Work on an NVIDIA GPU by the device's clock: kernels beside `nvcc -O3`, sums beside CuPy."""

from __future__ import annotations

import subprocess
import tempfile
from collections.abc import Callable, Iterable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

import lanewise as lw
from benchmarks.classics import CLASSICS
from benchmarks.harness import (
    Result,
    Timer,
    geometric_mean,
    interleave,
    need_device,
    need_module,
    need_program,
    row,
)
from benchmarks.other_shapes import OTHER_SHAPES
from benchmarks.work import Work

CALLS = 5
"""Time calls between two events. An untimed call goes first, to keep the device busy."""

BLOCKS = {1: (256,), 2: (32, 8), 3: (32, 8, 1)}
"""The peer's block size, for each rank of `over`."""


def our_timer(launch: Callable[[], object]) -> Timer:
    def timer() -> float:
        with need_device("cuda"):
            launch()
            with lw.elapsed() as elapsed:
                for _ in range(CALLS):
                    launch()
        return elapsed.seconds / CALLS

    return timer


def their_timer(launch: Callable[[], object]) -> Timer:
    cuda = need_module("cupy").cuda

    def timer() -> float:
        start, end = cuda.Event(), cuda.Event()
        launch()
        start.record()
        for _ in range(CALLS):
            launch()
        end.record()
        end.synchronize()
        return cuda.get_elapsed_time(start, end) / 1e3 / CALLS

    return timer


@cache
def nvcc_module(name: str = "gpu_kernels") -> Any:
    """A .cu file of this folder, as machine code for this GPU. CuPy only launches it."""
    nvcc, cupy = need_program("nvcc"), need_module("cupy")
    architecture = f"-arch=sm_{cupy.cuda.Device().compute_capability}"
    with tempfile.TemporaryDirectory() as folder:
        source, cubin = Path(__file__).with_name(f"{name}.cu"), Path(folder, "kernels.cubin")
        subprocess.run([nvcc, "-O3", "-cubin", architecture, source, "-o", cubin], check=True)
        module = cupy.RawModule(path=str(cubin))
        module.compile()
        return module


def nvcc_launch(work: Work, arguments: list[Any]) -> Callable[[], object]:
    """The peer's launch, on the same memory as ours."""
    groups, group = work.shape, work.group
    if group is None:
        group = BLOCKS[len(work.shape)]
        groups = tuple(-(-size // by) for size, by in zip(work.shape[::-1], group, strict=True))
    scalars = {int: np.int32, float: np.float32}
    words = tuple(
        np.uint64(given.ptr) if isinstance(given, lw.Array) else scalars[type(given)](given)
        for given in (*arguments, *work.sizes)
    )
    return partial(nvcc_module().get_function(work.kernel.__name__), groups, group, words)


def race(work: Work, quick: bool) -> list[float]:
    """The times of our kernel, of the same with no checks and with `fuse=True`, and of nvcc's."""
    gpu, cuda = need_device("cuda"), need_module("cupy").cuda
    arguments = [
        lw.asarray(given, device=gpu) if isinstance(given, np.ndarray) else given
        for given in work.arguments
    ]
    result = arguments[work.result]
    start = result.copy()
    bare = lw.kernel(work.kernel, checks=False, wraparound=False)
    kernels = work.kernel, bare, lw.kernel(work.kernel, fuse=True)
    ours = [partial(work.sized(kernel), *arguments) for kernel in kernels]
    theirs = nvcc_launch(work, arguments)
    for launch in (*ours, theirs):
        lw.copy(result, start)
        gpu.synchronize()
        launch()
        cuda.Device().synchronize()
        work.check(result.numpy())
    return interleave(*map(our_timer, ours), their_timer(theirs), rounds=1 if quick else 7)


def beside_nvcc(
    works: Iterable[Callable[[int], Work]], quick: bool, targets: tuple[float | None, ...]
) -> Iterator[Result]:
    """`targets` are for each checked kernel, for their mean, and for the mean with no checks."""
    gpu, _ = need_device("cuda"), nvcc_module()
    checked, unchecked, fused = [], [], []
    for make in works:
        work = make(16 if quick else 26)
        with_checks, without, with_fusing, theirs = race(work, quick)
        checked.append(Result(work.title, with_checks, "nvcc -O3", theirs, targets[0], gpu))
        unchecked.append(Result(f"{work.title}, no checks", without, "nvcc -O3", theirs, None, gpu))
        fused.append(Result(f"{work.title}, fuse=True", with_fusing, "nvcc -O3", theirs, None, gpu))
        yield checked[-1]
    yield geometric_mean("geometric mean", checked, targets[1])
    yield from unchecked
    yield geometric_mean("geometric mean, no checks", unchecked, targets[2])
    yield from fused
    yield geometric_mean("geometric mean, fuse=True", fused, None)


@row("gpu-kernels")
def kernels_row(quick: bool) -> Iterator[Result]:
    return beside_nvcc(CLASSICS, quick, (1.35, 1.15, 1.05))


@row("gpu-others")
def others_row(quick: bool) -> Iterator[Result]:
    return beside_nvcc(OTHER_SHAPES, quick, (None, None, None))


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

        timers = our_timer(sides[0]), their_timer(sides[1])
        ours, theirs = interleave(*timers, rounds=1 if quick else 15)
        yield Result(f"lw.{name}, {size} of float32", ours, "CuPy", theirs, 1.15, gpu)
