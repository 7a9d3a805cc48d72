"""Gravity between all pairs of bodies, stepped with the semi-implicit Euler method."""

import math

import numpy as np
from numpy.typing import NDArray

import lanewise as lw

SOFTENING = 0.01
"""Added to each squared distance, which tames close encounters and a body's pull on itself."""


@lw.kernel
def accelerate(positions, masses, velocities, dt):
    i = lw.index()
    here, acceleration = positions[i].copy(), np.zeros(3, np.float32)
    for j in range(len(masses)):
        offset = positions[j] - here
        squared = offset @ offset + SOFTENING
        acceleration += masses[j] / (squared * math.sqrt(squared)) * offset
    velocities[i] += acceleration * dt


@lw.kernel
def move(positions, velocities, dt):
    i = lw.index()
    positions[i] += velocities[i] * dt


def accelerations_numpy(
    positions: NDArray[np.floating], masses: NDArray[np.floating]
) -> NDArray[np.floating]:
    result = np.empty_like(positions)
    for start in range(0, len(masses), 256):
        offsets = positions - positions[start : start + 256, None]
        squared = np.einsum("ijk,ijk->ij", offsets, offsets) + SOFTENING
        result[start : start + 256] = np.einsum("ij,ijk->ik", masses * squared**-1.5, offsets)
    return result


def cluster(bodies: int) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """Positions and masses."""
    rng = np.random.default_rng(0)
    positions = rng.standard_normal((bodies, 3), np.float32)
    return positions, (rng.random(bodies, np.float32) + 0.5) / bodies


def main(bodies: int = 4096, steps: int = 5, dt: float = 0.01) -> None:
    start, host_masses = cluster(bodies)
    positions, masses = lw.asarray(start).copy(), lw.asarray(host_masses)
    velocities = lw.zeros_like(positions)
    for _ in range(steps):
        accelerate.over(bodies)(positions, masses, velocities, dt)
        move.over(bodies)(positions, velocities, dt)
    energy = 0.5 * (host_masses * (velocities.numpy() ** 2).sum(axis=1)).sum()
    print(f"{bodies} bodies, {steps} steps on {positions.device.name}: kinetic energy {energy:.6f}")

    x, v = start.astype(np.float64), np.zeros((bodies, 3))
    for _ in range(steps):
        v += accelerations_numpy(x, host_masses) * dt
        x += v * dt
    np.testing.assert_allclose(velocities.numpy(), v, atol=1e-6)
    np.testing.assert_allclose(positions.numpy(), x, atol=1e-5)


if __name__ == "__main__":
    main()
