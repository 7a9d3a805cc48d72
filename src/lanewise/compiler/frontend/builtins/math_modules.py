"""`math` and `cmath`. They keep float32 and complex64, and else give Python's own numbers."""

from __future__ import annotations

import cmath
import math
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

from lanewise import language
from lanewise.compiler.frontend import prelude
from lanewise.compiler.frontend.builtins import elementary
from lanewise.compiler.frontend.builtins.elementary import real
from lanewise.compiler.frontend.core import Context, SourceError, Value, builtin
from lanewise.compiler.frontend.core.dtypes import (
    COMPLEX,
    FLOAT,
    NARROWER,
    is_half,
    part_of,
    strong,
)
from lanewise.compiler.frontend.core.host_numbers import on_host, vary
from lanewise.compiler.frontend.core.numbers import Number, boolean
from lanewise.compiler.frontend.core.values import Tuple, is_none
from lanewise.compiler.frontend.operations import arithmetic, iteration
from lanewise.compiler.frontend.prelude import complex_math
from lanewise.compiler.frontend.scalars import operands, precision
from lanewise.compiler.frontend.scalars.constants import at_compile_time, is_constant
from lanewise.compiler.frontend.scalars.conversion import cast, literal, python_int
from lanewise.compiler.signature import ScalarType


def _converted(cx: Context, numbers: list[Number], usual: ScalarType) -> list[Number]:
    """Convert all to one type, so that a narrow argument doesn't cost a wide one digits."""
    type = precision.result_type(cx, usual, *numbers)
    if floats := [x.type for x in numbers if x.kind in "fc"]:
        common = reduce(cx.rules.promote, [*floats, *[x.type for x in numbers]])
        if not common.weak and part_of(common.dtype).itemsize <= 4:
            type = strong(NARROWER[usual.dtype])
        elif not common.weak and cx.rules.narrows_floats:  # a Python float would lose its digits
            type = strong(usual.dtype)
    return [cast(cx, x, type) for x in numbers]


def _floats(cx: Context, *values: Value) -> list[Number]:
    numbers = [operands.number(cx, value, "an argument of a math function") for value in values]
    if any(x.kind == "c" for x in numbers):
        raise SourceError(TypeError, "math's functions don't take complex numbers", "Use cmath.")
    return _converted(cx, numbers, FLOAT)


def _complexes(cx: Context, *values: Value) -> list[Number]:
    numbers = [operands.number(cx, value, "an argument of a cmath function") for value in values]
    return _converted(cx, numbers, COMPLEX)


def _complex(cx: Context, value: Value) -> Number:
    return _complexes(cx, value)[0]


def _unary(name: str, cx: Context, x: Value, /) -> Value:
    return real(cx, name, *_floats(cx, x))


def _binary(name: str, cx: Context, x: Value, y: Value, /) -> Value:
    return real(cx, name, *_floats(cx, x, y))


def _to_integer(name: str, cx: Context, x: Value, /) -> Value:
    number = operands.number(cx, x, f"the argument of math.{name}")
    if number.kind in "biu":
        return python_int(cx, number)
    return cx.call(int, real(cx, name, *_floats(cx, number)))


def _classify(convert: Callable[..., list[Number]], name: str, cx: Context, x: Value, /) -> Value:
    return boolean(elementary.classify(cx, name, *convert(cx, x)))


def _scale(factor: float, cx: Context, x: Value, /) -> Value:
    return arithmetic.binary(cx, "mul", _floats(cx, x)[0], literal(FLOAT, factor))


def _of_complex(function: Callable[..., Any], cx: Context, z: Value, /) -> Number:
    return arithmetic.call_prelude(cx, function, _complex(cx, z))


def _of_integers(name: str, count: int, cx: Context, *values: Value) -> Value:
    """A function of `count` Python ints, or of any number of them if `count` is 0."""
    if name in ("gcd", "lcm", "isqrt") and vary(*values):  # the others could take any time
        return on_host(getattr(math, name), *values)
    if (vary(*values) or not any(map(vary, values))) and all(map(is_constant, values)):
        return at_compile_time(cx, getattr(math, name), *values)
    role = f"an argument of {name}"
    numbers = [python_int(cx, operands.whole_number(cx, x, role)) for x in values]
    if not count:
        first: Value = elementary.absolute(cx, numbers[0])
        return reduce(partial(cx.call, getattr(prelude, name)), numbers[1:], first)
    if len(numbers) != count:
        raise SourceError(TypeError, f"math.{name}() takes {count} arguments in a kernel")
    if name == "isqrt":
        numbers.append(boolean(not cx.has_float64))
    return cx.call(getattr(prelude, name), *numbers)


for _name in (*elementary.UNARY, "erf", "erfc", "lgamma"):
    builtin(getattr(math, _name))(partial(_unary, _name))
    if hasattr(cmath, _name):
        builtin(getattr(cmath, _name))(partial(_of_complex, getattr(complex_math, _name)))
for _name in ("atan2", "fmod", "copysign", "remainder", "nextafter"):
    builtin(getattr(math, _name))(partial(_binary, _name))
for _name in ("floor", "ceil", "trunc"):
    builtin(getattr(math, _name))(partial(_to_integer, _name))
for _name in ("isnan", "isinf", "isfinite"):
    builtin(getattr(math, _name))(partial(_classify, _floats, _name))
    builtin(getattr(cmath, _name))(partial(_classify, _complexes, _name))
