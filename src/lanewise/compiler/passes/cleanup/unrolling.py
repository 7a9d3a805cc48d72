"""Full unrolling of short loops with a constant trip count, so that their indices fold.

    for k 0 2 1                     store p 0; store p 4
      store p (mul k 4)       ->    done
    else
      done

A private array whose indices are all constants can live in registers, so its loops may be longer.
"""

from __future__ import annotations

from collections.abc import Callable

from lanewise.compiler import ir
from lanewise.compiler.ir import ops
from lanewise.compiler.ir.builder import Builder, integer, rewrite
from lanewise.compiler.passes.cleanup.cloning import clone


def unroll(kernel: ir.Kernel, most: int, most_if_private: int) -> bool:
    """Unroll each loop that becomes at most so many statements. Says whether there was one."""
    return unroll_if(kernel, lambda loop: _is_short(kernel, loop, most, most_if_private))


def unroll_if(kernel: ir.Kernel, is_wanted: Callable[[ir.For], bool]) -> bool:
    """Inner loops come first, and only those with constant indices."""
    found = False

    def rule(b: Builder, loop: ir.Statement) -> None:
        nonlocal found
        if isinstance(loop, ir.For) and loop.indices is not None and is_wanted(loop):
            found = True
            for index in loop.indices:
                b.body += clone(loop.bodies[0], {loop.index: integer(index)})
            b.body += loop.bodies[1]
        else:
            b.body.append(loop)

    rewrite(kernel.body, rule)
    return found


def fits(loop: ir.For, most: int) -> bool:
    """Whether the loop, which has constant indices, unrolls to at most so many statements."""
    size = sum(1 for _ in ir.walk(loop.bodies[0]))
    return len((loop.indices or ())[: most + 1]) * (size + 1) <= most


def _is_short(kernel: ir.Kernel, loop: ir.For, most: int, most_if_private: int) -> bool:
    inside = list(ir.walk(loop.bodies[0]))
    pointers = {s.args[0] for s in inside if s.args and s.args[0].type is ir.PRIVATE}
    # The small arrays that are left by now are too large for registers.
    if any(
        p.code is not ops.PRIVATE or p.allocation.offset not in kernel.small_arrays
        for p in pointers
    ):
        most = most_if_private
    elif any(op.block not in inside for op in ir.operations(loop.bodies[0], ops.EXIT)):
        return False
    return fits(loop, most)
