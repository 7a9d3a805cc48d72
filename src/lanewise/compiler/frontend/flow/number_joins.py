"""Joins numbers of different types, where paths meet.

The result has their common type, which must hold an integer's value. It also remembers on which
paths Python has a number of another type, as that computes otherwise: see `path_types.py`.
"""

from __future__ import annotations

from functools import reduce
from typing import TypeAlias

import numpy as np

from lanewise.compiler import ir
from lanewise.compiler.frontend.core.context import Context
from lanewise.compiler.frontend.core.dtypes import (
    BOOL,
    FLOAT,
    INT,
    WIDE,
    kind_of,
    name_of,
    part_of,
    strong,
)
from lanewise.compiler.frontend.core.int_ranges import INT64, IntRange
from lanewise.compiler.frontend.core.numbers import Number, PathType
from lanewise.compiler.frontend.core.values import Value
from lanewise.compiler.frontend.scalars import ints, precision
from lanewise.compiler.frontend.scalars.conversion import cast, fits, is_convertible, literal
from lanewise.compiler.ir import ops
from lanewise.compiler.ir.builder import FALSE, TRUE
from lanewise.compiler.signature import ScalarType

_CHANGED = (
    "the {source} {{}} would change as {target}, which it is joined with where paths meet. {fix}"
)
_FOR_FLOATS = (
    "Give all paths an integer, such as np.iinfo(...).max in place of math.inf, "
    "or convert this one with float() if it may be rounded"
)
_FOR_INTEGERS = "Convert the other path's value with int(), or this one with a NumPy type"


_CONSTANTS = 4
"""How many a float remembers as its path_types, as for the ends of a few clamps."""

_Key: TypeAlias = tuple[ScalarType, int | None]


def join(cx: Context, a: Number, b: Number) -> Number:
    """The form that holds both. It is `a` itself if that will do, even if `a` is a constant."""
    type = cx.rules.promote(_held(a), _held(b))
    if any(_is_sentinel(number, type) for number in (a, b)):
        type = strong(np.int64)
    path_types = _merged([*_path_types(a, type), *_path_types(b, type)])
    if type == a.type and path_types == [path[:2] for path in a.path_types]:
        return a
    parts = (literal(INT, 0).value, FALSE) if type == WIDE else literal(type, 0).parts
    return Number(type, parts, tuple(PathType(*path, FALSE) for path in path_types))


def _is_sentinel(number: Number, type: ScalarType) -> bool:
    """A constant that lies outside a narrow integer on purpose, as -1 before a maximum of bytes."""
    if number.type != INT or number.known is None or type.dtype.kind not in "iu":
        return False
    bounds, info = IntRange(number.known, number.known), np.iinfo(type.dtype)
    return (
        info.bits < 64 and bounds.within(INT64) and not bounds.within(IntRange(info.min, info.max))
    )


def _merged(path_types: list[_Key]) -> list[_Key]:
    def key(type: ScalarType, known: int | None) -> _Key:
        values = {value for other, value in path_types if other == type}
        return type, None if None in values or len(values) > _CONSTANTS else known

    return list(dict.fromkeys(key(*path) for path in path_types))


def coerce(cx: Context, number: Number, joined: Number) -> list[ir.Value]:
    return [*converted(cx, number, joined.type), *flags(cx, number, joined)]


def flags(cx: Context, number: Number, joined: Number) -> list[ir.Value]:
    """For each of the form's path_types, whether the number has that type."""
    found = list(number.path_types)
    if own := _path_type(number, joined.type):
        found.append(PathType(*own, is_plain(cx, number)))
    return [
        reduce(
            cx.b.or_, [x.holds for x in found if x.type == type and known in (None, x.known)], FALSE
        )
        for type, known, _ in joined.path_types
    ]


def is_plain(cx: Context, number: Number) -> ir.Value:
    """Whether none of its path_types holds."""
    result = TRUE
    for path in number.path_types:
        result = cx.b.and_(result, cx.b.invert(path.holds))
    return result


