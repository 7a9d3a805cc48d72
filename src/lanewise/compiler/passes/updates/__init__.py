"""Race analysis: decides which augmented assignments (updates) must be atomic.

    if (is_exclusive y (mul i 4) 4): plain      plain           as no other work-item has this i
    else: atomic                          ->
    if (is_exclusive z (mul k 4) 4): plain      atomic          as k is loaded
    else: atomic

`writes` finds the writes that may happen in parallel with an update, and `injectivity` proves that
no two work-items share an offset among them. `combining` then merges atomics that a loop repeats.
"""

from __future__ import annotations

from collections.abc import Set

from lanewise.compiler import ir
from lanewise.compiler.ir import ops
from lanewise.compiler.ir.builder import FALSE, TRUE
from lanewise.compiler.passes.bounds.assumptions import Assumptions
from lanewise.compiler.passes.cleanup.dead_code import remove_dead_code
from lanewise.compiler.passes.cleanup.simplify import simplify
from lanewise.compiler.passes.updates.combining import combine_updates
from lanewise.compiler.passes.updates.injectivity import Prover
from lanewise.compiler.passes.updates.writes import Writes
from lanewise.compiler.signature import Words


def resolve_updates(
    kernel: ir.Kernel, written: Set[int], words: Words, assumed: Assumptions | None, no_alias: bool
) -> None:
    """`no_alias` says whether the code may assume that no written argument overlaps another."""
    for unit in kernel.units:
        if not (updates := list(ir.operations(unit.body, ops.IS_EXCLUSIVE))):
            continue
        choices: dict[ir.Value, ir.Value] = dict.fromkeys(updates, FALSE)
        if unit is kernel:
            writes = Writes(kernel, updates)
            prover = Prover(writes, words, assumed)
            for update in filter(writes.is_reached, updates):
                may_overlap = update.args[0].type is ir.GLOBAL and len(written) > 1
                if (no_alias or not may_overlap) and prover.is_exclusive(update):
                    choices[update] = TRUE
                    kernel.assumes_no_alias |= may_overlap
        is_contended = FALSE in choices.values()
        simplify(unit, choices)
        remove_dead_code(unit)
        if is_contended:
            kernel.assumes_no_alias |= combine_updates(unit, no_alias)
