"""Heat spreading through a plate: a five-point stencil, run until the plate has nearly settled."""

import numpy as np
from numpy.typing import NDArray

import lanewise as lw

RATE = 0.2
"""Diffusivity * dt / dx^2. The method is stable up to 0.25."""


def laplacian(field, row, column):
    neighbours = (
        field[row - 1, column]
        + field[row + 1, column]
        + field[row, column - 1]
        + field[row, column + 1]
    )
    return neighbours - 4 * field[row, column]


@lw.kernel
def diffuse(before, after):
    """One step for the inside of the plate. Its edges are held at their temperatures."""
    row, column = lw.index()
    row, column = row + 1, column + 1
    after[row, column] = before[row, column] + RATE * laplacian(before, row, column)


@lw.kernel
def difference(a, b, out):
    at = lw.index()
    out[at] = abs(a[at] - b[at])


def diffuse_numpy(field: NDArray[np.float32], steps: int) -> NDArray[np.float32]:
    field = field.copy()
    for _ in range(steps):
        neighbours = field[:-2, 1:-1] + field[2:, 1:-1] + field[1:-1, :-2] + field[1:-1, 2:]
        field[1:-1, 1:-1] += RATE * (neighbours - 4 * field[1:-1, 1:-1])
    return field


def main(rows: int = 500, columns: int = 700, tolerance: float = 0.02) -> None:
    plate = np.full((rows, columns), 20, np.float32)
    plate[0] = 100
    plate[rows // 3 : rows // 2, columns // 4 : columns // 2] = 300

    current = lw.asarray(plate).copy()
    previous, change = current.copy(), lw.empty_like(current)
    steps, largest = 0, np.inf
    while largest > tolerance:
        # Reading a result makes the host wait, so look only now and then.
        for _ in range(100):
            current, previous = previous, current
            diffuse.over((rows - 2, columns - 2))(previous, current)
        steps += 100
        difference.over(change.shape)(current, previous, change)
        largest = lw.max(change).item()
    mean = lw.sum(current).item() / current.size
    print(f"{steps} steps on {current.device.name}: mean temperature {mean:.2f}")

    np.testing.assert_allclose(current.numpy(), diffuse_numpy(plate, steps), rtol=1e-4)


if __name__ == "__main__":
    main()
