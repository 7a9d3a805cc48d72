"""Kernels on the CPU, with their checks on, beside the same loops under Numba's `prange`.

Both sides compute in float32. Numba widens to float64 beside a bare literal, so its loops spell out
their constants, and `error_model="numpy"` spares them a test before each division.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import lanewise as lw
from benchmarks.harness import Result, Timer, interleave, need_device, need_module, row, wall
from examples.matmul import multiply
from examples.nbody import SOFTENING, accelerate, cluster
from examples.saxpy import saxpy

PEER = "Numba prange"

SETTLING = 0.05
"""Seconds. OpenMP's threads, which Numba uses, spin for longer than a run of saxpy takes."""


def parallel() -> tuple[Callable[..., Any], Callable[..., Any]]:
    """Numba's decorator, and its `prange`."""
    numba = need_module("numba")
    return numba.njit(parallel=True, error_model="numpy"), numba.prange


def waited(launch: Callable[[], object]) -> Timer:
    return wall(lambda: (launch(), lw.synchronize()))


def race(
    ours: Callable[[], object], theirs: Callable[[], object], quick: bool
) -> tuple[float, float]:
    """Each side's threads spin after their work, and take cores. Untimed runs outlast that."""

    def settled(timer: Timer) -> Timer:
        def measure() -> float:
            spent = timer()
            while spent < SETTLING and not quick:
                spent += timer()
            return timer()

        return measure

    first, second = interleave(
        settled(waited(ours)), settled(wall(theirs)), rounds=1 if quick else 11
    )
    return first, second


@row("cpu-saxpy")
def saxpy_row(quick: bool) -> Iterator[Result]:
    cpu, (jit, prange) = need_device("cpu"), parallel()

    @jit
    def peer(a, x, y):
        for i in prange(len(x)):
            y[i] += a * x[i]

    power = 12 if quick else 24
    x = np.random.default_rng(0).random(2**power, np.float32)
    y = np.ones_like(x)
    our_x, our_y = lw.asarray(x, device=cpu), lw.ones(y.shape, y.dtype, device=cpu)
    sides = lambda: saxpy.over(x.size)(2.0, our_x, our_y), lambda: peer(np.float32(2), x, y)
    for side in sides:
        side()
    np.testing.assert_allclose(our_y.numpy(), y, rtol=1e-6)

    ours, theirs = race(*sides, quick)
    yield Result(f"saxpy, 2^{power}", ours, PEER, theirs, 1.0, cpu)


@lw.kernel
def escape_counts(reals, imaginaries, steps, counts):
    i, j = lw.index()
    cx, cy = reals[j], imaginaries[i]
    x = y = 0.0
    count = 0
    while count < steps and x * x + y * y <= 4:
        x, y = x * x - y * y + cx, 2 * x * y + cy
        count += 1
    counts[i, j] = count


@row("cpu-mandelbrot")
def mandelbrot_row(quick: bool) -> Iterator[Result]:
    cpu, (jit, prange) = need_device("cpu"), parallel()

    @jit
    def peer(reals, imaginaries, steps, counts):
        for i in prange(len(imaginaries)):
            for j in range(len(reals)):
                cx, cy = reals[j], imaginaries[i]
                x = y = np.float32(0)
                count = 0
                while count < steps and x * x + y * y <= np.float32(4):
                    x, y = x * x - y * y + cx, np.float32(2) * x * y + cy
                    count += 1
                counts[i, j] = count

    size, steps = 64 if quick else 1024, 256
    axes = [np.linspace(*ends, size, dtype=np.float32) for ends in ((-2, 1), (-1.5, 1.5))]
    our_axes = [lw.asarray(axis, device=cpu) for axis in axes]
    counts, our_counts = np.empty((size, size), np.int32), lw.empty((size, size), "i4", device=cpu)

    def theirs_balanced() -> None:
        # Rows differ in cost, so deal them out in small chunks rather than a block to each thread.
        with need_module("numba").parallel_chunksize(8):
            peer(*axes, steps, counts)

    sides = lambda: escape_counts.over(counts.shape)(*our_axes, steps, our_counts), theirs_balanced
    for side in sides:
        side()
    # Fused multiply-adds move a few points at the edge of the set.
    assert np.mean(our_counts.numpy() == counts) > 0.99

    ours, theirs = race(*sides, quick)
    yield Result(f"Mandelbrot, {size}^2, {steps} steps", ours, PEER, theirs, 0.25, cpu)


