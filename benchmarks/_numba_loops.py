"""The CPU rows' kernels as loops under Numba's `prange`, with the same names and arguments.

Numba widens to float64 with a bare literal, so the loops spell out their constants. They may fuse
a multiply and an add, as ours do, and `error_model="numpy"` removes the test before each division.
"""

import math

import numba
import numpy as np
from numba import prange

from examples.nbody import SOFTENING

parallel = numba.njit(parallel=True, error_model="numpy", fastmath={"contract"}, cache=True)


@parallel
def saxpy(a, x, y):
    for i in prange(len(x)):
        y[i] += a * x[i]


def escape_counts(*arguments):
    # Rows differ in cost, so hand them out in small chunks, and not one block to each thread.
    with numba.parallel_chunksize(8):
        _escape_counts(*arguments)


@parallel
def _escape_counts(reals, imaginaries, steps, counts):
    for i in prange(len(imaginaries)):
        for j in range(len(reals)):
            cx, cy = reals[j], imaginaries[i]
            x = y = np.float32(0)
            count = 0
            while count < steps and x * x + y * y <= np.float32(4):
                x, y = x * x - y * y + cx, np.float32(2) * x * y + cy
                count += 1
            counts[i, j] = count


@parallel
def accelerate(positions, masses, velocities, dt):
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


@parallel
def tiled_product(a, b, c):
    """Numba has no barriers, so this has no tiles: it adds up multiples of `b`'s rows."""
    for i in prange(len(c)):
        total = np.zeros(b.shape[1], c.dtype)
        for k in range(len(b)):
            factor, row = a[i, k], b[k]
            for j in range(len(row)):
                total[j] += factor * row[j]
        c[i] = total


@parallel
def damped_sine(x, y):
    for i in prange(len(x)):
        y[i] = math.sin(x[i]) * math.exp(-x[i])
