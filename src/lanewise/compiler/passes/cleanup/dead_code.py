"""Dead-code elimination, by mark and sweep: removes what no effect depends on."""

from __future__ import annotations

from collections import defaultdict

from lanewise.compiler import ir
from lanewise.compiler.ir import Body, Op, Statement, Variable, ops


def remove_dead_code(kernel: ir.Kernel) -> None:
    writers: defaultdict[Variable, list[Statement]] = defaultdict(list)
    pending: list[Statement] = []
    for statement in ir.walk(kernel.body):
        if statement.code.effect is ops.WRITES:
            pending.append(statement)
        elif statement.code.effect is ops.ASSIGNS:
            writers[statement.variable].append(statement)
    live = set(pending)
    while pending:
        statement = pending.pop()
        needed: list[Statement] = [arg for arg in statement.args if isinstance(arg, Op)]
        if statement.code.attribute == "variable":
            needed += writers.pop(statement.variable, ())
        for other in needed:
            if other not in live:
                live.add(other)
                pending.append(other)
    _sweep(kernel.body, live)


def _sweep(body: Body, live: set[Statement]) -> None:
    for statement in body:
        for inner in statement.bodies:
            _sweep(inner, live)
    body[:] = [s for s in body if s in live and (any(s.bodies) or isinstance(s, Op | ir.Loop))]
