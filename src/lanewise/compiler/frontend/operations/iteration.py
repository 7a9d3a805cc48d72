"""Builds loops, over iterables of every kind."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import TypeAlias

from lanewise.compiler import ir, limits
from lanewise.compiler.frontend.core import Context, SourceError, Value, int_ranges
from lanewise.compiler.frontend.core.errors import Unreachable
from lanewise.compiler.frontend.core.numbers import integer
from lanewise.compiler.frontend.core.objects import Slot
from lanewise.compiler.frontend.core.values import Iterator, OneShot, Range, Tuple
from lanewise.compiler.frontend.core.varying import is_static, pinned
from lanewise.compiler.frontend.flow.joins import JoinPoint, LoopCarried, Variables
from lanewise.compiler.frontend.flow.merging import Conflict
from lanewise.compiler.frontend.scalars import memory, sizes
from lanewise.compiler.ir import ops

_LISTED = 4096
"""The most items that are taken from a range or an array while compiling."""


Consume: TypeAlias = Callable[[Value], None]

_ITEMS = ("items",)


@dataclass(eq=False)
class Generator(OneShot):
    """Items with no random access, from a generator function or a generator expression."""

    each: Callable[[Variables, Consume], Value | None]
    """Builds the loops that give each item to a consumer, which assigns these variables.

    It gives what the generator returns, which may be a `Conflict`.
    """

    def iterate(self, cx: Context) -> Iterator:
        """Evaluate all its items at once. Taking one raises if that could have changed it."""
        start, mark, private = len(cx.b.body), len(cx.heap.log), cx.kernel.private_bytes
        slots: list[Slot] = []
        cx.readers.append(slots)
        try:
            items = Tuple(tuple(listed(cx, self))).iterate(cx)
        finally:
            cx.readers.pop()
        body = cx.b.body[start:]
        if cx.heap.changes_since(mark).earlier_fields() or _has_effects(body, private):
            raise _not_lazy("it has side effects")
        loads = ir.operations(body, ops.ARRAY_LOAD)
        read = {(ir.pointer_of(op).type, op.access.leaves) for op in loads}
        writes, seen = len(cx.written), [home.get(name) for home, name in slots]

        def check_arrays() -> None:
            if memory.is_written_since(cx, writes, read):
                raise _not_lazy("the loop writes an array that it reads")

        def item(index: ir.Value) -> Value:
            check_arrays()
            for (home, name), value in zip(slots, seen, strict=True):
                if home.get(name) is not value:
                    raise _not_lazy(f"the loop assigns `{name}`, which it reads")
            return items.item(index)

        return Evaluated(items.length, item, True, held=items.held, check_arrays=check_arrays)


@dataclass(eq=False, kw_only=True)
class Evaluated(Iterator):
    """The items of a generator that has run to its end."""

    check_arrays: Callable[[], None]
    """A loop that isn't unrolled calls this after its body, whose writes precede the next item."""


def _has_effects(body: ir.Body, private: int) -> bool:
    """Private arrays from the offset `private` on don't count."""
    for op in ir.operations(body, ops.ARRAY_STORE):
        if not op.access.leaves or any(~leaf < private for leaf in op.access.leaves):
            return True
    callees = (op.callee.body for op in ir.operations(body, ops.CALL))
    others = ir.operations(body, ops.ARRAY_ATOMIC, ops.ATOMIC, ops.STORE, *ops.COLLECTIVES)
    return any(others) or any(_has_effects(each, private) for each in callees)


def _not_lazy(reason: str) -> SourceError:
    problem = f"a kernel runs this generator to its end before the loop, and {reason}"
    fix = "Only the first generator in a zip() runs in step with the loop. Loop over indices."
    return SourceError(NotImplementedError, problem, fix)


def bounds_of(cx: Context, span: Range) -> int_ranges.IntRange:
    return int_ranges.union(map(cx.ranges.of_part, (span.start, span.stop)))


def listed(cx: Context, value: Value, expected: int | None = None) -> list[Value]:
    """All the items, as a list. Their number must be a constant, or is checked to be `expected`."""
    if isinstance(value := value.as_iterable(cx), Generator):
        return _collected(cx, value)
    source = value.iterate(cx)
    return [source.item(index) for index in _indices(cx, source, expected)]


