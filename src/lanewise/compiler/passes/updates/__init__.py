"""Decides which augmented assignments must be atomic.

    if is_exclusive y (4 * i): plain        plain               as no other work-item has this i
    else: atomic                      ->
    if is_exclusive z (4 * k): plain        atomic              as k is loaded
    else: atomic

`writes` finds the writes that may run at the same time as an update, and `digits` proves that each
work-item has offsets of its own among them. `combining` then gathers atomics that a loop repeats.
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
    kernel: ir.Kernel,
    written: Set[int],
    words: Words,
    premises: Assumptions | None,
    are_apart: bool,
) -> None:
    """`are_apart` says whether the code may presume that no written argument overlaps another."""
    for unit in kernel.units:
        if not (updates := list(ir.operations(unit.body, ops.IS_EXCLUSIVE))):
            continue
        choices: dict[ir.Value, ir.Value] = dict.fromkeys(updates, FALSE)
        if unit is kernel:
            writes = Writes(kernel, updates)
            prover = Prover(writes, words, premises)
            for update in filter(writes.is_reached, updates):
                assumes_no_alias = update.args[0].type is ir.GLOBAL and len(written) > 1
                if (are_apart or not assumes_no_alias) and prover.is_exclusive(update):
                    choices[update] = TRUE
                    kernel.assumes_no_alias |= assumes_no_alias
        is_contended = FALSE in choices.values()
        simplify(unit, choices)
        remove_dead_code(unit)
        if is_contended:
            kernel.assumes_no_alias |= combine_updates(unit, are_apart)