def chosen(cx: Context, wins: ir.Value, x: Number, y: Number, extreme: str = "") -> Value:
    """`x` if it wins, else `y`, with no branch. `extreme` says if that is their `min` or `max`."""
    if isinstance(wins, ir.Const):
        return x if wins.value else y
    b, joined = cx.b, join(cx, x, y)
    are_int64 = joined.kind in "iu" and not any(map(ints.is_wide, (x, y)))
    if extreme and are_int64 and (x.type == y.type or joined.dtype != np.uint64):
        # The passes know more of a minimum than of a select.
        type = joined.type if all(fits(cx, n, joined.type) is TRUE for n in (x, y)) else INT
        best = b.binary(ops.TABLE[extreme], cast(cx, x, type).value, cast(cx, y, type).value)
        value = converted(cx, Number(type, (best,)), joined.type)
        rows = [[*value, *flags(cx, number, joined)] for number in (x, y)]
    else:
        with cx.checking_if(wins):
            rows = [coerce(cx, x, joined)]
        with cx.checking_if(b.invert(wins)):
            rows.append(coerce(cx, y, joined))
    return joined.rebuild(b.select(wins, p, q) for p, q in zip(*rows, strict=True))


def converted(cx: Context, number: Number, type: ScalarType) -> tuple[ir.Value, ...]:
    """The number's parts in a type that it is joined to."""
    if number.kind in "iu" and (number.type != type or ints.is_wide(number)):
        is_float = kind_of(type.dtype) in "fc"
        problem = _CHANGED.format(
            source=name_of(number.type),
            target=name_of(type),
            fix=_FOR_FLOATS if is_float else _FOR_INTEGERS,
        )
        ok = is_exact(cx, number, type) if is_float else fits(cx, number, type)
        cx.check(ok, OverflowError, problem, number)
    result = cast(cx, number, type)
    return ints.widened(cx, result) if type == WIDE else result.parts


def _held(number: Number) -> ScalarType:
    return WIDE if ints.is_wide(number) else number.type


def _path_type(number: Number, type: ScalarType) -> _Key | None:
    """Its own type, where that is worth remembering once it has the other."""
    own = INT if number.type == BOOL else _held(number)
    kind = kind_of(type.dtype)
    if own in (type, FLOAT) or kind in "bc" or (type.weak and kind != "f"):
        return None
    is_known = kind == "f" and number.kind != "f" and number.known is not None
    return own, int(number.known) if is_known and not number.path_types else None


def _path_types(number: Number, type: ScalarType) -> list[_Key]:
    kept = [path[:2] for path in number.path_types if type.dtype.kind != "c"]
    return [*kept, *filter(None, [_path_type(number, type)])]


def is_exact(cx: Context, number: Number, type: ScalarType) -> ir.Value:
    """Whether a float or a complex type has the integer."""
    b, real = cx.b, ScalarType(part_of(type.dtype), type.weak)
    size = precision.computed_as(cx, real.dtype).dtype.itemsize
    digits = {4: 24, 8: 53}.get(size) or (11 if real.dtype.kind == "f" else 8)
    bounds = cx.ranges.of(number)
    cx.demanded.use(number.parts)
    if bounds.within(IntRange(-(2**digits), 2**digits)):
        return TRUE
    rough = cast(cx, number, real).value
    if number.known is not None and isinstance(rough, ir.Const):
        bits = abs(number.known)
        is_short = (bits // (bits & -bits)).bit_length() <= digits
        return ir.Const(ir.BOOL, is_short and rough.value == number.known)
    if number.type == WIDE:
        value, rough = ints.magnitude(cx, number), b.unary(ops.ABS, rough)
    else:
        value = number.value
    returns = b.and_(is_convertible(b, rough, value.type), b.eq(b.cast(rough, value.type), value))
    return b.or_(b.within(value, -(2**digits), 2**digits), returns)
