"""Thread coarsening: a GPU's thread takes several consecutive indices, for vector accesses.

    check (below i n)               if not (below i n and below (i + 1) n): fall back
    a = load x (mul i 8)    ->      a0 = load x (8 * i), aligned to 16;  a1 = load x (8 * i + 8)
    store y (mul i 8) a             store y (8 * i) a0, aligned to 16;   store y (8 * i + 8) a1

The indices are lanes that run the statements in lockstep, as a subgroup's do, so no overlap of
arrays can make that wrong. The target's load-store vectoriser merges the adjacent accesses.

This file is the cost model. `vectoriser` writes the statements, with `lanes` for their values,
`offsets` and `vector_accesses` for their addresses, and `alignment` for what a launch must satisfy.
"""

from __future__ import annotations

import math

from lanewise.compiler import ir
from lanewise.compiler.code import Coarsening
from lanewise.compiler.ir import ops
from lanewise.compiler.passes.cleanup.dead_code import remove_dead_code
from lanewise.compiler.passes.gpu.coarsening.vector_accesses import ACCESS_BYTES
from lanewise.compiler.passes.gpu.coarsening.vectoriser import Unvectorisable, Vectoriser

_STATEMENTS = 400
_CONTROL = ops.IF, ops.BLOCK, ops.CHECK, ops.EXIT
_SIMPLE = {ops.DECLARE, ops.GET, ops.SET, ops.LOAD, ops.STORE, *_CONTROL}
_COST_PER_BYTE = 12
"""A body that does more for each byte that it moves is compute-bound."""

_THREAD_COST = 600
"""What all the lanes of a thread may cost, to limit register pressure."""

_ROW_THREADS, _ROW_THREADS_WITH_BOUNDARIES = 8, 64


def is_candidate(kernel: ir.Kernel) -> bool:
    """Whether the kernel is short, and has only arithmetic, branches, loads and stores."""
    if not kernel.rank or kernel.private_bytes:
        return False
    return all(
        count <= _STATEMENTS and (statement.code.is_pure or statement.code in _SIMPLE)
        for count, statement in enumerate(ir.walk(kernel.body))
    )


def coarsen(kernel: ir.Kernel) -> ir.Coarsened | None:
    """A candidate's coarsened body, unless it would gain nothing."""
    try:
        width, skew = _width_and_skew(Vectoriser(kernel, width=2, skew=0))
        code = Vectoriser(kernel, width, skew)
    except Unvectorisable:
        return None
    if not code.accesses.has_vectors:
        return None
    threads = _ROW_THREADS_WITH_BOUNDARIES if code.has_boundaries or skew else _ROW_THREADS
    coarsening = Coarsening(width, threads * width, tuple(code.accesses.multiples.items()))
    coarsened = ir.Coarsened(code.root, code.done, coarsening, skew)
    remove_dead_code(coarsened)
    return coarsened


def _width_and_skew(trial: Vectoriser) -> tuple[int, int]:
    """The coarsening factor that fills one vector access, and the skew that aligns stores."""
    loads, stores = trial.accesses.loads, trial.accesses.stores
    affines = [*stores, *loads]
    if not stores or trial.gathers > len(affines):
        raise Unvectorisable
    if trial.cost > _COST_PER_BYTE * sum(trial.accesses.rows.values()):
        raise Unvectorisable
    width = ACCESS_BYTES // max(math.gcd(affine.step, ACCESS_BYTES) for affine in affines)
    while width > 1 and width * trial.cost > _THREAD_COST:
        width //= 2
    skews = {affine.constant // affine.step % width for affine in stores}
    if len(skews) > 1:
        raise Unvectorisable
    return width, skews.pop()
