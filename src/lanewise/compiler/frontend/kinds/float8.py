"""The float8 scalars of `ml_dtypes`. As there, an operation is done in float32, and rounded."""

from __future__ import annotations

from dataclasses import replace
from functools import cache

import numpy as np

from lanewise.compiler import ir
from lanewise.compiler.frontend.core import Context, SourceError, Value, dtypes
from lanewise.compiler.frontend.core.dtypes import DType, strong
from lanewise.compiler.frontend.core.numbers import Number
from lanewise.compiler.frontend.core.values import Tuple
from lanewise.compiler.frontend.kinds.ufunc_scalars import UfuncScalar
from lanewise.compiler.frontend.operations import operators
from lanewise.compiler.frontend.prelude import float8
from lanewise.compiler.frontend.scalars import encoded, operands, precision
from lanewise.compiler.frontend.scalars.constants import lift
from lanewise.compiler.frontend.scalars.conversion import cast
from lanewise.compiler.ir.folding import constant

_FLOAT32 = strong(np.float32)


class Float8(UfuncScalar):
    families = ("float8",)

    @classmethod
    def convert(cls, cx: Context, value: Value, dtype: DType, is_cast: bool) -> Float8 | None:
        number = value.as_number(cx)
        if not number or number.kind == "c":
            return None
        if number.fixed is not None:
            code = np.array(float(number.fixed)).astype(dtype).view(np.uint8)
            return cls(dtype, (constant(ir.U8, int(code)),))
        if not (format := _format(dtype)):
            problem = f"a kernel can read and copy {dtype}, but can't round to it"
            raise SourceError(TypeError, problem, "Compute with its .astype(np.float32).")
        is_double = number.kind == "f" and number.dtype.itemsize == 8
        wide = cast(cx, number, precision.computed_as(cx, number.dtype) if is_double else _FLOAT32)
        return cls(dtype, tuple(cx.call(float8.encode, wide, lift(cx, format)).split()))

    def as_number(self, cx: Context) -> Number:
        values = _values(self.dtype)
        if isinstance(code := self.words[0], ir.Const):
            return Number(_FLOAT32, (values[int(code.value)],))
        return Number(_FLOAT32, (operands.pick(cx, cx.b.cast(code, ir.I64), values),))

    def join(self, cx: Context, other: Value) -> Value | None:
        if isinstance(other, Float8) and other.dtype == self.dtype:
            return self
        if isinstance(other, Number) and other.type.weak and other.kind != "c":
            return self
        number = other.as_number(cx) if isinstance(other, Float8) else other
        return number.join(cx, self.as_number(cx)) if isinstance(number, Number) else None

    def get_attribute(self, cx: Context, name: str) -> Value | None:
        if name == "item":
            return operators.get_attribute(cx, self.as_number(cx), name)
        return self if name == "real" else super().get_attribute(cx, name)

    def compute(
        self, cx: Context, ufunc: np.ufunc, operands: list[Value], results: tuple[DType, ...]
    ) -> Value:
        if ufunc is np.nextafter:
            raise SourceError(TypeError, f"np.nextafter doesn't take {self.dtype} in a kernel")
        wide = cx.call(ufunc, *[x.as_number(cx) or x for x in operands])
        items = tuple(
            encoded.convert(cx, item, dtype) if dtypes.is_encoded(dtype) else item
            for item, dtype in zip(getattr(wide, "items", [wide]), results, strict=True)
        )
        return replace(wide, items=items) if isinstance(wide, Tuple) else items[0]


@cache
def _values(dtype: DType) -> list[ir.Value]:
    floats = np.arange(256, dtype=np.uint8).view(dtype).astype(np.float32)
    return [constant(ir.F32, value) for value in floats.tolist()]


@cache
def _format(dtype: DType) -> float8.Format | None:
    """None for a format with no sign, such as the scales of e8m0."""
    import ml_dtypes  # which the program has imported, as it has this dtype

    info = ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call]
    if float(info.min) >= 0:
        return None
    specials = np.array([float(info.max), np.inf, np.nan, -0.0]).astype(dtype).view(np.uint8)
    return float8.Format(info.nmant, info.minexp, *specials.tolist())
