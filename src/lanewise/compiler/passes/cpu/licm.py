"""Moves pure operations ahead of the loops in which they don't change.

    loop                            ok = below x 16
      ok = below x 16       ->      loop
      check ok                        check ok

Nothing leaves a branch, where it may be rare, or a region.
"""

from __future__ import annotations

from lanewise.compiler import ir
from lanewise.compiler.ir import Body, Op, Statement


def hoist_invariants(kernel: ir.Kernel) -> None:
    _hoist(kernel.body, None, set())


def _hoist(body: Body, ahead: Body | None, changing: set[Statement]) -> None:
    """`ahead` is the place before the loop that `body` is in, and `changing` what stays in that."""
    out: Body = []
    for statement in body:
        arrivals: Body = []
        for inner in statement.bodies:
            if isinstance(statement, ir.Loop):
                _hoist(inner, arrivals, set())
            else:
                _hoist(inner, ahead if isinstance(statement, ir.Block) else None, changing)
        for each in (*arrivals, statement):
            is_fixed = isinstance(each, Op) and each.code.is_pure and changing.isdisjoint(each.args)
            if ahead is not None and is_fixed:
                ahead.append(each)
            else:
                changing.add(each)
                out.append(each)
    body[:] = out
