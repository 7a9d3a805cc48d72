"""Live-range shortening: sinks `get`s and hoists `set`s, so that fewer values cross a barrier.

    loop                                    loop
      a = get v; barrier          ->          barrier
      b = add a x; barrier                    a = get v; b = add a x; set v b
      set v b                                 barrier

On the CPU each value that crosses one is spilled and reloaded, for each work-item.
"""

from __future__ import annotations

from lanewise.compiler import ir
from lanewise.compiler.ir import Body, ops


def shorten_live_ranges(kernel: ir.Kernel) -> None:
    _visit(kernel.body)


def _visit(body: Body) -> bool:
    """Says whether the body has a barrier."""
    inside = [_visit(inner) for statement in body for inner in statement.bodies]
    if not any(inside) and not any(statement.code is ops.BARRIER for statement in body):
        return False
    _sink_gets(body)
    _hoist_sets(body)
    return True


def _sink_gets(body: Body) -> None:
    """Sink each `get` to where its value is used, or its variable changes."""
    out: Body = []
    pending: dict[ir.Variable, Body] = {}
    for statement in body:
        if statement.code is ops.GET:
            pending.setdefault(statement.variable, []).append(statement)
            continue
        for inner in ir.walk([statement]):
            for op in (inner, *inner.args):
                if op.code in (ops.GET, ops.SET, ops.DEFINE):
                    out += pending.pop(op.variable, ())
        out.append(statement)
    body[:] = out


def _hoist_sets(body: Body) -> None:
    """If only `set`s follow the last barrier, they needn't have a region of their own."""
    position = len(body) - 1
    while position >= 0 and body[position].code is ops.SET:
        position -= 1
    if position >= 0 and body[position].code is ops.BARRIER:
        body.append(body.pop(position))
