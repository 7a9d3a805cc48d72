"""Built-ins that fold the items of an iterable into one value."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial, reduce

import numpy as np

from lanewise.compiler import ir
from lanewise.compiler.frontend import forms, iteration, messages, operands, operators
from lanewise.compiler.frontend.builtins import elementary
from lanewise.compiler.frontend.context import Context
from lanewise.compiler.frontend.conversion import cast, convert, literal
from lanewise.compiler.frontend.junctions import STATELESS, Junction, State
from lanewise.compiler.frontend.promotion import INT, promote, strong
from lanewise.compiler.frontend.refusals import Refusal
from lanewise.compiler.frontend.registry import builtin, method
from lanewise.compiler.frontend.values import (
    NONE,
    UNASSIGNED,
    Array,
    Conflict,
    Generator,
    Maybe,
    Number,
    Static,
    Tuple,
    Value,
    boolean,
    integer,
    is_none,
)

_TOTAL = ("total",)


def _fold(
    cx: Context, items: Value, start: Value, combine: Callable[[Value, Value], Value]
) -> Value:
    """With an `UNASSIGNED` start, the first item is the start, and the result may be a `Maybe`."""
    held = {"total": start}
    state = State(held, _TOTAL, _TOTAL)

    def total() -> Value:
        if isinstance(value := held["total"], Conflict):
            raise forms.named(value, "the result")
        return value

    def consume(item: Value) -> None:
        so_far = total()
        if isinstance(so_far, Maybe):
            onwards = partial(combine, so_far.value, item)
            held["total"] = Junction(cx, STATELESS).branch(so_far.assigned, onwards, lambda: item)
        else:
            held["total"] = item if so_far is UNASSIGNED else combine(so_far, item)

    iteration.each(cx, items, state, consume)
    return total()


@builtin(sum)
def _sum(cx: Context, iterable: Value, /, start: Value | None = None) -> Value:
    return _fold(cx, iterable, start or integer(0), partial(operators.binary, cx, "add"))


@builtin(math.prod)
def _product(cx: Context, iterable: Value, /, *, start: Value | None = None) -> Value:
    return _fold(cx, iterable, start or integer(1), partial(operators.binary, cx, "mul"))


@builtin(reduce)
def _reduce(cx: Context, function: Value, iterable: Value, initial: Value = UNASSIGNED, /) -> Value:
    result = _fold(cx, iterable, initial, partial(cx.call, function))
    return _or_else(cx, result, None, TypeError, "reduce() of empty iterable with no initial value")


def _search(wanted: bool, cx: Context, iterable: Value, /) -> Value:
    found = Junction(cx, STATELESS)

    def consume(item: Value) -> None:
        test = cx.b.eq(operators.truth(cx, item), wanted)
        Junction(cx, STATELESS).branch(test, partial(found.leave, boolean(wanted)), lambda: None)

    def whole() -> Value:
        iteration.each(cx, iterable, STATELESS, consume)
        return boolean(not wanted)

    return found.block(whole)


def _or_else(
    cx: Context, result: Value, default: Value | None, kind: type[Exception], problem: str
) -> Value:
    """The result of a fold that had no start."""
    if isinstance(result, Maybe):
        if default:
            sides = (lambda: result.value), (lambda: default)
            return Junction(cx, STATELESS).branch(result.assigned, *sides)
        cx.check(result.assigned, messages.error(kind, problem))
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
    def better(best: Value, item: Value) -> Value:
        ranks = [x if is_none(key) else cx.call(key, x) for x in (item, best)]
        wins = operators.truth(cx, operators.compare(cx, "lt" if name == "min" else "gt", *ranks))
        if isinstance(best, Number) and isinstance(item, Number):
            return _choose(cx, name if is_none(key) else "", wins, item, best)
        return Junction(cx, STATELESS).branch(wins, lambda: item, lambda: best)

    result = _fold(cx, Tuple((first, *others)) if others else first, UNASSIGNED, better)
    return _or_else(cx, result, default, ValueError, f"{name}() iterable argument is empty")


def _choose(cx: Context, name: str, wins: ir.Value, x: Number, y: Number) -> Number:
    """`x` if it wins, else `y`. Only the one that is chosen has to fit their common type."""
    type = promote(x.type, y.type)
    if isinstance(wins, ir.Const):
        return convert(cx, x if wins.value else y, type)
    if type.dtype.kind not in "iu":
        return elementary.select(cx, wins, cast(cx, x, type), cast(cx, y, type))
    least, greatest = literal(type, 0).value.type.bounds
    fits = [n.type != INT or (n.known is not None and least <= n.known <= greatest) for n in (x, y)]
    wide = type if all(fits) else INT
    p, q = cast(cx, x, wide), cast(cx, y, wide)
    if name and (all(fits) or (type.dtype != np.uint64 and _is_int64(x, y))):
        return convert(cx, Number(wide, (cx.b.binary(name, p.value, q.value),)), type)
    chosen = elementary.select(cx, wins, p, q)
    return cast(cx, chosen, type) if type.dtype == np.uint64 else convert(cx, chosen, type)


def _is_int64(*numbers: Number) -> bool:
    return all(n.known is None or -(2**63) <= n.known < 2**63 for n in numbers)


for _name, _function in {"min": min, "max": max}.items():
    builtin(_function)(partial(_extreme, _name))
builtin(any)(partial(_search, True))
builtin(all)(partial(_search, False))


def _elements(cx: Context, value: Value) -> Generator:
    """Every number of an array or of a tuple, in NumPy's order."""

    def each(part: Value, state: State, consume: Callable[[Value], None]) -> None:
        if isinstance(part, Tuple) or (isinstance(part, Array) and part.shape):
            iteration.each(cx, part, state, lambda item: each(item, state, consume))
        else:
            x = operands.number(cx, part, "an element")
            consume(convert(cx, x, strong(x.dtype)))

    return Generator(partial(each, value))


