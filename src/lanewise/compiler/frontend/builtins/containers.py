"""Built-ins that make, measure and combine sequences."""

from __future__ import annotations

import copy
import dataclasses
import itertools
from collections.abc import Callable
from functools import partial

import numpy as np

from lanewise import language
from lanewise.compiler import ir
from lanewise.compiler.frontend.core import (
    Context,
    SourceError,
    Value,
    builtin,
    messages,
    method,
    values,
)
from lanewise.compiler.frontend.core.numbers import Number, integer
from lanewise.compiler.frontend.core.values import (
    NONE,
    Array,
    Iterator,
    OneShot,
    Slice,
    Tuple,
    is_none,
)
from lanewise.compiler.frontend.core.varying import is_static, pinned
from lanewise.compiler.frontend.flow.joins import NO_VARIABLES, JoinPoint, Variables
from lanewise.compiler.frontend.kinds import objects, ranges
from lanewise.compiler.frontend.operations import array_assignment, iteration, operators
from lanewise.compiler.frontend.operations.iteration import Consume, Evaluated, Generator
from lanewise.compiler.frontend.prelude import iterators
from lanewise.compiler.frontend.scalars import memory, operands
from lanewise.compiler.frontend.scalars.constants import python_value
from lanewise.compiler.frontend.scalars.conversion import python_int
from lanewise.compiler.ir import ops

_EMPTY = Tuple(())
_UNEQUAL = "zip() arguments have different lengths"
_COUNT = ("count",)
_COPIED_BYTES = 8192


@builtin(range)
def _range(
    cx: Context, first: Value, stop: Value | None = None, step: Value | None = None, /
) -> Value:
    given = (first, stop, step or integer(1)) if stop else (integer(0), first, integer(1))
    start, end, stride = (operands.int64(cx, value, "an argument of range()") for value in given)
    cx.check(cx.b.ne(stride, 0), ValueError, "range() arg 3 must not be zero")
    return values.Range(start, end, stride)


@builtin(slice)
def _slice(cx: Context, first: Value, stop: Value | None = None, step: Value = NONE, /) -> Value:
    return Slice(first, stop, step) if stop else Slice(NONE, first, NONE)


@builtin(len)
def _len(cx: Context, value: Value, /) -> Value:
    if own := operators.special_method(cx, value, "len"):
        return cx.call(own)
    try:
        if not isinstance(value, OneShot):
            return integer(value.count(cx))
    except SourceError:
        pass
    raise SourceError(TypeError, f"{value.describe()} has no len() in a kernel")


@builtin(enumerate)
def _enumerate(cx: Context, iterable: Value, start: Value | None = None) -> Value:
    first = python_int(cx, operands.whole_number(cx, start or integer(0), "start"))

    def count(index: ir.Value) -> Value:
        return operators.binary(cx, "add", first, integer(index)) if start else integer(index)

    if isinstance(iterable := iterable.as_iterable(cx), Generator):

        def each(variables: Variables, consume: Consume) -> None:
            _counted(cx, iterable, variables, lambda k, item: consume(Tuple((count(k), item))))

        return Generator(each, held=(iterable,))
    items = iterable.iterate(cx)

    def item(index: ir.Value) -> Value:
        return Tuple((count(index), items.item(index)))

    return Iterator(items.length, item, items.unrolled, held=(items,))


def _counted(
    cx: Context, items: Value, variables: Variables, consume: Callable[[ir.Value, Value], None]
) -> ir.Value:
    """Give each item to `consume` after its index, and then give their number."""
    held: dict[str, Value] = {"count": integer(0)}

    def count() -> ir.Value:
        return operands.number(cx, held["count"], "the count").value

    def step(item: Value) -> None:
        held["count"] = integer(cx.b.add(index := count(), 1))
        consume(index, item)

    iteration.each(cx, items, Variables(held, _COUNT, _COUNT).yielding_to(variables), step)
    return count()


@builtin(next)
def _next(cx: Context, iterator: Value, default: Value | None = None, /) -> Value:
    """Only the first item, as an iterator can be used once."""
    if not isinstance(iterator, OneShot):
        raise SourceError(TypeError, f"{iterator.describe()} is not an iterator")
    found = JoinPoint(cx, role="the result of next()")

    def first() -> Value:
        iteration.each(cx, iterator, NO_VARIABLES, found.leave)
        return default or cx.fail(messages.applied(StopIteration))

    return found.block(first)


@builtin(reversed)
def _reversed(cx: Context, sequence: Value, /) -> Value:
    if own := operators.special_method(cx, sequence, "reversed"):
        return cx.call(own)
    if isinstance(sequence, Generator):
        raise SourceError(TypeError, "a generator is not reversible", "Make a tuple of it first.")
    items = sequence.iterate(cx)
    length = ranges.count_of(cx, sequence) if isinstance(sequence, values.Range) else items.length
    b, last, held = cx.b, cx.b.sub(length, 1), (items,)
    return Iterator(items.length, lambda k: items.item(b.sub(last, k)), items.unrolled, held=held)


