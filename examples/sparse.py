"""PageRank by repeated products with a sparse matrix, in compressed rows (CSR)."""

from typing import NamedTuple

import numpy as np

import lanewise as lw

DAMPING = 0.85
GROUP_SIZE = 128


class Matrix(NamedTuple):
    """Row `r` has the entries from `starts[r]` to `starts[r + 1]`."""

    starts: lw.Array
    columns: lw.Array
    values: lw.Array


@lw.kernel
def product(matrix, x, scale, offset, y):
    """y = scale * matrix @ x + offset. A subgroup shares a row, so it reads adjacent entries."""
    first = lw.group_id() * lw.subgroup.count() + lw.subgroup.id()
    for row in range(first, len(y), lw.num_groups() * lw.subgroup.count()):
        start, stop = matrix.starts[row], matrix.starts[row + 1]
        total = 0.0
        for entry in range(start + lw.subgroup.lane(), stop, lw.subgroup.size()):
            total += matrix.values[entry] * x[matrix.columns[entry]]
        total = lw.subgroup.sum(total)
        if lw.subgroup.lane() == 0:
            y[row] = scale * total + offset


@lw.kernel
def count_links(targets, counts):
    lw.atomic.add(counts, targets[lw.index()] + 1, 1)


def main(pages: int = 100_000, links_per_page: int = 40, steps: int = 20) -> None:
    # Every page has the same number of links, and a few pages get many of them.
    rng = np.random.default_rng(0)
    targets = np.sort((pages * rng.random(pages * links_per_page) ** 2).astype(np.int32))
    sources = rng.permutation(np.repeat(np.arange(pages, dtype=np.int32), links_per_page))
    weights = np.full(len(sources), 1 / links_per_page, np.float32)

    counts = lw.zeros(pages + 1, np.int32)
    count_links.over(len(targets))(lw.asarray(targets), counts)
    matrix = Matrix(lw.cumsum(counts), lw.asarray(sources), lw.asarray(weights))

    rank, spare = lw.full(pages, 1 / pages, np.float32), lw.empty(pages, np.float32)
    for _ in range(steps):
        product[pages // 32 + 1, GROUP_SIZE](matrix, rank, DAMPING, (1 - DAMPING) / pages, spare)
        rank, spare = spare, rank
    best = np.argsort(-rank.numpy())[:5]
    print(f"{pages} pages, {len(sources)} links on {rank.device.name}: the first five are {best}")

    expected = np.full(pages, 1 / pages)
    for _ in range(steps):
        received = np.bincount(targets, weights * expected[sources], pages)
        expected = DAMPING * received + (1 - DAMPING) / pages
    np.testing.assert_allclose(rank.numpy(), expected, rtol=1e-4)


if __name__ == "__main__":
    main()
