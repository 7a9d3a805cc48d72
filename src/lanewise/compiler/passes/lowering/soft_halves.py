"""Conversions of float16 in integer operations, for targets that have no instruction for them."""

from __future__ import annotations

from lanewise.compiler.ir import F32, U16, U32, Op, Value, ops
from lanewise.compiler.ir.builder import Builder
from lanewise.compiler.ir.ops import Opcode
from lanewise.compiler.passes.lowering.loops_and_division import Expansion

_REBIAS = (127 - 15) << 23
_INFINITY = 0x7F800000


def _from_half(b: Builder, op: Op) -> Value:
    bits = b.cast(op.args[0], U32)
    magnitude = b.and_(bits, 0x7FFF)
    shifted = b.shl(magnitude, 13)
    large = b.select(b.lt(magnitude, 0x7C00), b.add(shifted, _REBIAS), b.or_(shifted, _INFINITY))
    subnormal = b.bitcast(b.mul(b.cast(magnitude, F32), 2.0**-24), U32)
    unsigned = b.select(b.lt(magnitude, 0x400), subnormal, large)
    return b.bitcast(b.or_(unsigned, b.shl(b.and_(bits, 0x8000), 16)), F32)


def _to_half(b: Builder, op: Op) -> Value:
    bits = b.bitcast(op.args[0], U32)
    magnitude = b.and_(bits, 0x7FFFFFFF)
    to_even = b.add(b.and_(b.shr(magnitude, 13), 1), 0xFFF)
    normal = b.binary(ops.MIN, b.shr(b.add(b.sub(magnitude, _REBIAS), to_even), 13), 0x7C00)
    # The last place of 0.5 is worth as much as a subnormal half's, so the addition rounds for us.
    subnormal = b.and_(b.bitcast(b.add(b.bitcast(magnitude, F32), 0.5), U32), 0x7FF)
    number = b.select(b.lt(magnitude, _REBIAS + (1 << 23)), subnormal, normal)
    nan = b.binary(ops.MAX, b.and_(b.shr(magnitude, 13), 0x7FFF), 0x7C01)
    unsigned = b.select(b.le(magnitude, _INFINITY), number, nan)
    return b.cast(b.or_(unsigned, b.and_(b.shr(bits, 16), 0x8000)), U16)


SOFT_HALVES: dict[Opcode, Expansion] = {ops.FROM_HALF: _from_half, ops.TO_HALF: _to_half}