@row("cpu-nbody")
def nbody_row(quick: bool) -> Iterator[Result]:
    cpu, (jit, prange) = need_device("cpu"), parallel()

    @jit
    def peer(positions, masses, velocities, dt):
        for i in prange(len(masses)):
            x, y, z = positions[i, 0], positions[i, 1], positions[i, 2]
            ax = ay = az = np.float32(0)
            for j in range(len(masses)):
                dx, dy, dz = positions[j, 0] - x, positions[j, 1] - y, positions[j, 2] - z
                squared = dx * dx + dy * dy + dz * dz + np.float32(SOFTENING)
                pull = masses[j] / (squared * math.sqrt(squared))
                ax += pull * dx
                ay += pull * dy
                az += pull * dz
            velocities[i, 0] += ax * dt
            velocities[i, 1] += ay * dt
            velocities[i, 2] += az * dt

    bodies = 256 if quick else 8192
    arrays = *cluster(bodies), np.zeros((bodies, 3), np.float32)
    our_arrays = [lw.asarray(array.copy(), device=cpu) for array in arrays]
    sides = lambda: accelerate.over(bodies)(*our_arrays, 1.0), lambda: peer(*arrays, np.float32(1))
    for side in sides:
        side()
    np.testing.assert_allclose(our_arrays[2].numpy(), arrays[2], atol=1e-5)

    ours, theirs = race(*sides, quick)
    yield Result(f"n-body, {bodies}", ours, PEER, theirs, 0.25, cpu)


@lw.kernel
def damped_sine(x, y):
    i = lw.index()
    y[i] = math.sin(x[i]) * math.exp(-x[i])


@row("cpu-math")
def math_row(quick: bool) -> Iterator[Result]:
    cpu, (jit, prange) = need_device("cpu"), parallel()

    @jit
    def peer(x, y):
        for i in prange(len(x)):
            y[i] = math.sin(x[i]) * math.exp(-x[i])

    power = 12 if quick else 24
    x = np.linspace(0, 10, 2**power, dtype=np.float32)
    y = np.empty_like(x)
    our_x, our_y = lw.asarray(x, device=cpu), lw.empty(y.shape, y.dtype, device=cpu)
    sides = lambda: damped_sine.over(x.size)(our_x, our_y), lambda: peer(x, y)
    for side in sides:
        side()
    np.testing.assert_allclose(our_y.numpy(), y, atol=1e-6)

    ours, theirs = race(*sides, quick)
    yield Result(f"sin(x)*exp(-x), 2^{power}", ours, PEER, theirs, 0.25, cpu)


@row("cpu-matmul")
def matmul_row(quick: bool) -> Iterator[Result]:
    """Numba has no barriers on the CPU. BLAS runs another algorithm, so it is only a floor."""
    cpu = need_device("cpu")
    size = 64 if quick else 512
    a, b = np.random.default_rng(0).random((2, size, size), np.float32)
    c = np.empty_like(a)
    our_a, our_b = lw.asarray(a, device=cpu), lw.asarray(b, device=cpu)
    our_c = lw.empty_like(our_a)
    sides = lambda: multiply(our_a, our_b, our_c), lambda: np.matmul(a, b, out=c)
    for side in sides:
        side()
    np.testing.assert_allclose(our_c.numpy(), c, rtol=1e-4)

    # BLAS's threads spin far longer than a run takes, so here the sides can't take turns.
    rounds = 1 if quick else 101
    (ours,) = interleave(waited(sides[0]), rounds=rounds)
    (theirs,) = interleave(wall(sides[1]), rounds=rounds)
    yield Result(f"tiled product, {size}^2", ours, "NumPy's BLAS", theirs, None, cpu)
