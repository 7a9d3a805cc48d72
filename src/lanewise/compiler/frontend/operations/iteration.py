"""Goes through the items of anything that a kernel can iterate over."""

from __future__ import annotations

import enum
from collections.abc import Callable
from dataclasses import replace
from types import FunctionType
from typing import TypeVar

import numpy as np

from lanewise.compiler import ir, limits
from lanewise.compiler.frontend.core import int_ranges
from lanewise.compiler.frontend.core.context import Context
from lanewise.compiler.frontend.core.errors import SourceError, Unreachable, unsupported
from lanewise.compiler.frontend.core.numbers import Number, integer
from lanewise.compiler.frontend.core.values import (
    Array,
    Generator,
    Iterator,
    OneShot,
    Range,
    Static,
    Tuple,
    Value,
)
from lanewise.compiler.frontend.flow import merging
from lanewise.compiler.frontend.flow.joins import JoinPoint, LoopCarried, Variables
from lanewise.compiler.frontend.operations import indexing
from lanewise.compiler.frontend.scalars import memory
from lanewise.compiler.frontend.scalars.constants import lift
from lanewise.compiler.frontend.scalars.guarding import class_member
from lanewise.compiler.ir import ops

L = TypeVar("L", bound=OneShot)

_UNROLLED = 32
"""A longer tuple of numbers of one type is looped over, not unrolled."""

_LISTED = 4096
"""The most items that are taken from a range or an array while compiling."""


def is_sequence(value: Value) -> bool:
    return isinstance(value, Tuple) and issubclass(value.kind, tuple | list | np.void)


def iterator(cx: Context, value: Value) -> Iterator:
    b = cx.b
    own = class_member(cx, value.kind, "__iter__") if isinstance(value, Tuple) else None
    if isinstance(own, FunctionType):
        return iterator(cx, cx.call(own, value))
    match value:
        case Iterator():
            return replace(_use_up(cx, value), is_used=False, loop_depth=None)
        case Tuple(items=items) if is_sequence(value):
            types = {item.type if isinstance(item, Number) else None for item in items}
            return Iterator(
                integer(len(items)).value,
                lambda index: merging.pick(cx, index, items, "the item"),
                unrolled=len(items) <= _UNROLLED or len(types) > 1 or None in types,
                held=items,
            )
        case Array() if value.shape:
            array = value

            def row(index: ir.Value) -> Value:
                return indexing.read(cx, indexing.row(cx, array, index))

            return Iterator(array.shape[0], row, held=(array,))
        case Array() if value.dtype.names:
            fields = [indexing.field(cx, value, name) for name in value.dtype.names]
            return iterator(cx, Tuple(tuple(indexing.read(cx, field) for field in fields)))
        case Range(start=start, step=step):
            length = count_of(cx, value)
            if not _is_countable(cx, value):  # no loop gets that far
                length = b.select(b.lt(length, 0), int_ranges.INT64.high, length)
            return Iterator(length, lambda index: integer(b.add(start, b.mul(index, step))))
        case Static(object=thing) if isinstance(thing, str | bytes | frozenset | enum.EnumMeta):
            members = sorted(thing, key=repr) if isinstance(thing, frozenset) else thing
            return iterator(cx, lift(cx, tuple(members)))
        case Generator():
            return _run_early(cx, value)
    raise SourceError(TypeError, f"a kernel can't iterate over {value.describe()}")


def count_of(cx: Context, span: Range) -> ir.Value:
    """The low 64 bits of its length."""
    b, down = cx.b, cx.b.lt(span.step, 0)
    low, high = b.select(down, span.stop, span.start), b.select(down, span.start, span.stop)
    return indexing.steps_in(b, b.select(b.lt(low, high), b.sub(high, low), 0), span.step)


def length_of(cx: Context, value: Value) -> ir.Value:
    """As `len` gives it."""
    if isinstance(value, Range) and not _is_countable(cx, value):
        cx.check(
            cx.b.le(0, count_of(cx, value)),
            OverflowError,
            "{} is too long for an int64 to count",
            value,
        )
    return iterator(cx, value).length


def _is_countable(cx: Context, span: Range) -> bool:
    ends = _ends(cx, span)
    return ends.high - ends.low <= int_ranges.INT64.high


def _ends(cx: Context, span: Range) -> int_ranges.IntRange:
    return int_ranges.union(map(cx.ranges.of_part, (span.start, span.stop)))


