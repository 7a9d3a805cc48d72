"""Two snowballs collide in 3-D, by the material point method (MLS-MPM; Hu et al., 2018).

Particles carry the snow. Each step scatters their momentum to a grid, moves the grid, and gathers
it back. The box is a unit cube, and stresses are per unit of density.
"""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

import lanewise as lw

MU, LAMBDA = 146.0, 97.0
"""Lamé's parameters."""
LEAST, MOST = 0.975, 1.0075
"""Snow that is squeezed or stretched beyond these factors stays so."""
HARDENING, GRAVITY, WALL = 10.0, 9.8, 3


class Snow(NamedTuple):
    x: Any
    v: Any
    C: Any
    """The velocity's gradient."""
    F: Any
    """The elastic part of the deformation gradient."""
    packing: Any
    """The determinant of its plastic part."""


def spline(offset):
    """A grid node's weight along each axis, at an offset in cells."""
    distance = abs(offset)
    return np.where(distance < 0.5, 0.75 - distance**2, 0.5 * (1.5 - distance) ** 2)


@lw.kernel(floats=np.float32)
def scatter(snow, grid, dt):
    p, cells = lw.index(), len(grid)
    u, s, vt = np.linalg.svd((np.eye(3) + dt * snow.C[p]) @ snow.F[p])
    elastic = np.clip(s, LEAST, MOST)
    volume = elastic.prod()
    snow.F[p] = u * elastic @ vt
    snow.packing[p] *= s.prod() / volume

    hardness = np.exp(min(HARDENING * (1 - snow.packing[p]), 1.5))
    principal = 2 * MU * (elastic - 1) * elastic + LAMBDA * (volume - 1) * volume
    affine = snow.C[p] / cells - 4 * dt * cells * hardness * (u * principal @ u.T)
    at, velocity = snow.x[p] * cells, snow.v[p].copy()
    corner = (at - 0.5).astype(np.int32)
    for step in np.ndindex(3, 3, 3):
        i, j, k = node = corner + np.array(step, np.int32)
        offset = node.astype(np.float32) - at
        weight = spline(offset).prod()
        grid[i, j, k, :3] += weight * (velocity + affine @ offset)
        grid[i, j, k, 3] += weight


@lw.kernel(floats=np.float32)
def move_grid(grid, velocities, dt):
    """Turn momentum and mass into velocity, and clear them for the next step."""
    at = lw.index()
    if (mass := grid[at][3]) > 0:
        v = grid[at][:3] / mass - np.array([0, GRAVITY * dt, 0])
        is_blocked = np.where(v < 0, np.array(at) < WALL, np.array(at) >= len(grid) - WALL)
        velocities[at] = np.where(is_blocked, 0, v)
        grid[at] = 0


@lw.kernel(floats=np.float32)
def gather(snow, velocities, dt):
    p, cells = lw.index(), len(velocities)
    at = snow.x[p] * cells
    corner = (at - 0.5).astype(np.int32)
    v, gradient = np.zeros(3), np.zeros((3, 3))
    for step in np.ndindex(3, 3, 3):
        i, j, k = node = corner + np.array(step, np.int32)
        offset = node.astype(np.float32) - at
        share = spline(offset).prod() * velocities[i, j, k]
        v += share
        gradient += np.outer(share, offset)
    snow.v[p], snow.C[p] = v, 4 * cells * gradient
    snow.x[p] += dt * v


def advance(snow: Snow, grid: lw.Array, velocities: lw.Array, dt: float) -> None:
    scatter.over(len(snow.x))(snow, grid, dt)
    move_grid.over(grid.shape[:3])(grid, velocities, dt)
    gather.over(len(snow.x))(snow, velocities, dt)


