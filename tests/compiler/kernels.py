"""Kernels that between them use every operation that a target emits, with arguments for each."""

import math
from unittest.mock import patch

import numpy as np
from ml_dtypes import bfloat16

import lanewise as lw
from lanewise.compiler.passes.gpu import stopping

RECORD = np.dtype([("tag", "u1"), ("value", "f8"), ("half", "f2")])
TABLE = np.arange(16, dtype=np.int16)


@lw.kernel
def elementwise(x, y, halves, brains, records, counts):
    i = lw.index()
    z = complex(x[i], y[i])
    y[i] = math.sin(x[i]) ** y[i] + math.erf(y[i]) + abs(np.exp(z)) + y[i] % 0.3
    halves[i] = halves[i] * x[i - 1] + math.ldexp(y[i], counts[i])
    brains[i] += brains[-1 - i]
    records[i]["value"] += records[i]["half"] * TABLE[i % 16]
    own = lw.private(5, np.int32)
    own[:] = counts[i]
    while own[i % 5] > 1:
        own[i % 5] //= 3
    counts[i] = lw.popcount(own[0]) + int(x[i]) // (i + 1) + lw.reverse_bits(counts[i])


@lw.kernel
def together(x, totals, small):
    tile, extra = lw.shared((4, 33), np.float32), lw.dynamic_shared(np.int64)
    a, b = lw.local_id(0), lw.local_id(1)
    if lw.global_id(0) >= x.shape[1]:
        return
    for iteration in range(a % 3, 4):
        tile[b, a] = x[b, lw.global_id(0)] + iteration
    lw.barrier()
    total = lw.subgroup.sum(tile[b, 0]) + lw.subgroup.shuffle_xor(tile[b, a], 1)
    if lw.subgroup.any(total > 3):
        lw.atomic.add(totals, 0, lw.subgroup.cumsum(total))
        lw.atomic.max(extra, 0, a)
    lw.fence()
    lw.atomic.compare_exchange(small, a, 0, 1)
    lw.atomic.min(totals, 1, total)


def without_polls():
    """In this context, code for a GPU has only the kernel's own accesses."""
    return patch.object(stopping, "make_stoppable", lambda kernel: None)


def compile_all(target):
    x = np.zeros(8, np.float32)
    arrays = [x.astype(kind) for kind in ("f8", "f2", bfloat16)]
    return [
        elementwise.over(8).compile(x, *arrays, np.zeros(8, RECORD), x.astype("i4"), target=target),
        together.compile(np.zeros((4, 8), "f4"), x, x.astype("u1"), target=target),
    ]
