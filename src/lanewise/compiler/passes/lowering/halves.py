"""Promotes float16 and bfloat16 to float32, and rounds after each operation.

    x: f16 = load p o             x: f32 = from_half (load p o)
    y: f16 = mul x x        ->    h: u16 = to_half (mul x x)
    store p o y                   store p o h

A float32 has over twice their digits, so rounding twice gives what rounding once would.
"""

from __future__ import annotations

from collections.abc import Container

from lanewise.compiler import ir
from lanewise.compiler.ir import F16, F32, F64, HALVES, U16, U32, Op, Value, Variable, ops
from lanewise.compiler.ir.builder import Builder, rewrite

_ARITHMETIC = ops.ADD, ops.SUB, ops.MUL, ops.DIV
_EXACT = {
    *(ops.NEG, ops.ABS, ops.SELECT, ops.GET, ops.RESULT),
    *(ops.SUBGROUP_SHUFFLE, ops.SUBGROUP_MIN, ops.SUBGROUP_MAX),
    *(ops.MINIMUM, ops.MAXIMUM, ops.FMIN, ops.FMAX, ops.LOGB),
    *(ops.TABLE[name] for name in ("floor", "ceil", "trunc", "rint", "copysign", "fmod")),
}
"""Of halves, these give a half's value. The result of any other operation is rounded."""


def lower_halves(kernel: ir.Kernel) -> None:
    statements = list(ir.walk(kernel.body))
    results = (statement for statement in statements if isinstance(statement, Op))
    given = kernel.arguments if isinstance(kernel, ir.Function) else ()
    values = (*results, *given, *[arg for statement in statements for arg in statement.args])
    if not (halves := {value: value.type for value in values if value.type in HALVES}):
        return
    sources = {s: halves.get(s.args[-1]) for s in statements if s.args}

    start, widened = Builder([]), dict[Value, Value]()
    for value, half in halves.items():
        if value.code is ops.PARAMETER:
            widened[value] = _decode(start, ir.Input(value.code, U16, value.attr), half)
        elif isinstance(value, ir.Const):
            widened[value] = ir.Const(F32, value.value)

    def rule(b: Builder, op: ir.Statement) -> Value | None:
        op.args = tuple([widened.get(arg, arg) for arg in op.args])
        if isinstance(op, Op) and (op in halves or sources.get(op)):
            return _lower(b, op, sources.get(op))
        b.body.append(op)
        return None

    declare_as_float32(kernel, HALVES)
    rewrite(kernel.body, rule)
    kernel.body[:0] = start.body


def declare_as_float32(kernel: ir.Kernel, types: Container[ir.Type]) -> None:
    """Retype the variables, and a function's arguments and results, that have these types."""
    declared: list[Variable | Value] = [x.variable for x in ir.operations(kernel.body, ops.DECLARE)]
    if isinstance(kernel, ir.Function):
        declared += kernel.arguments
        kernel.results = [F32 if type in types else type for type in kernel.results]
    for each in declared:
        each.type = F32 if each.type in types else each.type


def _lower(b: Builder, op: Op, source: ir.Type | None) -> Value | None:
    """`source` is the half type that the last operand had. It is a float32 by now."""
    half = op.type if op.type in HALVES else None
    if op.code is ops.ATOMIC:
        raise NotImplementedError(f"there is no atomic on {op.type}: use one on its bits")
    if source and op.code in (ops.STORE, ops.BITCAST):
        op.args = *op.args[:-1], _encode(b, op.args[-1], source)
    if op.code is ops.BITCAST:
        bits = b.cast(op.args[0], U16 if half else op.type)
        return _decode(b, bits, half) if half else bits
    if op.code is ops.CAST and half:
        value = op.args[0]
        rounds_twice = half is F16 and value.type is F64
        return _rounded(b, _round_to_odd(b, value) if rounds_twice else b.cast(value, F32), half)
    if op.code is ops.CAST and op.type is F32:
        return op.args[0]
    b.body.append(op)
    if half is None:
        return None
    op.type = U16 if op.code is ops.LOAD else F32
    if op.code in _ARITHMETIC:
        op.attr = ir.Flag.EXACT
    if op.code is ops.LOAD:
        return _decode(b, op, half)
    return None if op.code in _EXACT else _rounded(b, op, half)


def _round_to_odd(b: Builder, value: Value) -> Value:
    """A float32 that rounds to the same half as the float64 does."""
    near = b.cast(value, F32)
    wanted, got = b.unary(ops.ABS, value), b.unary(ops.ABS, b.cast(near, F64))
    above = b.lt(wanted, got)
    bits = b.sub(b.bitcast(near, U32), b.cast(above, U32))
    return b.bitcast(b.or_(bits, b.cast(b.or_(above, b.lt(got, wanted)), U32)), F32)


def _rounded(b: Builder, value: Value, half: ir.Type) -> Value:
    if half is F16:
        return _decode(b, b.op(ops.TO_HALF, U16, value), half)
    bits = b.bitcast(value, U32)
    nearest = b.add(bits, b.add(b.and_(b.shr(bits, 16), 1), 0x7FFF))
    quiet = b.or_(bits, 0x400000)
    return b.bitcast(b.and_(b.select(b.eq(value, value), nearest, quiet), 0xFFFF0000), F32)


def _decode(b: Builder, bits: Value, half: ir.Type) -> Value:
    if half is F16:
        return b.op(ops.FROM_HALF, F32, bits)
    return b.bitcast(b.shl(b.cast(bits, U32), 16), F32)


def _encode(b: Builder, value: Value, half: ir.Type) -> Value:
    if half is not F16:
        return b.cast(b.shr(b.bitcast(value, U32), 16), U16)
    return value.args[0] if value.code is ops.FROM_HALF else b.op(ops.TO_HALF, U16, value)
