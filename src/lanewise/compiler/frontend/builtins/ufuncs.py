"""NumPy's ufuncs and other functions, on scalars."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from lanewise.compiler import ir
from lanewise.compiler.frontend import prelude
from lanewise.compiler.frontend.builtins import elementary, math_modules
from lanewise.compiler.frontend.builtins.elementary import real, select
from lanewise.compiler.frontend.core import Context, SourceError, Value, builtin, method, symbols
from lanewise.compiler.frontend.core.dtypes import FLOAT, INT, is_half, strong
from lanewise.compiler.frontend.core.numbers import Number, boolean
from lanewise.compiler.frontend.core.values import NONE, Tuple, is_none
from lanewise.compiler.frontend.flow.number_joins import on_each_path
from lanewise.compiler.frontend.operations import arithmetic, operators
from lanewise.compiler.frontend.operations.arithmetic import call_prelude
from lanewise.compiler.frontend.prelude import complex_math
from lanewise.compiler.frontend.scalars import operands, precision
from lanewise.compiler.frontend.scalars.constants import python_value
from lanewise.compiler.frontend.scalars.conversion import cast, convert, literal
from lanewise.compiler.ir import ops


def _ufunc(name: str, compute: Callable[..., Value], converts: bool = True) -> None:
    """Register a ufunc. `compute` gets the context, and the operands in the ufunc's types."""
    function = getattr(np, name)
    kind = "ufunc" if any(loop[0] == "l" for loop in function.types) else "elementary"

    def handler(cx: Context, /, *values: Value) -> Value:
        if len(values) != function.nin:
            raise SourceError(TypeError, f"np.{name}() takes {function.nin} arguments in a kernel")
        numbers = [operands.number(cx, value, f"an argument of np.{name}") for value in values]
        return on_each_path(cx, kind, partial(apply, cx), *numbers)

    def apply(cx: Context, *numbers: Number) -> Value:
        if converts:
            types = cx.rules.ufunc_types(function, *[x.type for x in numbers])
            if name in symbols.UFUNCS.values() and function.nin == 2 and name != "divide":
                cx.rules.promote(numbers[0].type, numbers[1].type)  # rejects int64 with uint64
            numbers = tuple(convert(cx, x, type) for x, type in zip(numbers, types, strict=True))
        return compute(cx, *numbers)

    builtin(function)(handler)


def _given(function: Callable[..., Value], first: Any) -> Callable[..., Value]:
    """As `partial`, for the argument after the context."""
    return lambda cx, *numbers: function(cx, first, *numbers)


def _elementary(cx: Context, name: str, x: Number) -> Value:
    if x.kind == "c":
        return call_prelude(cx, getattr(complex_math, name), x)
    return real(cx, name, x) if x.kind == "f" else x


def _compare(cx: Context, name: str, x: Number, y: Number) -> Value:
    return boolean(arithmetic.compare(cx, name, x, y).value, weak=False)


def _logical(cx: Context, name: str, x: Number, y: Number | None = None) -> Value:
    other = operators.truth(cx, y) if y else True
    return boolean(cx.b.binary(ops.TABLE[name], operators.truth(cx, x), other), weak=False)


def _classify(cx: Context, name: str, x: Number) -> Value:
    return boolean(elementary.classify(cx, name, x), weak=False)


def _extreme(cx: Context, name: str, x: Number, y: Number) -> Value:
    if x.kind == "c":
        raise SourceError(TypeError, f"np.{name} doesn't take complex numbers in a kernel")
    if x.kind == "f":
        return Number(x.type, (cx.b.binary(ops.TABLE[name], x.value, y.value),))
    lower, upper = (ops.AND, ops.OR) if x.kind == "b" else (ops.MIN, ops.MAX)
    return Number(x.type, (cx.b.binary(lower if "min" in name else upper, x.value, y.value),))


def _scale(cx: Context, factor: float, x: Number) -> Value:
    wide = cast(cx, x, cx.rules.promote(x.type, strong(np.float32)))
    return cast(cx, arithmetic.binary(cx, "mul", wide, literal(FLOAT, factor)), x.type)


def _sign(cx: Context, x: Number) -> Value:
    if x.kind == "c":
        return call_prelude(cx, complex_math.sign, x)
    b, value = cx.b, x.value
    rest = b.select(b.eq(value, 0), 0, value)
    return Number(x.type, (b.select(b.lt(0, value), 1, b.select(b.lt(value, 0), -1, rest)),))


def _signbit(cx: Context, x: Number) -> Value:
    value = cx.b.widened(x.value)
    return boolean(cx.b.lt(cx.b.bitcast(value, ir.NUMBERS["i", value.type.bits]), 0), weak=False)