@builtin(zip)
def _zip(cx: Context, *iterables: Value, strict: Value = NONE) -> Value:
    iterables = tuple(iterable.as_iterable(cx) for iterable in iterables)
    if lazy := [k for k, iterable in enumerate(iterables) if isinstance(iterable, Generator)]:
        is_strict = bool(python_value(strict, "`strict`"))
        return Generator(partial(_zip_lazily, cx, iterables, lazy[0], is_strict), held=iterables)
    b, sources = cx.b, [iterable.iterate(cx) for iterable in iterables]
    length = sources[0].length if sources else integer(0).value
    for other in sources[1:]:
        if python_value(strict, "`strict`"):
            problem = _UNEQUAL + ": {} and {}"
            lengths = integer(length), integer(other.length)
            cx.check(b.eq(length, other.length), ValueError, problem, *lengths, always=True)
            length = other.length if is_static(other.length) else length
        else:
            length = b.binary(ops.MIN, length, other.length)
    unrolled = is_static(length) and any(source.unrolled for source in sources)
    length = pinned(length) if unrolled else length

    def item(index: ir.Value) -> Value:
        return Tuple(tuple(source.item(index) for source in sources))

    return Iterator(length, item, unrolled, held=iterables)


def _zip_lazily(
    cx: Context,
    iterables: tuple[Value, ...],
    lead: int,
    is_strict: bool,
    variables: Variables,
    consume: Consume,
) -> None:
    """The generator at `lead` drives the loop. As in Python, it isn't resumed needlessly."""
    before, after = (
        [iterable.iterate(cx) for iterable in part]
        for part in (iterables[:lead], iterables[lead + 1 :])
    )
    b, done = cx.b, JoinPoint(cx, variables)

    def require(sources: list[Iterator], index: ir.Value) -> None:
        for source in sources:
            JoinPoint(cx).branch(b.lt(index, source.length), lambda: None, end)

    def end() -> None:
        if is_strict:
            cx.fail(messages.error(ValueError, _UNEQUAL))
        done.leave()

    def step(index: ir.Value, item: Value) -> None:
        require(before + after if is_strict else after, index)
        row = [source.item(index) for source in before + after]
        consume(Tuple((*row[:lead], item, *row[lead:])))
        require([] if is_strict else before, b.add(index, 1))

    def whole() -> None:
        require([] if is_strict else before, integer(0).value)
        count = _counted(cx, iterables[lead], variables, step)
        for source in (*before, *after) if is_strict else ():
            cx.check(b.eq(count, source.length), ValueError, _UNEQUAL, always=True)

    body = done.path(whole)
    for source in before + after:
        if isinstance(source, Evaluated):
            source.check_arrays()
    done.close(body)


@builtin(filter)
def _filter(cx: Context, function: Value, iterable: Value, /) -> Value:
    def each(variables: Variables, consume: Consume) -> None:
        def test(item: Value) -> None:
            kept = operators.truth(cx, item if is_none(function) else cx.call(function, item))
            iteration.only_if(cx, kept, variables, partial(consume, item))

        iteration.each(cx, iterable, variables, test)

    return Generator(each, held=(iterable,))


@builtin(map)
def _map(cx: Context, function: Value, first: Value, /, *others: Value) -> Value:
    def apply(row: Value) -> Value:
        return cx.call(function, *(iteration.listed(cx, row) if others else [row]))

    return iteration.mapped(cx, apply, _zip(cx, first, *others) if others else first)


def _collect(kind: type, cx: Context, iterable: Value = _EMPTY, /) -> Value:
    return Tuple(tuple(iteration.listed(cx, iterable)), kind)


builtin(tuple)(partial(_collect, tuple))
builtin(list)(partial(_collect, list))


@builtin(dataclasses.replace, *filter(None, [getattr(copy, "replace", None)]))
@method(Tuple, "_replace")
def _replace(cx: Context, value: Value, /, **changes: Value) -> Value:
    if not isinstance(value, Tuple) or not value.names:
        raise SourceError(TypeError, f"{value.describe()} is not a dataclass or a named tuple")
    names = value.names
    if dataclasses.is_dataclass(value.kind):
        names = tuple(field.name for field in dataclasses.fields(value.kind) if field.init)
    elif value.is_local:
        raise SourceError(TypeError, f"{value.describe()} is not a dataclass", "Use copy.copy().")
    fields = {name: operators.get_attribute(cx, value, name) for name in names}
    return cx.call(value.kind, **(fields | changes))


@builtin(copy.copy)
def _copy(cx: Context, value: Value, /) -> Value:
    if own := operators.special_method(cx, value, "copy"):
        return cx.call(own)
    if isinstance(value, Array):
        return cx.call(operators.get_attribute(cx, value, "copy"))
    if isinstance(value, Number) or values.is_sequence(value):
        return value
    if not isinstance(value, Tuple) or value.kind is values.Keywords:
        raise SourceError(TypeError, f"a kernel can't copy {value.describe()}")
    return objects.copied(cx, value)


