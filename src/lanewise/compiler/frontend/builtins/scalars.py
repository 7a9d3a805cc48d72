"""Python's built-ins on numbers, the casts, and the methods of numbers."""

from __future__ import annotations

import math
import operator
from functools import partial

import numpy as np

from lanewise.compiler.frontend import prelude
from lanewise.compiler.frontend.builtins import elementary
from lanewise.compiler.frontend.builtins.ufuncs import power_of_ten, round_to
from lanewise.compiler.frontend.core import Context, SourceError, Value, builtin, method, symbols
from lanewise.compiler.frontend.core.dtypes import (
    BOOL,
    COMPLEX,
    FLOAT,
    WEAK,
    strong,
)
from lanewise.compiler.frontend.core.host_numbers import on_host, vary
from lanewise.compiler.frontend.core.numbers import Number, boolean, integer
from lanewise.compiler.frontend.core.registry import Handler
from lanewise.compiler.frontend.core.values import NONE, Static, Tuple, is_none, is_string
from lanewise.compiler.frontend.flow.number_joins import on_each_path
from lanewise.compiler.frontend.operations import operators
from lanewise.compiler.frontend.operations.elementwise import is_array_like
from lanewise.compiler.frontend.operations.operators import special_method
from lanewise.compiler.frontend.scalars import ints, operands, precision
from lanewise.compiler.frontend.scalars.constants import at_compile_time, dtype_of, is_constant
from lanewise.compiler.frontend.scalars.conversion import cast, constructed, python_int
from lanewise.compiler.signature import ScalarType

_ZERO = integer(0)


def to_numpy_type(kind: type, cx: Context, value: Value = _ZERO, /) -> Value:
    if is_string(value):
        return at_compile_time(cx, kind, value)
    type = dtype_of(Static(kind))
    precision.ask_for(cx, type)
    if is_array_like(value):
        return cx.call(np.asarray, value, Static(kind))
    return constructed(cx, operands.number(cx, value, f"what becomes {type}"), strong(type))


def _to_python_type(kind: type, cx: Context, value: Value = _ZERO, /) -> Value:
    if kind is int and isinstance(value, Number) and value.kind != "c" and value.varies:
        return on_host(int, value)
    if is_string(value) or (kind is int and isinstance(value, Number) and _folds_to_int(value)):
        return at_compile_time(cx, kind, value)
    if own := special_method(cx, value, kind.__name__):
        return cx.call(own)
    number = operands.number(cx, value, f"the argument of {kind.__name__}()")
    return python_int(cx, number) if kind is int else _python_number(cx, number, WEAK[kind])


def _python_number(cx: Context, x: Number, type: ScalarType) -> Number:
    is_kept = x.type == type or precision.are_constants(x)
    return cast(cx, x, type if is_kept else cx.rules.float_type(type))


def _folds_to_int(x: Number) -> bool:
    """Whether it is a constant that `int` takes."""
    return isinstance(x.known, int) or (isinstance(x.known, float) and math.isfinite(x.known))


builtin(int)(partial(_to_python_type, int))
builtin(float)(partial(_to_python_type, float))


@builtin(bool, operator.truth)
def _bool(cx: Context, value: Value = NONE, /) -> Value:
    return boolean(operators.truth(cx, value))


@builtin(complex)
def _complex(cx: Context, real: Value = _ZERO, imag: Value | None = None) -> Value:
    if imag is None:
        return _to_python_type(complex, cx, real)
    x, y = (operands.number(cx, value, "an argument of complex()") for value in (real, imag))
    type = COMPLEX if precision.are_constants(x, y) else cx.rules.float_type(COMPLEX)
    (p, q), (r, s) = cast(cx, x, type).parts, cast(cx, y, type).parts
    parts = cx.b.sub(p, s) if y.kind == "c" else p, cx.b.add(q, r) if x.kind == "c" else r
    return Number(type, parts)