def _reciprocal(cx: Context, x: Number) -> Value:
    if x.kind == "c":
        return call_prelude(cx, complex_math.reciprocal, x)
    quotient = arithmetic.binary(cx, "truediv", literal(x.type, 1), x)
    return cast(cx, quotient, x.type)


def _fmod(cx: Context, x: Number, y: Number) -> Value:
    if x.kind == "f":
        return real(cx, "fmod", x, y)
    b, rest = cx.b, arithmetic.binary(cx, "mod", x, y).value
    floored = b.and_(b.ne(rest, 0), b.ne(b.lt(x.value, 0), b.lt(y.value, 0)))
    return Number(x.type, (b.select(floored, b.sub(rest, y.value), rest),))


def _nextafter(cx: Context, x: Number, y: Number) -> Value:
    if not is_half(x.dtype):
        return real(cx, "nextafter", x, y)
    b = cx.b
    bits, rises = b.bitcast(x.value, ir.U16), b.lt(x.value, y.value)
    stepped = b.select(b.eq(rises, b.lt(0, x.value)), b.add(bits, 1), b.sub(bits, 1))
    from_zero = b.or_(b.and_(b.bitcast(y.value, ir.U16), 0x8000), 1)
    moved = b.bitcast(b.select(b.eq(x.value, 0), from_zero, stepped), x.value.type)
    stays = b.select(b.eq(x.value, y.value), y.value, b.add(x.value, y.value))
    return Number(x.type, (b.select(b.or_(rises, b.lt(y.value, x.value)), moved, stays),))


def _frexp(cx: Context, x: Number) -> Value:
    fraction, exponent = elementary.split(cx, x)
    return Tuple((fraction, cast(cx, exponent, strong(np.int32))))


def _modf(cx: Context, x: Number) -> Value:
    both = math_modules.modf(cx, x).items
    return Tuple(tuple(cast(cx, operands.number(cx, y, "it"), x.type) for y in both))


def _bitwise_count(cx: Context, x: Number) -> Value:
    count = cx.b.unary(ops.POPCOUNT, elementary.absolute(cx, x).value)
    return Number(strong(np.uint8), (cx.b.cast(count, ir.U8),))


for _name in (*elementary.UNARY, "floor", "ceil", "trunc", "rint"):
    _ufunc(f"arc{_name[1:]}" if _name[0] == "a" else _name, _given(_elementary, _name))
for _operator, _name in symbols.UFUNCS.items():
    if _operator in symbols.MIRRORED:
        _ufunc(_name, _given(_compare, _operator), converts=False)
    elif _operator != "matmul":
        _apply = arithmetic.unary if _operator in symbols.UNARY else arithmetic.binary
        _ufunc(_name, _given(_apply, _operator))
for _name, _operator in {"and": "and", "or": "or", "xor": "xor", "not": "xor"}.items():
    _ufunc(f"logical_{_name}", _given(_logical, _operator), converts=False)
for _name in ("isnan", "isinf", "isfinite"):
    _ufunc(_name, _given(_classify, _name))
for _name in ("minimum", "maximum", "fmin", "fmax"):
    _ufunc(_name, _given(_extreme, _name))
for _name in ("hypot", "copysign", "arctan2"):
    _ufunc(_name, _given(real, _name.replace("arc", "a")))
for _name in ("logaddexp", "logaddexp2", "heaviside", "gcd", "lcm"):
    _ufunc(_name, _given(call_prelude, getattr(prelude, _name)))
for _name in ("degrees", "rad2deg", "radians", "deg2rad"):
    _to_degrees = _name in ("degrees", "rad2deg")
    _ufunc(_name, _given(_scale, 180 / math.pi if _to_degrees else math.pi / 180))
_ufunc("float_power", _given(arithmetic.binary, "pow"))
_ufunc("absolute", elementary.absolute)
_ufunc("fabs", elementary.absolute)
_ufunc("conjugate", elementary.conjugate)
_ufunc("square", lambda cx, x: arithmetic.binary(cx, "mul", x, x))
_ufunc("ldexp", elementary.scaled)
_ufunc("sign", _sign)
_ufunc("signbit", _signbit)
_ufunc("reciprocal", _reciprocal)
_ufunc("fmod", _fmod)
_ufunc("nextafter", _nextafter)
_ufunc("divmod", lambda cx, x, y: cx.call(divmod, x, y))
_ufunc("frexp", _frexp)
_ufunc("modf", _modf)
_ufunc("bitwise_count", _bitwise_count)


def _as_numpy(cx: Context, value: Value, function: str) -> Number:
    x = operands.number(cx, value, f"an argument of np.{function}")
    return convert(cx, x, precision.as_numpy(cx, x.type))


