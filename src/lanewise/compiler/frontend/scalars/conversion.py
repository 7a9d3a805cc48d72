"""Converts numbers from one type to another."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from lanewise.compiler import ir
from lanewise.compiler.code import Source
from lanewise.compiler.frontend.core import Context, SourceError, dtypes
from lanewise.compiler.frontend.core.dtypes import FLOAT, INT, PYTHON_INTS, WIDE, DType, strong
from lanewise.compiler.frontend.core.host_numbers import holds, is_within, on_host
from lanewise.compiler.frontend.core.int_ranges import ANY, IntRange
from lanewise.compiler.frontend.core.numbers import Number, integer, wide_integer
from lanewise.compiler.frontend.core.values import Static
from lanewise.compiler.frontend.core.varying import is_static
from lanewise.compiler.frontend.scalars import ints
from lanewise.compiler.ir import F32, F64, ops
from lanewise.compiler.ir.builder import FALSE, TRUE, Builder
from lanewise.compiler.ir.folding import constant
from lanewise.compiler.signature import ScalarType

_OVERFLOW = "Python integer {} out of bounds for {}"


def literal(type: ScalarType, value: Any) -> Number:
    """A constant, from a number that `type` holds exactly."""
    if type in PYTHON_INTS:
        return integer(int(value))
    kind, held = dtypes.kind_of(type.dtype), dtypes.register_type(type.dtype)
    parts = (value.real, value.imag) if kind == "c" else (value,)
    return Number(type, tuple(constant(held, float(p) if kind in "fc" else int(p)) for p in parts))


def python_scalar(cx: Context, number: Number) -> Number:
    """A Python number that enters the kernel, in the type that the rules give it."""
    type = cx.rules.scalar_type(number.type)
    return number if type is number.type else convert(cx, number, type)


def convert(cx: Context, number: Number, type: ScalarType) -> Number:
    """The conversion of an operand: an integer that doesn't fit is an error."""
    if number.type == type and not (is_static(number.value) and number.is_python_int):
        return number
    are_integers = number.kind in "iu" and type.dtype.kind in "iu"
    if are_integers and (ok := fits(cx, number, type)) is not TRUE:
        if ok is FALSE and number.type == INT and number.known is not None:
            fix = "Use a wider type, or mask it to the bits that the type has."
            fix = "A Python int has 64 bits here." if type.weak else fix
            raise SourceError(OverflowError, _OVERFLOW.format(number.known, type.dtype), fix)
        cx.check(ok, OverflowError, _OVERFLOW.format("{}", type.dtype), number)
    return number if number.type == type else cast(cx, number, type)


def fits(cx: Context, number: Number, type: ScalarType) -> ir.Value:
    """Whether an integer is in the type's range."""
    b, bounds = cx.b, cx.ranges.of(number)
    limits = ANY if type == WIDE else IntRange(*dtypes.register_type(type.dtype).bounds)
    if type != WIDE and type != number.type:
        cx.demanded.use(number.parts)
    if bounds.within(limits):
        return TRUE
    if number.varies or number.known is not None:
        return TRUE if is_within(number, limits.low, limits.high) else FALSE
    if number.type != WIDE:
        return b.within(number.value, limits.low, limits.high)
    if limits.high == ANY.high:
        return b.invert(ints.is_negative(cx, number))
    return b.and_(b.invert(ints.is_large(cx, number)), b.within(number.value, *limits[:2]))


def python_int(cx: Context, number: Number) -> Number:
    """The conversion that `int()` makes."""
    if number.is_python_int:
        return number
    if number.kind in "fc":
        return _truncated(cx, number, INT)
    return cast(cx, number, WIDE if number.dtype == np.uint64 else INT)


def checked(cx: Context, number: Number, type: ScalarType) -> Number:
    """NumPy's conversion of a Python number: a float's integer part must fit an integer type."""
    if type.dtype.kind in "iu" and number.kind in "fc":
        return _truncated(cx, number, type)
    return convert(cx, number, type)


def constructed(cx: Context, number: Number, type: ScalarType) -> Number:
    """The conversion of `np.int32(x)` and its like: Python's numbers are checked, NumPy's wrap."""
    if number.type.weak:
        return checked(cx, number, type)
    for path in number.path_types if type.dtype.kind in "iu" else ():
        is_harmless = isinstance(path.known, int) and fits(cx, integer(path.known), type) is TRUE
        if path.type.weak and not is_harmless:
            with cx.checking_if(path.holds):
                checked(cx, number, type)
    return cast(cx, number, type)


def stored(cx: Context, number: Number, type: ScalarType) -> Number:
    """The conversion of a store. For a signed element, NumPy's numbers are checked too."""
    return (checked if type.dtype.kind == "i" else constructed)(cx, number, type)


def is_convertible(b: Builder, value: ir.Value, type: ir.Type) -> ir.Value:
    """Whether a float's integer part is in an integer type's range."""
    (least, greatest), value = type.bounds, b.widened(value)
    # On a device with no float64, the bound must be exact with 32 bits too.
    if type.bits < 32 or not least:
        above = b.lt(least - 1, value)
    else:
        above = b.le(least, value)
        if value.type is F64 and type.bits == 32:
            above = b.or_(above, b.lt(least - 1, value))
    return b.and_(above, b.lt(value, greatest + 1))