def _run_early(cx: Context, generator: Generator) -> Iterator:
    """Evaluate all its items at once, so the loop must not write an array that they read."""
    start = len(cx.b.body)
    items = iterator(cx, Tuple(tuple(listed(cx, generator))))
    loads = ir.operations(cx.b.body[start:], ops.ARRAY_LOAD)
    read = {(ir.pointer_of(op).type, op.access.leaves) for op in loads}
    writes = len(cx.written)

    def item(index: ir.Value) -> Value:
        if memory.is_written_since(cx, writes, read):
            raise SourceError(
                NotImplementedError,
                "a kernel runs a generator expression to its end first here, "
                "and the loop writes an array that it reads",
                "Loop over the indices, and read the array in the loop's body.",
            )
        return items.item(index)

    return replace(items, item=item)


def _use_up(cx: Context, value: L) -> L:
    if value.is_used or (value.loop_depth is not None and value.loop_depth < cx.loop_depth):
        raise unsupported(f"one {value.describe()} more than once", "Make it where it is used.")
    value.is_used = True
    return value


def listed(cx: Context, value: Value, expected: int | None = None) -> list[Value]:
    """All the items. Their number must be a constant, or else is checked to be `expected`."""
    if isinstance(value, Generator):
        items: list[Value] = []
        _use_up(cx, value).each(_LISTING, items.append)
        return items
    source = iterator(cx, value)
    if isinstance(source.length, ir.Const):
        expected = source.length.value
    elif expected is not None:
        problem = f"expected {expected} values to unpack, but there are {{}}"
        cx.check(cx.b.eq(source.length, expected), ValueError, problem, integer(source.length))
    if expected is None or (expected > _LISTED and not source.unrolled):
        raise _unknown_length()
    return [source.item(integer(index).value) for index in range(expected)]


_LISTING = Variables({})
"""Stands for a consumer that needs each item to come exactly once, while compiling."""


def _unknown_length() -> SourceError:
    return SourceError(
        TypeError,
        f"the number of items must be known while compiling, and at most {_LISTED}",
        "Unpack them into names, as in `x, y = row`, or loop over them "
        "and keep them in lw.private(...).",
    )


def each(cx: Context, value: Value, variables: Variables, consume: Callable[[Value], None]) -> None:
    """Build the code that consumes each item. `state` has the variables that the consumer keeps."""
    if isinstance(value, Generator):
        _use_up(cx, value).each(variables, consume)
    elif variables is _LISTING:
        for item in listed(cx, value):
            consume(item)
    elif isinstance(value, Range):
        _count(cx, value, variables, lambda index: consume(integer(index)))
    elif (source := iterator(cx, value)).unrolled:
        assert isinstance(source.length, ir.Const)
        for position in range(source.length.value):
            consume(source.item(integer(position).value))
    else:
        places = Range(integer(0).value, source.length, integer(1).value)
        _count(cx, places, variables, lambda position: consume(source.item(position)))


def only_if(
    cx: Context, condition: ir.Value, variables: Variables, build: Callable[[], None]
) -> None:
    """Build a generator's `if`."""
    if variables is _LISTING and not isinstance(condition, ir.Const):
        raise _unknown_length()
    JoinPoint(cx, variables).branch(condition, build, lambda: None)


def repeat(cx: Context, variables: Variables, body: Callable[[JoinPoint], None]) -> None:
    """Build a loop that goes on until its iteration leaves by the junction that it is given."""
    finished = JoinPoint(cx, variables)

    def build() -> None:
        carried = LoopCarried(cx, variables)
        cx.b.body.append(ir.Loop(_loop_body(cx, carried, lambda: body(finished))))
        raise Unreachable

    finished.block(build)


def _count(
    cx: Context, span: Range, variables: Variables, body: Callable[[ir.Value], None]
) -> None:
    finished = JoinPoint(cx, variables)

    def build() -> None:
        carried = LoopCarried(cx, variables)
        loop = ir.For(span.start, span.stop, span.step, [], [])
        cx.ranges.known[loop.index] = _ends(cx, span)._replace(is_bits=False)
        loop.bodies = _loop_body(cx, carried, lambda: body(loop.index)), finished.path(carried.load)
        cx.b.body.append(loop)
        raise Unreachable

    finished.block(build)


def _loop_body(cx: Context, carried: LoopCarried, build: Callable[[], None]) -> ir.Body:
    def whole() -> None:
        cx.loop_depth += 1
        if cx.loop_depth > limits.LOOP_NESTING:
            raise SourceError(
                RecursionError, f"loops are nested deeper than the limit of {limits.LOOP_NESTING}"
            )
        carried.load()
        build()
        carried.store()

    return JoinPoint(cx).path(whole)
