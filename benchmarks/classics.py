"""Ten kernels that every GPU programmer has written. The examples have half of them.

Each function of `CLASSICS` makes a `Work` whose size grows with `2**power`, which is the number of
elements where a kernel only streams through them.
"""

from __future__ import annotations

import math

import numpy as np

import lanewise as lw
from benchmarks.work import Work, integers, uniform
from examples import heat, histogram, matmul, nbody
from examples.saxpy import saxpy

GROUP_SIZE = 256
TILE, TILE_ROWS = 32, 8
RATE, VOLATILITY = 0.02, 0.3


def saxpy_work(power: int) -> Work:
    x, y = uniform(2, 2**power)
    title = f"saxpy, 2^{power}"
    return Work(title, saxpy, (2.0, x, y), x.shape, lambda i: 2 * x[i] + y[i], x.shape)


def stencil_work(power: int) -> Work:
    side = 2 ** (power // 2)
    plate = uniform(side, side)

    def expected(i, j):
        inside = (np.minimum(i, j) > 0) & (np.maximum(i, j) < side - 1)
        i, j = np.clip((i, j), 1, side - 2)
        return inside * (plate[i, j] + heat.RATE * heat.laplacian(plate, i, j))

    arguments, inner = (plate, np.zeros_like(plate)), (side - 2, side - 2)
    return Work(f"stencil, {side}^2", heat.diffuse, arguments, plate.shape, expected, inner)


@lw.kernel
def reduction(x, sums):
    """Each group's partial sum."""
    partial = lw.shared(GROUP_SIZE, x.dtype)
    me = lw.local_id()
    total = 0.0
    for i in range(lw.global_id(), len(x), lw.global_size()):
        total += x[i]
    partial[me] = total
    lw.barrier()
    half = GROUP_SIZE // 2
    while half > 0:
        if me < half:
            partial[me] += partial[me + half]
        lw.barrier()
        half //= 2
    if me == 0:
        sums[lw.group_id()] = partial[0]


def reduction_work(power: int) -> Work:
    x, groups = uniform(2**power), 2 ** (power // 2 - 1)

    def expected(group):
        return x.reshape(-1, groups, GROUP_SIZE)[:, group].sum(axis=(0, 2), dtype=np.float64)

    arguments, launch = (x, np.zeros(groups, np.float32)), ((groups,), (GROUP_SIZE,))
    return Work(f"reduction, 2^{power}", reduction, arguments, x.shape, expected, *launch)


@lw.kernel
def transpose(a, out):
    tile = lw.shared((TILE, TILE + 1), a.dtype)
    x, y = lw.local_id(0), lw.local_id(1)
    left, top = lw.group_id(0) * TILE, lw.group_id(1) * TILE
    rows, columns = a.shape
    for k in range(0, TILE, TILE_ROWS):
        if top + y + k < rows and left + x < columns:
            tile[y + k, x] = a[top + y + k, left + x]
    lw.barrier()
    for k in range(0, TILE, TILE_ROWS):
        if left + y + k < columns and top + x < rows:
            out[left + y + k, top + x] = tile[x, y + k]


def transpose_work(power: int) -> Work:
    side = 2 ** (power // 2)
    a, launch = uniform(side, side), ((side // TILE,) * 2, (TILE, TILE_ROWS))
    arguments = a, np.zeros_like(a)
    return Work(
        f"transpose, {side}^2", transpose, arguments, a.shape, lambda i, j: a[j, i], *launch
    )


@lw.kernel
def naive_product(a, b, c):
    i, j = lw.index()
    total = 0.0
    for k in range(a.shape[1]):
        total += a[i, k] * b[k, j]
    c[i, j] = total


def product_work(power: int, tiled: bool = False) -> Work:
    side = 2 ** (power // 2 - 2)
    a, b = uniform(2, side, side)
    common = (a, b, np.zeros_like(a)), (side,) * 3, lambda i, j: (a[i] * b.T[j]).sum(axis=1)
    if not tiled:
        return Work(f"naive product, {side}^2", naive_product, *common, a.shape)
    launch = (side // matmul.TILE,) * 2, (matmul.TILE,) * 2
    return Work(f"tiled product, {side}^2", matmul.tiled_product, *common, *launch)


def nbody_work(power: int) -> Work:
    bodies = 2 ** (power // 2 + 3)
    positions, masses = nbody.cluster(bodies)

    def expected(i, axis):
        def pull(body, along):
            offsets = positions - positions[body]
            squared = np.einsum("ij,ij->i", offsets, offsets) + nbody.SOFTENING
            return (masses / (squared * np.sqrt(squared)) * offsets[:, along]).sum()

        return np.array(list(map(pull, i, axis)))

    arguments = positions, masses, np.zeros_like(positions), 1.0
    title = f"n-body, {bodies}"
    return Work(title, nbody.accelerate, arguments, (bodies,), expected, (bodies,), result=2)


def histogram_work(power: int) -> Work:
    samples, bins = uniform(2**power), 256
    counts = np.bincount((samples * bins).astype(np.uint8), minlength=bins)
    arguments = samples, 0.0, 1.0, bins, np.zeros(bins, np.uint64)
    launch = (samples.size // (64 * GROUP_SIZE),), (GROUP_SIZE,)
    title = f"histogram, 2^{power} in {bins} bins"
    return Work(title, histogram.count, arguments, samples.shape, counts.take, *launch)


def normal_below(x):
    return 0.5 * math.erfc(x * -math.sqrt(0.5))


def option_prices(price, strike, years):
    """The prices of a European call and put."""
    spread = VOLATILITY * math.sqrt(years)
    d1 = (math.log(price / strike) + (RATE + VOLATILITY**2 / 2) * years) / spread
    discounted = strike * math.exp(-RATE * years)
    call = price * normal_below(d1) - discounted * normal_below(d1 - spread)
    return call, call - price + discounted


@lw.kernel
def black_scholes(prices, strikes, years, options):
    i = lw.index()
    options[0, i], options[1, i] = option_prices(prices[i], strikes[i], years[i])


def black_scholes_work(power: int) -> Work:
    size = 2 ** (power - 2)
    terms = uniform(3, size) + 0.5

    def expected(kind, i):
        return np.array([option_prices(*terms[:, n].tolist()) for n in i])[range(len(i)), kind]

    arguments = *terms, np.zeros((2, size), np.float32)
    title = f"Black-Scholes, 2^{power - 2}"
    return Work(title, black_scholes, arguments, (size,), expected, (size,))


@lw.kernel
def csr_product(starts, columns, values, x, y):
    row = lw.index()
    total = 0.0
    for entry in range(starts[row], starts[row + 1]):
        total += values[entry] * x[columns[entry]]
    y[row] = total


def csr_work(power: int) -> Work:
    """Rows of up to 16 entries, near the diagonal, as a mesh gives them."""
    rows = 2 ** (power - 4)
    lengths = integers(17, rows)
    starts = np.cumsum(np.r_[0, lengths], dtype=np.int32)
    diagonal = np.repeat(np.arange(rows, dtype=np.int32), lengths)
    columns = (diagonal + integers(256, len(diagonal))) & (rows - 1)
    values, x = uniform(len(columns)), uniform(rows, seed=1)

    def expected(i):
        spans = map(slice, starts[i], starts[i + 1])
        return np.array([values[span] @ x[columns[span]] for span in spans])

    arguments = starts, columns, values, x, np.zeros_like(x)
    title = f"CSR product, 2^{power - 4} rows"
    return Work(title, csr_product, arguments, (rows,), expected, (rows,))


CLASSICS = (
    saxpy_work,
    stencil_work,
    reduction_work,
    transpose_work,
    product_work,
    lambda power: product_work(power, tiled=True),
    nbody_work,
    histogram_work,
    black_scholes_work,
    csr_work,
)