def _indices(cx: Context, source: Iterator, expected: int | None = None) -> list[ir.Value]:
    if isinstance(length := pinned(source.length), ir.Const):
        expected = length.value
    elif expected is None:
        with suppress(SourceError):
            (expected,) = sizes.require(cx, [length], "it")
    elif expected is not None:
        problem = f"expected {expected} values to unpack, but there are {{}}"
        cx.check(cx.b.eq(source.length, expected), ValueError, problem, integer(source.length))
    if expected is None or (expected > _LISTED and not source.unrolled):
        raise unknown_length()
    return [integer(index).value for index in range(expected)]


def _collected(cx: Context, generator: Generator) -> list[Value]:
    """The items so far are a variable, so paths that have yielded equally many can join."""
    held: dict[str, Value] = {"items": Tuple(())}

    def so_far() -> tuple[Value, ...]:
        if isinstance(items := held["items"], Tuple):
            return items.items
        assert isinstance(items, Conflict)
        is_length = items.error.message.startswith("is tuple of")
        raise unknown_length() if is_length else items.error_for("an item")

    def append(item: Value) -> None:
        held["items"] = Tuple((*so_far(), item))

    each(cx, generator, Variables(held, _ITEMS, _ITEMS, unrolls=True), append)
    return list(so_far())


def unknown_length() -> SourceError:
    return SourceError(
        TypeError,
        f"the number of items must be known while compiling, and at most {_LISTED}",
        "Unpack them into names, as in `x, y = row`, or loop over them "
        "and keep them in lw.private(...).",
    )


def each(cx: Context, value: Value, variables: Variables, consume: Consume) -> Value | None:
    """Build the loop that gives each item to `consume`, which may assign `variables`."""
    if isinstance(value := value.as_iterable(cx), Generator):
        return value.use_up(cx).each(variables, consume)
    if variables.unrolls:
        source = value.iterate(cx)
        for index in _indices(cx, source):
            consume(source.item(index))
    elif isinstance(value, Range):
        _count(cx, value, variables, lambda index: consume(integer(index)))
    elif (source := value.iterate(cx)).unrolled:
        assert isinstance(source.length, ir.Const)
        for position in range(source.length.value):
            consume(source.item(integer(position).value))
    else:
        indices = Range(integer(0).value, source.length, integer(1).value)
        _count(cx, indices, variables, lambda position: consume(source.item(position)))
    return None


def mapped(cx: Context, function: Callable[[Value], Value], items: Value) -> Generator:
    def each_result(variables: Variables, consume: Consume) -> None:
        each(cx, items, variables, lambda item: consume(function(item)))

    return Generator(each_result, held=(items,))


def only_if(
    cx: Context, condition: ir.Value, variables: Variables, build: Callable[[], None]
) -> None:
    """Build a generator's `if`."""
    if variables.unrolls and not is_static(condition):
        raise unknown_length()
    JoinPoint(cx, variables).branch(condition, build, lambda: None)


def repeat(cx: Context, variables: Variables, body: Callable[[JoinPoint], None]) -> None:
    """Build a loop that runs until its body leaves by the join point that it is given."""
    finished = JoinPoint(cx, variables)

    def build() -> None:
        if variables.unrolls:
            for _ in range(_LISTED + 1):
                body(finished)
            raise unknown_length()
        carried = LoopCarried(cx, variables)
        cx.b.body.append(ir.Loop(loop_body(cx, carried, lambda: body(finished))))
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
        loop.bodies = loop_body(cx, carried, lambda: body(loop.index)), finished.path(carried.load)
        cx.b.body.append(loop)
        raise Unreachable

    finished.block(build)


def loop_body(cx: Context, carried: LoopCarried, build: Callable[[], None]) -> ir.Body:
    def whole() -> None:
        cx.loop_depth += 1
        if cx.loop_depth > limits.LOOP_NESTING:
            problem = f"loops are nested deeper than the limit of {limits.LOOP_NESTING}"
            raise SourceError(RecursionError, problem)
        carried.load()
        build()
        carried.store()

    return JoinPoint(cx).path(whole)