@builtin(prelude.make_complex)
def _make_complex(cx: Context, real: Number, imag: Number) -> Value:
    part = cx.rules.promote(real.type, imag.type)
    parts = cast(cx, real, part).value, cast(cx, imag, part).value
    return Number(cx.rules.promote(part, COMPLEX), parts)


@builtin(prelude.library_power)
def _library_power(cx: Context, x: Number, y: Number) -> Value:
    return elementary.real(cx, "pow", x, y)


@builtin(abs, operator.abs)
def _abs(cx: Context, x: Value, /) -> Value:
    if own := special_method(cx, x, "abs"):
        return cx.call(own)
    number = operands.number(cx, x, "the argument of abs()")
    return on_each_path(cx, "abs", partial(elementary.absolute, cx), number)


@builtin(round)
def _round(cx: Context, number: Value, ndigits: Value = NONE) -> Value:
    x = operands.number(cx, number, "the argument of round()")
    if x.kind == "c":
        raise SourceError(TypeError, "round() doesn't take complex numbers", "Use np.round.")
    if is_none(ndigits):
        whole = elementary.real(cx, "rint", x) if x.kind == "f" else x
        return _to_python_type(int, cx, whole)
    if vary(x, ndigits):
        return on_host(round, x, ndigits)
    if x.fixed is not None and is_constant(ndigits):
        return at_compile_time(cx, round, x, ndigits)
    digits = operands.whole_number(cx, ndigits, "the number of decimals")
    if not x.type.weak or (x.kind == "f" and not precision.has_doubles(cx)):
        return round_to(cx, x, digits)
    if x.kind == "f":
        return cx.call(prelude.round_float, x, digits, power_of_ten(cx, digits))
    return cx.call(prelude.round_int, python_int(cx, x), python_int(cx, digits))


@builtin(divmod)
def _divmod(cx: Context, x: Value, y: Value, /) -> Value:
    return Tuple(tuple(operators.binary(cx, name, x, y) for name in ("floordiv", "mod")))


@builtin(pow)
def _pow(cx: Context, base: Value, exp: Value, mod: Value = NONE) -> Value:
    if is_none(mod):
        return operators.binary(cx, "pow", base, exp)
    numbers = [operands.whole_number(cx, x, "an argument of pow()") for x in (base, exp, mod)]
    whole = [python_int(cx, x) for x in numbers]
    if vary(*whole):
        return on_host(pow, *whole)
    if all(x.fixed is not None for x in whole):
        return at_compile_time(cx, pow, *whole)
    ints.require_64_bits(cx, *whole)
    return cx.call(prelude.modular_power, *whole)


def _operator(name: str) -> Handler:
    if name in symbols.UNARY:
        return lambda cx, x, /: operators.unary(cx, name, x)
    apply = operators.compare if name in symbols.MIRRORED else operators.binary
    return lambda cx, x, y, /: apply(cx, name, x, y)


for _name in symbols.SYMBOLS:
    builtin(symbols.python_operator(_name))(_operator(_name))
method(Number, "conjugate", "conj")(elementary.conjugate)


@builtin(operator.not_)
def _not(cx: Context, value: Value, /) -> Value:
    return boolean(cx.b.invert(operators.truth(cx, value)))


@builtin(operator.index)
def _index(cx: Context, value: Value, /) -> Value:
    return _to_python_type(int, cx, operands.whole_number(cx, value, "the argument"))


@method(Number, "item", "tolist")
def _item(cx: Context, x: Number) -> Value:
    type = {"b": BOOL, "f": FLOAT, "c": COMPLEX}.get(x.kind)
    return _python_number(cx, x, type) if type else python_int(cx, x)


@method(Number, "is_integer")
def _is_integer(cx: Context, x: Number) -> Value:
    if x.kind != "f":
        operands.whole_number(cx, x, "what is_integer() is asked of")
        return boolean(True)
    whole = cx.b.eq(elementary.real(cx, "trunc", x).value, x.value)
    return boolean(cx.b.and_(whole, elementary.classify(cx, "isfinite", x)))