def _whole_total(name: str, cx: Context, a: Value, /) -> Value:
    """NumPy's `sum` and `prod`, which widen narrow integers."""
    start = literal(INT, name == "mul")
    if isinstance(a, Array) and not a.dtype.names:
        start = cast(cx, start, strong(np.zeros(0, a.dtype).sum().dtype))

    def combine(total: Value, item: Value) -> Value:
        assert isinstance(item, Number)
        wide = cast(cx, item, strong(np.zeros(0, item.dtype).sum().dtype))
        return operators.binary(cx, name, total, wide)

    return _fold(cx, _elements(cx, a), start, combine)


def _whole_extreme(function: np.ufunc, cx: Context, a: Value, /) -> Value:
    result = _fold(cx, _elements(cx, a), UNASSIGNED, partial(cx.call, function))
    return _or_else(cx, result, None, ValueError, f"an empty array has no {function.__name__}")


def _whole_search(wanted: bool, cx: Context, a: Value, /) -> Value:
    return boolean(operators.truth(cx, _search(wanted, cx, _elements(cx, a))), weak=False)


for _name, _handler in {
    "sum": partial(_whole_total, "add"),
    "prod": partial(_whole_total, "mul"),
    "min": partial(_whole_extreme, np.minimum),
    "max": partial(_whole_extreme, np.maximum),
    "any": partial(_whole_search, True),
    "all": partial(_whole_search, False),
}.items():
    builtin(getattr(np, _name))(method(Array, _name)(_handler))


@builtin(np.dot)
@method(Array, "dot")
def _dot(cx: Context, a: Value, b: Value, /) -> Value:
    for vector in (a, b):
        if isinstance(vector, Array) and len(vector.shape) != 1:
            raise Refusal(
                TypeError, f"np.dot takes two vectors in a kernel, not a {vector.describe()}"
            )
    pairs = cx.apply(cx, Static(zip), [a, b], {"strict": boolean(True)})

    def combine(total: Value, pair: Value) -> Value:
        return cx.call(np.add, total, cx.call(np.multiply, *iteration.listed(cx, pair)))

    return _fold(cx, pairs, integer(0), combine)