@builtin(setattr)
def _setattr(cx: Context, owner: Value, name: Value, value: Value, /) -> None:
    owner.set_attribute(cx, str(python_value(name, "an attribute's name")), value)


@builtin(object.__setattr__)
def _set_field(cx: Context, owner: Value, name: Value, value: Value, /) -> None:
    if isinstance(owner, Tuple) and owner.is_local:
        objects.store(cx, owner, str(python_value(name, "an attribute's name")), value)
    else:
        _setattr(cx, owner, name, value)


@builtin(iter)
def _iter(cx: Context, iterable: Value, /) -> Value:
    iterable = iterable.as_iterable(cx)
    return iterable if isinstance(iterable, OneShot) else iterable.iterate(cx)


@builtin(itertools.chain)
def _chain(cx: Context, *iterables: Value) -> Value:
    return cx.call(iterators.chain, *iterables)


@builtin(itertools.count)
def _count(cx: Context, start: Value | None = None, step: Value | None = None) -> Value:
    given = start or integer(0), step or integer(1)
    return cx.call(iterators.count, *[operands.number(cx, x, "what count() adds") for x in given])


@builtin(itertools.islice)
def _islice(
    cx: Context, iterable: Value, first: Value, stop: Value | None = None, step: Value = NONE, /
) -> Value:
    def checked(bound: Value, least: int) -> Value:
        value = operands.int64(cx, bound, "an argument of islice()")
        problem = f"an argument of islice() must be at least {least}, not {{}}"
        cx.check(cx.b.le(least, value), ValueError, problem, integer(value))
        return integer(value)

    start, stop = (first, stop) if stop else (NONE, first)
    start = integer(0) if is_none(start) else checked(start, 0)
    step = integer(1) if is_none(step) else checked(step, 1)
    stop = stop if is_none(stop) else checked(stop, 0)
    return cx.call(iterators.islice, iterable, start, stop, step)


@builtin(itertools.product)
def _product(cx: Context, *iterables: Value, repeat: Value | None = None) -> Value:
    count = operands.int64(cx, repeat or integer(1), "`repeat`")
    copies = python_value(integer(count), "`repeat`")
    cx.spend(len(iterables) * copies)
    key, writes = cx.stable_id(itertools.product), len(cx.written)
    lazy = [
        _copied(cx, x) if (key, k) in cx.inferred.copied else x for k, x in enumerate(iterables)
    ]
    factors = lazy * copies

    def each(variables: Variables, consume: Consume, *chosen: Value) -> None:
        if len(chosen) == len(factors):
            consume(Tuple(chosen))
        else:
            rest = partial(each, variables, consume, *chosen)
            iteration.each(cx, factors[len(chosen)], variables, rest)

    def each_unless_written(variables: Variables, consume: Consume) -> None:
        try:
            each(variables, consume)
        finally:  # Python copies its inputs first, which matters only if the loop writes them
            for k, factor in enumerate(iterables):
                read = [(array.pointer.type, array.leaves) for array in _vectors_in(factor)]
                if (key, k) not in cx.inferred.copied and memory.is_written_since(cx, writes, read):
                    cx.inferred.copied.add((key, k))
                    cx.needs_retry = True

    return Generator(each_unless_written, held=iterables)


def _vectors_in(factor: Value) -> list[Array]:
    """The arrays that iterating over `factor` may load from. A tuple or a matrix yields views."""
    held = values.within(factor) if isinstance(factor, OneShot) else [factor]
    arrays = [item for item in held if isinstance(item, Array)]
    is_lazy = isinstance(factor, Generator)
    return [a for a in arrays if is_lazy or (len(a.shape) == 1 and not a.dtype.names)]


def _copied(cx: Context, factor: Value) -> Value:
    """A copy of the items, which later writes don't change."""
    if not isinstance(factor, Array) or is_static(factor.shape[0]):
        return Tuple(tuple(iteration.listed(cx, factor)))
    length, most = integer(factor.shape[0]), _COPIED_BYTES // factor.dtype.itemsize
    problem = (
        f"itertools.product keeps at most {most} items of an array that is written in the loop, "
        "and this has {}. Loop over the indices of a copy"
    )
    cx.check(cx.b.le(length.value, most), ValueError, problem, length, always=True)
    room = cx.call(language.private, integer(most), values.Static(factor.dtype))
    kept = operands.array(operators.get_item(cx, room, Slice(NONE, length, NONE)), "it")
    array_assignment.assign(cx, kept, factor)
    return kept


@builtin(np.ndindex)
def _ndindex(cx: Context, *shape: Value) -> Value:
    sizes = shape[0].items if len(shape) == 1 and isinstance(shape[0], Tuple) else shape
    return _product(cx, *[_range(cx, size) for size in sizes])


@builtin(partial)
def _partial(cx: Context, function: Value, /, *arguments: Value, **keywords: Value) -> Value:
    return values.Method(function, arguments, keywords)
