"""Structurises early exits: those near a block's end become branches, for if-conversion.

    block                           if c
      if c: set v a; exit     ->      set v a
      set v b; exit                 else
                                      set v b

An inlined helper's `return`s are such exits.
"""

from __future__ import annotations

from collections import Counter

from lanewise.compiler import ir
from lanewise.compiler.ir import Body, ops
from lanewise.compiler.ir.builder import Builder, rewrite

_DEEPEST = 8
"""How deep the new branches may nest."""


def remove_tail_exits(kernel: ir.Kernel) -> None:
    exits = Counter[ir.Statement](op.block for op in ir.operations(kernel.body, ops.EXIT))

    def rule(b: Builder, block: ir.Statement) -> None:
        if block in exits and exits[block] == _remove_exits(block.bodies[0], block, _DEEPEST):
            b.body += block.bodies[0]
        else:
            b.body.append(block)

    rewrite(kernel.body, rule)


def _remove_exits(body: Body, block: ir.Statement, depth: int) -> int:
    """`body` ends where the block does. Returns the number of exits removed."""
    for position, branch in enumerate(body if depth else ()):
        if isinstance(branch, ir.If):
            leaving = [_ends_in_exit(side, block) for side in branch.bodies]
            if any(leaving) and not all(leaving):
                branch.bodies[leaving[0]].extend(body[position + 1 :])
                del body[position + 1 :]
                break
    if _ends_in_exit(body, block):
        body.pop()
        return 1 + _remove_exits(body, block, 0)
    if body and isinstance(body[-1], ir.If):
        return sum(_remove_exits(side, block, max(depth - 1, 0)) for side in body[-1].bodies)
    return 0


def _ends_in_exit(body: Body, block: ir.Statement) -> bool:
    return bool(body) and ir.target_of(body[-1]) is block
