"""Moves reads and writes of variables, so that fewer values cross a barrier.

    loop                                    loop
      a = get v; barrier          ->          barrier
      b = add a x; barrier                    a = get v; b = add a x; set v b
      set v b                                 barrier

On the CPU each value that crosses one is copied out and in again, for each work-item.
"""

from __future__ import annotations

from lanewise.compiler import ir
from lanewise.compiler.ir import Body, Statement, ops
from lanewise.compiler.ir.ops import Opcode


def shorten_live_ranges(kernel: ir.Kernel) -> None:
    _visit(kernel.body)


def _visit(body: Body) -> bool:
    """Says whether the body has a barrier."""
    inside = [_visit(inner) for statement in body for inner in statement.bodies]
    if not any(inside) and not any(_is(statement, ops.BARRIER) for statement in body):
        return False
    _read_late(body)
    _write_early(body)
    return True


def _is(statement: Statement, *codes: Opcode) -> bool:
    return statement.code in codes


def _read_late(body: Body) -> None:
    """Put each `get` off until its value is used, or its variable changes."""
    out: Body = []
    waiting: dict[ir.Variable, Body] = {}
    for statement in body:
        if statement.code is ops.GET:
            waiting.setdefault(statement.variable, []).append(statement)
            continue
        for inner in ir.walk([statement]):
            for op in (inner, *inner.args):
                if op.code in (ops.GET, ops.SET, ops.DEFINE):
                    out += waiting.pop(op.variable, ())
        out.append(statement)
    body[:] = out


def _write_early(body: Body) -> None:
    """If only `set`s follow the last barrier, they needn't have a region of their own."""
    place = len(body) - 1
    while place >= 0 and _is(body[place], ops.SET):
        place -= 1
    if place >= 0 and _is(body[place], ops.BARRIER):
        body.append(body.pop(place))