def advance_numpy(snow: Snow, cells: int, dt: float) -> Snow:
    """The same step, on all particles at once."""
    u, s, vt = np.linalg.svd((np.eye(3) + dt * snow.C) @ snow.F)
    elastic = np.clip(s, LEAST, MOST)
    volume = elastic.prod(axis=1, keepdims=True)
    packing = snow.packing * (s / elastic).prod(axis=1)
    hardness = np.exp(np.minimum(HARDENING * (1 - packing), 1.5))[:, None]
    principal = hardness * (2 * MU * (elastic - 1) * elastic + LAMBDA * (volume - 1) * volume)
    affine = snow.C / cells - 4 * dt * cells * (u * principal[:, None] @ u.mT)

    at = snow.x[:, None] * cells
    nodes = (at - 0.5).astype(int) + list(np.ndindex(3, 3, 3))
    offsets, index = nodes - at, tuple(nodes.transpose(2, 0, 1))
    weights = spline(offsets).prod(axis=2, keepdims=True)
    momentum, mass = np.zeros((cells, cells, cells, 3)), np.zeros((cells, cells, cells, 1))
    np.add.at(momentum, index, weights * (snow.v[:, None] + offsets @ affine.mT))
    np.add.at(mass, index, weights)

    v = momentum[index] / np.maximum(mass[index], 1e-300) - (0, GRAVITY * dt, 0)
    shares = weights * np.where(np.where(v < 0, nodes < WALL, nodes >= cells - WALL), 0, v)
    v, gradient = shares.sum(axis=1), 4 * cells * shares.mT @ offsets
    return Snow(snow.x + dt * v, v, gradient, u * elastic[:, None] @ vt, packing)


def snowballs(count: int) -> Snow:
    rng = np.random.default_rng(0)
    directions = rng.standard_normal((count, 3))
    radii = 0.11 * rng.random((count, 1)) ** (1 / 3)
    side = np.where(np.arange(count) < count // 2, -1, 1)[:, None]
    x = (0.5, 0.36, 0.5) + side * (0.13, 0.035, 0.02)
    x = x + directions * radii / np.linalg.norm(directions, axis=1, keepdims=True)
    x = x[np.lexsort((*(x.T[::-1] // 0.02), side[:, 0]))]  # neighbours share the cache
    strain = np.tile(np.eye(3), (count, 1, 1))
    fields = x, side * (-5, 0, 0), np.zeros_like(strain), strain, np.ones(count)
    return Snow(*(field.astype(np.float32) for field in fields))


def picture(x: NDArray[np.float32], width: int, height: int) -> Image.Image:
    """The particles from the front, each ball in its colour, and lighter where they are nearer."""
    colours = np.where(np.arange(len(x))[:, None] < len(x) // 2, (150, 205, 255), (255, 200, 140))
    shaded = colours * np.interp(x[:, 2:], np.quantile(x[:, 2], (0.1, 1)), (0.3, 1))
    columns = np.clip(x[:, 0] * width, 0, width - 1).astype(int)
    rows = np.clip(height - (x[:, 1] - 0.02) * width, 0, height - 1).astype(int)
    image, far_first = np.full((height, width, 3), 16, np.uint8), np.argsort(x[:, 2])
    image[rows[far_first], columns[far_first]] = shaded[far_first]
    return Image.fromarray(image)


def main(
    width: int = 640,
    height: int = 480,
    count: int = 60_000,
    cells: int = 64,
    steps: int = 650,
    path: Path = Path("mpm.png"),
) -> None:
    snow, dt = Snow(*map(lw.asarray, snowballs(count))), 0.012 / cells
    grid = lw.zeros((cells, cells, cells, 4), np.float32)
    velocities = lw.zeros((cells, cells, cells, 3), np.float32)
    for _ in range(steps):
        advance(snow, grid, velocities, dt)
    picture(snow.x.numpy(), width, height).save(path)
    print(f"Wrote {path}: {count} particles after {steps} steps on {grid.device.name}")

    # Breaking snow is chaotic, so compare only a few more steps.
    expected = Snow(*(field.numpy().astype(np.float64) for field in snow))
    for _ in range(3):
        advance(snow, grid, velocities, dt)
        expected = advance_numpy(expected, cells, dt)
    for field, wanted in zip(snow, expected, strict=True):
        np.testing.assert_allclose(field.numpy(), wanted, atol=2e-4 * abs(wanted).max())


if __name__ == "__main__":
    main()
