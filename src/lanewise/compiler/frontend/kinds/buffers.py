"""`bytes`, a `memoryview` and their like. They are arrays whose items are Python's numbers."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from lanewise.compiler import ir
from lanewise.compiler.frontend.core import Context, SourceError, Value, dtypes, method
from lanewise.compiler.frontend.core.numbers import Number, integer
from lanewise.compiler.frontend.core.protocol import implement
from lanewise.compiler.frontend.core.values import (
    Array,
    Iterator,
    PythonBuffer,
    Slice,
    Static,
    Tuple,
)
from lanewise.compiler.frontend.kinds import byte_strings
from lanewise.compiler.frontend.operations import indexing, operators, updates
from lanewise.compiler.frontend.prelude import sequences
from lanewise.compiler.frontend.scalars import conversion, memory, operands, small_arrays
from lanewise.compiler.frontend.scalars.constants import lift, own_table

_OF_ARRAYS = "itemsize", "nbytes", "ndim", "shape", "strides"


@implement
class _PythonBuffer(PythonBuffer):
    hint = "Index it, or take np.asarray of it."
    strict_equality = True

    def describe(self) -> str:
        return self.kind.__name__

    def python_type(self) -> type:
        return self.kind

    def truth(self, cx: Context) -> ir.Value:
        return cx.b.ne(self.count(cx), 0)

    def compare(self, cx: Context, name: str, x: Value, y: Value) -> Value | None:
        other = of_bytes(cx, y if x is self else x)
        if not (other and self.holds_bytes):
            return None
        order = cx.call(sequences.order, *((self, other) if x is self else (other, self)))
        return operators.compare(cx, name, order, integer(0))

    def contains(self, cx: Context, item: Value) -> ir.Value | None:
        if issubclass(self.kind, bytes | bytearray) and not item.as_number(cx):
            return operators.truth(cx, cx.call(sequences.contains, self, _part(cx, self, item)))
        return None

    def get_attribute(self, cx: Context, name: str) -> Value | None:
        is_own = name in _OF_ARRAYS and hasattr(self.kind, name)
        return self.array.get_attribute(cx, name) if is_own else None

    def get_item(self, cx: Context, key: Value) -> Value:
        if isinstance(key, Slice) and not issubclass(self.kind, bytes | memoryview | tuple):
            problem = f"a slice of a {self.describe()} is a copy, which a kernel can't make"
            raise SourceError(
                TypeError, problem, "Pass a memoryview of it, whose slices are views."
            )
        return _read(cx, self, indexing.view(cx, self.array, key))

    def set_item(self, cx: Context, key: Value, value: Value) -> None:
        element = _element(cx, self, key)
        memory.store(cx, element, _stored(cx, self, value))

    def iterate(self, cx: Context) -> Iterator:
        rows = self.array.iterate(cx)
        return replace(rows, item=lambda k: _read(cx, self, small_arrays.row(cx, self.array, k)))

    def override(
        self, cx: Context, function: object, args: list[Value], kwargs: dict[str, Value]
    ) -> Value | None:
        if args[0] is not self:
            return None
        if function is np.asarray and len(args) + len(kwargs) == 1 and self.kind is not bytes:
            return self.array
        if function is np.frombuffer and len(args) + len(kwargs) == 2:
            dtype = kwargs.get("dtype", args[-1])
            return cx.call(operators.get_attribute(cx, self.array, "view"), dtype)
        return None


def update_item(
    cx: Context, buffer: PythonBuffer, key: Value, name: str, evaluate: Callable[[], Value]
) -> None:
    """`buffer[key] += evaluate()`, or another operator."""

    def apply(old: Number, operand: Value) -> Number:
        return _stored(cx, buffer, operators.binary(cx, name, _item(cx, old), operand))

    element = _element(cx, buffer, key)
    old, start = memory.load(cx, element), len(cx.b.body)
    updates.update(cx, element, old, updates.Operator("", apply), evaluate(), start)


def of_bytes(cx: Context, value: Value) -> PythonBuffer | None:
    """The value as a buffer, if it is one that holds bytes, or is constant `bytes`."""
    if isinstance(value, Static) and isinstance(value.object, bytes):
        return PythonBuffer(own_table(cx, np.frombuffer(value.object, np.uint8)), bytes)
    return value if isinstance(value, PythonBuffer) and value.holds_bytes else None


def _read(cx: Context, buffer: PythonBuffer, view: Array) -> Value:
    return replace(buffer, array=view) if view.shape else _item(cx, memory.load(cx, view))


def _element(cx: Context, buffer: PythonBuffer, key: Value) -> Array:
    if issubclass(buffer.kind, bytes | tuple | list):
        raise SourceError(TypeError, f"a kernel can't assign the items of {buffer.describe()}")
    if (element := indexing.view(cx, buffer.array, key)).shape:
        problem = f"a kernel assigns the items of a {buffer.describe()} one at a time"
        raise SourceError(TypeError, problem, "Loop, or assign to np.asarray of it.")
    return element


def _stored(cx: Context, buffer: PythonBuffer, value: Value) -> Number:
    type, role = dtypes.strong(buffer.array.dtype), f"an item of this {buffer.describe()}"
    if type.dtype.kind not in "iu":
        return conversion.cast(cx, operands.number(cx, value, role), type)
    number = conversion.python_int(cx, operands.whole_number(cx, value, role))
    error = ValueError if issubclass(buffer.kind, bytearray | memoryview) else OverflowError
    problem = f"{{}} doesn't fit {role}, which is a {type.dtype}"
    cx.check(conversion.fits(cx, number, type), error, problem, number)
    return conversion.cast(cx, number, type)


def _part(cx: Context, text: PythonBuffer, value: Value) -> Value:
    part = value if isinstance(value, byte_strings.Bytes) else of_bytes(cx, value)
    if not (part and text.holds_bytes):
        raise SourceError(TypeError, f"a {text.describe()} can't hold {value.describe()}")
    return part


def _item(cx: Context, number: Number) -> Value:
    return cx.call(operators.get_attribute(cx, number, "item"))


def _has_affix(at_end: bool, cx: Context, text: PythonBuffer, affix: Value, /) -> Value:
    parts = [_part(cx, text, x) for x in (affix.items if isinstance(affix, Tuple) else [affix])]
    return cx.call(sequences.has_affix, text, Tuple(tuple(parts)), lift(cx, at_end))


method(PythonBuffer, "startswith")(partial(_has_affix, False))
method(PythonBuffer, "endswith")(partial(_has_affix, True))
