"""Lets values from different paths become one.

A value's *form* is all of it but its parts, which are the IR's values. Any value serves as a form.
"""

from __future__ import annotations

import enum
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import replace
from functools import reduce
from itertools import islice, starmap

from lanewise.compiler import ir
from lanewise.compiler.constant_keys import constant_key
from lanewise.compiler.frontend.core.context import Context
from lanewise.compiler.frontend.core.errors import Refusal
from lanewise.compiler.frontend.core.promotion import INT
from lanewise.compiler.frontend.core.values import (
    UNASSIGNED,
    Array,
    Conflict,
    Maybe,
    Member,
    Number,
    Picked,
    Range,
    Static,
    Text,
    Tuple,
    Value,
)
from lanewise.compiler.frontend.flow import number_joins
from lanewise.compiler.frontend.scalars import messages, operands
from lanewise.compiler.frontend.scalars.conversion import literal
from lanewise.compiler.ir.builder import FALSE, TRUE, integer
from lanewise.compiler.ir.folding import constant


def join(a: Value, b: Value) -> Value:
    """The form that holds both, or a `Conflict`. It is `a` itself if that will do."""
    try:
        return _join(a, b)
    except Refusal as refusal:
        return Conflict(refusal)


def join_all(values: Sequence[Value]) -> Value:
    """Until the form has its type, one constant stands for other numbers, so go round twice."""
    return reduce(join, values if len(values) <= 2 else [*values, *values])


def _join(a: Value, b: Value) -> Value:
    if (a is b and not isinstance(a, Number | Tuple)) or isinstance(a, Conflict):
        return a
    if isinstance(b, Conflict):
        return b
    if UNASSIGNED in (a, b) or isinstance(a, Maybe) or isinstance(b, Maybe):
        inner = [v.value if isinstance(v, Maybe) else v for v in (a, b) if v is not UNASSIGNED]
        form = reduce(_join, inner)
        return a if isinstance(a, Maybe) and form is a.value else Maybe(form, FALSE)
    match a, b:
        case Number(), Number():
            return number_joins.join(a, b)
        case Tuple(), Tuple() if (a.kind, a.names, len(a.items)) == (b.kind, b.names, len(b.items)):
            items = tuple(map(_join, a.items, b.items))
            is_known = a.source is None or a.source is b.source
            if items == a.items and b.origins <= a.origins and is_known:
                return a
            return replace(a, items=items, origins=a.origins | b.origins, source=None)
        case Array(), Array() if _is_alike(a, b):
            leaves, alignment = a.leaves | b.leaves, min(a.alignment, b.alignment)
            writable = a.writable and b.writable
            receipt = a.receipt or b.receipt
            is_same = (leaves, alignment, writable) == (a.leaves, a.alignment, a.writable)
            if is_same and receipt is a.receipt:
                return a
            return replace(
                a, leaves=leaves, alignment=alignment, writable=writable, receipt=receipt
            )
        case Static(), Static() if constant_key(a.object) == constant_key(b.object):
            return a
        case Range(), Range():
            return a
    if (members := _members(a)) and members == _members(b):
        return a if isinstance(a, Member) else Member(members, integer(0))
    if _is_integer_member(a) or _is_integer_member(b):
        return _join(*[literal(INT, 0) if _is_integer_member(v) else v for v in (a, b)])
    if (mine := _options(a)) and (others := _options(b)):
        if isinstance(a, Picked) and others.keys() <= mine.keys():
            return a
        options = mine | others
        values = [part for text in options.values() for part in text.values]
        return messages.picked(options, (integer(0), *values))
    first, second = a.describe(), b.describe()
    kinds = f"{first} on one path and {second if first != second else 'a different one'} on another"
    raise Refusal(TypeError, f"is {kinds}", "Which path runs isn't known while compiling.")


def _is_alike(a: Array, b: Array) -> bool:
    return (a.dtype, len(a.shape), a.pointer.type) == (b.dtype, len(b.shape), b.pointer.type)


def _members(value: Value) -> tuple[object, ...]:
    if isinstance(value, Static) and isinstance(value.object, enum.Enum):
        members = tuple(type(value.object))
        return members if value.object in members else ()
    return value.members if isinstance(value, Member) else ()


def _options(value: Value) -> dict[Hashable, Text]:
    """The strings or messages that it may be."""
    if isinstance(value, Static) and type(value.object) is str:
        return {value.object: messages.reported(value)}
    if isinstance(value, Picked):
        return value.options
    return {value.serial: value} if isinstance(value, Text) else {}


def _is_integer_member(value: Value) -> bool:
    if isinstance(value, Member):
        return isinstance(value.members[0], int)
    return isinstance(value, Static) and isinstance(value.object, int)


