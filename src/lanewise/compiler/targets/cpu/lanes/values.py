"""Maps the IR's values to their LLVM form: an `Affine`, a vector, or both."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from lanewise.compiler import ir
from lanewise.compiler.ir import ops
from lanewise.compiler.targets.cpu.lanes.affine import Affine, at, derive
from lanewise.compiler.targets.cpu.lanes.vectors import VectorWriter
from lanewise.compiler.targets.emitters.writer import TRUE, Operand

_MAX_DEFERRED = 24
"""The most operations whose vectors are deferred to the paths where an `Affine` is invalid."""


class Values:
    """`inputs` gives an input's `Affine`, if any, and its vector unless that is always valid."""

    def __init__(
        self, f: VectorWriter, inputs: Callable[[ir.Input], tuple[Affine | None, Operand | None]]
    ) -> None:
        self._f = f
        self._inputs = inputs
        self._affines: dict[ir.Value, Affine] = {}
        self._vectors: dict[ir.Value, Operand] = {}
        self._deferred: dict[ir.Value, int] = {}

    def define(self, op: ir.Op, result: Affine | Operand) -> None:
        """Record an operation's result. A scalar operand means a uniform value."""
        self._forget(op)
        if isinstance(result, Affine):
            self._affines[op] = result
        elif result.lanes:
            self._vectors[op] = result
        else:
            self._affines[op] = Affine(result)

    def _forget(self, op: ir.Op) -> None:
        """The fast path and unrolling emit an operation more than once."""
        for known in (self._affines, self._vectors, self._deferred):
            known.pop(op, None)

    def affine(self, value: ir.Value) -> Affine | None:
        if isinstance(value, ir.Const):
            return Affine(self._f.constant(value.type, value.value))
        return self._inputs(value)[0] if isinstance(value, ir.Input) else self._affines.get(value)

    def base(self, value: ir.Value) -> Operand:
        """Lane 0 of a value that is always affine."""
        affine = self.affine(value)
        assert affine and affine.valid == TRUE
        return affine.base

    def compute(self, op: ir.Op, assume: Callable[[Affine], Affine] | None) -> None:
        """Emit a pure operation. `assume` may speculate that the result's `Affine` is valid."""
        f = self._f
        self._forget(op)
        found = [affine for affine in map(self.affine, op.args) if affine]
        affine = derive(f, op, found) if len(found) == len(op.args) else None
        if affine:
            affine = self._affines[op] = assume(affine) if assume else affine
        if affine and affine.valid == TRUE:
            return
        weight = 1 + sum(self._deferred.get(arg, 0) for arg in op.args)
        if affine and weight <= _MAX_DEFERRED:
            self._deferred[op] = weight
        else:
            self._vectors[op] = self._operate(op, {})

    def scalar_or_vector(
        self, value: ir.Value, made: dict[ir.Value, Operand] | None = None
    ) -> Operand:
        """The value as a scalar if it is uniform, and else as a vector."""
        made = {} if made is None else made
        if known := self._vectors.get(value) or made.get(value):
            return known
        if isinstance(value, ir.Input) and (known := self._inputs(value)[1]):
            return known
        affine = self.affine(value)
        assert affine
        if affine.valid == TRUE:
            vector = affine.base if affine.is_uniform else self._expand(affine)
        else:
            assert isinstance(value, ir.Op)
            vector = self._operate(value, made)
        made[value] = vector
        return vector

    def vector(self, value: ir.Value) -> Operand:
        return self._f.broadcast(self.scalar_or_vector(value))

    def in_lane(self, value: ir.Value, lane: Operand) -> Operand:
        affine = self.affine(value)
        if affine and affine.valid == TRUE:
            return at(self._f, affine, lane)
        return self._f.extract(self.vector(value), lane)

    def mask(self, condition: ir.Value) -> Operand:
        """The mask of the lanes in which a condition is true, including inactive ones."""
        match condition:
            case ir.Op(code=ops.AND | ops.OR as code, args=(a, b)) if not self.affine(condition):
                # Combining masks avoids broadcasting a scalar test, as in `i < n and x < 4`.
                if self.affine(a) or self.affine(b):
                    return self._f.op(code, self._plain_mask(a), self._plain_mask(b))
        return self._plain_mask(condition)

    def _plain_mask(self, condition: ir.Value) -> Operand:
        f, affine = self._f, self.affine(condition)

        def by_lanes() -> Operand:
            return f.to_mask(self.vector(condition))

        if affine is None:
            return by_lanes()
        return f.if_else(affine.valid, lambda: f.to_mask(affine.base), by_lanes, likely=True)

    def _expand(self, affine: Affine) -> Operand:
        return at(self._f, affine, self._f.iota(ir.I64))

    def _operate(self, op: ir.Op, made: dict[ir.Value, Operand]) -> Operand:
        f, affine = self._f, self._affines.get(op)

        def by_lanes(known: dict[ir.Value, Operand]) -> Operand:
            args = [self.scalar_or_vector(arg, known) for arg in op.args]
            return f.broadcast(f.operation(op, args))

        by_constant = isinstance(op.args[-1], ir.Const) and op.type.bits < 64
        if op.code not in (ops.QUOT, ops.REM) or by_constant:
            return by_lanes(made)
        # There is no vector division, so this is a long run of scalar ones.
        divide = partial(f.outline, lambda: by_lanes(dict(made)))
        if not affine:
            return divide()
        return f.if_else(affine.valid, lambda: self._expand(affine), divide, likely=True)
