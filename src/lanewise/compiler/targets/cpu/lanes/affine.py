"""Follows integers that lie on a straight line across the lanes, as indices mostly do.

Such a value needs no vector: its bounds check is a scalar test, and its load is one instruction.
Operations like `wrap` keep a line only in the usual case, so a line has a flag that says if it
holds.
"""

from __future__ import annotations

from typing import NamedTuple

from lanewise.compiler import ir
from lanewise.compiler.ir import ops
from lanewise.compiler.passes.analysis.uniformity import LARGEST_STEP, linear_step
from lanewise.compiler.targets.cpu.lanes.vectors import Vectors
from lanewise.compiler.targets.emitters.writer import TRUE, Operand


class Line(NamedTuple):
    """If `holds`, lane `k` has `first + k * step`, modulo the width."""

    first: Operand
    step: int | Operand = 0
    holds: Operand = TRUE

    @property
    def is_uniform(self) -> bool:
        return self.step == 0 and self.holds == TRUE


def step_of_input(value: ir.Input) -> int:
    """While a vector stays within one row."""
    is_along_row = value.code in (ops.INDEX, ops.LOCAL_ID) and value.axis == 0
    return int(is_along_row or value.code is ops.LANE)


def at(f: Vectors, line: Line, lanes: Operand) -> Operand:
    """The line's value in one lane, or in a vector of them."""
    if line.step == 0:
        return f.splat(line.first, lanes.lanes)
    return f.op(ops.ADD, line.first, f.op(ops.MUL, f.cast(lanes, line.first.type), line.step))


def derive(f: Vectors, op: ir.Op, args: list[Line]) -> Line | None:
    """The line of a pure operation's result, from those of its operands."""
    if all(arg.is_uniform for arg in args):
        return Line(f.operation(op, [arg.first for arg in args]))
    if any(value.type.kind == "f" for value in (op, *op.args)):
        return None
    found = _step(f, op, args)
    if found is None:
        return _usually(f, op, args)
    return Line(f.operation(op, [arg.first for arg in args]), found, _all_hold(f, args))


def _all_hold(f: Vectors, args: list[Line], *more: Operand) -> Operand:
    return f.all(*[arg.holds for arg in args], *more)


def _step(f: Vectors, op: ir.Op, args: list[Line]) -> int | Operand | None:
    """The result's step, if it is on a line wherever its operands are."""
    steps = [arg.step for arg in args]
    known = [step for step in steps if isinstance(step, int)]
    if len(known) == len(steps):
        step = linear_step(op, known) if any(known) else 0
        if step is not None:
            return step if abs(step) < min(LARGEST_STEP, 1 << op.type.bits - 1) else None
    if op.type is not ir.I64:
        return None
    if op.code in (ops.ADD, ops.SUB):
        return steps[0] if steps[1] == 0 else f.op(op.code, *steps)
    if op.code is ops.MUL and 0 in steps:
        factor, line = args if steps[0] == 0 else args[::-1]
        return factor.first if line.step == 1 else f.op(ops.MUL, factor.first, line.step)
    if op.code is ops.SELECT and steps[0] == 0:
        return steps[1] if steps[1] == steps[2] else f.select(args[0].first, *steps[1:])
    return None


def _usually(f: Vectors, op: ir.Op, args: list[Line]) -> Line | None:
    """A line that holds if the first lane and the last fare alike, so that all between do."""
    if not all(isinstance(arg.step, int) for arg in args) or not op.args[0].type.is_integer:
        return None
    opcode, a, b = op.code, args[0], args[-1]
    if opcode in (ops.MIN, ops.MAX) and a.step == 0:
        a, b = b, a
    assert isinstance(a.step, int)
    span = (f.lanes - 1) * a.step
    if any(abs(arg.step) * f.lanes >> arg.first.type.bits for arg in args):  # type: ignore[arg-type]
        return None
    divides = opcode in (ops.QUOT, ops.REM) and op.type.kind == "u" and span > 0
    constant = op.args[-1].value if isinstance(op.args[-1], ir.Const) else 0
    if opcode in (ops.LT, ops.LE):
        ends = [_last(f, arg) for arg in args]
        first = f.op(opcode, a.first, b.first)
        alike = f.op(ops.EQ, first, f.op(opcode, *ends))
        return Line(first, 0, _all_hold(f, args, _straight(f, a), _straight(f, b), alike))
    if opcode is ops.CAST:
        return Line(f.cast(a.first, op.type), a.step, _all_hold(f, args, _straight(f, a)))
    if len(args) != 2 or b.step != 0:
        return None
    if opcode is ops.WRAP:
        natural = f.op(ops.LE, 0, f.op(ops.OR, a.first, _last(f, a)))
        return Line(a.first, a.step, _all_hold(f, args, natural))
    if opcode is ops.BELOW:
        inside = [f.op(opcode, end, b.first) for end in (a.first, _last(f, a))]
        straight = TRUE if a.first.type.bits == 64 else _straight(f, a)
        return Line(TRUE, 0, _all_hold(f, args, straight, *inside))
    if opcode in (ops.MIN, ops.MAX):
        kept = [f.op(ops.EQ, f.op(opcode, end, b.first), end) for end in (a.first, _last(f, a))]
        return Line(a.first, a.step, _all_hold(f, args, _straight(f, a), *kept))
    if divides:
        rest = f.op(ops.REM, a.first, b.first)
        fits = f.op(ops.LT, span, f.op(ops.SUB, b.first, rest))
        holds = _all_hold(f, args, _straight(f, a), fits)
        if opcode is ops.REM:
            return Line(rest, a.step, holds)
        return Line(f.op(opcode, a.first, b.first), 0, holds)
    low = (1 << constant % op.type.bits) - 1 if opcode is ops.SHR else constant
    if opcode in (ops.SHR, ops.AND) and 0 < span <= low and low & (low + 1) == 0:
        fits = f.op(ops.LE, f.op(ops.AND, a.first, low), low - span)
        step = a.step if opcode is ops.AND else 0
        return Line(f.op(opcode, a.first, b.first), step, _all_hold(f, args, fits))
    return None


def _last(f: Vectors, line: Line) -> Operand:
    assert isinstance(line.step, int)
    return f.op(ops.ADD, line.first, (f.lanes - 1) * line.step) if line.step else line.first


def _straight(f: Vectors, line: Line) -> Operand:
    """Whether the line gets to its last lane without wrapping around."""
    assert isinstance(line.step, int)
    if not line.step:
        return TRUE
    ends = line.first, _last(f, line)
    return f.op(ops.LT, *(ends if line.step > 0 else ends[::-1]))
