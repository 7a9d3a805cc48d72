"""Views of memory. Their methods, such as `reshape`, are in `builtins/arrays.py`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial, reduce

import numpy as np

from lanewise.compiler import ir, limits
from lanewise.compiler.frontend.core import Context, SourceError, Value, messages
from lanewise.compiler.frontend.core.dtypes import DType
from lanewise.compiler.frontend.core.numbers import Number, integer
from lanewise.compiler.frontend.core.protocol import Parts, implement
from lanewise.compiler.frontend.core.values import Array, Iterator, Static, Tuple
from lanewise.compiler.frontend.flow import array_joins
from lanewise.compiler.frontend.kinds import array_operators
from lanewise.compiler.frontend.operations import (
    array_assignment,
    elementwise,
    gathers,
    indexing,
    iteration,
    operators,
    updates,
)
from lanewise.compiler.frontend.operations.elementwise import is_array_like
from lanewise.compiler.frontend.scalars import operands, sizes, small_arrays
from lanewise.compiler.frontend.scalars.constants import lift
from lanewise.compiler.frontend.scalars.conversion import cast


@implement
class _Array(Array):
    strict_equality = True

    def describe(self) -> str:
        if self.is_record:
            return "record"
        space = "shared " if self.pointer.type is ir.SHARED else ""
        element = "records" if self.dtype.names else self.dtype
        return f"{len(self.shape)}-D {space}array of {element}"

    def python_type(self) -> type:
        return np.void if self.is_record else np.ndarray

    def children(self) -> Sequence[Value]:
        return ()

    def join(self, cx: Context, other: Value) -> Value | None:
        return array_joins.join(cx, self, other) if isinstance(other, Array) else None

    def rebuild(self, parts: Parts) -> Value:
        return array_joins.rebuild(self, parts)

    def coerce(self, cx: Context, value: Value) -> list[ir.Value]:
        assert isinstance(value, Array)
        return value.split() + ([integer(-1).value] if self.handle and not value.handle else [])

    def as_number(self, cx: Context) -> Number | None:
        return None if self.shape or self.is_record else indexing.read(cx, self).as_number(cx)

    def truth(self, cx: Context) -> ir.Value:
        if sizes.known(self.shape) == (1,) * len(self.shape) and not self.dtype.names:
            return operators.truth(cx, self.get_item(cx, Tuple((integer(0),) * len(self.shape))))
        problem = "the truth of a whole array is ambiguous"
        raise SourceError(ValueError, problem, "Use its .any() or its .all().")

    unary, binary, compare = array_operators.unary, array_operators.binary, array_operators.compare
    override = array_operators.override

    def update_in_place(self, cx: Context, name: str, operand: Value) -> bool:
        def apply(element: Number, term: Value) -> Number:
            """A whole array's update casts as a ufunc does."""
            new = updates.updated(cx, name, element, term)
            array_assignment.check_cast(new.dtype, element.dtype)
            return cast(cx, new, element.type)

        if name == "matmul":
            _multiply_in_place(cx, self, operand)
        elif not self.dtype.names:
            operand = elementwise.operand(cx, operand) if is_array_like(operand) else operand
            array_assignment.assign(cx, self, operand, updates.Operator(name, apply))
        return not self.dtype.names

    def get_attribute(self, cx: Context, name: str) -> Value | None:
        if part := indexing.attribute_view(cx, self, name):
            return indexing.read(cx, part)
        match name:
            case "shape" | "strides":
                return Tuple(tuple(map(integer, getattr(self, name))))
            case "size" | "nbytes":
                unit = integer(1 if name == "size" else self.dtype.itemsize).value
                return integer(reduce(cx.b.mul, self.shape, unit))
            case "ndim":
                return integer(len(self.shape))
            case "dtype":
                return Static(self.dtype)
            case "itemsize":
                return integer(self.dtype.itemsize)
            case "T":
                return replace(self, shape=self.shape[::-1], strides=self.strides[::-1])
            case "mT" if len(self.shape) > 1:
                shape, strides = ((*x[:-2], x[-1], x[-2]) for x in (self.shape, self.strides))
                return replace(self, shape=shape, strides=strides)
            case "imag" if not self.dtype.names:
                zeros = operands.array(lift(cx, np.zeros(1, self.dtype)), "it")
                return replace(zeros, shape=self.shape, strides=(zeros.offset,) * len(self.shape))
        return None

    def set_attribute(self, cx: Context, name: str, value: Value) -> None:
        if not (target := indexing.attribute_view(cx, self, name)):
            return Value.set_attribute(self, cx, name, value)
        array_assignment.assign(cx, target, value)

    def get_item(self, cx: Context, key: Value) -> Value:
        if gathers.is_gather(key):
            return gathers.get(cx, self, key)
        return indexing.read(cx, indexing.view(cx, self, key))

    def set_item(self, cx: Context, key: Value, value: Value) -> None:
        if gathers.is_gather(key):
            gathers.put(cx, self, key, value)
        else:
            array_assignment.assign(cx, indexing.view(cx, self, key), value)

    def iterate(self, cx: Context) -> Iterator:
        if self.shape:
            row = partial(small_arrays.row, cx, self)
            return Iterator(self.shape[0], lambda k: indexing.read(cx, row(k)), held=(self,))
        if not self.dtype.names:
            return Value.iterate(self, cx)
        fields = [indexing.field(cx, self, name) for name in self.dtype.names]
        return Tuple(tuple(indexing.read(cx, field) for field in fields)).iterate(cx)

    def snapshot(self, cx: Context) -> Value:
        """The host can't read the array, so the work-item sends its elements."""
        if (shape := sizes.specialise(cx, self.shape, limits.MESSAGE_VALUES)) is None:
            problem = "text can show an array only if its shape is a small constant, unlike that"
            fix = "Show its elements or its shape."
            raise SourceError(TypeError, f"{problem} of this {self.describe()}", fix)
        return messages.applied(partial(_on_host, self.dtype, shape), elements(cx, self))


def _multiply_in_place(cx: Context, array: Array, operand: Value) -> None:
    if array.pointer.type is not ir.PRIVATE and cx.options.atomic_updates:
        problem = "`@=` can't be atomic, as other updates of an array that work-items share are"
        raise SourceError(NotImplementedError, problem, "Write m[i] = m[i] @ other.")
    array_assignment.assign_result(cx, array, cx.call(np.matmul, array, operand))


def elements(cx: Context, value: Value) -> Value:
    """Load a whole array, as nested lists of numbers or of record scalars."""
    if not isinstance(value, Array):
        return value
    if not value.shape and not value.is_record:
        return indexing.read(cx, value)
    items = tuple(elements(cx, item) for item in iteration.listed(cx, value))
    return Tuple(items, list) if value.shape else Tuple(items, np.void, value.dtype.names)


def _on_host(dtype: DType, shape: tuple[int, ...], elements: object) -> object:
    array = np.array(elements, dtype).reshape(shape)
    return array[()] if dtype.names and not shape else array
