"""NumPy's sorting, searching and interpolation. The algorithms are in `prelude/ordering.py`."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from lanewise.compiler.frontend.builtins.stacks import for_each, moved_last
from lanewise.compiler.frontend.builtins.stand_ins import (
    allocate_like,
    rehearse,
    result_dtype,
    sized,
)
from lanewise.compiler.frontend.core import Context, Value, builtin, method
from lanewise.compiler.frontend.core.errors import unsupported
from lanewise.compiler.frontend.core.numbers import boolean, integer
from lanewise.compiler.frontend.core.values import NONE, Array, Static, is_none
from lanewise.compiler.frontend.operations import elementwise, operators
from lanewise.compiler.frontend.prelude import ordering
from lanewise.compiler.frontend.scalars import memory, operands, small_arrays
from lanewise.compiler.frontend.scalars.constants import python_value

_LAST, _LEFT = integer(-1), Static("left")


def _sorted(
    cx: Context, function: Callable[..., Any], a: Value, axis: Value, **options: Value
) -> tuple[Value, Value]:
    """A sorted copy, and the permutation if that is asked for or a stable order needs it."""
    keys = elementwise.new_array(cx, sized(cx, a))
    result = rehearse(function, keys, axis=axis, **options)
    if is_none(axis) or not keys.shape:
        keys = elementwise.as_array(cx, cx.call(operators.get_attribute(cx, keys, "ravel")))
    along = python_value(axis, "`axis`") or 0
    order: Value = NONE
    rows: list[Value] = [moved_last(keys, along), NONE]
    if function is np.argsort or _is_stable(**options):
        order = allocate_like(cx, np.empty(result.shape, np.intp))
        rows[1] = small_arrays.fill(cx, moved_last(order, along), lambda at: integer(at[-1]))
    for_each(cx, ordering.sort, len(keys.shape) - 1, rows)
    return keys, order


def _is_stable(kind: Value, stable: Value) -> bool:
    return python_value(kind, "`kind`") in ("stable", "mergesort") or python_value(stable, "it")


@builtin(np.sort)
def _sort(
    cx: Context, a: Value, axis: Value = _LAST, kind: Value = NONE, *, stable: Value = NONE
) -> Value:
    return _sorted(cx, np.sort, a, axis, kind=kind, stable=stable)[0]


@builtin(np.argsort)
@method(Array, "argsort")
def _argsort(
    cx: Context, a: Value, axis: Value = _LAST, kind: Value = NONE, *, stable: Value = NONE
) -> Value:
    return _sorted(cx, np.argsort, a, axis, kind=kind, stable=stable)[1]


@method(Array, "sort")
def _sort_in_place(
    cx: Context, a: Array, axis: Value = _LAST, kind: Value = NONE, *, stable: Value = NONE
) -> None:
    memory.check_writable(a)
    a = elementwise.as_array(cx, elementwise.operand(cx, a))
    rehearse(np.sort, a, axis=axis, kind=kind, stable=stable)
    if is_none(axis):
        raise unsupported("sorting in place with no axis", "Sort a.ravel(), or use np.sort.")
    if _is_stable(kind, stable):
        stably = _sort(cx, a, axis, kind, stable=stable)
        small_arrays.copy_into(cx, sized(cx, a), elementwise.as_array(cx, stably))
    else:
        for_each(cx, ordering.sort, len(a.shape) - 1, [moved_last(a, python_value(axis, "it"))])


def _at_each(cx: Context, compute: Callable[[Value], Value], points: Value) -> Value:
    """The results are computed at once, as the tables that they read aren't operands."""
    if not elementwise.is_array_like(points):
        return compute(operands.number(cx, points, "a point"))
    return elementwise.as_array(cx, elementwise.apply(cx, compute, sized(cx, points)))


def _shortened(table: Array) -> Array:
    """A stand-in of one element, so that tables agree in length whatever is known of them."""
    return replace(table, shape=(integer(1).value,) * len(table.shape))


@builtin(np.searchsorted)
@method(Array, "searchsorted")
def _searchsorted(
    cx: Context, a: Value, v: Value, side: Value = _LEFT, sorter: Value = NONE
) -> Value:
    table = elementwise.as_array(cx, a)
    order = sorter if is_none(sorter) else elementwise.as_array(cx, sorter)
    given = _shortened(order) if isinstance(order, Array) else order
    rehearse(np.searchsorted, _shortened(table), integer(0), side=side, sorter=given)
    is_right = boolean(python_value(side, "`side`") == "right")
    return _at_each(cx, lambda x: cx.call(ordering.searchsorted, table, x, is_right, order), v)


@builtin(np.interp)
def _interp(
    cx: Context, x: Value, xp: Value, fp: Value, left: Value = NONE, right: Value = NONE
) -> Value:
    tables = elementwise.as_array(cx, xp), elementwise.as_array(cx, fp)
    point = elementwise.new_array(cx, integer(0), elementwise.type_of(cx, x).dtype)
    result = rehearse(np.interp, point, *map(_shortened, tables))
    kind = Static(result_dtype(cx, result.dtype, point, *tables).type)
    return _at_each(cx, lambda at: cx.call(ordering.interp, at, *tables, left, right, kind), x)
