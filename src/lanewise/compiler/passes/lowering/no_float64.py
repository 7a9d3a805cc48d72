"""Gives 32 bits to every float64, for a device that has none. What the user asked for is refused.

    c = parameter[VALUE]: f64           c = parameter[NARROWED]: f32
    y = mul c 0.1                 ->    y = mul c 0.100000001
    check ok y                          check ok (y as the bits of a float64)

Whatever leaves or enters the kernel's arithmetic keeps float64's format, by integer operations.
"""

from __future__ import annotations

from typing import cast

from lanewise.compiler import ir
from lanewise.compiler.code import Source
from lanewise.compiler.ir import F32, F64, I64, U32, U64, Body, Op, Value, ops
from lanewise.compiler.ir.builder import Builder
from lanewise.compiler.ir.folding import constant

_REBIAS = 1023 - 127
_EXTRA_BITS = 52 - 23
_INFINITY, _WIDE_INFINITY = 0xFF << 23, 0x7FF << 52


def remove_float64(kernel: ir.Kernel) -> None:
    narrowed: dict[Value, Value] = {}
    replacements: dict[Value, Value] = {}

    def argument(value: Value) -> Value:
        if value.type is F64 and isinstance(value, ir.Const):
            return constant(F32, value.value)
        if value.type is F64 and isinstance(value, ir.Input) and value not in narrowed:
            is_word = value.code is ops.PARAMETER
            attr = value.parameter._replace(source=Source.NARROWED) if is_word else value.attr
            narrowed[value] = ir.Input(value.code, F32, attr)
        return narrowed.get(value) or replacements.get(value, value)

    def rewrite(body: Body) -> None:
        b = Builder([])
        for statement in body:
            given = statement.args
            statement.args = tuple(map(argument, given))
            for inner in statement.bodies:
                rewrite(inner)
            if isinstance(statement, Op):
                b.location = statement.location
                operation(b, statement, given)
            else:
                b.body.append(statement)
        body[:] = b.body

    def operation(b: Builder, op: Op, given: tuple[Value, ...]) -> None:
        if op.code in (ops.CHECK, ops.STORE, ops.BITCAST):
            op.args = tuple(
                _widen(b, new) if old.type is F64 or old in narrowed else new
                for old, new in zip(given, op.args, strict=True)
            )
        if isinstance(op.attr, ir.Variable) and op.variable.type is F64:
            op.variable.type = F32
        if op.code is ops.BITCAST and op.type is F64:
            narrowed[op] = _narrow(b, b.cast(op.args[0], U64))
            return
        b.body.append(op)
        if op.type is F64:
            op.type = U64 if op.code is ops.LOAD else F32
            narrowed[op] = _narrow(b, op) if op.code is ops.LOAD else op
        if op.code is ops.CAST and op.args[0].type is op.type:
            b.body.pop()
            (narrowed if op in narrowed else replacements)[op] = op.args[0]

    rewrite(kernel.body)
    if isinstance(kernel, ir.Function):
        kernel.arguments = [cast(ir.Input, argument(x)) for x in kernel.arguments]
        kernel.results = [F32 if type is F64 else type for type in kernel.results]


def _widen(b: Builder, value: Value) -> Value:
    """The bits of the float64 that equals a float32."""
    bits = b.cast(b.bitcast(value, U32), U64)
    size = b.and_(bits, 0x7FFFFFFF)
    shift = b.sub(b.binary(ops.MAX, b.unary(ops.LEADING_ZEROS, size), 40), 40)  # only a subnormal's
    moved = b.shl(b.shl(size, shift), _EXTRA_BITS)
    finite = b.select(b.eq(size, 0), 0, b.add(moved, b.shl(b.sub(_REBIAS, shift), 52)))
    unsigned = b.select(b.lt(size, _INFINITY), finite, b.or_(moved, _WIDE_INFINITY))
    return b.or_(unsigned, b.shl(b.shr(bits, 31), 63))


def _narrow(b: Builder, bits: Value) -> Value:
    """The float32 that is nearest to the float64 with these bits."""
    size = b.cast(b.and_(bits, 2**63 - 1), I64)
    above = b.sub(b.shr(size, 52), _REBIAS + 1)  # the exponent of the least normal float32
    digits = b.or_(b.and_(size, 2**52 - 1), 2**52)
    shift = b.binary(ops.MIN, b.sub(_EXTRA_BITS, b.binary(ops.MIN, above, 0)), 62)
    to_even = b.add(b.sub(b.shl(1, b.sub(shift, 1)), 1), b.and_(b.shr(digits, shift), 1))
    rounded = b.add(b.shr(b.add(digits, to_even), shift), b.shl(b.binary(ops.MAX, above, 0), 23))
    number = b.binary(ops.MIN, rounded, _INFINITY)
    unsigned = b.cast(b.select(b.le(size, _WIDE_INFINITY), number, _INFINITY | 1 << 22), U32)
    return b.bitcast(b.or_(unsigned, b.shl(b.cast(b.shr(bits, 63), U32), 31)), F32)
