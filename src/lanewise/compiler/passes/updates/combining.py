"""Scalar promotion of atomics: a loop accumulates its updates of one element in a register.

    for k 0 n 1                         total = 0
      atomic add out 0 (load x k)  ->   for k 0 n 1: total += load x k
                                        atomic add out 0 total

Nothing in the loop may read the array, or order memory. The total is applied at each exit, a failed
check too, so the updates before a failure are kept.
"""

from __future__ import annotations

from collections import defaultdict
from functools import cache

from lanewise.compiler import ir
from lanewise.compiler.ir import Op, Statement, Value, ops
from lanewise.compiler.ir.builder import FALSE, TRUE, Builder, integer, rewrite
from lanewise.compiler.ir.folding import constant
from lanewise.compiler.passes.analysis import loops

_ORDERING = ops.BARRIER, ops.FENCE, ops.PAUSE, ops.CALL
_MOST_COPIES = 256
"""The most copies of updates, at all the exits of one loop together."""


def combine_updates(kernel: ir.Kernel, no_alias: bool) -> bool:
    """Says whether the result relies on no written argument overlapping another."""
    chosen: defaultdict[Statement, list[Op]] = defaultdict(list)
    assumes_no_alias = False

    @cache
    def summary(loop: Statement) -> tuple[set[Value], list[Op], int] | None:
        if any(ir.operations([loop], *_ORDERING)):
            return None
        accesses = list(ir.operations([loop], *ops.ACCESSES))
        return loops.varying(loop, with_inner_loops=True), accesses, len(_exits(loop))

    for op, around in loops.with_loops(kernel.body):
        is_update = op.code is ops.ATOMIC and op.access.is_update
        if not is_update or not isinstance(op.args[0], ir.Input):
            continue
        for loop in around:
            if not (found := summary(loop)):
                continue
            varying, accesses, exits = found
            if op.args[1] in varying or (len(chosen[loop]) + 1) * exits > _MOST_COPIES:
                continue
            # Updates of the same kind commute with this one.
            others = [x for x in accesses if x.type is not op.type or x.access != op.access]
            has_arguments = any(leaf >= 0 for other in others for leaf in other.access.leaves)
            if (no_alias or not has_arguments) and not any(loops.may_alias(op, o) for o in others):
                chosen[loop].append(op)
                assumes_no_alias |= has_arguments
                break

    def rule(b: Builder, statement: Statement) -> None:
        if updates := chosen.get(statement):
            _promote(b, statement, updates)
        b.body.append(statement)

    rewrite(kernel.body, rule)
    return assumes_no_alias


def _exits(loop: Statement) -> set[Statement]:
    inside = set(ir.walk([loop]))
    return {op for op in inside if (block := ir.target_of(op)) and block not in inside}


def _promote(before: Builder, loop: Statement, updates: list[Op]) -> None:
    # For each update: its total so far, its offset, and whether it has run at all.
    pending = {op: [*map(before.variable, (_neutral(op), integer(0), FALSE))] for op in updates}
    exits = _exits(loop)

    def apply(b: Builder) -> None:
        for op, (total, offset, exists) in pending.items():
            with b.when(b.get(exists)):
                b.op(ops.ATOMIC, op.type, op.args[0], b.get(offset), b.get(total), attr=op.attr)

    def defer(b: Builder, op: Statement) -> None:
        if isinstance(op, Op) and op in pending:
            total, offset, exists = pending[op]
            assert op.access.operation
            b.set(total, b.binary(op.access.operation, b.get(total), op.args[2]))
            b.set(offset, op.args[1])
            b.set(exists, TRUE)
            return
        if op in exits and op.args:
            with b.when(b.invert(op.args[0])):
                apply(b)
        elif op in exits:
            apply(b)
        b.body.append(op)

    for body in loop.bodies:
        rewrite(body, defer)


def _neutral(update: Op) -> Value:
    if update.type.kind == "f":
        return constant(update.type, -0.0)
    return constant(update.type, -1 if update.access.operation is ops.AND else 0)
