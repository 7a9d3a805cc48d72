"""The speculative fast path: a copy of a region that assumes a full mask and no failure.

If an assumption turns out wrong, the vector restarts in the region's general copy. So the fast path
needs no masks, failure reports or fallback accesses, up to its first side effect that can't be
repeated. After that, it is emitted like the general copy.
"""

from __future__ import annotations

from lanewise.compiler import ir
from lanewise.compiler.ir import ops
from lanewise.compiler.targets.cpu.lanes.affine import Affine
from lanewise.compiler.targets.cpu.lanes.vectors import VectorWriter
from lanewise.compiler.targets.emitters.writer import TRUE, Operand

_MAX_WASTED_COST = 64
"""The most vector work that a restart for an invalid `Affine` may waste. Such a restart is no
failure, and is common in some kernels."""

_REPEATABLE = frozenset({ops.EXIT, ops.CHECK, ops.RETURN_IF_CANCELLED})


class FastPath:
    def __init__(self, f: VectorWriter, restart: str) -> None:
        self._f = f
        self._restart = restart
        self._read: set[ir.Type] = set()
        self._cost = 0
        self.can_restart = True

    def require(self, condition: Operand) -> None:
        assert self.can_restart
        if condition != TRUE:
            self._f.jump_unless(condition, self._restart, likely=True)

    def assume(self, affine: Affine) -> Affine:
        """Speculate that an affine value is valid, while a restart would waste little."""
        if not self.can_restart or self._cost > _MAX_WASTED_COST:
            return affine
        self.require(affine.valid)
        return affine._replace(valid=TRUE)

    def add_cost(self, op: ir.Op) -> None:
        """Count an operation that was emitted on vectors."""
        self._cost += op.code.cost

    def before_operation(self, op: ir.Op) -> None:
        """Call this before emitting each operation, to learn whether a restart is still safe."""
        if op.code is ops.LOAD:
            self._read.add(op.args[0].type)
        elif op.code.effect is ops.WRITES and op.code not in _REPEATABLE:
            self.can_restart &= op.code is ops.STORE and self._repeats(op.args[0].type)

    def before_loop(self, loop: ir.Loop) -> None:
        """Call this before a loop, in which any operation may precede any other."""
        self._cost = _MAX_WASTED_COST + 1
        inside = [op for op in ir.walk([loop]) if isinstance(op, ir.Op)]
        for op in sorted(inside, key=lambda op: op.code is not ops.LOAD):
            self.before_operation(op)

    def _repeats(self, space: ir.Type) -> bool:
        """Whether a restart would repeat the same stores in that address space, unobserved."""
        return space is not ir.GLOBAL and space not in self._read and not self._f.fast_math
