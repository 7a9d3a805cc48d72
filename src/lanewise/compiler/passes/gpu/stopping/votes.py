"""Lets no work-item reach a collective after one that it works with has stopped on its own.

What the stopped one left in shared memory, or would have given to a shuffle, is garbage. Used as an
index with no check, it would be a wild access. So the next barrier becomes a vote that stops the
group, and a vote that stops the subgroup goes before the next subgroup operation.
"""

from __future__ import annotations

from lanewise.compiler import ir
from lanewise.compiler.ir import Body, ops
from lanewise.compiler.passes.gpu.stopping.builder import StopBuilder

_NOBODY, _GROUP, _SUBGROUP = range(3)
"""Who may not have heard of a work-item's stop: nobody, other subgroups, or its own too."""


def insert_votes(b: StopBuilder) -> None:
    _body(b, b.unit.body, _NOBODY)


def _body(b: StopBuilder, body: Body, unaware: int) -> None:
    with b.inside([]) as out:
        for statement in body:
            inside = list(ir.walk([statement]))
            codes = {each.code for each in inside}
            if unaware and ops.BARRIER in codes:
                b.vote_in_group()
                unaware = _NOBODY
                if statement.code is ops.BARRIER:
                    continue
            elif unaware == _SUBGROUP and not codes.isdisjoint(ops.SUBGROUP):
                b.vote_in_subgroup()
                unaware = _GROUP if ops.BARRIER in b.collectives else _NOBODY
            if any(map(ir.is_stop, inside)):
                if not codes.isdisjoint(ops.COLLECTIVES):
                    for inner in statement.bodies:
                        _body(b, inner, _SUBGROUP if statement.code is ops.LOOP else unaware)
                unaware = _SUBGROUP
            out.append(statement)
    body[:] = out
