"""Five kernels unlike the classics, to see how well the compiler's results generalise.

Each function of `OTHER_SHAPES` makes a `Work` whose largest array has about `2**power` elements.
"""

from __future__ import annotations

import math

import numpy as np

import lanewise as lw
from benchmarks.work import Work, integers, uniform


@lw.kernel
def gather(table, indices, out):
    i = lw.index()
    out[i] = table[indices[i]]


def gather_work(power: int) -> Work:
    size = 2**power
    table, indices = uniform(size // 16), integers(size // 16, size)
    arguments = table, indices, np.zeros(size, np.float32)
    title = f"gather, 2^{power} of 2^{power - 4}"
    return Work(title, gather, arguments, (size,), lambda i: table[indices[i]], (size,))


@lw.kernel
def search(table, keys, places):
    """Where each key is in a sorted table, or -1."""
    i = lw.index()
    key = keys[i]
    low, high = 0, len(table)
    while low < high:
        middle = (low + high) // 2
        found = table[middle]
        if found == key:
            places[i] = middle
            return
        if found < key:
            low = middle + 1
        else:
            high = middle
    places[i] = -1


def search_work(power: int) -> Work:
    size, length = 2 ** (power - 3), 2 ** (power - 7)
    table = np.cumsum(integers(3, length) + 1, dtype=np.int32)
    keys = integers(int(table[-1]), size)

    def expected(i):
        place = np.searchsorted(table, keys[i])
        return np.where(table[place] == keys[i], place, -1)

    arguments = table, keys, np.zeros(size, np.int32)
    title = f"search, 2^{power - 3} in 2^{power - 7}"
    return Work(title, search, arguments, (length, size), expected, (size,))


@lw.kernel
def stencil_3d(u, out):
    z, y, x = lw.index()
    depth, height, width = u.shape
    if 0 < z < depth - 1 and 0 < y < height - 1 and 0 < x < width - 1:
        around = u[z - 1, y, x] + u[z + 1, y, x] + u[z, y - 1, x] + u[z, y + 1, x]
        out[z, y, x] = 0.4 * u[z, y, x] + 0.1 * (around + u[z, y, x - 1] + u[z, y, x + 1])
    else:
        out[z, y, x] = u[z, y, x]


def stencil_3d_work(power: int) -> Work:
    shape = tuple(2 ** ((power + axis) // 3) for axis in range(3))
    u = uniform(*shape)

    def expected(*indices):
        at, ends = np.array(indices), np.array(shape)[:, None]
        steps = np.eye(3, dtype=int)[:, :, None]
        around = sum(u[tuple((at + step) % ends)] for step in (*steps, *-steps))
        inside = ((at > 0) & (at < ends - 1)).all(axis=0)
        return np.where(inside, 0.4 * u[indices] + 0.1 * around, u[indices])

    title = f"3-D stencil, {'x'.join(map(str, shape))}"
    return Work(title, stencil_3d, (u, np.zeros_like(u)), shape, expected, shape)


@lw.kernel
def softmax(x, out):
    """One subgroup works on each row."""
    rows, width = x.shape
    lane, lanes = lw.subgroup.lane(), lw.subgroup.size()
    row = lw.group_id() * lw.subgroup.count() + lw.subgroup.id()
    if row >= rows:
        return
    top = -math.inf
    for j in range(lane, width, lanes):
        top = max(top, x[row, j])
    top = lw.subgroup.max(top)
    total = 0.0
    for j in range(lane, width, lanes):
        total += math.exp(x[row, j] - top)
    scale = 1 / lw.subgroup.sum(total)
    for j in range(lane, width, lanes):
        out[row, j] = math.exp(x[row, j] - top) * scale


def softmax_work(power: int, subgroup_size: int = 32) -> Work:
    rows, width = 2 ** (power - 10), 1024
    x = uniform(rows, width)
    x *= 8

    def expected(i, j):
        return np.exp(x[i, j]) / np.exp(x[i]).sum(axis=1)

    arguments, title = (x, np.zeros_like(x)), f"softmax, 2^{power - 10} rows of {width}"
    launch = (-(-rows // 4),), (4 * subgroup_size,)
    return Work(title, softmax, arguments, (rows, width), expected, *launch)


def rotated(word, bits):
    return word << bits | word >> 32 - bits


def murmur(words, seed):
    """MurmurHash3's 32 bits, for a key of whole words."""
    state = np.uint32(seed)
    for word in words:
        state = state ^ rotated(word * 0xCC9E2D51, 15) * 0x1B873593
        state = rotated(state, 13) * 5 + 0xE6546B64
    state = state ^ np.uint32(4 * len(words))
    state = (state ^ state >> 16) * 0x85EBCA6B
    state = (state ^ state >> 13) * 0xC2B2AE35
    return state ^ state >> 16


@lw.kernel
def hash_rows(keys, seed, hashes):
    i = lw.index()
    hashes[i] = murmur(keys[i], seed)


def hash_work(power: int) -> Work:
    rows, width, seed = 2 ** (power - 3), 8, 42
    keys = integers(2**32, rows, width, dtype=np.uint32)
    arguments = keys, seed, np.zeros(rows, np.uint32)
    title = f"hash, 2^{power - 3} keys of {4 * width} bytes"
    return Work(
        title, hash_rows, arguments, (rows, width), lambda i: murmur(keys[i].T, seed), (rows,)
    )


OTHER_SHAPES = gather_work, search_work, stencil_3d_work, softmax_work, hash_work
