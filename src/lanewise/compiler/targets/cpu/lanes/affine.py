"""Tracks integers that are affine in the lane's number, as most indices are.

An affine value needs no vector: its bounds check is a scalar test, and its load is one instruction.
Some operations, such as `wrap`, keep a value affine only in the usual case, so each `Affine` has a
run-time flag that says whether it is valid.
"""

from __future__ import annotations

from typing import NamedTuple

from lanewise.compiler import ir
from lanewise.compiler.ir import ops
from lanewise.compiler.passes.analysis.uniformity import LARGEST_STEP, Step, linear_step
from lanewise.compiler.targets.cpu.lanes.vectors import VectorWriter
from lanewise.compiler.targets.emitters.writer import TRUE, Operand

_UNIFORM = ops.VOTE, ops.SUBGROUP_BALLOT, ops.SUBGROUP_SUM, ops.SUBGROUP_MIN, ops.SUBGROUP_MAX


class Affine(NamedTuple):
    """If `valid`, lane `k` has `base + k * step`, modulo the width."""

    base: Operand
    step: int | Operand = 0
    valid: Operand = TRUE

    @property
    def is_uniform(self) -> bool:
        return self.step == 0 and self.valid == TRUE


def step_of(value: ir.Op | ir.Input, operands: list[Step]) -> Step:
    """The step between lanes of an impure operation, or of an input within one row."""
    if isinstance(value, ir.Input):
        is_along_row = value.code in (ops.INDEX, ops.LOCAL_ID) and value.axis == 0
        return int(is_along_row or value.code is ops.LANE)
    if value.code is ops.LOAD:
        return 0 if operands == [0, 0] and value.args[0].type is not ir.PRIVATE else None
    return 0 if value.code in _UNIFORM else None


def at(f: VectorWriter, affine: Affine, lanes: Operand) -> Operand:
    """The value in one lane, or in a vector of lanes."""
    if affine.step == 0:
        return f.splat(affine.base, lanes.lanes)
    return f.op(ops.ADD, affine.base, f.op(ops.MUL, f.cast(lanes, affine.base.type), affine.step))


def derive(f: VectorWriter, op: ir.Op, args: list[Affine]) -> Affine | None:
    """The affine form of a pure operation's result, from the affine forms of its operands."""
    if all(arg.is_uniform for arg in args):
        return Affine(f.operation(op, [arg.base for arg in args]))
    if any(value.type.kind == "f" for value in (op, *op.args)):
        return None
    found = _step(f, op, args)
    if found is None:
        return _conditional(f, op, args)
    return Affine(f.operation(op, [arg.base for arg in args]), found, _all_valid(f, args))


def _all_valid(f: VectorWriter, args: list[Affine], *more: Operand) -> Operand:
    return f.all(*[arg.valid for arg in args], *more)


def _step(f: VectorWriter, op: ir.Op, args: list[Affine]) -> int | Operand | None:
    """The result's step, if the result is affine whenever its operands are."""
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
        factor, affine = args if steps[0] == 0 else args[::-1]
        return factor.base if affine.step == 1 else f.op(ops.MUL, factor.base, affine.step)
    if op.code is ops.SELECT and steps[0] == 0:
        return steps[1] if steps[1] == steps[2] else f.select(args[0].base, *steps[1:])
    return None


def _conditional(f: VectorWriter, op: ir.Op, args: list[Affine]) -> Affine | None:
    """An affine form that is valid if the first and last lanes, and so all, take the same case."""
    if not all(isinstance(arg.step, int) for arg in args) or not op.args[0].type.is_integer:
        return None
    opcode, a, b = op.code, args[0], args[-1]
    if opcode in (ops.MIN, ops.MAX) and a.step == 0:
        a, b = b, a
    assert isinstance(a.step, int)
    span = (f.lanes - 1) * a.step
    if any(abs(arg.step) * f.lanes >> arg.base.type.bits for arg in args):  # type: ignore[arg-type]
        return None
    divides = opcode in (ops.QUOT, ops.REM) and op.type.kind == "u" and span > 0
    constant = op.args[-1].value if isinstance(op.args[-1], ir.Const) else 0
    if opcode in (ops.LT, ops.LE):
        ends = [_last(f, arg) for arg in args]
        base = f.op(opcode, a.base, b.base)
        alike = f.op(ops.EQ, base, f.op(opcode, *ends))
        return Affine(base, 0, _all_valid(f, args, _no_wrap(f, a), _no_wrap(f, b), alike))
    if opcode is ops.CAST:
        return Affine(f.cast(a.base, op.type), a.step, _all_valid(f, args, _no_wrap(f, a)))
    if len(args) != 2 or b.step != 0:
        return None
    if opcode is ops.WRAP:
        non_negative = f.op(ops.LE, 0, f.op(ops.OR, a.base, _last(f, a)))
        return Affine(a.base, a.step, _all_valid(f, args, non_negative))
    if opcode is ops.BELOW:
        inside = [f.op(opcode, end, b.base) for end in (a.base, _last(f, a))]
        no_wrap = TRUE if a.base.type.bits == 64 else _no_wrap(f, a)
        return Affine(TRUE, 0, _all_valid(f, args, no_wrap, *inside))
    if opcode in (ops.MIN, ops.MAX):
        kept = [f.op(ops.EQ, f.op(opcode, end, b.base), end) for end in (a.base, _last(f, a))]
        return Affine(a.base, a.step, _all_valid(f, args, _no_wrap(f, a), *kept))
    if divides:
        rest = f.op(ops.REM, a.base, b.base)
        fits = f.op(ops.LT, span, f.op(ops.SUB, b.base, rest))
        valid = _all_valid(f, args, _no_wrap(f, a), fits)
        if opcode is ops.REM:
            return Affine(rest, a.step, valid)
        return Affine(f.op(opcode, a.base, b.base), 0, valid)
    low = (1 << constant % op.type.bits) - 1 if opcode is ops.SHR else constant
    if opcode in (ops.SHR, ops.AND) and 0 < span <= low and low & (low + 1) == 0:
        fits = f.op(ops.LE, f.op(ops.AND, a.base, low), low - span)
        step = a.step if opcode is ops.AND else 0
        return Affine(f.op(opcode, a.base, b.base), step, _all_valid(f, args, fits))
    return None


def _last(f: VectorWriter, affine: Affine) -> Operand:
    assert isinstance(affine.step, int)
    return f.op(ops.ADD, affine.base, (f.lanes - 1) * affine.step) if affine.step else affine.base


def _no_wrap(f: VectorWriter, affine: Affine) -> Operand:
    """Whether the value reaches its last lane without wrapping around."""
    assert isinstance(affine.step, int)
    if not affine.step:
        return TRUE
    ends = affine.base, _last(f, affine)
    return f.op(ops.LT, *(ends if affine.step > 0 else ends[::-1]))
