"""Scalars, as the front end represents them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

from lanewise.compiler import ir
from lanewise.compiler.frontend.core import dtypes
from lanewise.compiler.frontend.core.dtypes import DType
from lanewise.compiler.frontend.core.protocol import Value
from lanewise.compiler.frontend.core.varying import (
    Expression,
    NeedsConstant,
    expression_of,
    is_static,
)
from lanewise.compiler.signature import ScalarType


class PathType(NamedTuple):
    """The type that a joined number has in Python on some paths. `holds` is true on those."""

    type: ScalarType
    known: int | Expression | None
    """Its value on those paths, if that is a constant, such as a sum's initial 0, or would be."""
    holds: ir.Value


@dataclass(eq=False)
class Number(Value):
    """A scalar. A constant Python int may exceed 64 bits, until it meets a run-time value."""

    type: ScalarType
    parts: tuple[ir.Value, ...]
    path_types: tuple[PathType, ...] = ()

    @property
    def is_python_int(self) -> bool:
        return self.type in dtypes.PYTHON_INTS

    @property
    def dtype(self) -> DType:
        return self.type.dtype

    @property
    def kind(self) -> str:
        return dtypes.kind_of(self.type.dtype)

    @property
    def value(self) -> ir.Value:
        return self.parts[0]

    @property
    def varies(self) -> bool:
        """Whether it would be a constant, but for a global that keeps changing."""
        is_single = self.type != dtypes.WIDE
        return any(map(expression_of, self.parts)) and all(map(is_static, self.parts)) and is_single

    @property
    def known(self) -> Any:
        """Its value if it is a constant, or else None. One that varies is made a constant."""
        if (fixed := self.fixed) is None and all(map(is_static, self.parts)):
            raise NeedsConstant(filter(None, map(expression_of, self.parts)))
        return fixed

    @property
    def fixed(self) -> Any:
        """As `known`, but None if it varies: for code that then gives the same result."""
        known = [part.value for part in self.parts if isinstance(part, ir.Const)]
        if len(known) < len(self.parts):
            return None
        return complex(*known) if len(known) == 2 else known[0]

    def part(self, index: int) -> Number:
        """The real or the imaginary part of a complex number."""
        return Number(ScalarType(dtypes.part_of(self.dtype), self.type.weak), (self.parts[index],))


def integer(value: ir.Value | int) -> Number:
    """A Python int."""
    return Number(dtypes.INT, (ir.Const(ir.I64, value) if isinstance(value, int) else value,))


def wide_integer(low: ir.Value, is_negative: ir.Value) -> Number:
    """A Python int, from its low 64 bits and its sign. A constant is never `WIDE`."""
    if isinstance(low, ir.Const) and isinstance(is_negative, ir.Const):
        return integer(low.value % 2**64 - is_negative.value * 2**64)
    return Number(dtypes.WIDE, (low, is_negative))


def boolean(value: ir.Value | bool, weak: bool = True) -> Number:
    part = ir.Const(ir.BOOL, value) if isinstance(value, bool) else value
    return Number(ScalarType(dtypes.BOOL.dtype, weak), (part,))
