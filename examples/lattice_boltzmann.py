"""Vortices behind a cylinder, by the lattice Boltzmann method (D2Q9, with BGK collisions).

Each cell holds nine populations, one for each lattice velocity, and treats them as one vector.
"""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

import lanewise as lw

STEPS = np.array([(down, right) for down in (-1, 0, 1) for right in (-1, 0, 1)])
"""In this order, reversing a cell's populations turns each of them round."""
VELOCITIES = STEPS.astype(np.float32)
WEIGHTS = (np.outer((1, 4, 1), (1, 4, 1)).ravel() / 36).astype(np.float32)
INFLOW = np.float32([0, 0.1])
RELAXATION = 1.8
"""1 / (3 * viscosity + 0.5)."""


def equilibrium(density, u):
    along = 3 * (VELOCITIES @ u)
    return WEIGHTS * density * (1 + along + 0.5 * along**2 - 1.5 * (u @ u))


@lw.kernel
def step(before, solid, after):
    """Each cell pulls a population from each neighbour, and relaxes them towards equilibrium."""
    row, column = lw.index()
    height, width = solid.shape
    f = np.empty(9, np.float32)
    for k in tuple(range(9)):  # a loop over a tuple is unrolled, which keeps `f` in registers
        down, right = STEPS[k]
        f[k] = before[k, (row - down) % height, min(max(column - right, 0), width - 1)]
    if column == 0:
        f = equilibrium(1, INFLOW)
    elif solid[row, column]:
        f = f[::-1].copy()
    else:
        density = f.sum()
        f += RELAXATION * (equilibrium(density, f @ VELOCITIES / density) - f)
    after[:, row, column] = f


def velocity(f: NDArray[np.floating]) -> NDArray[np.floating]:
    return np.tensordot(VELOCITIES.T, f, 1) / f.sum(axis=0)


def step_numpy(before: NDArray[np.floating], solid: NDArray[np.bool_]) -> NDArray[np.floating]:
    padded = np.pad(before, ((0, 0), (0, 0), (1, 1)), mode="edge")
    f = np.array([np.roll(padded[k], STEPS[k], (0, 1))[:, 1:-1] for k in range(9)])
    u = velocity(f)
    along = 3 * np.tensordot(VELOCITIES, u, 1)
    settled = f.sum(axis=0) * (1 + along + 0.5 * along**2 - 1.5 * (u * u).sum(axis=0))
    after = np.where(solid, f[::-1], f + RELAXATION * (WEIGHTS[:, None, None] * settled - f))
    after[:, :, 0] = equilibrium(1, INFLOW)[:, None]
    return after


def picture(f: NDArray[np.float32], solid: NDArray[np.bool_]) -> Image.Image:
    """The vorticity: red for one sense, and blue for the other."""
    down, right = velocity(f)
    curl = np.gradient(down, axis=1) - np.gradient(right, axis=0)
    level = np.tanh(curl / np.quantile(abs(curl), 0.97))[..., None]
    image = 255 - abs(level) * np.where(level > 0, (40, 215, 225), (230, 160, 50))
    return Image.fromarray(np.where(solid[..., None], 60, image).astype(np.uint8))


def main(
    width: int = 640,
    height: int = 200,
    steps: int = 12_000,
    path: Path = Path("lattice_boltzmann.png"),
) -> None:
    rows, columns = np.indices((height, width))
    host_solid = np.hypot(rows - 0.49 * height, columns - width / 6) < height / 11
    start = equilibrium(1, np.float32([0.02, 0.1]))[:, None, None]  # askew, to start the vortices
    current = lw.asarray(np.tile(start, (1, height, width)))
    previous, solid = lw.empty_like(current), lw.asarray(host_solid)

    def advance(count: int) -> NDArray[np.float32]:
        nonlocal current, previous
        for _ in range(count):
            current, previous = previous, current
            step.over(solid.shape)(previous, solid, current)
        return current.numpy().copy()

    expected = advance(steps)
    picture(expected, host_solid).save(path)
    print(f"Wrote {path}: {width} x {height} cells after {steps} steps on {solid.device.name}")

    for _ in range(20):
        expected = step_numpy(expected.astype(np.float64), host_solid)
    np.testing.assert_allclose(advance(20), expected, rtol=1e-4, equal_nan=False)


if __name__ == "__main__":
    main()
