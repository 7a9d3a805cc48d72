"""Built-ins that fold the items of an iterable into one value."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable
from functools import partial, reduce

from lanewise.compiler import ir
from lanewise.compiler.frontend import prelude
from lanewise.compiler.frontend.core import Context, SourceError, Value, builtin, messages
from lanewise.compiler.frontend.core.dtypes import FLOAT, PYTHON_INTS
from lanewise.compiler.frontend.core.numbers import Number, boolean, integer
from lanewise.compiler.frontend.core.values import NONE, UNASSIGNED, Tuple, is_none
from lanewise.compiler.frontend.flow import number_joins
from lanewise.compiler.frontend.flow.joins import NO_VARIABLES, JoinPoint, Variables
from lanewise.compiler.frontend.flow.merging import Conflict, MaybeUnbound
from lanewise.compiler.frontend.operations import arithmetic, iteration, operators
from lanewise.compiler.frontend.operations.elementwise import has_axes
from lanewise.compiler.frontend.scalars.conversion import literal
from lanewise.compiler.signature import ScalarType

_TOTAL = ("total",)
_NOTHING = literal(FLOAT, 0)


def fold(
    cx: Context,
    items: Value,
    start: Value,
    combine: Callable[[Value, Value], Value],
    first: Callable[[Value], Value] = lambda item: item,
) -> Value:
    """With `UNASSIGNED`, `first` gives the start, and the result may be a `MaybeUnbound`."""
    held = {"total": start}
    variables = Variables(held, _TOTAL, _TOTAL)

    def total() -> Value:
        if isinstance(value := held["total"], Conflict):
            raise value.error_for("the result")
        return value

    def consume(item: Value) -> None:
        so_far = total()
        if isinstance(so_far, MaybeUnbound):
            onwards = partial(combine, so_far.value, item)
            held["total"] = JoinPoint(cx).branch(so_far.assigned, onwards, partial(first, item))
        else:
            held["total"] = first(item) if so_far is UNASSIGNED else combine(so_far, item)

    iteration.each(cx, items, variables, consume)
    return total()


@builtin(sum)
def _sum(cx: Context, iterable: Value, /, start: Value | None = None) -> Value:
    key, depth, arrays = cx.stable_id(sum), cx.loop_depth, cx.inferred.array_sums

    def add(total: Value, item: Value) -> Value:
        if has_axes(item) and not has_axes(total) and cx.loop_depth > depth and key not in arrays:
            arrays.add(key)
            cx.needs_retry = True
            raise SourceError(TypeError, "the sum must start again, from its first array")
        arithmetic.mark_term(cx, item, ir.Flag.TERM)
        return operators.binary(cx, "add", total, item)

    if key in arrays:  # a loop can't carry a number that becomes an array
        result = fold(cx, iterable, UNASSIGNED, add, partial(add, start or integer(0)))
        return or_else(
            cx, result, None, ValueError, "a sum of arrays needs at least one in a kernel"
        )

    if sys.version_info < (3, 12):
        return fold(cx, iterable, start or integer(0), add)

    # From 3.12 on, `sum` uses compensated summation for Python's own floats.
    def so_far(pair: Value) -> Value:
        total, lost = iteration.listed(cx, pair)
        return cx.call(prelude.corrected, total, lost) if _has_type(total, FLOAT) else total

    def compensating(pair: Value, item: Value) -> Value:
        total, lost = iteration.listed(cx, pair)
        if _has_type(total, FLOAT) and _has_type(item, FLOAT, *PYTHON_INTS):
            return cx.call(prelude.add_as_python, total, lost, cx.call(float, item))
        return Tuple((add(so_far(pair), item), _NOTHING))

    return so_far(fold(cx, iterable, Tuple((start or integer(0), _NOTHING)), compensating))


def _has_type(value: Value, *types: ScalarType) -> bool:
    return isinstance(value, Number) and value.type in types


@builtin(math.prod)
def _product(cx: Context, iterable: Value, /, *, start: Value | None = None) -> Value:
    return fold(cx, iterable, start or integer(1), partial(operators.binary, cx, "mul"))


@builtin(reduce)
def _reduce(cx: Context, function: Value, iterable: Value, initial: Value = UNASSIGNED, /) -> Value:
    result = fold(cx, iterable, initial, partial(cx.call, function))
    return or_else(cx, result, None, TypeError, "reduce() of empty iterable with no initial value")


def search(wanted: bool, cx: Context, iterable: Value, /) -> Value:
    found = JoinPoint(cx)

    def consume(item: Value) -> None:
        test = cx.b.eq(operators.truth(cx, item), wanted)
        JoinPoint(cx).branch(test, partial(found.leave, boolean(wanted)), lambda: None)

    def whole() -> Value:
        iteration.each(cx, iterable, NO_VARIABLES, consume)
        return boolean(not wanted)

    return found.block(whole)


def or_else(
    cx: Context, result: Value, default: Value | None, kind: type[Exception], problem: str
) -> Value:
    """Unwrap the result of a fold with no start. With no items it is `default`, or an error."""
    if isinstance(result, MaybeUnbound):
        if default:
            sides = (lambda: result.value), (lambda: default)
            return JoinPoint(cx).branch(result.assigned, *sides)
        cx.check(result.assigned, kind, problem)
        return result.value
    if result is UNASSIGNED and not default:
        cx.fail(messages.error(kind, problem))
    return default if default and result is UNASSIGNED else result


def _extreme(
    name: str,
    cx: Context,
    first: Value,
    /,
    *others: Value,
    key: Value = NONE,
    default: Value | None = None,
) -> Value:
    def beats(rank: Value, best: Value) -> ir.Value:
        return operators.truth(
            cx, operators.compare(cx, "lt" if name == "min" else "gt", rank, best)
        )

    def chosen(wins: ir.Value, item: Value, best: Value) -> Value:
        if isinstance(best, Number) and isinstance(item, Number):
            return number_joins.select(cx, wins, item, best, name if is_none(key) else "")
        return JoinPoint(cx).branch(wins, lambda: item, lambda: best)

    def ranked(item: Value) -> Value:
        return Tuple((item, cx.call(key, item)))

    def better_pair(pair: Value, item: Value) -> Value:
        """The best item's rank goes with it, as Python calls `key` once for each item."""
        (best, best_rank), rank = iteration.listed(cx, pair), cx.call(key, item)
        wins = beats(rank, best_rank)
        return Tuple((chosen(wins, item, best), chosen(wins, rank, best_rank)))

    items = Tuple((first, *others)) if others else first
    if is_none(key):
        result = fold(cx, items, UNASSIGNED, lambda best, x: chosen(beats(x, best), x, best))
    else:
        result = fold(cx, items, UNASSIGNED, better_pair, ranked)
        if isinstance(result, MaybeUnbound):
            result = MaybeUnbound(result.assigned, iteration.listed(cx, result.value)[0])
        elif result is not UNASSIGNED:
            result = iteration.listed(cx, result)[0]
    return or_else(cx, result, default, ValueError, f"{name}() iterable argument is empty")


for _name, _function in {"min": min, "max": max}.items():
    builtin(_function)(partial(_extreme, _name))
builtin(any)(partial(search, True))
builtin(all)(partial(search, False))
