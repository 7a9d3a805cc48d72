"""Demotes float64 to float32 for a device that has none. The front end rejects an explicit one.

    y: f64 = mul value.0.0 0.1    ->    y: f32 = mul narrowed.0.0 0.100000001
    check ok y                          check ok (y as the bits of a float64)

Whatever leaves or enters the kernel's arithmetic keeps float64's format, by integer operations.
"""

from __future__ import annotations

from lanewise.compiler import ir
from lanewise.compiler.code import Source
from lanewise.compiler.ir import F32, F64, I64, U32, U64, Op, Value, ops
from lanewise.compiler.ir.builder import Builder, rewrite
from lanewise.compiler.ir.folding import constant
from lanewise.compiler.passes.lowering.halves import declare_as_float32

_REBIAS = 1023 - 127
_EXTRA_BITS = 52 - 23
_INFINITY, _WIDE_INFINITY = 0xFF << 23, 0x7FF << 52


def remove_float64(kernel: ir.Kernel) -> None:
    was_float64 = {s: [arg.type is F64 for arg in s.args] for s in ir.walk(kernel.body)}
    inputs: dict[Value, Value] = {}

    def operand(value: Value) -> Value:
        if value.type is F64 and isinstance(value, ir.Const):
            return constant(F32, value.value)
        if value.type is F64 and value.code is ops.PARAMETER:
            word = value.parameter._replace(source=Source.NARROWED)
            return inputs.setdefault(value, ir.Input(value.code, F32, word))
        return value

    def rule(b: Builder, op: ir.Statement) -> Value | None:
        op.args = tuple(map(operand, op.args))
        if op.code in (ops.CHECK, ops.STORE, ops.BITCAST):
            pairs = zip(op.args, was_float64[op], strict=True)
            op.args = tuple([_to_float64_bits(b, arg) if was else arg for arg, was in pairs])
        if isinstance(op, Op) and op.type is F64:
            if op.code is ops.BITCAST:
                return _from_float64_bits(b, b.cast(op.args[0], U64))
            op.type = U64 if op.code is ops.LOAD else F32
            if op.code is ops.LOAD:
                b.body.append(op)
                return _from_float64_bits(b, op)
        if isinstance(op, Op) and op.code is ops.CAST and op.args[0].type is op.type:
            return op.args[0]
        b.body.append(op)
        return None

    declare_as_float32(kernel, [F64])
    rewrite(kernel.body, rule)


def _to_float64_bits(b: Builder, value: Value) -> Value:
    """The bits of the float64 that equals a float32."""
    bits = b.cast(b.bitcast(value, U32), U64)
    magnitude = b.and_(bits, 0x7FFFFFFF)
    zeros = b.unary(ops.LEADING_ZEROS, magnitude)
    shift = b.sub(b.binary(ops.MAX, zeros, 40), 40)  # normalises a subnormal
    moved = b.shl(b.shl(magnitude, shift), _EXTRA_BITS)
    finite = b.select(b.eq(magnitude, 0), 0, b.add(moved, b.shl(b.sub(_REBIAS, shift), 52)))
    unsigned = b.select(b.lt(magnitude, _INFINITY), finite, b.or_(moved, _WIDE_INFINITY))
    return b.or_(unsigned, b.shl(b.shr(bits, 31), 63))


def _from_float64_bits(b: Builder, bits: Value) -> Value:
    """The float32 that is nearest to the float64 with these bits."""
    magnitude = b.cast(b.and_(bits, 2**63 - 1), I64)
    above = b.sub(b.shr(magnitude, 52), _REBIAS + 1)  # the exponent of the least normal float32
    significand = b.or_(b.and_(magnitude, 2**52 - 1), 2**52)
    shift = b.binary(ops.MIN, b.sub(_EXTRA_BITS, b.binary(ops.MIN, above, 0)), 62)
    to_even = b.add(b.sub(b.shl(1, b.sub(shift, 1)), 1), b.and_(b.shr(significand, shift), 1))
    fraction = b.shr(b.add(significand, to_even), shift)
    rounded = b.add(fraction, b.shl(b.binary(ops.MAX, above, 0), 23))
    number = b.binary(ops.MIN, rounded, _INFINITY)
    unsigned = b.cast(b.select(b.le(magnitude, _WIDE_INFINITY), number, _INFINITY | 1 << 22), U32)
    return b.bitcast(b.or_(unsigned, b.shl(b.cast(b.shr(bits, 63), U32), 31)), F32)