for _name, _count in {"gcd": 0, "lcm": 0, "isqrt": 1, "factorial": 1, "comb": 2, "perm": 2}.items():
    builtin(getattr(math, _name))(partial(_of_integers, _name, _count))
builtin(math.gamma)(partial(_unary, "tgamma"))
builtin(math.degrees)(partial(_scale, 180 / math.pi))
builtin(math.radians)(partial(_scale, math.pi / 180))


@builtin(math.pow)
def _pow(cx: Context, x: Value, y: Value, /) -> Value:
    return arithmetic.binary(cx, "pow", *_floats(cx, x, y))


@builtin(math.fabs)
def _fabs(cx: Context, x: Value, /) -> Value:
    return elementary.absolute(cx, *_floats(cx, x))


@builtin(math.log)
def _log(cx: Context, x: Value, base: Value | None = None, /) -> Value:
    logs = [real(cx, "log", number) for number in _floats(cx, *filter(None, (x, base)))]
    if not base:
        return logs[0]
    is_valid = cx.b.lt(-math.inf, logs[1].value)  # or a base of 0 would give 0
    divisor = elementary.select(cx, is_valid, logs[1], literal(logs[1].type, math.nan))
    return arithmetic.binary(cx, "truediv", logs[0], divisor)


@builtin(math.hypot)
def _hypot(cx: Context, *coordinates: Value) -> Value:
    first, *rest = _floats(cx, *coordinates) or [literal(FLOAT, 0)]
    return reduce(partial(real, cx, "hypot"), rest, first) if rest else _fabs(cx, first)


@builtin(math.dist)
def _dist(cx: Context, p: Value, q: Value, /) -> Value:
    first = iteration.listed(cx, p)
    second = iteration.listed(cx, q, len(first))
    if len(first) != len(second):
        raise SourceError(ValueError, "both points must have the same number of dimensions")
    pairs = zip(first, second, strict=True)
    return _hypot(cx, *[arithmetic.binary(cx, "sub", *_floats(cx, *pair)) for pair in pairs])


@builtin(*filter(None, [getattr(math, "fma", None)]))
def _fma(cx: Context, x: Value, y: Value, z: Value, /) -> Value:
    return real(cx, "fma", *_floats(cx, x, y, z))


@builtin(language.fma)
def _fused(cx: Context, a: Value, b: Value, c: Value) -> Value:
    numbers = [operands.number(cx, value, "an argument of lw.fma") for value in (a, b, c)]
    if any(x.kind == "c" for x in numbers):
        raise SourceError(TypeError, "lw.fma doesn't take complex numbers")
    type = reduce(cx.rules.promote, [x.type for x in numbers if x.kind == "f"], FLOAT)
    type = cx.rules.float_type(type, type)
    numbers = [cast(cx, x, type) for x in numbers]
    if is_half(type.dtype):
        return arithmetic.call_prelude(cx, prelude.fma_to_odd, *numbers)
    return real(cx, "fma", *numbers)


@builtin(math.ulp)
def _ulp(cx: Context, x: Value, /) -> Value:
    (number,) = _floats(cx, x)
    result = cx.call(prelude.ulp, cast(cx, number, precision.computed_as(cx, number.dtype)))
    return cast(cx, operands.number(cx, result, "it"), number.type)


@builtin(math.ldexp)
def _ldexp(cx: Context, x: Value, exponent: Value, /) -> Value:
    (number,) = _floats(cx, x)
    return elementary.scaled(cx, number, operands.whole_number(cx, exponent, "the exponent"))


@builtin(math.frexp)
def _frexp(cx: Context, x: Value, /) -> Value:
    return Tuple(elementary.split(cx, *_floats(cx, x)))


@builtin(math.modf)
def modf(cx: Context, x: Value, /) -> Tuple:
    (number,) = _floats(cx, x)
    both = iteration.listed(cx, cx.call(prelude.modf, cast(cx, number, strong(number.dtype))))
    return Tuple(tuple(cast(cx, operands.number(cx, y, "it"), number.type) for y in both))


@builtin(math.isclose)
def _isclose(cx: Context, a: Value, b: Value, **tolerances: Value) -> Value:
    return cx.call(prelude.is_close, *_floats(cx, a, b), **tolerances)


@builtin(cmath.isclose)
def _complex_isclose(cx: Context, a: Value, b: Value, **tolerances: Value) -> Value:
    both = [cast(cx, z, precision.computed_as(cx, z.dtype)) for z in _complexes(cx, a, b)]
    return cx.call(complex_math.is_close, *both, **tolerances)


@builtin(cmath.log)
def _complex_log(cx: Context, z: Value, base: Value | None = None, /) -> Value:
    if base is None or is_none(base):
        return _of_complex(complex_math.log, cx, z)
    logs = [_of_complex(complex_math.log, cx, number) for number in _complexes(cx, z, base)]
    return arithmetic.binary(cx, "truediv", *logs)


@builtin(cmath.phase)
def _phase(cx: Context, z: Value, /) -> Number:
    number = _complex(cx, z)
    return real(cx, "atan2", number.part(1), number.part(0))


@builtin(cmath.polar)
def _polar(cx: Context, z: Value, /) -> Value:
    return Tuple((elementary.absolute(cx, _complex(cx, z)), _phase(cx, z)))


@builtin(cmath.rect)
def _rect(cx: Context, size: Value, angle: Value, /) -> Value:
    numbers = [cast(cx, x, strong(x.dtype)) for x in _floats(cx, size, angle)]
    return _complex(cx, cx.call(complex_math.rect, *numbers))
