"""Converts numbers from one type to another, and to and from their form in memory."""

from __future__ import annotations

from typing import Any

import numpy as np

from lanewise.compiler import ir
from lanewise.compiler.builder import Builder
from lanewise.compiler.code import Source
from lanewise.compiler.folding import constant
from lanewise.compiler.frontend import messages, promotion
from lanewise.compiler.frontend.context import Context
from lanewise.compiler.frontend.promotion import INT, DType, held_as, is_half, kind_of
from lanewise.compiler.frontend.refusals import Refusal
from lanewise.compiler.frontend.values import Number
from lanewise.compiler.ir import F32, F64, U16, U32
from lanewise.compiler.signature import ScalarType

_OVERFLOW = "Python integer {} out of bounds for {}"


def literal(type: ScalarType, value: Any) -> Number:
    """A constant, from a number that `type` holds exactly."""
    if type == INT:
        return Number(type, (ir.Const(ir.I64, int(value)),))
    kind, held = kind_of(type.dtype), held_as(type.dtype)
    parts = (value.real, value.imag) if kind == "c" else (value,)
    return Number(type, tuple(constant(held, float(p) if kind in "fc" else int(p)) for p in parts))


def convert(cx: Context, number: Number, type: ScalarType) -> Number:
    """As arithmetic converts: a Python int that doesn't fit is an error."""
    if number.type == INT and type.dtype.kind in "iu":
        least, greatest = held_as(type.dtype).bounds
        if number.known is not None and not least <= number.known <= greatest:
            raise Refusal(
                OverflowError,
                _OVERFLOW.format(number.known, type.dtype),
                "A Python int has 64 bits here. Use np.uint64 for unsigned arithmetic."
                if type == INT
                else "Convert the other value to a wider type, or this one with a wrapping cast.",
            )
        if number.known is None and type.dtype != INT.dtype:
            b, value = cx.b, number.value
            size = greatest - least + 1
            fits = b.le(0, value) if size == 2**64 else b.binary("below", b.sub(value, least), size)
            template = _OVERFLOW.format("{}", type.dtype)
            cx.check(fits, messages.error(OverflowError, template, number))
    return number if number.type == type else cast(cx, number, type)


def cast(cx: Context, number: Number, type: ScalarType) -> Number:
    """As a store converts: integers wrap, and floats saturate."""
    kind = kind_of(type.dtype)
    if kind == "b":
        return Number(type, (truth(cx.b, number),))
    if number.kind == "c" and kind != "c":
        raise Refusal(
            TypeError,
            f"a complex number can't become {promotion.name_of(type)}",
            "Take its .real, its .imag or its abs().",
        )
    if number.type == INT and number.known is not None:
        if kind in "iu":
            return Number(type, (constant(held_as(type.dtype), number.known),))
        if abs(number.known) >= 2**1024 - 2**970:
            raise Refusal(OverflowError, "int too large to convert to float")
        number = literal(promotion.FLOAT, number.known)
    if number.dtype == type.dtype:
        return Number(type, number.parts)
    parts = [_cast_part(cx, part, type.dtype) for part in number.parts]
    if kind == "c" and len(parts) == 1:
        parts.append(constant(parts[0].type, 0.0))
    return Number(type, tuple(parts))


def truth(b: Builder, number: Number) -> ir.Value:
    if number.known is not None:
        return ir.Const(ir.BOOL, bool(number.known))
    real, *imaginary = (b.cast(part, ir.BOOL) for part in number.parts)
    return b.or_(real, imaginary[0]) if imaginary else real


def _cast_part(cx: Context, value: ir.Value, dtype: DType) -> ir.Value:
    b, held = cx.b, held_as(dtype)
    if dtype == np.float16 and value.type is F64:
        return rounded(b, _round_to_odd(b, value), dtype)
    if (
        held is F32
        and value.type is F64
        and isinstance(value, ir.Input)
        and value.name == "parameter"
    ):
        source, leaf, axis = value.attr
        if source is Source.VALUE and leaf in cx.weak_leaves:
            return rounded(b, cx.parameter(Source.NARROWED, leaf, axis, F32), dtype)
    return rounded(b, b.cast(value, held), dtype)


def _round_to_odd(b: Builder, value: ir.Value) -> ir.Value:
    """A float32 that rounds to the same half as the float64 does."""
    near = b.cast(value, F32)
    wanted, got = b.unary("abs", value), b.unary("abs", b.cast(near, F64))
    above = b.lt(wanted, got)
    bits = b.sub(b.bitcast(near, U32), b.cast(above, U32))
    return b.bitcast(b.or_(bits, b.cast(b.or_(above, b.lt(got, wanted)), U32)), F32)


def rounded(b: Builder, value: ir.Value, dtype: DType) -> ir.Value:
    """The nearest value that `dtype` has. Only halves are computed with more bits than theirs."""
    if not is_half(dtype):
        return value
    if dtype == np.float16:
        return from_stored(b, b.op("to_half", U16, value), dtype)
    bits = b.bitcast(value, U32)
    nearest = b.add(bits, b.add(b.and_(b.shr(bits, 16), 1), 0x7FFF))
    quiet = b.or_(bits, 0x400000)
    return b.bitcast(b.and_(b.select(b.eq(value, value), nearest, quiet), 0xFFFF0000), F32)


def from_stored(b: Builder, bits: ir.Value, dtype: DType) -> ir.Value:
    if not is_half(dtype):
        return b.cast(bits, held_as(dtype))
    if dtype == np.float16:
        return b.op("from_half", F32, bits)
    return b.bitcast(b.shl(b.cast(bits, U32), 16), F32)


def to_stored(b: Builder, value: ir.Value, dtype: DType) -> ir.Value:
    if not is_half(dtype):
        return b.cast(value, promotion.stored_as(dtype))
    if dtype != np.float16:
        return b.cast(b.shr(b.bitcast(value, U32), 16), U16)
    if isinstance(value, ir.Op) and value.name == "from_half":
        return value.args[0]
    return b.op("to_half", U16, value)