def _truncated(cx: Context, number: Number, type: ScalarType) -> Number:
    if number.kind == "c" or not cx.rules.checks(OverflowError):
        return cast(cx, number, type)
    held = dtypes.register_type(type.dtype)
    shown = "a Python int's 64 bits" if type.weak else str(type.dtype)
    ok = is_convertible(cx.b, number.value, held)
    cx.check(ok, OverflowError, _unconvertible, number, Static(shown))
    return Number(type, (cx.b.op(ops.CAST, held, number.value, attr=ir.Flag.IN_RANGE),))


def _unconvertible(value: float, target: str) -> Exception:
    if math.isnan(value):
        return ValueError("cannot convert float NaN to integer")
    if math.isinf(value):
        return OverflowError("cannot convert float infinity to integer")
    return OverflowError(f"the float {value} is out of bounds for {target}")


def cast(cx: Context, number: Number, type: ScalarType) -> Number:
    """The conversion of `astype`: nothing is checked."""
    b, kind = cx.b, dtypes.kind_of(type.dtype)
    if kind == "b":
        return Number(type, (truth(b, number),))
    if number.kind == "c" and kind != "c":
        problem = f"a complex number can't become {dtypes.name_of(type)}"
        raise SourceError(TypeError, problem, "Take its .real, its .imag or its abs().")
    if type == WIDE:
        if number.varies and number.kind != "f":
            return on_host(int, number)
        if number.dtype == np.uint64:
            return wide_integer(b.cast(number.value, ir.I64), FALSE)
        if number.kind == "f":
            sign, natural = b.lt(number.value, 0), b.cast(b.cast(number.value, ir.U64), ir.I64)
            return wide_integer(b.select(sign, b.cast(number.value, ir.I64), natural), sign)
        whole = number if number.is_python_int else cast(cx, number, INT)
        return wide_integer(*ints.widened(cx, whole))
    if number.is_python_int and kind in "iu":
        return Number(type, (b.cast(ints.low_bits(number), dtypes.register_type(type.dtype)),))
    if number.is_python_int:
        number = _python_float(cx, number, cx.rules.float_type(FLOAT, strong(type.dtype)))
    if number.dtype == type.dtype:
        return Number(type, number.parts)
    parts = [_cast_part(cx, part, type.dtype) for part in number.parts]
    if kind == "c" and len(parts) == 1:
        parts.append(constant(parts[0].type, 0.0))
    return Number(type, tuple(parts))


def _python_float(cx: Context, number: Number, type: ScalarType) -> Number:
    """NumPy converts a Python int to any float type by way of a Python float."""
    b = cx.b
    if number.varies:
        return on_host(float, number)
    if number.known is not None:
        if abs(number.known) >= 2**1024 - 2**970:
            raise SourceError(OverflowError, "int too large to convert to float")
        return literal(FLOAT, number.known)
    held = dtypes.register_type(type.dtype)
    if number.type == INT:
        return Number(type, (b.cast(number.value, held),))
    size = b.cast(ints.magnitude(cx, number), held)
    return Number(type, (b.select(ints.is_negative(cx, number), b.unary(ops.NEG, size), size),))


def _wrapped(b: Builder, value: ir.Value, type: ir.Type) -> ir.Value:
    """NumPy converts a float to a wider integer, and wraps that. Beyond that range, we saturate."""
    wider = ir.I32 if type.bits < 32 else ir.I64
    if type.kind == "u" and type.bits < 64:  # the wider type's ends wrap to this one's
        return b.cast(b.cast(value, wider), type)
    whole = b.cast(b.op(ops.CAST, wider, value, attr=ir.Flag.IN_RANGE), type)
    is_in_range = b.lt(b.unary(ops.ABS, value), 2 ** (wider.bits - 1))
    return b.select(is_in_range, whole, b.cast(value, type))


def truth(b: Builder, number: Number) -> ir.Value:
    if number.varies:
        return ir.Const(ir.BOOL, holds(bool, number))
    if number.known is not None:
        return ir.Const(ir.BOOL, bool(number.known))
    real, *imaginary = (b.cast(part, ir.BOOL) for part in number.parts)
    return b.or_(real, imaginary[0]) if imaginary else real


def _cast_part(cx: Context, value: ir.Value, dtype: DType) -> ir.Value:
    b, held = cx.b, dtypes.register_type(dtype)
    if value.type.kind == "f" and held.is_integer and held not in (ir.I32, ir.I64):
        return _wrapped(b, b.widened(value), held)
    if held in (F32, ir.BF16) and value.type is F64 and value.code is ops.PARAMETER:
        source, leaf, axis = value.parameter
        if source is Source.VALUE and leaf in cx.python_scalars:
            value = cx.b.parameter(Source.NARROWED, leaf, axis, F32)
    return b.cast(value, held)
