"""Folds over the elements of an array, in C order, with NumPy's accuracy."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial, reduce

import numpy as np

from lanewise.compiler import ir
from lanewise.compiler.frontend import prelude
from lanewise.compiler.frontend.builtins.reductions import fold
from lanewise.compiler.frontend.core import Context, Value
from lanewise.compiler.frontend.core.dtypes import is_half, kind_of, strong
from lanewise.compiler.frontend.core.numbers import Number, integer
from lanewise.compiler.frontend.core.values import Iterator, Opaque, Range, Tuple
from lanewise.compiler.frontend.flow.joins import Variables
from lanewise.compiler.frontend.operations import elementwise, iteration, operators
from lanewise.compiler.frontend.operations.iteration import Consume, Generator
from lanewise.compiler.frontend.scalars import operands, sizes, small_arrays
from lanewise.compiler.frontend.scalars.conversion import convert, literal
from lanewise.compiler.frontend.scalars.sizes import Shape
from lanewise.compiler.frontend.scalars.small_arrays import Index
from lanewise.compiler.ir import ops
from lanewise.compiler.signature import ScalarType

_BLOCK = 16
"""Floats are summed in blocks of this size, as in NumPy. The blocks' sums are compensated."""


@dataclass(eq=False)
class Elements(Opaque):
    """The numbers that a reduction reads, wherever they come from."""

    shape: Shape
    at: Callable[[Index], Number]

    def mapped(self, function: Callable[[Number], Number]) -> Elements:
        return replace(self, at=lambda index: function(self.at(index)))

    def count(self, cx: Context) -> ir.Value:
        return reduce(cx.b.mul, self.shape, integer(1).value)

    def iterate(self, cx: Context) -> Iterator:
        """Along the first axis."""

        def item(first: ir.Value) -> Value:
            part = Elements(self.shape[1:], lambda rest: self.at((first, *rest)))
            return part if part.shape else part.at(())

        if small_arrays.is_unrolled(self.shape):
            return Iterator(integer((sizes.known(self.shape) or ())[0]).value, item, unrolled=True)
        return Iterator(self.shape[0], item)


def elements_of(cx: Context, value: Value) -> Elements:
    if isinstance(value, Elements):
        return value
    if number := value.as_number(cx):
        return Elements((), lambda _: number)
    array = elementwise.operand(cx, value)
    return Elements(array.shape, elementwise.reader(cx, array, array.shape))


def summed_as(type: ScalarType) -> ScalarType:
    return strong(np.float32) if is_half(type.dtype) else type


def _has_axes(value: Value) -> bool:
    return isinstance(value, Tuple | Elements) or elementwise.has_axes(value)


def _rows(cx: Context, value: Value, type: ScalarType) -> Generator:
    """The 1-D slices along the last axis of an array or of nested tuples."""

    def element(item: Value) -> Number:
        return convert(cx, operands.number(cx, item, "an element"), type)

    def each(part: Value, variables: Variables, consume: Consume) -> None:
        if isinstance(part, Tuple) and not any(map(_has_axes, part.items)):
            consume(Tuple(tuple(map(element, part.items))).iterate(cx))
        elif isinstance(part, Tuple) or len((part := elements_of(cx, part)).shape) > 1:
            iteration.each(cx, part, variables, lambda item: each(item, variables, consume))
        else:
            consume(
                (part.mapped(element) if part.shape else Tuple((element(part.at(())),))).iterate(cx)
            )

    return Generator(partial(each, value))


def numbers(cx: Context, value: Value, type: ScalarType) -> Generator:
    """All the elements of an array or of nested tuples, converted to a type."""

    def each(variables: Variables, consume: Consume) -> None:
        def each_in(row: Value) -> None:
            iteration.each(cx, row, variables, consume)

        iteration.each(cx, _rows(cx, value, type), variables, each_in)

    return Generator(each)


def is_short(value: Value) -> bool:
    if isinstance(value, Elements):
        return small_arrays.is_unrolled(value.shape)
    items = value.children()
    return len(items) <= _BLOCK and not any(map(_has_axes, items))


def add_up(cx: Context, value: Value, type: ScalarType, in_order: bool = False) -> Number:
    """The sum of `Elements` or of nested tuples. With `in_order`, it isn't compensated."""
    b, zero = cx.b, literal(type, 0)
    plus = partial(operators.binary, cx, "or" if zero.kind == "b" else "add")

    def blocks(variables: Variables, consume: Consume, row: Value) -> None:
        assert isinstance(row, Iterator)

        def block(first: Value) -> None:
            start = operands.int64(cx, first, "an index")
            stop = b.binary(ops.MIN, b.add(start, _BLOCK), row.length)
            indices = Range(start, stop, integer(1).value)
            consume(fold(cx, iteration.mapped(cx, term, indices), zero, plus))

        def term(index: Value) -> Value:
            return row.item(operands.int64(cx, index, "an index"))

        if row.unrolled:
            consume(fold(cx, row, zero, plus))
        else:
            starts = Range(integer(0).value, row.length, integer(_BLOCK).value)
            iteration.each(cx, starts, variables, block)

    def sums(variables: Variables, consume: Consume) -> None:
        iteration.each(cx, _rows(cx, value, type), variables, partial(blocks, variables, consume))

    if in_order or is_short(value) or kind_of(type.dtype) in "biu":
        total = fold(cx, numbers(cx, value, type), zero, plus)
    else:
        add = partial(cx.call, prelude.add_compensated)
        total = iteration.listed(cx, fold(cx, Generator(sums), Tuple((zero, zero)), add))[0]
    return operands.number(cx, total, "the sum")