@builtin(np.where)
def _where(cx: Context, condition: Value, x: Value, y: Value, /) -> Value:
    options = [operands.number(cx, value, "an argument of np.where") for value in (x, y)]
    holds = operators.truth(cx, condition)

    def pick(x: Number, y: Number) -> Value:
        type = strong(cx.rules.promote(x.type, y.type).dtype)
        return select(cx, holds, convert(cx, x, type), convert(cx, y, type))

    return on_each_path(cx, "ufunc", pick, *options)


@builtin(np.clip)
@method(Number, "clip")
def _clip(
    cx: Context, a: Value, a_min: Value = NONE, a_max: Value = NONE, **bounds: Value
) -> Value:
    result: Value = _as_numpy(cx, a, "clip")
    limits = {np.maximum: bounds.pop("min", a_min), np.minimum: bounds.pop("max", a_max)}
    if bounds:
        raise SourceError(TypeError, f"np.clip() doesn't take '{next(iter(bounds))}' in a kernel")
    for function, bound in limits.items():
        assert isinstance(result, Number)
        if isinstance(bound, Number) and bound.is_python_int and result.kind in "iu":
            least, greatest = result.value.type.bounds  # NumPy lets a bound lie beyond the type
            edge = literal(INT, least if function is np.maximum else greatest)
            bound = cx.call(max if function is np.maximum else min, bound, edge)
        if not is_none(bound):
            result = cx.call(function, result, bound)
    return result


@builtin(np.round, np.around)
@method(Number, "round")
def _round(cx: Context, a: Value, decimals: Value | None = None) -> Value:
    return round_to(cx, _as_numpy(cx, a, "round"), decimals or literal(INT, 0))


def round_to(cx: Context, x: Number, decimals: Value) -> Number:
    """Round to a number of decimals, by scaling as NumPy does."""
    digits = operands.whole_number(cx, decimals, "the number of decimals")
    if x.kind == "c":
        return Number(x.type, tuple(round_to(cx, x.part(k), digits).value for k in (0, 1)))
    if x.kind != "f" and digits.known is not None and digits.known >= 0:
        return x
    if digits.known == 0:
        return real(cx, "rint", x)
    wide = x if x.kind == "f" else cast(cx, x, FLOAT)
    scale = cast(cx, power_of_ten(cx, digits), wide.type)

    def by(there: str, back: str) -> Number:
        whole = real(cx, "rint", arithmetic.binary(cx, there, wide, scale))
        return cast(cx, arithmetic.binary(cx, back, whole, scale), x.type)

    finer = by("mul", "truediv") if x.kind == "f" else x
    return select(cx, cx.b.lt(digits.value, 0), by("truediv", "mul"), finer)


def power_of_ten(cx: Context, digits: Number) -> Number:
    """`10.0 ** abs(digits)`."""
    size = elementary.absolute(cx, cast(cx, digits, FLOAT))
    return arithmetic.binary(cx, "pow", literal(FLOAT, 10), size)


builtin(np.real)(lambda cx, val: operators.get_attribute(cx, val, "real"))
builtin(np.imag)(lambda cx, val: operators.get_attribute(cx, val, "imag"))
builtin(np.fix)(lambda cx, x: cx.call(np.trunc, x))


@builtin(np.angle)
def _angle(cx: Context, z: Value, deg: Value = NONE) -> Value:
    angle = cx.call(np.arctan2, cx.call(np.imag, z), cx.call(np.real, z))
    return cx.call(np.degrees, angle) if python_value(deg, "`deg`") else angle


@builtin(np.sinc)
def _sinc(cx: Context, x: Value) -> Value:
    number = _as_numpy(cx, x, "sinc")
    return call_prelude(cx, prelude.sinc, cast(cx, number, cx.rules.promote(number.type, FLOAT)))


@builtin(np.isclose)
def _isclose(cx: Context, *values: Value, **tolerances: Value) -> Value:
    return cx.call(prelude.is_close_numpy, *values, **tolerances)


@builtin(np.nan_to_num)
def _nan_to_num(
    cx: Context, x: Value, *, nan: Value = NONE, posinf: Value = NONE, neginf: Value = NONE
) -> Value:
    number = _as_numpy(cx, x, "nan_to_num")
    if number.kind != "f":
        if number.kind == "c":
            raise SourceError(TypeError, "np.nan_to_num doesn't take complex numbers in a kernel")
        return number
    b, value = cx.b, number.value
    kind = precision.computed_as(cx, number.dtype).dtype.type
    largest = float(np.nextafter(kind(math.inf), kind(0)))
    for case, given, usual in (
        (b.ne(value, value), nan, 0),
        (b.eq(value, math.inf), posinf, largest),
        (b.eq(value, -math.inf), neginf, -largest),
    ):
        other = literal(FLOAT, usual) if is_none(given) else operands.number(cx, given, "it")
        number = select(cx, case, cast(cx, other, number.type), number)
    return number
