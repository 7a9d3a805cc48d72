"""NumPy's reductions, with its types and its accuracy, in one work-item."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TypeAlias

import numpy as np

from lanewise.compiler import ir
from lanewise.compiler.frontend.builtins import folds
from lanewise.compiler.frontend.builtins.array_creation import array_method, given_dtype
from lanewise.compiler.frontend.builtins.folds import Elements, add_up, elements_of, summed_as
from lanewise.compiler.frontend.builtins.reductions import fold, or_else, search
from lanewise.compiler.frontend.core import Context, SourceError, Value, builtin
from lanewise.compiler.frontend.core.dtypes import kind_of, part_of, strong
from lanewise.compiler.frontend.core.numbers import Number, boolean, integer
from lanewise.compiler.frontend.core.registry import implements
from lanewise.compiler.frontend.core.values import NONE, UNASSIGNED, Tuple, is_none
from lanewise.compiler.frontend.operations import arithmetic, operators
from lanewise.compiler.frontend.operations.elementwise import takes_expressions, type_of
from lanewise.compiler.frontend.prelude import comparisons
from lanewise.compiler.frontend.scalars import memory, operands, precision, small_arrays
from lanewise.compiler.frontend.scalars.constants import python_value
from lanewise.compiler.frontend.scalars.conversion import cast, literal
from lanewise.compiler.frontend.scalars.small_arrays import Index
from lanewise.compiler.signature import ScalarType

Reduce: TypeAlias = Callable[[Value], Value]
"""Gives one number for `Elements`, or for nested tuples."""

_BOOL, _INDEX = strong(np.bool_), strong(np.int64)


def axes_of(axis: Value, ndim: int) -> tuple[int, ...]:
    """The axes that an `axis=` argument names, in increasing order."""
    if (given := python_value(axis, "`axis`")) is None:
        return tuple(range(ndim))
    try:
        return tuple(sorted(np.lib.array_utils.normalize_axis_tuple(given, ndim)))
    except (TypeError, ValueError) as error:
        kind = TypeError if isinstance(error, TypeError) else ValueError
        raise SourceError(kind, str(error)) from None


def _along(cx: Context, source: Elements, axes: tuple[int, ...], kept: Index) -> Elements:
    """The elements along some axes. `kept` has an index for each of the others."""

    def at(index: Index) -> Number:
        inner, outer = iter(index), iter(kept)
        return source.at(
            tuple(next(inner if k in axes else outer) for k in range(len(source.shape)))
        )

    return Elements(tuple(source.shape[k] for k in axes), at)


def _over(
    cx: Context, a: Value, axis: Value, keepdims: Value, type: ScalarType, reduce: Reduce
) -> Value:
    """Reduce the axes that `axis` names. The result has the type `type`."""
    keeps = python_value(keepdims, "`keepdims`")

    def number(part: Value) -> Number:
        return cast(cx, operands.number(cx, reduce(part), "the result"), type)

    if isinstance(a, Tuple) and is_none(axis) and not keeps:
        return number(a)
    source = elements_of(cx, a)
    axes = axes_of(axis, len(source.shape))
    others = [k for k in range(len(source.shape)) if k not in axes]
    if not (others or (keeps and axes)):
        return number(source)
    shown = range(len(source.shape)) if keeps else others
    shape = [integer(1).value if k in axes else source.shape[k] for k in shown]

    def element(index: Index) -> Number:
        return number(_along(cx, source, axes, tuple(index[k] for k in others) if keeps else index))

    array = small_arrays.allocate(cx, shape, _held(cx, type).dtype, "the result")
    return small_arrays.fill(cx, array, element)


def _held(cx: Context, type: ScalarType) -> ScalarType:
    return precision.computed_as(cx, type.dtype)


def _total_type(cx: Context, a: Value, dtype: Value) -> ScalarType:
    """Sums and products widen narrow integers."""
    own = type_of(cx, a).dtype
    return strong(
        given_dtype(cx, dtype, own if kind_of(own) in "fc" else np.zeros(0, own).sum().dtype)
    )


def _converted(cx: Context, a: Value, dtype: Value, type: ScalarType) -> Value:
    """With `dtype=`, the elements are converted as by `astype`."""
    return a if is_none(dtype) else elements_of(cx, a).mapped(lambda x: cast(cx, x, type))


def _sum(
    cx: Context, a: Value, axis: Value = NONE, dtype: Value = NONE, *, keepdims: Value = NONE
) -> Value:
    type = _total_type(cx, a, dtype)
    a = _converted(cx, a, dtype, type)
    return _over(cx, a, axis, keepdims, type, lambda part: add_up(cx, part, summed_as(type)))


def _prod(
    cx: Context, a: Value, axis: Value = NONE, dtype: Value = NONE, *, keepdims: Value = NONE
) -> Value:
    wide = summed_as(type := _total_type(cx, a, dtype))

    def product(part: Value) -> Value:
        times = partial(operators.binary, cx, "mul")
        return fold(cx, folds.numbers(cx, part, wide), literal(wide, 1), times)

    return _over(cx, _converted(cx, a, dtype, type), axis, keepdims, type, product)


def _mean_type(cx: Context, a: Value, dtype: Value) -> ScalarType:
    own = type_of(cx, a).dtype
    found = given_dtype(cx, dtype, own if kind_of(own) in "fc" else precision.default_dtype(cx))
    if kind_of(found) not in "fc":
        raise SourceError(TypeError, f"a mean in a kernel must be a float, not {found}")
    return strong(found)


def _average(cx: Context, part: Value, type: ScalarType, lost: Value = NONE) -> Number:
    """The sum over the number of elements, less the degrees of freedom that are `lost`."""
    assert isinstance(part, Elements)
    count: Value = integer(part.count(cx))
    if not is_none(lost):
        count = cx.call(max, operators.binary(cx, "sub", count, lost), integer(0))
    divisor = cast(cx, operands.number(cx, count, "`ddof`"), strong(part_of(type.dtype)))
    total = add_up(cx, part.mapped(lambda x: cast(cx, x, type)), type)
    return Number(type, tuple(cx.b.binary(ir.ops.DIV, x, divisor.value) for x in total.parts))


def _mean(
    cx: Context, a: Value, axis: Value = NONE, dtype: Value = NONE, *, keepdims: Value = NONE
) -> Value:
    wide = summed_as(type := _mean_type(cx, a, dtype))
    return _over(cx, elements_of(cx, a), axis, keepdims, type, lambda x: _average(cx, x, wide))


def _var(
    cx: Context,
    a: Value,
    axis: Value = NONE,
    dtype: Value = NONE,
    *,
    ddof: Value = NONE,
    keepdims: Value = NONE,
) -> Value:
    wide = summed_as(type := _mean_type(cx, a, dtype))
    real = strong(part_of(wide.dtype))

    def variance(part: Value) -> Value:
        assert isinstance(part, Elements)
        mean = _average(cx, part, wide)

        def square(x: Number) -> Number:
            parts = arithmetic.binary(cx, "sub", cast(cx, x, wide), mean).parts
            first, *second = (cx.b.mul(each, each) for each in parts)
            return Number(real, (cx.b.add(first, *second) if second else first,))

        return _average(cx, part.mapped(square), real, ddof)

    return _over(cx, elements_of(cx, a), axis, keepdims, strong(part_of(type.dtype)), variance)


def _std(cx: Context, /, *args: Value, **named: Value) -> Value:
    return cx.call(np.sqrt, cx.call(np.var, *args, **named))


def _extreme(
    function: np.ufunc, cx: Context, a: Value, axis: Value = NONE, *, keepdims: Value = NONE
) -> Value:
    type = type_of(cx, a)

    def extreme(part: Value) -> Value:
        result = fold(cx, folds.numbers(cx, part, type), UNASSIGNED, partial(cx.call, function))
        return or_else(cx, result, None, ValueError, f"an empty array has no {function.__name__}")

    return _over(cx, a, axis, keepdims, type, extreme)


def _position(
    name: str, cx: Context, a: Value, axis: Value = NONE, *, keepdims: Value = NONE
) -> Value:
    """`argmin` and `argmax`: the first extreme, or the first NaN."""
    b, type = cx.b, type_of(cx, a)
    if kind_of(type.dtype) == "c":
        raise SourceError(TypeError, f"np.{name} doesn't take complex numbers in a kernel")

    def step(so_far: Value, item: Value) -> Value:
        best, where, seen, x = (operands.number(cx, n, "it") for n in (*so_far.children(), item))
        wins = arithmetic.compare(cx, "lt" if name == "argmin" else "gt", x, best).value
        wins = b.or_(wins, b.and_(b.ne(x.value, x.value), b.eq(best.value, best.value)))
        wins = b.or_(b.eq(seen.value, 0), wins)
        pairs = (x, best), (seen, where)
        kept = [Number(new.type, (b.select(wins, new.value, old.value),)) for new, old in pairs]
        return Tuple((*kept, Number(_INDEX, (b.add(seen.value, 1),))))

    def position(part: Value) -> Value:
        problem = f"attempt to get {name} of an empty sequence"
        cx.check(b.lt(0, part.count(cx)), ValueError, problem)
        start = Tuple((literal(type, 0), literal(_INDEX, 0), literal(_INDEX, 0)))
        return fold(cx, folds.numbers(cx, part, type), start, step).children()[1]

    return _over(cx, elements_of(cx, a), axis, keepdims, _INDEX, position)


def _search(
    wanted: bool, cx: Context, a: Value, axis: Value = NONE, *, keepdims: Value = NONE
) -> Value:
    def found(part: Value) -> Value:
        truths = folds.numbers(cx, part, _BOOL)
        if not folds.is_short(part):
            return search(wanted, cx, truths)
        combine = partial(operators.binary, cx, "or" if wanted else "and")
        return fold(cx, truths, boolean(not wanted, weak=False), combine)

    return _over(cx, a, axis, keepdims, _BOOL, found)


def _scan(name: str, cx: Context, a: Value, axis: Value = NONE, dtype: Value = NONE) -> Value:
    """`cumsum` and `cumprod`, which round after each element, as NumPy's do."""
    type, source = _held(cx, _total_type(cx, a, dtype)), elements_of(cx, a)
    name = "or" if type == _BOOL and name == "add" else name
    array = small_arrays.allocate(cx, source.shape, type.dtype, "the result")
    small_arrays.fill(cx, array, source.at)
    if is_none(axis):
        array = operands.array(cx.call(np.ravel, array), "it")
    (along,) = axes_of(integer(0) if is_none(axis) else axis, len(array.shape))

    def step(index: Index) -> None:
        before = small_arrays.element(cx, array, index)
        here = small_arrays.element(cx, array, _moved(cx, index, along, 1))
        numbers = memory.load(cx, before), memory.load(cx, here)
        memory.store(cx, here, arithmetic.binary(cx, name, *numbers))

    rest = _moved(cx, array.shape, along, -1)
    small_arrays.each_index(cx, [cx.b.binary(ir.ops.MAX, size, 0) for size in rest], step)
    return array


def _moved(cx: Context, index: Index, axis: int, step: int) -> Index:
    return *index[:axis], cx.b.add(index[axis], step), *index[axis + 1 :]


_HANDLERS: dict[str, Callable[..., Value]] = {
    "sum": _sum,
    "prod": _prod,
    "mean": _mean,
    "var": _var,
    "std": _std,
    "min": partial(_extreme, np.minimum),
    "max": partial(_extreme, np.maximum),
    "argmin": partial(_position, "argmin"),
    "argmax": partial(_position, "argmax"),
    "any": partial(_search, True),
    "all": partial(_search, False),
    "cumsum": partial(_scan, "add"),
    "cumprod": partial(_scan, "mul"),
}
for _name, _handler in _HANDLERS.items():
    builtin(getattr(np, _name))(array_method(_name)(_handler))
builtin(np.amin)(_HANDLERS["min"])
builtin(np.amax)(_HANDLERS["max"])
for _name in ("allclose", "array_equal", "count_nonzero"):
    takes_expressions(implements(getattr(np, _name), getattr(comparisons, _name)))
