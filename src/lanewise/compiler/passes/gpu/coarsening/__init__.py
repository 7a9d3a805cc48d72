"""Gives a GPU's thread several neighbouring indices under `over`, for accesses of 16 bytes.

    check (below i n)               if not (below i n and below (i + 1) n): hand over
    a = load x (8 * i)      ->      a0 = load x (8 * i), aligned to 16;  a1 = load x (8 * i + 8)
    store y (8 * i) a               store y (8 * i) a0, aligned to 16;   store y (8 * i + 8) a1

The indices are *lanes* that go through the statements in step, as a subgroup's do, so no overlap of
arrays can make that wrong. The target's compiler joins the neighbouring accesses.

This file decides whether that pays, and for how many lanes. `lockstep` writes the statements, with
`lanes` for their values, `lines` and `neighbours` for their offsets, and `alignment` for what a
launch must then satisfy.
"""

from __future__ import annotations

import math

from lanewise.compiler import ir
from lanewise.compiler.code import Widening
from lanewise.compiler.ir import Op, ops
from lanewise.compiler.passes.cleanup.dead_code import remove_dead_code
from lanewise.compiler.passes.gpu.coarsening.vector_accesses import ACCESS_BYTES
from lanewise.compiler.passes.gpu.coarsening.vectoriser import Lockstep, Unfit

_STATEMENTS = 400
_SIMPLE = frozenset({ops.DECLARE, ops.GET, ops.SET, ops.LOAD, ops.STORE, ops.CHECK, ops.EXIT})
_COST_PER_BYTE = 12
"""A body that does more for each byte that it moves doesn't wait for memory."""

_THREAD_COST = 600
"""What all the lanes of a thread may cost, for its registers' sake."""

_ROW_THREADS, _ROW_THREADS_WITH_EDGES = 8, 64


def is_candidate(kernel: ir.Kernel) -> bool:
    """Whether it is short, and has nothing but arithmetic, branches, loads and stores."""
    if not kernel.rank or kernel.private_bytes:
        return False
    for count, statement in enumerate(ir.walk(kernel.body)):
        if isinstance(statement, Op):
            if not statement.code.is_pure and statement.code not in _SIMPLE:
                return False
        elif not isinstance(statement, ir.If | ir.Block):
            return False
        if count > _STATEMENTS:
            return False
    return True


def coarsen(kernel: ir.Kernel) -> ir.Coarsened | None:
    """The wide form of a light kernel, unless it would gain nothing."""
    try:
        width, lead = _width_and_lead(Lockstep(kernel, width=2, lead=0))
        code = Lockstep(kernel, width, lead)
    except Unfit:
        return None
    if not code.neighbours.joins:
        return None
    threads = _ROW_THREADS_WITH_EDGES if code.has_edges or lead else _ROW_THREADS
    widening = Widening(width, threads * width, tuple(code.neighbours.multiples.items()))
    wide = ir.Coarsened(code.root, code.done, widening, lead)
    remove_dead_code(wide)
    return wide


def _width_and_lead(trial: Lockstep) -> tuple[int, int]:
    """As many lanes as fill one access, and where they must start for aligned stores."""
    loads, stores = trial.neighbours.loads, trial.neighbours.stores
    lines = [*stores, *loads]
    if not stores or trial.scattered > len(lines):
        raise Unfit
    if trial.cost > _COST_PER_BYTE * trial.neighbours.bytes_moved:
        raise Unfit
    width = ACCESS_BYTES // max(math.gcd(line.step, ACCESS_BYTES) for line in lines)
    while width > 1 and width * trial.cost > _THREAD_COST:
        width //= 2
    leads = {line.constant // line.step % width for line in stores}
    if len(leads) > 1:
        raise Unfit
    return width, leads.pop()
