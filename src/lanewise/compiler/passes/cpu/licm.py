"""Loop-invariant code motion, of pure operations.

    loop                            ok = below x 16
      ok = below x 16       ->      loop
      check ok                        check ok

Nothing leaves a branch, where it may be rare, or a region.
"""

from __future__ import annotations

from lanewise.compiler import ir
from lanewise.compiler.ir import Body, Statement


def hoist_invariants(kernel: ir.Kernel) -> None:
    _hoist(kernel.body, None, set())


def _hoist(body: Body, preheader: Body | None, variant: set[Statement]) -> None:
    """`preheader` is that of the loop around `body`, and `variant` has what stays in the loop."""
    out: Body = []
    for statement in body:
        hoisted: Body = []
        for inner in statement.bodies:
            if isinstance(statement, ir.Loop):
                _hoist(inner, hoisted, set())
            else:
                _hoist(inner, preheader if isinstance(statement, ir.Block) else None, variant)
        for each in (*hoisted, statement):
            if preheader is not None and each.code.is_pure and variant.isdisjoint(each.args):
                preheader.append(each)
            else:
                variant.add(each)
                out.append(each)
    body[:] = out
