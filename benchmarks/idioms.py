"""Everyday idioms that the other kernels lack. They have no peer: `ablation` times them alone."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

import lanewise as lw
from benchmarks.work import Work, integers, uniform


@lw.kernel
def bincount(keys, counts):
    counts[keys[lw.index()]] += 1


def huber(error):
    if error < -1:
        return -error - 0.5
    if error > 1:
        return error - 0.5
    return 0.5 * error * error


@lw.kernel
def losses(errors, out):
    out[lw.index()] = huber(errors[lw.index()])


@lw.kernel
def counts_above(x, limits, out):
    i, count = lw.index(), 0
    for value in x:
        if value > limits[i]:
            count += 1
    out[i] = count


@lw.kernel
def powers(matrices, out):
    i, v, w = lw.index(), lw.private(4, np.float32), lw.private(4, np.float32)
    v[:] = 1
    for _ in range(32):
        for row in range(4):
            w[row] = 0
            for column in range(4):
                w[row] += matrices[row, column, i] * v[column]
        for row in range(4):
            v[row] = w[row] * 0.5
    out[i] = v[0]


@lw.kernel
def column_scan(x, out):
    j, total = lw.index(), np.float32(0)
    for i in range(x.shape[0]):
        total += x[i, j]
        out[i, j] = total


@lw.kernel
def rolled(x, height, width, out):
    n = lw.index()
    plane, i, j = n // (height * width), n // width % height, n % width
    out[n] = x[(plane * height + (i + 1) % height) * width + (j + 1) % width]


@lw.kernel
def windows(x, starts, length, out):
    i, total = lw.index(), np.float32(0)
    for k in range(starts[i], starts[i] + length):
        total += x[k] * x[k + 1]
    out[i] = total


@lw.kernel
def first_above(x, starts, length, limit, out):
    i = lw.index()
    for k in range(starts[i], starts[i] + length):
        if x[k] > limit:
            out[i] = k
            break


def idioms(power: int) -> Iterator[Work]:
    size, few, x = 2**power, 2 ** (power - 6), uniform(2**power)
    out, starts = np.zeros_like(x), np.arange(few, dtype=np.int32)
    for kernel, items, *arguments in (
        (bincount, size, integers(256, size), np.zeros(256, np.int32)),
        (losses, size, x * 4 - 2, out),
        (counts_above, few, x[:256], x, np.zeros(few, np.int32)),
        (powers, few, uniform(4, 4, few), out),
        (column_scan, size // 1024, x.reshape(1024, -1), out.reshape(1024, -1)),
        (rolled, size, x, 64, 128, out),
        (windows, few, x, starts, 256, out),
        (first_above, few, x, starts, 256, 0.999, starts.copy()),
    ):
        yield Work(kernel.__name__, kernel, tuple(arguments), (), None, (items,))
