"""The five kernels that the CPU's targets are set on. `quick` makes each small."""

from __future__ import annotations

import math

import numpy as np

import lanewise as lw
from benchmarks.work import Work, uniform
from examples.matmul import TILE, tiled_product
from examples.nbody import SOFTENING, accelerate, cluster
from examples.saxpy import saxpy


def saxpy_work(quick: bool) -> Work:
    power = 12 if quick else 24
    x, y = uniform(2**power), np.ones(2**power, np.float32)
    return Work(f"saxpy, 2^{power}", saxpy, (2.0, x, y), (), lambda i: 1 + 2 * x[i], x.shape)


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


class Mandelbrot(Work):
    def check(self, result: np.ndarray) -> None:
        """Different rounding changes a few points at the edge of the set."""
        at = np.random.default_rng(0).integers(len(result), size=(2, 2000))
        assert np.mean(result[*at] == self.expected(*at)) > 0.99


def mandelbrot_work(quick: bool) -> Work:
    size, steps = 64 if quick else 1024, 256
    axes = [np.linspace(*ends, size, dtype=np.float32) for ends in ((-2, 1), (-1.5, 1.5))]

    def expected(i, j):
        c = axes[0][j] + 1j * axes[1][i]
        z, counts = np.zeros_like(c), np.zeros(len(c), int)
        for _ in range(steps):
            inside = abs(z) <= 2
            z[inside] = z[inside] ** 2 + c[inside]
            counts += inside
        return counts

    arguments = *axes, steps, np.zeros((size, size), np.int32)
    title = f"Mandelbrot, {size}^2, {steps} steps"
    return Mandelbrot(title, escape_counts, arguments, (), expected, (size, size))


def nbody_work(quick: bool) -> Work:
    bodies = 256 if quick else 8192
    positions, masses = cluster(bodies)

    def expected(i, axis):
        offsets = positions - positions[i, None]
        pulls = masses * ((offsets**2).sum(axis=2) + SOFTENING) ** -1.5
        return (pulls * offsets[range(len(i)), :, axis]).sum(axis=1)

    arguments = positions, masses, np.zeros_like(positions), 1.0
    title = f"n-body, {bodies}"
    return Work(title, accelerate, arguments, (SOFTENING,), expected, (bodies,), result=2)


def product_work(quick: bool) -> Work:
    size = 64 if quick else 512
    a, b = uniform(2, size, size)

    def expected(i, j):
        return (a[i] * b.T[j]).sum(axis=1)

    arguments, launch = (a, b, np.zeros_like(a)), ((size // TILE,) * 2, (TILE, TILE))
    return Work(f"tiled product, {size}^2", tiled_product, arguments, (size,), expected, *launch)


@lw.kernel
def damped_sine(x, y):
    i = lw.index()
    y[i] = math.sin(x[i]) * math.exp(-x[i])


def math_work(quick: bool) -> Work:
    power = 12 if quick else 24
    x = np.linspace(0, 10, 2**power, dtype=np.float32)

    def expected(i):
        return np.sin(x[i]) * np.exp(-x[i])

    title = f"sin(x)*exp(-x), 2^{power}"
    return Work(title, damped_sine, (x, np.zeros_like(x)), (), expected, x.shape)
