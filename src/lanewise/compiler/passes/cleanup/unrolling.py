"""Unrolls short loops of known length, so that their indices become constants.

    for k 0 2 1                     store own 0; store own 4
      store own (k * 4)       ->    done
    else
      done

A private array whose indices are all constants can live in registers, so its loops may be longer.
"""

from __future__ import annotations

from lanewise.compiler import ir
from lanewise.compiler.ir import Body, ops
from lanewise.compiler.ir.builder import integer
from lanewise.compiler.passes.cleanup.cloning import clone


def unroll(kernel: ir.Kernel, most: int, most_if_private: int) -> bool:
    """Unroll each loop that becomes at most so many statements. Says whether there was one."""
    found = False

    def visit(body: Body) -> None:
        nonlocal found
        out: Body = []
        for statement in body:
            for inner in statement.bodies:
                visit(inner)
            if isinstance(statement, ir.For) and _is_short(statement, most, most_if_private):
                found = True
                for index in statement.indices or ():
                    out += clone(statement.bodies[0], {statement.index: integer(index)})
                out += statement.bodies[1]
            else:
                out.append(statement)
        body[:] = out

    visit(kernel.body)
    return found


def _is_short(loop: ir.For, most: int, most_if_private: int) -> bool:
    if loop.indices is None:
        return False
    inside = list(ir.walk(loop.bodies[0]))
    if any(s.args and s.args[0].type is ir.PRIVATE for s in inside):
        most = most_if_private
    elif any(op.block not in inside for op in ir.operations(loop.bodies[0], ops.EXIT)):
        return False
    return len(loop.indices[: most + 1]) * (len(inside) + 1) <= most
