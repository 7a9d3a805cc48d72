"""`lw.subgroup`, in terms of `ballot`, `shuffle`, `sum`, `min`, `max` and `cumsum`."""

from __future__ import annotations

from functools import partial, reduce

from lanewise.compiler import ir
from lanewise.compiler.frontend import prelude
from lanewise.compiler.frontend.builtins.position import require_groups
from lanewise.compiler.frontend.core import Context, SourceError, Value, builtin
from lanewise.compiler.frontend.core.dtypes import INT, strong
from lanewise.compiler.frontend.core.int_ranges import IntRange
from lanewise.compiler.frontend.core.numbers import Number, boolean, integer
from lanewise.compiler.frontend.core.objects import Object
from lanewise.compiler.frontend.core.values import Static, Tuple, within
from lanewise.compiler.frontend.flow import merging
from lanewise.compiler.frontend.kinds import objects
from lanewise.compiler.frontend.operations import operators
from lanewise.compiler.frontend.scalars import operands
from lanewise.compiler.frontend.scalars.conversion import cast, convert
from lanewise.compiler.ir import ops
from lanewise.language import subgroup


@builtin(subgroup.size)
def _size(cx: Context) -> Value:
    require_groups(cx, "subgroup.size")
    return integer(cx.subgroup_size)


@builtin(subgroup.count)
def _count(cx: Context) -> Value:
    require_groups(cx, "subgroup.count")
    b = cx.b
    total = reduce(b.mul, [cx.b.input(ops.GROUP_SIZE, axis) for axis in range(3)], integer(1).value)
    return integer(b.binary(ops.FLOORDIV, b.add(total, cx.subgroup_size - 1), cx.subgroup_size))


@builtin(subgroup.id)
def _id(cx: Context) -> Value:
    require_groups(cx, "subgroup.id")
    return integer(cx.b.input(ops.SUBGROUP_ID, cx.subgroup_size))


@builtin(subgroup.lane)
def _lane(cx: Context) -> Number:
    require_groups(cx, "subgroup.lane")
    return integer(cx.b.input(ops.LANE, cx.subgroup_size))


def _shuffle(cx: Context, name: str, value: Value, given: Value) -> Value:
    require_groups(cx, f"subgroup.{name}")
    b, own = cx.b, _lane(cx).value
    number = operands.whole_number(cx, given, f"the second argument of {name}")
    operand = cast(cx, number, INT).value
    if name == "shuffle":
        source = b.and_(operand, cx.subgroup_size - 1)
    else:
        move = {"shuffle_up": ops.SUB, "shuffle_down": ops.ADD, "shuffle_xor": ops.XOR}[name]
        wanted = b.binary(move, own, operand)
        source = b.select(b.binary(ops.BELOW, wanted, cx.subgroup_size), wanted, own)

    def moved(part: ir.Value) -> ir.Value:
        wide = b.cast(part, ir.U8) if part.type is ir.BOOL else part
        return b.cast(b.op(ops.SUBGROUP_SHUFFLE, wide.type, wide, source), part.type)

    for item in within(value):
        if not isinstance(item, Number | Tuple):
            problem = f"{name} takes numbers or tuples of them, not {item.describe()}"
            raise SourceError(TypeError, problem)

    def shuffled(item: Value) -> Value:
        if isinstance(item, Tuple):
            inner = item.map_children(shuffled)
            return objects.copied(cx, inner) if isinstance(inner, Object) else inner
        joined = merging.join(cx, item, item)
        return joined.rebuild(map(moved, joined.coerce(cx, item)))

    return shuffled(value)


def _vote(name: str, cx: Context, condition: Value) -> Value:
    require_groups(cx, f"subgroup.{name}")
    b, holds = cx.b, operators.truth(cx, condition)
    lanes = b.op(ops.SUBGROUP_BALLOT, ir.U64, b.invert(holds) if name == "all" else holds)
    if name == "ballot":
        return Number(strong("u8"), (lanes,))
    return boolean(b.eq(lanes, 0) if name == "all" else b.ne(lanes, 0))


def _combine(name: str, cx: Context, value: Value) -> Value:
    require_groups(cx, f"subgroup.{name}")
    b, x = cx.b, operands.number(cx, value, f"the argument of subgroup.{name}")
    is_extreme = name in ("min", "max")
    if is_extreme and x.kind == "c":
        raise SourceError(TypeError, f"subgroup.{name} doesn't take complex numbers")
    may_overflow = x.is_python_int and not cx.ranges.of(x).within(IntRange(-(2**56), 2**56))
    if may_overflow and not is_extreme and cx.rules.checks(OverflowError):
        return cx.call(prelude.subgroup_total, Static(getattr(subgroup, name)), x)
    wide = convert(cx, x, INT if x.kind == "b" or x.is_python_int else x.type)
    parts = [b.unary(ops.TABLE[f"subgroup_{name}"], part) for part in wide.parts]
    result = Number(wide.type, tuple(parts))
    return cast(cx, result, x.type) if is_extreme and x.kind == "b" else result


builtin(subgroup.shuffle)(lambda cx, value, lane: _shuffle(cx, "shuffle", value, lane))
builtin(subgroup.shuffle_up)(lambda cx, value, delta: _shuffle(cx, "shuffle_up", value, delta))
builtin(subgroup.shuffle_down)(lambda cx, value, delta: _shuffle(cx, "shuffle_down", value, delta))
builtin(subgroup.shuffle_xor)(lambda cx, value, mask: _shuffle(cx, "shuffle_xor", value, mask))
for _name in ("any", "all", "ballot"):
    builtin(getattr(subgroup, _name))(partial(_vote, _name))
for _name in ("sum", "min", "max", "cumsum"):
    builtin(getattr(subgroup, _name))(partial(_combine, _name))
