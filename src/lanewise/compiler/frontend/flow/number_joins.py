"""Joins numbers of different types, and computes with the results as Python would.

The join has their common type, which must hold an integer exactly, and a `PathType` for each other
type. After `j = 50000 if c else int32s[0]`, `j` is held as an int32. But `j * 100000` wraps only if
`c` is false. If it is true, the product is a Python int, and joining that with an int32 raises.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable
from functools import partial, reduce
from typing import TypeAlias

import numpy as np

from lanewise.compiler import ir
from lanewise.compiler.frontend.core import Context, SourceError, Value, dtypes, messages
from lanewise.compiler.frontend.core.dtypes import BOOL, FLOAT, INT, WIDE, kind_of, name_of, strong
from lanewise.compiler.frontend.core.host_numbers import call, is_within, number_of
from lanewise.compiler.frontend.core.int_ranges import IntRange
from lanewise.compiler.frontend.core.numbers import Number, PathType
from lanewise.compiler.frontend.core.values import Static
from lanewise.compiler.frontend.core.varying import Expression, is_static, pinned
from lanewise.compiler.frontend.flow.joins import JoinPoint
from lanewise.compiler.frontend.scalars import ints, precision
from lanewise.compiler.frontend.scalars.conversion import cast, fits, is_convertible, literal
from lanewise.compiler.ir import ops
from lanewise.compiler.ir.builder import FALSE, TRUE
from lanewise.compiler.signature import ScalarType

_CHANGED = "the {} {{}} would change as {}, which it is joined with where paths meet. {}"
_FOR_FLOATS = (
    "Give all paths an integer, such as np.iinfo(...).max in place of math.inf, "
    "or convert this one with float() if it may be rounded"
)
_FOR_INTEGERS = "Convert the other path's value with int(), or this one with a NumPy type"


_CONSTANTS = 4
"""The most constants that a float keeps as path types. It is enough for a few clamps' bounds."""

_Key: TypeAlias = tuple[ScalarType, int | Expression | None]

Case: TypeAlias = tuple[PathType | None, ...]
"""For each operand, the path type that holds, if any."""

_SUMS = "add", "sub", "neg", "pos", "abs"
_MASK = strong(np.bool_)
"""A bool plus a Python int is an int64, which would widen a float on the other paths too."""

_SMALL = 2**8
"""Every float type represents the integers up to this."""


def join(cx: Context, a: Number, b: Number) -> Number:
    """The type that holds both. It is `a` itself if that will do, even if `a` is a constant."""
    type = cx.rules.promote(_exact_type(a), _exact_type(b))
    if any(_is_sentinel(number, type) for number in (a, b)):
        type = strong(np.int64)
    path_types = _merged([*_path_types(a, type), *_path_types(b, type)])
    if type == a.type and path_types == [path[:2] for path in a.path_types]:
        return a
    parts = (literal(INT, 0).value, FALSE) if type == WIDE else literal(type, 0).parts
    return Number(type, parts, tuple(PathType(*path, FALSE) for path in path_types))


def _is_sentinel(number: Number, type: ScalarType) -> bool:
    """Whether it is a constant outside a narrow integer type, as -1 before a maximum of bytes."""
    if number.type != INT or not is_static(number.value) or type.dtype.kind not in "iu":
        return False
    info = np.iinfo(type.dtype)
    return info.bits < 64 and not (ints.is_wide(number) or is_within(number, info.min, info.max))


def _merged(path_types: list[_Key]) -> list[_Key]:
    def key(type: ScalarType, known: int | Expression | None) -> _Key:
        values = {value for other, value in path_types if other == type}
        return type, None if None in values or len(values) > _CONSTANTS else known

    return list(dict.fromkeys(key(*path) for path in path_types))


def coerce(cx: Context, number: Number, joined: Number) -> list[ir.Value]:
    return [*converted(cx, number, joined.type), *_path_flags(cx, number, joined)]


def _path_flags(cx: Context, number: Number, joined: Number) -> list[ir.Value]:
    """For each path type of `joined`, whether it holds for the number."""
    found = list(number.path_types)
    if own := _path_type(number, joined.type):
        found.append(PathType(*own, has_joined_type(cx, number)))
    matching = [
        [x.holds for x in found if x.type == type and known in (None, x.known)]
        for type, known, _ in joined.path_types
    ]
    return [reduce(cx.b.or_, each, FALSE) for each in matching]


def has_joined_type(cx: Context, number: Number) -> ir.Value:
    """Whether none of its path types holds."""
    return reduce(cx.b.and_, (cx.b.invert(path.holds) for path in number.path_types), TRUE)


def select(cx: Context, wins: ir.Value, x: Number, y: Number, extreme: str = "") -> Value:
    """Select `x` if `wins`, else `y`. `extreme` is "min" or "max" if the result is that."""
    if isinstance(wins := pinned(wins), ir.Const):
        return x if wins.value else y
    b, joined = cx.b, join(cx, x, y)
    are_int64 = joined.kind in "iu" and not any(map(ints.is_wide, (x, y)))
    if extreme and are_int64 and (x.type == y.type or joined.dtype != np.uint64):
        # The passes know more of a minimum than of a select.
        type = joined.type if all(fits(cx, n, joined.type) is TRUE for n in (x, y)) else INT
        best = b.binary(ops.TABLE[extreme], cast(cx, x, type).value, cast(cx, y, type).value)
        value = converted(cx, Number(type, (best,)), joined.type)
        rows = [[*value, *_path_flags(cx, number, joined)] for number in (x, y)]
    else:
        with cx.checking_if(wins):
            rows = [coerce(cx, x, joined)]
        with cx.checking_if(b.invert(wins)):
            rows.append(coerce(cx, y, joined))
    return joined.rebuild(b.select(wins, p, q) for p, q in zip(*rows, strict=True))


