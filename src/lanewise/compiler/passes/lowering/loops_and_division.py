"""Expands the operations that no target has: `for`, Python's division, and overflow tests.

    for i a b 1                     declare v; set v a
      body                          loop
    else                      ->      i = get v
      done                            if not (lt i b): done
                                      body; set v (add i 1)

A target adds expansions of its own, for what it alone lacks.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping

from lanewise.compiler import ir
from lanewise.compiler.ir import F32, I64, U64, Const, Op, Value, ops
from lanewise.compiler.ir.builder import Builder, rewrite
from lanewise.compiler.ir.ops import Opcode

Expansion = Callable[[Builder, Op], Value]


def lower(kernel: ir.Kernel, expansions: Mapping[Opcode, Expansion]) -> None:
    """`expansions` has the target's own rules."""
    rules = {**EXPANSIONS, **expansions}

    def rule(b: Builder, statement: ir.Statement) -> Value | None:
        if isinstance(statement, Op) and statement.code in rules:
            return rules[statement.code](b, statement)
        if isinstance(statement, ir.For):
            _loop(b, statement)
        else:
            b.body.append(statement)
        return None

    rewrite(kernel.body, rule)


def _loop(b: Builder, loop: ir.For) -> None:
    (start, stop, step), (body, done), index = loop.args, loop.bodies, loop.index
    up = Const(ir.BOOL, loop.direction > 0) if loop.direction else b.lt(0, step)

    def before_stop(value: Value) -> Value:
        return b.select(up, b.lt(value, stop), b.lt(stop, value))

    counter = b.variable(start)
    more = b.variable(before_stop(start)) if loop.may_overflow else None
    index.code, index.attr = ops.GET, counter
    with b.inside([index]) as inner:
        inner.append(ir.If(b.invert(b.get(more) if more else before_stop(index)), done, []))
        inner += body
        if not (body and ir.jumps(body[-1])):
            b.set(counter, b.add(index, step))
            if more:
                left = b.select(up, b.sub(stop, index), b.sub(index, stop))
                stride = b.select(up, step, b.unary(ops.NEG, step))
                b.set(more, b.lt(b.cast(stride, U64), b.cast(left, U64)))
    b.body.append(lowered := ir.Loop(inner, loop.indices))
    lowered.is_cold, lowered.is_critical = loop.is_cold, loop.is_critical
    if not more:
        lowered.direction, lowered.is_non_negative = loop.direction, loop.is_non_negative
    lowered.most_trips = loop.most_left or loop.most_trips


def _divide(b: Builder, op: Op) -> Value:
    x, y = op.args
    floors = op.code is ops.FLOORDIV
    if isinstance(y, Const) and y.value > 0 and y.value & (y.value - 1) == 0:
        return b.shr(x, y.value.bit_length() - 1) if floors else b.and_(x, y.value - 1)
    # The hardware traps on a divisor of 0, and on the least integer over -1, even if masked off.
    if x.type.kind == "u" or op.flag is ir.Flag.NON_NEGATIVE:
        unsigned = ir.NUMBERS["u", x.type.bits]
        divisor = b.binary(ops.MAX, b.cast(y, unsigned), 1)
        result = b.binary(ops.QUOT if floors else ops.REM, b.cast(x, unsigned), divisor)
        return b.cast(result, x.type)
    minus_one = b.eq(y, -1)
    divisor = b.select(b.or_(b.eq(y, 0), minus_one), 1, y)
    quotient = b.binary(ops.QUOT, x, divisor)
    remainder = b.sub(x, b.mul(quotient, divisor))
    rounded_up = b.and_(b.ne(remainder, 0), b.ne(b.lt(remainder, 0), b.lt(divisor, 0)))
    if not floors:
        return b.select(rounded_up, b.add(remainder, divisor), remainder)
    floored = b.sub(quotient, b.cast(rounded_up, x.type))
    return b.select(minus_one, b.unary(ops.NEG, x), floored)


def _fits(b: Builder, op: Op) -> Value:
    opcode, (x, y) = ops.FITS[op.code], op.args
    if opcode in (ops.ADD, ops.MUL) and isinstance(x, Const):
        x, y = y, x
    if isinstance(y, Const):
        return _fits_with_constant(b, opcode, x, y.value)
    result = b.binary(opcode, x, y)
    if opcode is ops.SHL:
        return b.eq(b.shr(result, y), x)
    if opcode is not ops.MUL:
        falls = b.lt(result, x) if opcode is ops.ADD else b.lt(x, result)
        return b.eq(falls, b.lt(y, 0)) if x.type is I64 else b.invert(falls)
    # Not every target has a product's high half. Near the limit, a wrap shows in the top bit.
    rough, top = b.mul(b.cast(x, F32), b.cast(y, F32)), b.lt(b.cast(result, I64), 0)
    if x.type is I64:
        return b.and_(b.lt(b.unary(ops.ABS, rough), 1.5 * 2**63), b.eq(top, b.lt(rough, 0)))
    return b.lt(rough, b.select(top, Const(F32, 2.5 * 2**63), 1.5 * 2**63))


def _fits_with_constant(b: Builder, opcode: Opcode, x: Value, constant: int) -> Value:
    """With a constant operand, the values that fit are a range."""
    low, high = least, greatest = x.type.bounds
    if opcode in (ops.ADD, ops.SUB):
        step = constant if opcode is ops.ADD else -constant
        low, high = least - step, greatest - step
    elif factor := 1 << constant % 64 if opcode is ops.SHL else constant:
        first, last = (least, greatest) if factor > 0 else (greatest, least)
        low, high = -(-first // factor), last // factor
    return b.within(x, low, high)


EXPANSIONS = {ops.FLOORDIV: _divide, ops.MOD: _divide, **dict.fromkeys(ops.FITS, _fits)}
"""The operations that no target emits, each with what builds it from others."""
