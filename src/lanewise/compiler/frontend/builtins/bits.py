"""Bit counts and bit casts."""

from __future__ import annotations

from functools import partial

import numpy as np

from lanewise import language
from lanewise.compiler import ir
from lanewise.compiler.frontend.builtins import elementary
from lanewise.compiler.frontend.core import Context, SourceError, Value, builtin, method
from lanewise.compiler.frontend.core.dtypes import INT, is_float8, is_time, memory_type, strong
from lanewise.compiler.frontend.core.host_numbers import on_host
from lanewise.compiler.frontend.core.numbers import Number, integer
from lanewise.compiler.frontend.core.values import Static
from lanewise.compiler.frontend.flow.number_joins import on_each_path
from lanewise.compiler.frontend.kinds.ufunc_scalars import UfuncScalar
from lanewise.compiler.frontend.scalars import encoded, ints, memory, operands, precision
from lanewise.compiler.frontend.scalars.constants import dtype_of
from lanewise.compiler.frontend.scalars.conversion import cast
from lanewise.compiler.ir import ops


def _integer(cx: Context, value: Value, function: str) -> Number:
    x = operands.whole_number(cx, value, f"the argument of {function}()")
    if x.kind == "b":
        raise SourceError(TypeError, f"{function}() doesn't take a bool", "Convert it with int().")
    return cast(cx, x, INT if x.is_python_int else x.type)


def _magnitude(cx: Context, value: Number, function: str) -> Number:
    if value.is_python_int:
        return Number(strong(np.uint64), (ints.magnitude(cx, value),))
    return elementary.absolute(cx, _integer(cx, value, function))


def _count(name: str, cx: Context, value: Value) -> Value:
    def count(x: Number) -> Number:
        return integer(cx.b.cast(cx.b.unary(ops.TABLE[name], _integer(cx, x, name).value), ir.I64))

    number = operands.whole_number(cx, value, f"the argument of {name}()")
    return on_each_path(cx, name, count, number)


for _name in ("popcount", "leading_zeros", "trailing_zeros"):
    builtin(getattr(language, _name))(partial(_count, _name))


@builtin(language.reverse_bits)
def _reverse_bits(cx: Context, value: Value) -> Value:
    def reverse(given: Number) -> Number:
        x = _integer(cx, given, "reverse_bits")
        return Number(x.type, (cx.b.unary(ops.REVERSE_BITS, x.value),))

    number = operands.whole_number(cx, value, "the argument of reverse_bits()")
    return on_each_path(cx, "reverse_bits", reverse, number)


@method(Number, "bit_count")
def _bit_count(cx: Context, x: Number) -> Value:
    if x.type == INT and x.varies:
        return on_host(int.bit_count, x)
    if x.type.weak and isinstance(x.known, int):
        return integer(x.known.bit_count())
    return _count("popcount", cx, _magnitude(cx, x, "bit_count"))


@method(Number, "bit_length")
def _bit_length(cx: Context, x: Number) -> Value:
    if x.type == INT and x.varies:
        return on_host(int.bit_length, x)
    if x.type.weak and isinstance(x.known, int):
        return integer(x.known.bit_length())
    size = _magnitude(cx, x, "bit_length")
    zeros = cx.b.cast(cx.b.unary(ops.LEADING_ZEROS, size.value), ir.I64)
    return integer(cx.b.sub(size.value.type.bits, zeros))


@builtin(language.bitcast)
@method(Number, "view")
def _bitcast(cx: Context, value: Value, dtype: Value) -> Value:
    value = value.raw if isinstance(value, UfuncScalar) else value
    b, x, target = cx.b, operands.number(cx, value, "what is bit-cast"), dtype_of(dtype)
    if target.names is not None or target.itemsize != x.dtype.itemsize:
        raise SourceError(
            ValueError,
            f"a bit cast must keep the size, but {x.describe()} has {x.dtype.itemsize} bytes "
            f"and {target} has {target.itemsize}",
        )
    if is_time(target) or is_float8(target):
        return encoded.make(cx, target, *_bitcast(cx, x, Static(encoded.word_of(target))).split())
    precision.require(cx, strong(target).dtype, "a bit cast to")
    stored = memory_type(target)
    parts = [b.cast(part, memory_type(x.dtype)) for part in cast(cx, x, strong(x.dtype)).parts]
    if parts[0].type.bits < stored.bits:
        low, high = (b.cast(b.bitcast(part, ir.U32), ir.U64) for part in parts)
        parts = [b.or_(low, b.shl(high, 32))]
    elif parts[0].type.bits > stored.bits:
        whole = b.bitcast(parts[0], ir.U64)
        parts = [b.cast(whole, ir.U32), b.cast(b.shr(whole, 32), ir.U32)]
    return memory.from_memory(b, target, *[b.bitcast(part, stored) for part in parts])