def converted(cx: Context, number: Number, type: ScalarType) -> tuple[ir.Value, ...]:
    """The number's parts in the join's type. An integer that would change is an error."""
    if number.kind in "iu" and (number.type != type or ints.is_wide(number)):
        is_float = kind_of(type.dtype) in "fc"
        fix = _FOR_FLOATS if is_float else _FOR_INTEGERS
        problem = _CHANGED.format(name_of(number.type), name_of(type), fix)
        ok = is_exact(cx, number, type) if is_float else fits(cx, number, type)
        cx.check(ok, OverflowError, problem, number)
    result = cast(cx, number, type)
    return ints.widened(cx, result) if type == WIDE else result.parts


def _exact_type(number: Number) -> ScalarType:
    return WIDE if ints.is_wide(number) else number.type


def _path_type(number: Number, type: ScalarType) -> _Key | None:
    """The path type that the number adds to a join of `type`, if it could affect a result."""
    own = INT if number.type == BOOL else _exact_type(number)
    kind = kind_of(type.dtype)
    if own in (type, FLOAT, dtypes.FLOAT32) or kind in "bc" or (type.weak and kind != "f"):
        return None
    if kind != "f" or number.kind == "f" or number.path_types:
        return own, None
    if number.varies:
        return own, call(int, number)
    return own, None if number.known is None else int(number.known)


def _path_types(number: Number, type: ScalarType) -> list[_Key]:
    kept = [path[:2] for path in number.path_types if type.dtype.kind != "c"]
    return [*kept, *filter(None, [_path_type(number, type)])]


def is_exact(cx: Context, number: Number, type: ScalarType) -> ir.Value:
    """Whether a float or a complex type represents the integer exactly."""
    b, real = cx.b, ScalarType(dtypes.part_of(type.dtype), type.weak)
    size = precision.computed_as(cx, real.dtype).dtype.itemsize
    digits = {4: 24, 8: 53}.get(size) or (11 if real.dtype.kind == "f" else 8)
    bounds = cx.ranges.of(number)
    cx.demanded.use(number.parts)
    if bounds.within(IntRange(-(2**digits), 2**digits)):
        return TRUE
    number = ints.at_run_time(cx, number)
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


def on_each_path(cx: Context, name: str, compute: Callable[..., Value], *numbers: Number) -> Value:
    """Call `compute` in a branch for each combination of path types that gives another result.

    `name` is the operator's, or "compare", "ufunc", or "elementary" for a ufunc of floats.
    """
    if not any(number.path_types for number in numbers):
        return compute(*numbers)

    def in_case(case: Case) -> Value:
        try:
            return compute(*map(partial(_as_path_type, cx), numbers, case))
        except SourceError as error:  # raised at run time, as the other paths may be valid
            cx.fail(messages.applied(error.builtin, Static(error.message)))

    def first_of(cases: list[Case]) -> Value:
        if not cases:
            return compute(*[_as_path_type(cx, number, None) for number in numbers])
        holds: ir.Value = TRUE
        for path, number in zip(cases[0], numbers, strict=True):
            holds = cx.b.and_(holds, path.holds if path else has_joined_type(cx, number))
        sides = partial(in_case, cases[0]), partial(first_of, cases[1:])
        return JoinPoint(cx).branch(holds, *sides)

    cases = itertools.product(*[[*number.path_types, None] for number in numbers])
    return first_of([case for case in cases if _differs(cx, name, numbers, case)])


def _as_path_type(cx: Context, number: Number, path: PathType | None) -> Number:
    if path is None:
        return Number(number.type, number.parts)
    if isinstance(path.known, Expression):
        return cast(cx, number_of(path.known), path.type)
    return cast(cx, number, path.type) if path.known is None else literal(path.type, path.known)


def _differs(cx: Context, name: str, numbers: tuple[Number, ...], case: Case) -> bool:
    """Whether computing in the joined types could give another answer."""
    operands = [path or number for path, number in zip(case, numbers, strict=True)]
    types = [operand.type for operand in operands]
    if _common(cx, types) in (_common(cx, [number.type for number in numbers]), None):
        return False
    if any(path and kind_of(path.type.dtype) == "f" for path in case):
        return True
    are_integers = all(kind_of(type.dtype) in "biu" for type in types)
    if are_integers and name == "truediv":
        return False
    in_floats = [path for path, n in zip(case, numbers, strict=True) if path and n.kind == "f"]
    if not in_floats:
        return not (are_integers and name == "compare")
    if name == "elementary" or not are_integers:
        return not any(path.type.weak for path in in_floats)
    if name == "compare":
        known = [x.fixed if isinstance(x, Number) else x.known for x in operands]
        return not any(isinstance(x, int) and abs(x) <= _SMALL for x in known)
    # A clamp's bound counts as a float. But a total that starts at a constant may stay an integer.
    is_constant = any(path.known is not None for path in in_floats)
    return not is_constant or (name in _SUMS and _MASK not in types)


def _common(cx: Context, types: list[ScalarType]) -> ScalarType | None:
    try:
        return reduce(cx.rules.promote, types)
    except SourceError:
        return None
