"""Builds loops, over iterables of every kind."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TypeAlias

from lanewise.compiler import ir, limits
from lanewise.compiler.frontend.core import Context, SourceError, Value, int_ranges
from lanewise.compiler.frontend.core.errors import Unreachable
from lanewise.compiler.frontend.core.numbers import integer
from lanewise.compiler.frontend.core.values import Iterator, OneShot, Range, Tuple
from lanewise.compiler.frontend.core.varying import is_static, pinned
from lanewise.compiler.frontend.flow.joins import JoinPoint, LoopCarried, Variables
from lanewise.compiler.frontend.scalars import memory, sizes
from lanewise.compiler.ir import ops

_LISTED = 4096
"""The most items that are taken from a range or an array while compiling."""


Consume: TypeAlias = Callable[[Value], None]

_LISTING = Variables({})
"""Marks a consumer that needs each item exactly once, at compile time."""


@dataclass(eq=False)
class Generator(OneShot):
    """Items with no random access, as from a generator expression."""

    each: Callable[[Variables, Consume], None]
    """Builds the loops that give each item to a consumer, which assigns these variables."""

    def iterate(self, cx: Context) -> Iterator:
        """Evaluate all its items at once, so the loop must not write an array that they read."""
        start = len(cx.b.body)
        items = Tuple(tuple(listed(cx, self))).iterate(cx)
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


def bounds_of(cx: Context, span: Range) -> int_ranges.IntRange:
    return int_ranges.union(map(cx.ranges.of_part, (span.start, span.stop)))


def listed(cx: Context, value: Value, expected: int | None = None) -> list[Value]:
    """All the items, as a list. Their number must be a constant, or is checked to be `expected`."""
    if isinstance(value, Generator):
        items: list[Value] = []
        value.use_up(cx).each(_LISTING, items.append)
        return items
    source = value.iterate(cx)
    if isinstance(length := pinned(source.length), ir.Const):
        expected = length.value
    elif expected is None and (found := sizes.specialise(cx, [length], limits.ARRAY_ELEMENTS)):
        (expected,) = found
    elif expected is not None:
        problem = f"expected {expected} values to unpack, but there are {{}}"
        cx.check(cx.b.eq(source.length, expected), ValueError, problem, integer(source.length))
    if expected is None or (expected > _LISTED and not source.unrolled):
        raise _unknown_length()
    return [source.item(integer(index).value) for index in range(expected)]


def _unknown_length() -> SourceError:
    return SourceError(
        TypeError,
        f"the number of items must be known while compiling, and at most {_LISTED}",
        "Unpack them into names, as in `x, y = row`, or loop over them "
        "and keep them in lw.private(...).",
    )


def each(cx: Context, value: Value, variables: Variables, consume: Consume) -> None:
    """Build the loop that gives each item to `consume`, which may assign `variables`."""
    if isinstance(value, Generator):
        value.use_up(cx).each(variables, consume)
    elif variables is _LISTING:
        for item in listed(cx, value):
            consume(item)
    elif isinstance(value, Range):
        _count(cx, value, variables, lambda index: consume(integer(index)))
    elif (source := value.iterate(cx)).unrolled:
        assert isinstance(source.length, ir.Const)
        for position in range(source.length.value):
            consume(source.item(integer(position).value))
    else:
        indices = Range(integer(0).value, source.length, integer(1).value)
        _count(cx, indices, variables, lambda position: consume(source.item(position)))


def mapped(cx: Context, function: Callable[[Value], Value], items: Value) -> Generator:
    def each_result(variables: Variables, consume: Consume) -> None:
        each(cx, items, variables, lambda item: consume(function(item)))

    return Generator(each_result, held=(items,))


def only_if(
    cx: Context, condition: ir.Value, variables: Variables, build: Callable[[], None]
) -> None:
    """Build a generator's `if`."""
    if variables is _LISTING and not is_static(condition):
        raise _unknown_length()
    JoinPoint(cx, variables).branch(condition, build, lambda: None)


def repeat(cx: Context, variables: Variables, body: Callable[[JoinPoint], None]) -> None:
    """Build a loop that runs until its body leaves by the join point that it is given."""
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
        cx.ranges.known[loop.index] = bounds_of(cx, span)._replace(is_bits=False)
        loop.bodies = _loop_body(cx, carried, lambda: body(loop.index)), finished.path(carried.load)
        cx.b.body.append(loop)
        raise Unreachable

    finished.block(build)


def _loop_body(cx: Context, carried: LoopCarried, build: Callable[[], None]) -> ir.Body:
    def whole() -> None:
        cx.loop_depth += 1
        if cx.loop_depth > limits.LOOP_NESTING:
            problem = f"loops are nested deeper than the limit of {limits.LOOP_NESTING}"
            raise SourceError(RecursionError, problem)
        carried.load()
        build()
        carried.store()

    return JoinPoint(cx).path(whole)
