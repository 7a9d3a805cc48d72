"""Encoded scalars whose operators are NumPy's ufuncs. NumPy itself picks each ufunc's dtypes."""

from __future__ import annotations

import operator
from dataclasses import replace
from typing import Any

import numpy as np

from lanewise.compiler import ir
from lanewise.compiler.frontend.core import Context, SourceError, Value, dtypes, symbols
from lanewise.compiler.frontend.core.dtypes import DType
from lanewise.compiler.frontend.core.numbers import Number
from lanewise.compiler.frontend.core.values import Array, is_none
from lanewise.compiler.frontend.operations import operators
from lanewise.compiler.frontend.scalars import encoded
from lanewise.compiler.frontend.scalars.conversion import convert
from lanewise.compiler.frontend.scalars.encoded import Encoded

_BUILT_INS: dict[int, np.ufunc] = {id(abs): np.absolute, id(operator.abs): np.absolute}
_BUILT_INS[id(divmod)] = np.divmod


class UfuncScalar(Encoded):
    def compute(
        self, cx: Context, ufunc: np.ufunc, operands: list[Value], results: tuple[DType, ...]
    ) -> Value:
        """The operands have the ufunc's dtypes, and `results` are those of its outputs."""
        raise NotImplementedError

    def coerce(self, cx: Context, value: Value) -> list[ir.Value]:
        return encoded.convert(cx, value, self.dtype).split()

    def unary(self, cx: Context, name: str) -> Value | None:
        return self._apply(cx, getattr(np, symbols.UFUNCS[name]), self)

    def binary(self, cx: Context, name: str, x: Value, y: Value) -> Value | None:
        return self._apply(cx, getattr(np, symbols.UFUNCS[name]), x, y)

    compare = binary

    def override(
        self, cx: Context, function: object, args: list[Value], kwargs: dict[str, Value]
    ) -> Value | None:
        if function is np.where and len(args) == 3 and not kwargs:
            return self._where(cx, *args)
        if function is np.clip and len(args) == 3 and not kwargs and not any(map(is_none, args)):
            return cx.call(np.minimum, cx.call(np.maximum, *args[:2]), args[2])
        ufunc = _BUILT_INS.get(id(function), function)
        if isinstance(ufunc, np.ufunc) and len(args) == ufunc.nin and not kwargs:
            return self._apply(cx, ufunc, *args)
        return None

    def _where(self, cx: Context, condition: Value, x: Value, y: Value) -> Value | None:
        joined = self.join(cx, y if x is self else x) if self in (x, y) else None
        if not isinstance(joined, Encoded) or isinstance(condition, Array):
            return None
        (first,), (second,) = joined.coerce(cx, x), joined.coerce(cx, y)
        return replace(joined, words=(cx.b.select(operators.truth(cx, condition), first, second),))

    def _apply(self, cx: Context, ufunc: np.ufunc, *values: Value) -> Value | None:
        given = [encoded.scalar(cx, x) for x in values]
        scalars = [x for x in given if isinstance(x, Number | UfuncScalar)]
        if len(scalars) < len(given):
            return None
        try:
            loop = ufunc.resolve_dtypes((*map(_dtype_of, scalars), *[None] * ufunc.nout))
        except (TypeError, OverflowError):
            loop = (np.dtype(object),)
        if any(dtype.hasobject for dtype in loop):
            names = " and ".join(x.describe() for x in scalars)
            raise SourceError(
                TypeError, f"NumPy's {ufunc.__name__} doesn't take {names}", self.hint
            )
        operands = [_converted(cx, *pair) for pair in zip(scalars, loop, strict=False)]
        if not any(isinstance(x, Encoded) for x in operands):
            return cx.call(ufunc, *operands)
        return self.compute(cx, ufunc, operands, loop[ufunc.nin :])


def _dtype_of(x: Number | Encoded) -> Any:
    is_weak = isinstance(x, Number) and x.type.weak and x.kind != "b"
    return x.python_type() if is_weak else x.dtype


def _converted(cx: Context, x: Number | UfuncScalar, dtype: DType) -> Value:
    if isinstance(x, UfuncScalar):
        return encoded.astype(cx, x, dtype)
    if dtypes.is_encoded(dtype):
        return encoded.convert(cx, x, dtype)
    return convert(cx, x, dtypes.strong(dtype))
