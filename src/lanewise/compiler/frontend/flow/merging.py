"""Lets values from different paths become one.

A value's *form* is all of it but its parts, which are the IR's values. Any value serves as a form.
"""

from __future__ import annotations

import enum
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import replace
from functools import partial, reduce
from itertools import islice, starmap

from lanewise.compiler import ir
from lanewise.compiler.constant_keys import constant_key
from lanewise.compiler.frontend.core import messages
from lanewise.compiler.frontend.core.context import Context
from lanewise.compiler.frontend.core.dtypes import INT
from lanewise.compiler.frontend.core.errors import SourceError
from lanewise.compiler.frontend.core.numbers import Number
from lanewise.compiler.frontend.core.values import (
    UNASSIGNED,
    Array,
    Conflict,
    EnumMember,
    HostObject,
    MaybeUnbound,
    Range,
    Static,
    StringChoice,
    Tuple,
    Value,
)
from lanewise.compiler.frontend.flow import number_joins
from lanewise.compiler.frontend.scalars import operands
from lanewise.compiler.frontend.scalars.conversion import literal
from lanewise.compiler.ir.builder import FALSE, TRUE, integer
from lanewise.compiler.ir.folding import constant


def join(cx: Context, a: Value, b: Value) -> Value:
    """The form that holds both, or a `Conflict`. It is `a` itself if that will do."""
    try:
        return _join(cx, a, b)
    except SourceError as error:
        return Conflict(error)


def join_all(cx: Context, values: Sequence[Value]) -> Value:
    """Until the form has its type, one constant stands for other numbers, so go round twice."""
    return reduce(partial(join, cx), values if len(values) <= 2 else [*values, *values])


def _join(cx: Context, a: Value, b: Value) -> Value:
    if (a is b and not isinstance(a, Number | Tuple)) or isinstance(a, Conflict):
        return a
    if isinstance(b, Conflict):
        return b
    if UNASSIGNED in (a, b) or isinstance(a, MaybeUnbound) or isinstance(b, MaybeUnbound):
        inner = [
            v.value if isinstance(v, MaybeUnbound) else v for v in (a, b) if v is not UNASSIGNED
        ]
        joined = reduce(partial(_join, cx), inner)
        return (
            a if isinstance(a, MaybeUnbound) and joined is a.value else MaybeUnbound(joined, FALSE)
        )
    match a, b:
        case Number(), Number():
            return number_joins.join(cx, a, b)
        case Tuple(), Tuple() if (a.kind, a.names, len(a.items)) == (b.kind, b.names, len(b.items)):
            items = tuple(map(partial(_join, cx), a.items, b.items))
            is_known = a.source is None or a.source is b.source
            if items == a.items and b.allocation_sites <= a.allocation_sites and is_known:
                return a
            return replace(
                a,
                items=items,
                allocation_sites=a.allocation_sites | b.allocation_sites,
                source=None,
            )
        case Array(), Array() if _is_alike(a, b):
            leaves, alignment = a.leaves | b.leaves, min(a.alignment, b.alignment)
            writable = a.writable and b.writable
            handle = a.handle or b.handle
            is_same = (leaves, alignment, writable) == (a.leaves, a.alignment, a.writable)
            if is_same and handle is a.handle:
                return a
            return replace(a, leaves=leaves, alignment=alignment, writable=writable, handle=handle)
        case Static(), Static() if constant_key(a.object) == constant_key(b.object):
            return a
        case Range(), Range():
            return a
    if (members := _members(a)) and members == _members(b):
        return a if isinstance(a, EnumMember) else EnumMember(members, integer(0))
    if _is_integer_member(a) or _is_integer_member(b):
        return _join(cx, *[literal(INT, 0) if _is_integer_member(v) else v for v in (a, b)])
    if (mine := _options(a)) and (others := _options(b)):
        if isinstance(a, StringChoice) and others.keys() <= mine.keys():
            return a
        options = mine | others
        values = [part for text in options.values() for part in text.values]
        return messages.picked(options, (integer(0), *values))
    first, second = a.describe(), b.describe()
    kinds = f"{first} on one path and {second if first != second else 'a different one'} on another"
    raise SourceError(TypeError, f"is {kinds}", "Which path runs isn't known while compiling.")


def _is_alike(a: Array, b: Array) -> bool:
    return (a.dtype, len(a.shape), a.pointer.type) == (b.dtype, len(b.shape), b.pointer.type)


def _members(value: Value) -> tuple[object, ...]:
    if isinstance(value, Static) and isinstance(value.object, enum.Enum):
        members = tuple(type(value.object))
        return members if value.object in members else ()
    return value.members if isinstance(value, EnumMember) else ()


def _options(value: Value) -> dict[Hashable, HostObject]:
    """The strings or messages that it may be."""
    if isinstance(value, Static) and type(value.object) is str:
        return {value.object: messages.reported(value)}
    if isinstance(value, StringChoice):
        return value.options
    return {value.serial: value} if isinstance(value, HostObject) else {}


