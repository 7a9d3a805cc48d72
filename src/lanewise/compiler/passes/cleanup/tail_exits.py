"""Turns the early exits near a block's end into branches, which can then become selects.

block                           if c
  if c: set v a; exit     ->      set v a
  set v b; exit                 else
                                  set v b
"""

from __future__ import annotations

from collections import Counter

from lanewise.compiler import ir
from lanewise.compiler.ir import Body, Op, ops

_DEEPEST = 8
"""How many branches it may put one inside another."""


def remove_tail_exits(kernel: ir.Kernel) -> None:
    _visit(kernel.body, Counter(op.block for op in ir.operations(kernel.body, ops.EXIT)))


def _visit(body: Body, exits: Counter[ir.Block]) -> None:
    out: Body = []
    for statement in body:
        for inner in statement.bodies:
            _visit(inner, exits)
        if isinstance(statement, ir.Block) and exits[statement]:
            exits[statement] -= _untail(statement.bodies[0], statement, _DEEPEST)
            if not exits[statement]:
                out += statement.bodies[0]
                continue
        out.append(statement)
    body[:] = out


def _untail(body: Body, block: ir.Block, depth: int) -> int:
    """`body` ends where the block does. Returns the number of exits that it has lost."""
    for place, branch in enumerate(body if depth else ()):
        if isinstance(branch, ir.If):
            leaving = [_ends_in_exit(side, block) for side in branch.bodies]
            if any(leaving) and not all(leaving):
                branch.bodies[leaving[0]].extend(body[place + 1 :])
                del body[place + 1 :]
                break
    if _ends_in_exit(body, block):
        body.pop()
        return 1 + _untail(body, block, 0)
    if body and isinstance(body[-1], ir.If):
        return sum(_untail(side, block, max(depth - 1, 0)) for side in body[-1].bodies)
    return 0


def _ends_in_exit(body: Body, block: ir.Block) -> bool:
    return bool(body) and isinstance(body[-1], Op) and ir.target_of(body[-1]) is block
