"""Operators and ufuncs on arrays, and the methods of an `Expression`."""

from __future__ import annotations

from collections.abc import Hashable
from functools import partial

import numpy as np

from lanewise.compiler import ir
from lanewise.compiler.frontend.core import Context, Value
from lanewise.compiler.frontend.core.numbers import integer
from lanewise.compiler.frontend.core.protocol import implement
from lanewise.compiler.frontend.core.registry import HANDLERS, METHODS
from lanewise.compiler.frontend.core.values import Array, Iterator, Static, Tuple, is_none
from lanewise.compiler.frontend.operations import array_assignment, elementwise, operators
from lanewise.compiler.frontend.operations.elementwise import (
    TAKES_EXPRESSIONS,
    Expression,
    has_axes,
    is_array_like,
)
from lanewise.compiler.frontend.scalars import encoded

_PYTHONS = set(map(id, (abs, divmod, pow)))
_ELEMENTWISE = _PYTHONS | {
    *map(id, (np.where, np.clip, np.round, np.around, np.fix, np.angle)),
    *map(id, (np.sinc, np.isclose, np.nan_to_num)),
}
"""The functions, beside ufuncs, that an array passes to each of its elements."""

_ONLY_LOOK = set(map(id, (len, type, isinstance, np.real, np.imag)))


def _are_operands(cx: Context, *values: Value) -> bool:
    """Whether each is an array of numbers, or can become one."""
    is_record = (isinstance(x, Array) and x.dtype.names for x in values)
    return not any(is_record) and all(
        is_array_like(x) or encoded.scalar(cx, x) or issubclass(x.python_type(), bytes)
        for x in values
    )


def unary(self: Value, cx: Context, name: str) -> Value | None:
    if not _are_operands(cx, self):
        return None
    return elementwise.apply(cx, partial(operators.unary, cx, name), self)


def binary(self: Value, cx: Context, name: str, x: Value, y: Value) -> Value | None:
    if not _are_operands(cx, x, y):
        return None
    if name == "matmul":
        return cx.call(np.matmul, x, y)
    return elementwise.apply(cx, partial(operators.binary, cx, name), x, y)


def compare(self: Value, cx: Context, name: str, x: Value, y: Value) -> Value | None:
    if not _are_operands(cx, x, y):
        return None
    return elementwise.apply(cx, partial(operators.compare, cx, name), x, y)


def override(
    self: Value, cx: Context, function: object, args: list[Value], kwargs: dict[str, Value]
) -> Value | None:
    is_ufunc = isinstance(function, np.ufunc) and not function.signature
    is_known = id(function) in HANDLERS and (is_ufunc or id(function) in _ELEMENTWISE)
    is_array = has_axes(self) if id(function) in _PYTHONS else is_array_like(self)
    if not (is_known and is_array) or (function is np.where and len(args) == 1):
        return None
    named, count = dict(kwargs), getattr(function, "nin", len(args))
    out = args[count] if len(args) == count + 1 else named.pop("out", None)
    args = args[:count] if len(args) == count + 1 else args

    def on_numbers(*numbers: Value) -> Value:
        keywords = dict(zip(named, numbers[len(args) :], strict=True))
        return cx.apply(cx, Static(function), list(numbers[: len(args)]), keywords)

    given = *args, *named.values()
    result = (
        elementwise.apply(cx, on_numbers, *given)
        if any(map(is_array_like, given))
        else on_numbers(*given)
    )
    return result if out is None or is_none(out) else array_assignment.assign_out(cx, out, result)


@implement
class _Expression(Expression):
    """What isn't elementwise or a reduction works on `computed()`, for the rest of this attempt."""

    strict_equality = True
    unary, binary, compare = unary, binary, compare

    def describe(self) -> str:
        return f"{len(self.shape)}-D array of {self.dtype}"

    def python_type(self) -> type:
        return np.ndarray

    def type_key(self) -> Hashable:
        return self.serial

    def join(self, cx: Context, other: Value) -> Value | None:
        if other is not self:
            self.computed()
        return self if other is self else None

    def truth(self, cx: Context) -> ir.Value:
        return self.computed().truth(cx)

    def update_in_place(self, cx: Context, name: str, operand: Value) -> bool:
        return self.computed().update_in_place(cx, name, operand)

    def get_attribute(self, cx: Context, name: str) -> Value | None:
        if name == "shape":
            return Tuple(tuple(map(integer, self.shape)))
        if name in ("dtype", "ndim"):
            return Static(self.dtype) if name == "dtype" else integer(len(self.shape))
        if (Expression, name) in METHODS:
            return None
        return operators.get_attribute(cx, self.computed(), name)

    def set_attribute(self, cx: Context, name: str, value: Value) -> None:
        self.computed().set_attribute(cx, name, value)

    def get_item(self, cx: Context, key: Value) -> Value:
        return self.computed().get_item(cx, key)

    def set_item(self, cx: Context, key: Value, value: Value) -> None:
        self.computed().set_item(cx, key, value)

    def iterate(self, cx: Context) -> Iterator:
        return self.computed().iterate(cx)

    def count(self, cx: Context) -> ir.Value:
        return self.shape[0]

    def snapshot(self, cx: Context) -> Value:
        return self.computed().snapshot(cx)

    def override(
        self, cx: Context, function: object, args: list[Value], kwargs: dict[str, Value]
    ) -> Value | None:
        handler = HANDLERS.get(id(function))
        if not handler or handler in TAKES_EXPRESSIONS or id(function) in _ONLY_LOOK:
            return None
        if result := override(self, cx, function, args, kwargs):
            return result
        args = [x.computed() if isinstance(x, Expression) else x for x in args]
        return cx.apply(cx, Static(function), args, kwargs)