def _is_integer_member(value: Value) -> bool:
    if isinstance(value, EnumMember):
        return isinstance(value.members[0], int)
    return isinstance(value, Static) and isinstance(value.object, int)


def parts(cx: Context, value: Value, joined: Value) -> list[ir.Value]:
    """The parts of `value`, converted to a form that holds it."""
    if isinstance(joined, MaybeUnbound):
        if value is UNASSIGNED:
            return [FALSE, *[constant(part.type, 0) for part in own_parts(joined.value)]]
        if isinstance(value, MaybeUnbound):
            return [value.assigned, *parts(cx, value.value, joined.value)]
        return [TRUE, *parts(cx, value, joined.value)]
    if isinstance(joined, Number):
        return number_joins.parts(cx, operands.number(cx, value, "it"), joined)
    if isinstance(joined, Tuple):
        assert isinstance(value, Tuple)
        pairs = zip(value.items, joined.items, strict=True)
        return [part for item, inner in pairs for part in parts(cx, item, inner)]
    if isinstance(joined, EnumMember) and isinstance(value, Static):
        return [integer(joined.members.index(value.object))]
    if isinstance(joined, StringChoice):
        return _picked_parts(cx, value, joined)
    if (
        isinstance(joined, Array)
        and isinstance(value, Array)
        and joined.handle
        and not value.handle
    ):
        return [*own_parts(value), integer(-1)]
    return [] if isinstance(joined, Conflict) else own_parts(value)


def _picked_parts(cx: Context, value: Value, joined: StringChoice) -> list[ir.Value]:
    options, keys = _options(value), list(joined.options)
    source = iter(messages.reported(value).values)
    index = next(source) if isinstance(value, StringChoice) else integer(0)
    given = {key: list(islice(source, len(text.values))) for key, text in options.items()}
    if not isinstance(value, StringChoice) or list(options) != keys[: len(options)]:
        index = operands.pick(cx, index, [integer(keys.index(key)) for key in options])
    found = [index]
    for key, text in joined.options.items():
        found += given.get(key) or [constant(part.type, 0) for part in text.values]
    return found


def own_parts(value: Value) -> list[ir.Value]:
    match value:
        case Number():
            return [*value.parts, *[path.holds for path in value.path_types]]
        case Tuple():
            return [part for item in value.items for part in own_parts(item)]
        case Array():
            handle = [value.handle] if value.handle else []
            return [value.pointer, value.offset, *value.shape, *value.strides, *handle]
        case StringChoice():
            return list(value.values)
        case EnumMember():
            return [value.index]
        case Range():
            return [value.start, value.stop, value.step]
    return []


def rebuild(joined: Value, source: Iterator[ir.Value]) -> Value:
    """A value of this form, with its parts taken from `source`."""

    def take(count: int) -> tuple[ir.Value, ...]:
        return tuple(islice(source, count))

    match joined:
        case MaybeUnbound():
            assigned = next(source)
            return MaybeUnbound(rebuild(joined.value, source), assigned)
        case Number():
            return number_joins.rebuild(joined, source)
        case Tuple():
            return replace(joined, items=tuple([rebuild(item, source) for item in joined.items]))
        case Array():
            pointer, offset = take(2)
            shape, strides = take(len(joined.shape)), take(len(joined.shape))
            array = replace(joined, pointer=pointer, offset=offset, shape=shape, strides=strides)
            return replace(array, handle=next(source)) if joined.handle else array
        case StringChoice():
            return replace(joined, values=take(len(joined.values)))
        case EnumMember():
            return EnumMember(joined.members, next(source))
        case Range():
            return Range(*take(3))
    return joined


def common(cx: Context, values: Sequence[Value], role: str) -> Value:
    """The form that holds them all. `role` names what they are, for the error."""
    joined = join_all(cx, [values[0], *values])
    if isinstance(joined, Conflict):
        raise named(joined, role)
    return joined


def named(conflict: Conflict, role: str) -> SourceError:
    error = conflict.error
    separator = " " if error.message.startswith("is ") else " must have one type, but "
    return SourceError(error.builtin, role + separator + error.message, error.fix)


def for_each(cx: Context, text: StringChoice, function: Callable[[Value], Value]) -> Value:
    """What the function gives for the constant string that is picked."""
    results = [function(Static(key)) for key in text.options]
    return pick(cx, text.values[0], results, "the result")


def pick(cx: Context, index: ir.Value, options: Sequence[Value], role: str) -> Value:
    """`options[place]`, where the place is known to be in range."""
    if isinstance(index, ir.Const):
        return options[int(index.value)]
    joined = common(cx, options, role)

    def row(position: int, option: Value) -> list[ir.Value]:
        if isinstance(option, Number) and isinstance(joined, Number) and option.type == joined.type:
            return parts(cx, option, joined)
        with cx.checking_if(cx.b.eq(index, position)):
            return parts(cx, option, joined)

    columns = zip(*starmap(row, enumerate(options)), strict=True)
    return rebuild(joined, (operands.pick(cx, index, column) for column in columns))
