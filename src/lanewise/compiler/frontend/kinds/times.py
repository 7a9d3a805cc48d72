"""NumPy's datetime64 and timedelta64 scalars. The unit is part of the type."""

from __future__ import annotations

import math
from fractions import Fraction

import numpy as np

from lanewise.compiler import ir
from lanewise.compiler.frontend.core import Context, SourceError, Value, dtypes, symbols
from lanewise.compiler.frontend.core.dtypes import DType, strong
from lanewise.compiler.frontend.core.numbers import Number, boolean, integer
from lanewise.compiler.frontend.core.values import Static, Tuple, is_string
from lanewise.compiler.frontend.kinds.ufunc_scalars import UfuncScalar
from lanewise.compiler.frontend.prelude import times
from lanewise.compiler.frontend.scalars import conversion, precision
from lanewise.compiler.frontend.scalars.constants import at_compile_time
from lanewise.compiler.frontend.scalars.encoded import Encoded

_INT64, _NAT = strong(np.int64), int(times.NAT)

_DAY = Fraction(86_400)
_YEAR = _DAY * 146_097 / 400
_SECONDS = {"Y": _YEAR, "M": _YEAR / 12, "W": 7 * _DAY, "D": _DAY, "h": _DAY / 24, "m": _DAY / 1440}
_SECONDS |= {f"{prefix}s": Fraction(1, 1000**n) for n, prefix in enumerate(["", *"munpfa"])}
"""In each unit. Years and months have their average length, as a timedelta's do."""

_COMPARISONS = {symbols.UFUNCS[name] for name in symbols.MIRRORED}
_BY_NUMBERS = {"multiply": times.scaled, "divide": times.divided, "floor_divide": times.divided}


class Time(UfuncScalar):
    families = "M", "m"
    hint = "Its .astype(np.int64) is the count of its units."

    @classmethod
    def convert(cls, cx: Context, value: Value, dtype: DType, is_cast: bool) -> Encoded | None:
        if is_string(value):
            value = at_compile_time(cx, dtype.type, value)
        if isinstance(value, Time) and value.dtype.kind == dtype.kind:
            if _is_generic(dtype):
                return value if is_cast else None
            is_allowed = is_cast or np.can_cast(value.dtype, dtype, "same_kind")
            return cls(dtype, (value._in_units_of(cx, dtype),)) if is_allowed else None
        number = value.raw if isinstance(value, Time) and is_cast else value.as_number(cx)
        if number and number.kind in "biu":
            return cls(dtype, conversion.constructed(cx, number, _INT64).parts)
        if number and number.kind == "f" and is_cast:
            wide = conversion.cast(cx, number, cx.rules.promote(number.type, strong(np.float32)))
            return cls(dtype, tuple(cx.call(times.from_float, wide).split()))
        return None

    def to_number(self, cx: Context) -> Number:
        return self.raw

    def truth(self, cx: Context) -> ir.Value:
        return conversion.truth(cx.b, self.raw)

    def join(self, cx: Context, other: Value) -> Value | None:
        if isinstance(other, Number) and other.is_python_int and self.dtype.kind == "m":
            return self  # as a sum starts from 0
        if not isinstance(other, Time) or other.dtype.kind != self.dtype.kind:
            return None
        try:
            dtype = np.promote_types(self.dtype, other.dtype)
        except (TypeError, OverflowError):
            return None
        return self if dtype == self.dtype else Time(dtype, self.words)

    def override(
        self, cx: Context, function: object, args: list[Value], kwargs: dict[str, Value]
    ) -> Value | None:
        is_cast = isinstance(function, type) and issubclass(function, np.integer | np.floating)
        if is_cast and function is not np.timedelta64 and args == [self] and not kwargs:
            return cx.call(Static(function), self.raw)
        return super().override(cx, function, args, kwargs)

    def compute(
        self, cx: Context, ufunc: np.ufunc, operands: list[Value], results: tuple[DType, ...]
    ) -> Value:
        b, name = cx.b, ufunc.__name__
        counts = [x.raw for x in operands if isinstance(x, Time)]
        is_nat = b.or_(b.eq(counts[0].value, _NAT), b.eq(counts[-1].value, _NAT))
        if name in ("isnat", "isnan", "isfinite", "isinf"):
            outcomes = {"isfinite": b.invert(is_nat), "isinf": ir.Const(ir.BOOL, False)}
            return boolean(outcomes.get(name, is_nat), weak=False)
        if name in _COMPARISONS:
            (holds,) = cx.call(ufunc, *counts).split()
            return boolean(b.select(is_nat, name == "not_equal", holds), weak=False)
        if name == "divmod":
            return Tuple((cx.call(np.floor_divide, *operands), cx.call(np.remainder, *operands)))
        if name in ("negative", "positive", "absolute", "sign"):  # NaT is its own negative
            result = cx.call(ufunc, *counts)
        elif name in _BY_NUMBERS and len(counts) == 1:
            (number,) = [x for x in operands if isinstance(x, Number)]
            precision.require(cx, number.dtype, "a time's factor of")
            result = cx.call(_BY_NUMBERS[name], *counts, number)
        elif function := getattr(times, name, None):
            result = cx.call(function, *counts)
        else:
            raise SourceError(
                TypeError, f"np.{name} doesn't take {self.dtype} in a kernel", self.hint
            )
        assert isinstance(result, Number)
        if dtypes.is_time(results[0]):
            return Time(results[0], result.parts)
        number = conversion.cast(cx, result, cx.rules.float_type(strong(results[0])))
        if name == "sign":  # a float from NumPy 2.5 on
            return Number(number.type, (b.select(is_nat, math.nan, number.value),))
        return number

    def _in_units_of(self, cx: Context, dtype: DType) -> ir.Value:
        if _is_generic(self.dtype):
            return self.words[0]
        count: Value = self.raw
        unit, wanted = _seconds(self.dtype), _seconds(dtype)
        if dtype.kind == "M" and _is_calendar(self.dtype) != _is_calendar(dtype):
            if _is_calendar(dtype):
                count, unit = (
                    cx.call(times.months_of, _rescaled(cx, count, unit / _DAY)),
                    _YEAR / 12,
                )
            else:
                count, unit = cx.call(times.days_of, _rescaled(cx, count, 12 * unit / _YEAR)), _DAY
        (word,) = _rescaled(cx, count, unit / wanted).split()
        return cx.b.select(cx.b.eq(self.words[0], _NAT), _NAT, word)


def _rescaled(cx: Context, count: Value, factor: Fraction) -> Value:
    if max(factor.as_integer_ratio()) >= 2**63:
        raise SourceError(
            OverflowError, f"the units differ by a factor of {factor}, above an int64"
        )
    return cx.call(times.rescaled, count, *map(integer, factor.as_integer_ratio()))


def _seconds(dtype: DType) -> Fraction:
    unit, count = np.datetime_data(dtype)
    return _SECONDS[unit] * count


def _is_generic(dtype: DType) -> bool:
    return np.datetime_data(dtype)[0] == "generic"


def _is_calendar(dtype: DType) -> bool:
    return np.datetime_data(dtype)[0] in ("Y", "M")
