"""NumPy's style inside a kernel beside the same work in scalars, and the SVD beside PyTorch's."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

import lanewise as lw
from benchmarks.gpu_kernels import our_timer
from benchmarks.harness import (
    Result,
    geometric_mean,
    interleave,
    need_device,
    need_module,
    row,
    wall,
)
from benchmarks.work import uniform


@lw.kernel
def move(x, v, out):
    i = lw.index()
    out[i] = x[i] + 0.01 * v[i]


@lw.kernel
def move_scalars(x, v, out):
    i = lw.index()
    for k in (0, 1, 2):
        out[i, k] = x[i, k] + 0.01 * v[i, k]


@lw.kernel
def normal(a, b, out):
    i = lw.index()
    across = np.cross(a[i], b[i])
    out[i] = across / np.linalg.norm(across)


@lw.kernel
def normal_scalars(a, b, out):
    i = lw.index()
    ax, ay, az, bx, by, bz = a[i, 0], a[i, 1], a[i, 2], b[i, 0], b[i, 1], b[i, 2]
    x, y, z = ay * bz - az * by, az * bx - ax * bz, ax * by - ay * bx
    length = math.sqrt(x * x + y * y + z * z)
    out[i, 0], out[i, 1], out[i, 2] = x / length, y / length, z / length


@lw.kernel
def deform(c, f, out):
    i = lw.index()
    out[i] = (np.eye(3, dtype=np.float32) + 0.01 * c[i]) @ f[i]


@lw.kernel
def deform_scalars(c, f, out):
    i = lw.index()
    columns = [(f[i, 0, k], f[i, 1, k], f[i, 2, k]) for k in (0, 1, 2)]
    rows = [[(j == k) + 0.01 * c[i, j, k] for k in (0, 1, 2)] for j in (0, 1, 2)]
    for j, (x, y, z) in enumerate(rows):
        for k, (u, v, w) in enumerate(columns):
            out[i, j, k] = x * u + y * v + z * w


@lw.kernel
def attract(x, masses, out):
    i = lw.index()
    here, total = x[i].copy(), np.zeros(3, np.float32)
    for j in range(len(x)):
        offset = x[j] - here
        squared = offset @ offset + 0.01
        total += masses[j, 0] / (squared * math.sqrt(squared)) * offset
    out[i] = total


@lw.kernel
def attract_scalars(x, masses, out):
    i = lw.index()
    hx, hy, hz = x[i, 0], x[i, 1], x[i, 2]
    ax = ay = az = 0.0
    for j in range(len(x)):
        dx, dy, dz = x[j, 0] - hx, x[j, 1] - hy, x[j, 2] - hz
        squared = dx * dx + dy * dy + dz * dz + 0.01
        pull = masses[j, 0] / (squared * math.sqrt(squared))
        ax += pull * dx
        ay += pull * dy
        az += pull * dz
    out[i, 0], out[i, 1], out[i, 2] = ax, ay, az


STYLES = (
    ("x + dt * v", move, move_scalars, 2**20, (3,)),
    ("a unit cross product", normal, normal_scalars, 2**20, (3,)),
    ("(I + dt * C) @ F", deform, deform_scalars, 2**19, (3, 3)),
    ("n-body", attract, attract_scalars, 2**13, (3,)),
)
"""A title, the kernel in each style, the CPU's work-items, and the shape of each one's data."""


def styles(backend: str, quick: bool) -> Iterator[Result]:
    device, results = need_device(backend), []
    for title, *kernels, count, shape in STYLES:
        count = 100 if quick else count if backend == "cpu" else 16 * count
        inputs = [lw.asarray(uniform(count, *shape, seed=k), device=device) for k in (0, 1)]
        out, timers, answers = lw.empty_like(inputs[0]), [], []
        for kernel in kernels:
            launch = partial(kernel.over(count), *inputs, out)
            launch()
            answers.append(out.numpy().copy())
            timers.append(wall(partial(_wait, launch)) if backend == "cpu" else our_timer(launch))
        np.testing.assert_allclose(*answers, atol=1e-3 * abs(answers[1]).max(), equal_nan=False)
        ours, scalars = interleave(*timers, rounds=2 if quick else 25)
        results.append(Result(f"{title}, {count:,}", ours, "scalars", scalars, None, device))
        yield results[-1]
    yield geometric_mean("geometric mean", results, 1.0)


def _wait(launch: Any) -> None:
    launch()
    lw.synchronize()


row("cpu-arrays")(partial(styles, "cpu"))
row("gpu-arrays")(partial(styles, "cuda"))


@lw.kernel
def decompose(a, u, s, vh):
    i = lw.index()
    u[i], s[i], vh[i] = np.linalg.svd(a[i])


@row("gpu-svd")
def svd(quick: bool) -> Iterator[Result]:
    gpu, torch = need_device("cuda"), need_module("torch")
    count = 1000 if quick else 1_000_000
    host = uniform(count, 3, 3) - 0.5
    a, tensor = lw.asarray(host, device=gpu), torch.from_numpy(host).cuda()
    ours = lw.empty_like(a), lw.empty((count, 3), np.float32, device=gpu), lw.empty_like(a)

    def run_ours() -> None:
        decompose.over(count)(a, *ours)
        lw.synchronize()

    def run_theirs() -> Any:
        result = torch.linalg.svd(tensor)
        torch.cuda.synchronize()
        return result

    run_ours()
    for u, s, vh in ([x.numpy() for x in ours], [x.cpu().numpy() for x in run_theirs()]):
        np.testing.assert_allclose(u * s[:, None] @ vh, host, atol=1e-5)
        np.testing.assert_allclose(s[:1000], np.linalg.svdvals(host[:1000]), atol=1e-5)
    times = interleave(wall(run_ours), wall(run_theirs), rounds=2 if quick else 9)
    yield Result(f"SVD of {count:,} 3 x 3 matrices", times[0], "PyTorch", times[1], 0.25, gpu)
