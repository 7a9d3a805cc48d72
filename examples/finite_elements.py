"""A cantilever that bends under its weight: linear elasticity on triangles, in plane stress.

One work-item computes each triangle's 6 x 6 stiffness, and adds it to a banded matrix of 2 x 2
blocks. Neighbouring triangles add to the same blocks, and `+=` loses no update.
"""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

import lanewise as lw

MU, LAMBDA = 1500.0, 1300.0
"""Lamé's parameters, per unit of weight."""
REFERENCE = np.float32([[-1, -1], [1, 0], [0, 1]])
"""The gradients of the three shape functions on the unit triangle."""


def shape_gradients(points, triangle):
    """The gradients on this triangle, and its area."""
    a, b, c = triangle
    jacobian = np.stack([points[b] - points[a], points[c] - points[a]], axis=1)
    return REFERENCE @ np.linalg.inv(jacobian), abs(np.linalg.det(jacobian)) / 2


@lw.kernel(floats=np.float32)
def assemble(points, triangles, band, loads):
    """`band[i, reach + j - i]` is the block that couples node `i` to node `j`."""
    triangle, reach = triangles[lw.index()], band.shape[1] // 2
    gradients, area = shape_gradients(points, triangle)
    for i, g in zip(triangle, gradients, strict=True):
        loads[i, 1] -= area / 3
        for j, h in zip(triangle, gradients, strict=True):
            block = LAMBDA * np.outer(g, h) + MU * (np.outer(h, g) + g @ h * np.eye(2))
            band[i, reach + j - i] += area * block


@lw.kernel(floats=np.float32)
def principal_stress(points, triangles, displacements, out):
    """The stress of the largest magnitude in each triangle. It is positive in tension."""
    a, b, c = triangle = triangles[lw.index()]
    moved = np.stack([displacements[a], displacements[b], displacements[c]])
    slope = moved.T @ shape_gradients(points, triangle)[0]
    low, high = np.linalg.eigvalsh(MU * (slope + slope.T) + LAMBDA * np.trace(slope) * np.eye(2))
    out[lw.index()] = high if high > -low else low


def strain_matrices(
    points: NDArray[np.float32], triangles: NDArray[np.int32]
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """The textbook's B, which gives each triangle's strains in Voigt's notation, and the areas."""
    corners = np.dstack([np.ones(triangles.shape), points[triangles]])
    dx, dy = np.linalg.inv(corners)[:, 1:].transpose(1, 0, 2)
    b = np.zeros((len(triangles), 3, 6))
    b[:, 0, 0::2], b[:, 1, 1::2], b[:, 2, 0::2], b[:, 2, 1::2] = dx, dy, dy, dx
    return b, abs(np.linalg.det(corners)) / 2


def beam(columns: int, rows: int) -> tuple[NDArray[np.float32], NDArray[np.int32]]:
    """A tapered beam's nodes, a column at a time, and its triangles."""
    x, y = np.meshgrid(np.linspace(0, 4, columns), np.linspace(-1, 0, rows), indexing="ij")
    points = np.dstack([x, y * (0.5 + 0.5 * (1 - x / 4) ** 4)]).reshape(-1, 2)
    first = np.arange(columns * rows).reshape(columns, rows)[:-1, :-1].reshape(-1, 1)
    triangles = np.concatenate([first + steps for steps in ((0, rows, 1), (rows + 1, 1, rows))])
    return points.astype(np.float32), triangles.astype(np.int32)


def picture(
    corners: NDArray[np.floating], stresses: NDArray[np.float32], width: int, height: int
) -> Image.Image:
    """Red for tension, and blue for compression."""
    image = Image.new("RGB", (width, height), "white")
    level = (stresses / abs(stresses).max())[:, None]
    colours = 240 - abs(level) * np.where(level > 0, (30, 210, 220), (225, 160, 50))
    for outline, colour in zip((corners * (1, -1) + 0.2) * width / 4.4, colours, strict=True):
        ImageDraw.Draw(image).polygon(outline.ravel().tolist(), tuple(map(int, colour)))
    return image


def main(
    width: int = 1100,
    height: int = 400,
    columns: int = 81,
    rows: int = 17,
    path: Path = Path("finite_elements.png"),
) -> None:
    points, triangles = beam(columns, rows)
    mesh, nodes = (lw.asarray(points), lw.asarray(triangles)), len(points)
    band = lw.zeros((nodes, 2 * rows + 1, 2, 2), np.float32)
    loads, stresses = lw.zeros((nodes, 2), np.float32), lw.empty(len(triangles), np.float32)
    assemble.over(len(triangles))(*mesh, band, loads)

    # The host solves for the displacements. The first column of nodes is fixed to the wall.
    blocks, i = np.zeros((nodes, nodes + 2 * rows, 2, 2)), np.arange(nodes)[:, None]
    blocks[i, i + np.arange(2 * rows + 1)] = band.numpy()
    stiffness = blocks[:, rows:-rows].transpose(0, 2, 1, 3).reshape(2 * nodes, -1)
    free, moved = slice(2 * rows, None), np.zeros((nodes, 2), np.float32)
    moved.ravel()[free] = np.linalg.solve(stiffness[free, free], loads.numpy().ravel()[free])

    principal_stress.over(len(triangles))(*mesh, lw.asarray(moved), stresses)
    picture((points + moved)[triangles], stresses.numpy(), width, height).save(path)
    print(f"Wrote {path}: {len(triangles)} triangles on {band.device.name}")

    b, areas = strain_matrices(points, triangles)
    material = MU * np.diag([2, 2, 1]) + LAMBDA * np.outer((1, 1, 0), (1, 1, 0))
    unknowns, expected = (2 * triangles[..., None] + (0, 1)).reshape(-1, 6), 0 * stiffness
    elements = areas[:, None, None] * b.mT @ material @ b
    np.add.at(expected, (unknowns[:, :, None], unknowns[:, None]), elements)
    np.testing.assert_allclose(stiffness, expected, atol=1e-5 * expected.max())
    np.testing.assert_allclose(-loads.numpy().sum(), areas.sum(), rtol=1e-5)
    xx, yy, xy = (material @ b @ moved.ravel()[unknowns, None])[..., 0].T
    largest = abs(xx + yy) / 2 + np.hypot((xx - yy) / 2, xy)
    np.testing.assert_allclose(abs(stresses.numpy()), largest, atol=1e-3 * largest.max())


if __name__ == "__main__":
    main()
