"""A matrix product in tiles: each group stages blocks of both factors in shared memory."""

import numpy as np

import lanewise as lw

TILE = 16


@lw.kernel
def tiled_product(a, b, c):
    a_tile = lw.shared((TILE, TILE), c.dtype)
    b_tile = lw.shared((TILE, TILE), c.dtype)
    x, y = lw.local_id(0), lw.local_id(1)
    column, row = lw.global_id(0), lw.global_id(1)
    rows, depth = a.shape
    columns = b.shape[1]

    total = 0.0
    for start in range(0, depth, TILE):
        a_tile[y, x] = a[row, start + x] if row < rows and start + x < depth else 0
        b_tile[y, x] = b[start + y, column] if start + y < depth and column < columns else 0
        lw.barrier()
        for k in range(TILE):
            total += a_tile[y, k] * b_tile[k, x]
        lw.barrier()
    if row < rows and column < columns:
        c[row, column] = total


def multiply(a: lw.Array, b: lw.Array, c: lw.Array) -> None:
    rows, columns = c.shape
    groups = -(-columns // TILE), -(-rows // TILE)
    tiled_product[groups, (TILE, TILE)](a, b, c)


def main(rows: int = 1000, depth: int = 700, columns: int = 900) -> None:
    rng = np.random.default_rng(0)
    a = lw.asarray(rng.random((rows, depth), np.float32))
    b = lw.asarray(rng.random((depth, columns), np.float32))
    c = lw.empty((rows, columns), np.float32)

    multiply(a, b, c)  # the first launch compiles
    with lw.elapsed() as timer:
        multiply(a, b, c)
    rate = 2 * rows * depth * columns / timer.seconds / 1e9
    print(f"{a.shape} @ {b.shape} on {c.device.name}: {rate:.0f} GFLOP/s")

    np.testing.assert_allclose(c.numpy(), a.numpy() @ b.numpy(), rtol=1e-4)


if __name__ == "__main__":
    main()
