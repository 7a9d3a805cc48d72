"""Scalars. Their arithmetic is in `operations/`."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from lanewise.compiler import ir
from lanewise.compiler.failures import Apply, Fixed
from lanewise.compiler.frontend.core import Context, Value, dtypes, messages
from lanewise.compiler.frontend.core.numbers import Number, wide_integer
from lanewise.compiler.frontend.core.protocol import Parts, implement
from lanewise.compiler.frontend.core.values import HostObject
from lanewise.compiler.frontend.flow import number_joins
from lanewise.compiler.frontend.kinds import enums
from lanewise.compiler.frontend.scalars import operands
from lanewise.compiler.frontend.scalars.constants import lift
from lanewise.compiler.frontend.scalars.conversion import cast, literal


@implement
class _Number(Number):
    def describe(self) -> str:
        return dtypes.name_of(self.type)

    def python_type(self) -> Any:
        return dtypes.PYTHON_TYPES[self.type] if self.type.weak else self.dtype.type

    def children(self) -> Sequence[Value]:
        return ()

    def split(self) -> list[ir.Value]:
        return [*self.parts, *[path.holds for path in self.path_types]]

    def rebuild(self, parts: Parts) -> Value:
        own = tuple(next(parts) for _ in self.parts)
        if self.type == dtypes.WIDE:
            return wide_integer(*own)
        return Number(self.type, own, tuple(p._replace(holds=next(parts)) for p in self.path_types))

    def type_key(self) -> Hashable:
        return self.type, *[path[:2] for path in self.path_types]

    def join(self, cx: Context, other: Value) -> Value | None:
        other = enums.as_integer(other)
        return number_joins.join(cx, self, other) if isinstance(other, Number) else None

    def coerce(self, cx: Context, value: Value) -> list[ir.Value]:
        return number_joins.coerce(cx, operands.number(cx, value, "it"), self)

    def as_number(self, cx: Context) -> Number:
        return self

    def identical(self, cx: Context, other: Value) -> ir.Value | None:
        if isinstance(other, Number) and self.kind == other.kind == "b":
            return cx.b.and_(cx.b.eq(self.value, other.value), self.type == other.type)
        return None

    def get_attribute(self, cx: Context, name: str) -> Value | None:
        if name in ("real", "imag"):
            number = cast(cx, self, dtypes.INT) if self.type == dtypes.BOOL else self
            if self.kind == "c":
                return number.part(name == "imag")
            return number if name == "real" else literal(number.type, 0)
        if not self.type.weak and name in ("dtype", "itemsize", "nbytes", "ndim", "shape", "size"):
            return lift(cx, getattr(self.dtype.type(0), name))
        return None

    def to_host(self) -> HostObject:
        kind = self.python_type()
        if self.fixed is not None:
            return HostObject(Fixed(kind(self.fixed)))
        words = tuple(map(messages.word, self.parts))
        if self.type == dtypes.WIDE:
            return HostObject(Apply(_wide_int, words), self.parts)
        expression = Apply(complex, words) if len(words) == 2 else words[0]
        is_made = len(words) == 1 and words[0].dtype.type is kind
        return HostObject(expression if is_made else Apply(kind, (expression,)), self.parts)


def _wide_int(low: np.int64, is_negative: np.bool_) -> int:
    return int(low) if is_negative else int(low) % 2**64
