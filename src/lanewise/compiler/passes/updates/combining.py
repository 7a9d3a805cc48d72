"""Gathers the atomic updates that a loop makes to one element, and applies them as it is left.

    for k 0 n 1                         total = 0
      atomic add out 0 (load x k)  ->   for k 0 n 1: total += load x k
                                        atomic add out 0 total

Nothing in the loop may read the array, or order memory. A check that fails leaves the loop too, so
the updates before it are kept.
"""

from __future__ import annotations

from collections import defaultdict
from functools import cache
from typing import NamedTuple

from lanewise.compiler import ir
from lanewise.compiler.ir import Op, Statement, Value, Variable, ops
from lanewise.compiler.ir.builder import FALSE, TRUE, Builder, integer, rewrite
from lanewise.compiler.ir.folding import constant
from lanewise.compiler.passes.analysis import loops

_ORDERING = ops.BARRIER, ops.FENCE, ops.PAUSE, ops.CALL
_MOST_COPIES = 256
"""Of updates, at all the ways out of one loop together."""


class _Pending(NamedTuple):
    total: Variable
    offset: Variable
    exists: Variable


def combine_updates(kernel: ir.Kernel, are_apart: bool) -> bool:
    """Says whether that relies on the arguments being apart."""
    chosen: defaultdict[Statement, list[Op]] = defaultdict(list)
    assumes_no_alias = False

    @cache
    def survey(loop: Statement) -> tuple[set[Value], list[Op], int] | None:
        if any(ir.operations([loop], *_ORDERING)):
            return None
        accesses = list(ir.operations([loop], *ops.ACCESSES))
        return loops.varying(loop, with_inner_loops=True), accesses, len(_ways_out(loop))

    for op, around in loops.with_loops(kernel.body):
        if (
            op.code is not ops.ATOMIC
            or not op.access.is_update
            or not isinstance(op.args[0], ir.Input)
        ):
            continue
        for loop in around:
            if not (found := survey(loop)):
                continue
            varying, accesses, ways_out = found
            if op.args[1] in varying or (len(chosen[loop]) + 1) * ways_out > _MOST_COPIES:
                continue
            others = [other for other in accesses if not _commutes(op, other)]
            has_arguments = any(leaf >= 0 for other in others for leaf in other.access.leaves)
            if (are_apart or not has_arguments) and not any(loops.may_alias(op, o) for o in others):
                chosen[loop].append(op)
                assumes_no_alias |= has_arguments
                break

    def gather(b: Builder, statement: Statement) -> None:
        if updates := chosen.get(statement):
            _gather(b, statement, updates)
        b.body.append(statement)

    rewrite(kernel.body, gather)
    return assumes_no_alias


def _commutes(update: Op, other: Op) -> bool:
    return other.type is update.type and other.access == update.access


def _ways_out(loop: Statement) -> set[Statement]:
    inside = set(ir.walk([loop]))
    return {op for op in inside if (block := ir.target_of(op)) and block not in inside}


def _gather(before: Builder, loop: Statement, updates: list[Op]) -> None:
    pending = {
        op: _Pending(*map(before.variable, (_neutral(op), integer(0), FALSE))) for op in updates
    }
    ways_out = _ways_out(loop)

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
        if op in ways_out and op.args:
            with b.when(b.invert(op.args[0])):
                apply(b)
        elif op in ways_out:
            apply(b)
        b.body.append(op)

    for body in loop.bodies:
        rewrite(body, defer)


def _neutral(update: Op) -> Value:
    if update.type.kind == "f":
        return constant(update.type, -0.0)
    return constant(update.type, -1 if update.access.operation is ops.AND else 0)
