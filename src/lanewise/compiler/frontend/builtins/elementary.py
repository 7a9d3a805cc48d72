"""Mathematics that `math`, `cmath`, NumPy and Python's built-ins share."""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import suppress
from functools import reduce
from typing import Any

import numpy as np

from lanewise.compiler import ir
from lanewise.compiler.frontend.core import Context, dtypes
from lanewise.compiler.frontend.core.host_numbers import on_host, vary
from lanewise.compiler.frontend.core.numbers import Number, integer
from lanewise.compiler.frontend.scalars import ints
from lanewise.compiler.frontend.scalars.conversion import cast, python_int
from lanewise.compiler.ir import ops
from lanewise.compiler.ir.folding import constant

UNARY = (
    *("sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "tanh", "asinh", "acosh"),
    *("atanh", "exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "sqrt", "cbrt"),
)
"""Functions of one argument, by their names in C and in `math`."""

_FOLDED: dict[str, Callable[..., Any]] = {
    **{name: getattr(math, name) for name in (*UNARY, "atan2", "hypot", "pow", "fmod", "erf")},
    "floor": np.floor,
    "ceil": np.ceil,
    "trunc": np.trunc,
    "rint": np.rint,
    "copysign": math.copysign,
}


def real(cx: Context, name: str, *operands: Number) -> Number:
    """Call a function of C's math library, on floats of one type."""
    type, held = operands[0].type, operands[0].value.type
    if name in _FOLDED and vary(*operands):
        result = on_host(_FOLDED[name], *[cast(cx, x, dtypes.FLOAT) for x in operands]).value
        result = cx.b.cast(result, ir.F32) if held in ir.HALVES else result
        return Number(type, (cx.b.cast(result, held),))
    if name in _FOLDED and all(x.fixed is not None for x in operands):
        with suppress(ValueError, OverflowError):
            known = float(_FOLDED[name](*[x.known for x in operands]))
            exact = constant(ir.F32 if held in ir.HALVES else held, known)
            return Number(type, (cx.b.cast(exact, held),))
    return Number(type, (cx.b.op(ops.TABLE[name], held, *[x.value for x in operands]),))


def absolute(cx: Context, x: Number) -> Number:
    if x.kind == "c":
        return real(cx, "hypot", x.part(0), x.part(1))
    if x.type.weak and x.kind != "f" and x.varies:
        return on_host(abs, x)
    if x.type.weak and isinstance(x.fixed, int):
        return integer(abs(int(x.fixed)))
    if x.type == dtypes.BOOL:
        return cast(cx, x, dtypes.INT)
    if x.is_python_int:
        return ints.absolute(cx, x)
    return x if x.kind in "bu" else Number(x.type, (cx.b.unary(ops.ABS, x.value),))


def conjugate(cx: Context, x: Number) -> Number:
    return Number(x.type, (x.value, cx.b.unary(ops.NEG, x.parts[1]))) if x.kind == "c" else x


def classify(cx: Context, name: str, x: Number) -> ir.Value:
    """`isnan`, `isinf` or `isfinite`."""
    b = cx.b
    if x.kind in "biu":
        return ir.Const(ir.BOOL, name == "isfinite")
    if name == "isnan":
        tests = [b.ne(p, p) for p in x.parts]
    else:
        compare = b.eq if name == "isinf" else b.lt
        tests = [compare(b.unary(ops.ABS, p), math.inf) for p in x.parts]
    return reduce(b.and_ if name == "isfinite" else b.or_, tests)


def select(cx: Context, condition: ir.Value, x: Number, y: Number) -> Number:
    """One of two numbers of one type."""
    pairs = zip(x.parts, y.parts, strict=True)
    return Number(x.type, tuple(cx.b.select(condition, p, q) for p, q in pairs))


def scaled(cx: Context, x: Number, exponent: Number) -> Number:
    """`ldexp`."""
    b = cx.b
    whole = python_int(cx, exponent)
    wide = b.select(ints.is_large(cx, whole), 2**20, ints.low_bits(whole))
    power = b.cast(b.binary(ops.MAX, b.binary(ops.MIN, wide, 2**20), -(2**20)), ir.I32)
    return Number(x.type, (b.binary(ops.LDEXP, x.value, power),))


def split(cx: Context, x: Number) -> tuple[Number, Number]:
    """`frexp`."""
    b = cx.b
    ordinary = b.and_(classify(cx, "isfinite", x), b.ne(x.value, 0))
    exponent = b.select(ordinary, b.add(b.cast(b.unary(ops.LOGB, x.value), ir.I64), 1), 0)
    return scaled(cx, x, integer(b.unary(ops.NEG, exponent))), integer(exponent)
