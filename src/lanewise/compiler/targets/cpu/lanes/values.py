"""How each of the IR's values is held: as a line, as a vector, or as both."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from lanewise.compiler import ir
from lanewise.compiler.ir import ops
from lanewise.compiler.targets.cpu.lanes import affine
from lanewise.compiler.targets.cpu.lanes.affine import Line
from lanewise.compiler.targets.cpu.lanes.vectors import Vectors
from lanewise.compiler.targets.emitters.writer import TRUE, Operand

_PUT_OFF = 24
"""The most operations whose vectors are put off until a line turns out not to hold."""


class Values:
    """`inputs` gives an input's line, if it has one, and its vector unless that is sure to hold."""

    def __init__(
        self, f: Vectors, inputs: Callable[[ir.Input], tuple[Line | None, Operand | None]]
    ) -> None:
        self._f = f
        self._inputs = inputs
        self._lines: dict[ir.Value, Line] = {}
        self._vectors: dict[ir.Value, Operand] = {}
        self._put_off: dict[ir.Value, int] = {}

    def hold(self, op: ir.Op, held: Line | Operand) -> None:
        """A scalar operand is uniform."""
        self._forget(op)
        if isinstance(held, Line):
            self._lines[op] = held
        elif held.lanes:
            self._vectors[op] = held
        else:
            self._lines[op] = Line(held)

    def _forget(self, op: ir.Op) -> None:
        """Code may be emitted more than once."""
        for known in (self._lines, self._vectors, self._put_off):
            known.pop(op, None)

    def line(self, value: ir.Value) -> Line | None:
        if isinstance(value, ir.Const):
            return Line(self._f.constant(value.type, value.value))
        return self._inputs(value)[0] if isinstance(value, ir.Input) else self._lines.get(value)

    def first(self, value: ir.Value) -> Operand:
        """Lane 0 of a value whose line is sure to hold."""
        line = self.line(value)
        assert line and line.holds == TRUE
        return line.first

    def compute(self, op: ir.Op, presume: Callable[[Line], Line] | None) -> None:
        """Emit a pure operation. `presume` may make its line sure to hold."""
        f = self._f
        self._forget(op)
        found = [line for line in map(self.line, op.args) if line]
        line = affine.derive(f, op, found) if len(found) == len(op.args) else None
        if line:
            line = self._lines[op] = presume(line) if presume else line
        if line and line.holds == TRUE:
            return
        weight = 1 + sum(self._put_off.get(arg, 0) for arg in op.args)
        if line and weight <= _PUT_OFF:
            self._put_off[op] = weight
        else:
            self._vectors[op] = self._operate(op, {})

    def narrowest(self, value: ir.Value, made: dict[ir.Value, Operand] | None = None) -> Operand:
        """The value as a scalar if it is uniform, and else as a vector."""
        made = {} if made is None else made
        if known := self._vectors.get(value) or made.get(value):
            return known
        if isinstance(value, ir.Input) and (known := self._inputs(value)[1]):
            return known
        line = self.line(value)
        assert line
        if line.holds == TRUE:
            vector = line.first if line.is_uniform else self._spread(line)
        else:
            assert isinstance(value, ir.Op)
            vector = self._operate(value, made)
        made[value] = vector
        return vector

    def vector(self, value: ir.Value) -> Operand:
        return self._f.wide(self.narrowest(value))

    def in_lane(self, value: ir.Value, lane: Operand) -> Operand:
        line = self.line(value)
        if line and line.holds == TRUE:
            return affine.at(self._f, line, lane)
        return self._f.extract(self.vector(value), lane)

    def mask(self, condition: ir.Value) -> Operand:
        """The lanes in which a condition holds, idle ones among them."""
        match condition:
            case ir.Op(code=ops.AND | ops.OR as name, args=(a, b)) if not self.line(condition):
                # Joining masks spares spreading a scalar test, as in `turns < most and x < 4`.
                if self.line(a) or self.line(b):
                    return self._f.op(name, self._plain_mask(a), self._plain_mask(b))
        return self._plain_mask(condition)

    def _plain_mask(self, condition: ir.Value) -> Operand:
        f, line = self._f, self.line(condition)

        def by_lanes() -> Operand:
            return f.packed(self.vector(condition))

        if line is None:
            return by_lanes()
        return f.either(line.holds, lambda: f.packed(line.first), by_lanes, likely=True)

    def _spread(self, line: Line) -> Operand:
        return affine.at(self._f, line, self._f.iota(ir.I64))

    def _operate(self, op: ir.Op, made: dict[ir.Value, Operand]) -> Operand:
        f, line = self._f, self._lines.get(op)

        def by_lanes(known: dict[ir.Value, Operand]) -> Operand:
            return f.wide(f.operation(op, [self.narrowest(arg, known) for arg in op.args]))

        by_constant = isinstance(op.args[-1], ir.Const) and op.type.bits < 64
        if op.code not in (ops.QUOT, ops.REM) or by_constant:
            return by_lanes(made)
        # There is no vector division, so this is a long run of scalar ones.
        divide = partial(f.aside, lambda: by_lanes(dict(made)))
        return f.either(line.holds, lambda: self._spread(line), divide, True) if line else divide()
