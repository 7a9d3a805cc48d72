"""Joins a generator function to the loop that takes its items.

The generator is inlined, and a copy of the loop's body stands at each `yield`. That gives the code
that one would write by hand, with each item's own type. But nested loops multiply the copies. So
where they are large, the generator becomes a state machine, at the top of a loop around one copy.
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Hashable
from typing import TypeAlias

from lanewise.compiler import ir
from lanewise.compiler.frontend.core import Context, SourceError, Value
from lanewise.compiler.frontend.core.errors import Unreachable
from lanewise.compiler.frontend.core.objects import Object, objects_in
from lanewise.compiler.frontend.core.values import Opaque, Tuple, within
from lanewise.compiler.frontend.flow.joins import JoinPoint, LoopCarried, Variables
from lanewise.compiler.frontend.flow.resumption import make_resumable
from lanewise.compiler.frontend.operations.iteration import Consume, loop_body
from lanewise.compiler.ir import ops

_REPEATED = 1500
"""The statements and expressions that may go into further copies of one loop's body."""

Produce: TypeAlias = Callable[[Variables, Consume], Value]
"""Inlines the generator, and gives what it returns."""


def each(
    cx: Context, node: ast.AST, produce: Produce, variables: Variables, consume: Consume
) -> Value:
    key = node, cx.scope, cx.b.location
    caller, location = (cx.calls, cx.scope, cx.rules), cx.b.location

    def in_caller(item: Value) -> None:
        inner, cx.b.location = cx.b.location, location
        with cx.within_call(*caller):
            consume(item)
        cx.b.location = inner

    if variables.unrolls:
        return produce(variables, in_caller)
    if cx.inferred.shares_body.get(key):
        return _sharing(cx, key, produce, variables, in_caller)
    return produce(variables, _copying(cx, key, in_caller))


def _copying(cx: Context, key: Hashable, consume: Consume) -> Consume:
    """Build the loop's body at each `yield`, until it turns out that they should share it."""
    choices, spent, has_collective = cx.inferred.shares_body, 0, False

    def copy(item: Value) -> None:
        nonlocal spent, has_collective
        # Work-items that come from different yields must still reach the same barrier.
        if key not in choices and (spent > _REPEATED or has_collective):
            choices[key] = cx.needs_retry = True
        if choices.get(key):
            raise Unreachable
        steps, body, start = cx.steps, cx.b.body, len(cx.b.body)
        try:
            consume(item)
        finally:
            spent += cx.steps - steps
            has_collective = any(ir.operations(body[start:], *ops.COLLECTIVES))

    return copy


def _sharing(
    cx: Context, key: Hashable, produce: Produce, variables: Variables, consume: Consume
) -> Value:
    finished, paused = JoinPoint(cx, variables), JoinPoint(cx, role="the item")
    pauses: list[ir.Block] = []
    first_site, mark = len(cx.heap.sites), len(cx.heap.log)
    place: tuple[ir.Body, int, ir.Body] | None = None

    def give_up() -> None:
        cx.inferred.shares_body[key], cx.needs_retry = False, True
        raise Unreachable

    def build() -> None:
        nonlocal place
        carried = LoopCarried(cx, variables)

        def pause(item: Value) -> None:
            # The generator's own objects must be none that the loop's body could change.
            new = set(cx.heap.sites[first_site:])
            born = cx.heap.changes_since(mark).born
            if (
                any(not set(map(abs, each.sites)) <= new for each in born)
                or any(map(objects_in, carried.types))
                or any(isinstance(inner, Opaque | Object) for inner in within(item))
            ):
                give_up()
            carried.store()
            pauses.append(ir.Block(paused.path(lambda: item)))
            cx.b.body.append(pauses[-1])
            cx.barriers += 1
            carried.load()

        def generate() -> None:
            carried.load()
            finished.leave(Tuple((produce(variables, pause),)))

        def iteration() -> None:
            try:
                item = paused.close(generator)
            except SourceError:  # the items' types don't join
                give_up()
            carried.load()
            consume(item)

        generator = paused.path(generate)
        place = cx.b.body, len(cx.b.body), generator
        cx.b.body.append(ir.Loop(loop_body(cx, carried, iteration)))
        raise Unreachable

    try:
        (result,) = finished.block(build).children()
    finally:
        if place:  # only now are the generator's exits complete
            body, index, generator = place
            body[index:index] = make_resumable(generator, pauses)
    return result
