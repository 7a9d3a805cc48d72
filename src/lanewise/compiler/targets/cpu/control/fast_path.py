"""The first of a region's two copies, which is for the usual case: all lanes on, and no failure.

Where that turns out to be wrong, the vector starts again in the second copy, which is for any case.
So the first needs no masks, reports or other ways to make an access, until it does something that
must not be done twice. From there on it is like the second.
"""

from __future__ import annotations

from lanewise.compiler import ir
from lanewise.compiler.ir import ops
from lanewise.compiler.targets.cpu.lanes.affine import Line
from lanewise.compiler.targets.cpu.lanes.vectors import Vectors
from lanewise.compiler.targets.emitters.writer import TRUE, Operand

_STAKE = 64
"""The most operations on vectors that are staked on a line. One that doesn't hold is no failure,
and is usual in some kernels."""

_REPEATABLE = frozenset({ops.EXIT, ops.CHECK})


class Attempt:
    def __init__(self, f: Vectors, restart: str) -> None:
        self._f = f
        self._restart = restart
        self._read: set[ir.Type] = set()
        self._spent = 0
        self.can_restart = True

    def require(self, condition: Operand) -> None:
        assert self.can_restart
        if condition != TRUE:
            self._f.jump_unless(condition, self._restart, likely=True)

    def presume(self, line: Line) -> Line:
        """Make a line sure to hold, while little would be lost by starting again."""
        if not self.can_restart or self._spent > _STAKE:
            return line
        self.require(line.holds)
        return line._replace(holds=TRUE)

    def spend(self, op: ir.Op) -> None:
        """Count an operation that was done on vectors."""
        self._spent += op.code.cost

    def meet(self, op: ir.Op) -> None:
        """Call this before each operation."""
        if op.code is ops.LOAD:
            self._read.add(op.args[0].type)
        elif op.code.effect is ops.WRITES and op.code not in _REPEATABLE:
            self.can_restart &= op.code is ops.STORE and self._repeats(op.args[0].type)

    def enter(self, loop: ir.Loop) -> None:
        """In a loop, each operation may come before any other."""
        self._spent = _STAKE + 1
        inside = [op for op in ir.walk([loop]) if isinstance(op, ir.Op)]
        for op in sorted(inside, key=lambda op: op.code is not ops.LOAD):
            self.meet(op)

    def _repeats(self, space: ir.Type) -> bool:
        """Whether a second run would make the same stores there, with nobody to see the first."""
        return space is not ir.GLOBAL and space not in self._read and not self._f.fast_math