def parts(cx: Context, value: Value, form: Value) -> list[ir.Value]:
    """The parts of `value`, converted to a form that holds it."""
    if isinstance(form, Maybe):
        if value is UNASSIGNED:
            return [FALSE, *[constant(part.type, 0) for part in own_parts(form.value)]]
        if isinstance(value, Maybe):
            return [value.assigned, *parts(cx, value.value, form.value)]
        return [TRUE, *parts(cx, value, form.value)]
    if isinstance(form, Number):
        return number_joins.parts(cx, operands.number(cx, value, "it"), form)
    if isinstance(form, Tuple):
        assert isinstance(value, Tuple)
        pairs = zip(value.items, form.items, strict=True)
        return [part for item, inner in pairs for part in parts(cx, item, inner)]
    if isinstance(form, Member) and isinstance(value, Static):
        return [integer(form.members.index(value.object))]
    if isinstance(form, Picked):
        return _picked_parts(cx, value, form)
    if isinstance(form, Array) and isinstance(value, Array) and form.receipt and not value.receipt:
        return [*own_parts(value), integer(-1)]
    return [] if isinstance(form, Conflict) else own_parts(value)


def _picked_parts(cx: Context, value: Value, form: Picked) -> list[ir.Value]:
    options, keys = _options(value), list(form.options)
    source = iter(messages.reported(value).values)
    place = next(source) if isinstance(value, Picked) else integer(0)
    given = {key: list(islice(source, len(text.values))) for key, text in options.items()}
    if not isinstance(value, Picked) or list(options) != keys[: len(options)]:
        place = operands.pick(cx, place, [integer(keys.index(key)) for key in options])
    found = [place]
    for key, text in form.options.items():
        found += given.get(key) or [constant(part.type, 0) for part in text.values]
    return found


def own_parts(value: Value) -> list[ir.Value]:
    match value:
        case Number():
            return [*value.parts, *[origin.holds for origin in value.origins]]
        case Tuple():
            return [part for item in value.items for part in own_parts(item)]
        case Array():
            receipt = [value.receipt] if value.receipt else []
            return [value.pointer, value.offset, *value.shape, *value.strides, *receipt]
        case Picked():
            return list(value.values)
        case Member():
            return [value.place]
        case Range():
            return [value.start, value.stop, value.step]
    return []


def rebuild(form: Value, source: Iterator[ir.Value]) -> Value:
    """A value of this form, with its parts taken from `source`."""

    def take(count: int) -> tuple[ir.Value, ...]:
        return tuple(islice(source, count))

    match form:
        case Maybe():
            assigned = next(source)
            return Maybe(rebuild(form.value, source), assigned)
        case Number():
            return number_joins.rebuild(form, source)
        case Tuple():
            return replace(form, items=tuple([rebuild(item, source) for item in form.items]))
        case Array():
            pointer, offset = take(2)
            shape, strides = take(len(form.shape)), take(len(form.shape))
            array = replace(form, pointer=pointer, offset=offset, shape=shape, strides=strides)
            return replace(array, receipt=next(source)) if form.receipt else array
        case Picked():
            return replace(form, values=take(len(form.values)))
        case Member():
            return Member(form.members, next(source))
        case Range():
            return Range(*take(3))
    return form


def common(values: Sequence[Value], role: str) -> Value:
    """The form that holds them all. `role` names what they are, for the error."""
    form = join_all([values[0], *values])
    if isinstance(form, Conflict):
        raise named(form, role)
    return form


def named(conflict: Conflict, role: str) -> Refusal:
    refusal = conflict.refusal
    separator = " " if refusal.message.startswith("is ") else " must have one type, but "
    return Refusal(refusal.builtin, role + separator + refusal.message, refusal.fix)


def for_each(cx: Context, text: Picked, function: Callable[[Value], Value]) -> Value:
    """What the function gives for the constant string that is picked."""
    results = [function(Static(key)) for key in text.options]
    return pick(cx, text.values[0], results, "the result")


def pick(cx: Context, place: ir.Value, options: Sequence[Value], role: str) -> Value:
    """`options[place]`, where the place is known to be in range."""
    if isinstance(place, ir.Const):
        return options[int(place.value)]
    form = common(options, role)

    def row(position: int, option: Value) -> list[ir.Value]:
        if isinstance(option, Number) and isinstance(form, Number) and option.type == form.type:
            return parts(cx, option, form)
        with cx.provided(cx.b.eq(place, position)):
            return parts(cx, option, form)

    columns = zip(*starmap(row, enumerate(options)), strict=True)
    return rebuild(form, (operands.pick(cx, place, column) for column in columns))
