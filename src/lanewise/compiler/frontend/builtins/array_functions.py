"""NumPy's functions that join small arrays, take their diagonals and multiply them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from lanewise.compiler import ir
from lanewise.compiler.frontend.builtins.array_creation import given_dtype
from lanewise.compiler.frontend.builtins.stacks import moved_last
from lanewise.compiler.frontend.builtins.stand_ins import (
    allocate_like,
    rehearse,
    result_dtype,
    sized,
)
from lanewise.compiler.frontend.core import Context, SourceError, Value, builtin, method
from lanewise.compiler.frontend.core.numbers import integer
from lanewise.compiler.frontend.core.values import NONE, Array, Tuple, is_none
from lanewise.compiler.frontend.operations import (
    array_assignment,
    elementwise,
    iteration,
    operators,
)
from lanewise.compiler.frontend.prelude import products
from lanewise.compiler.frontend.scalars import small_arrays
from lanewise.compiler.frontend.scalars.constants import python_value
from lanewise.compiler.ir import ops

_ZERO, _ONE, _LAST = integer(0), integer(1), integer(-1)


def _joined(
    cx: Context, function: Callable[..., Any], arrays: Value, dtype: Value, **options: Value
) -> tuple[Array, list[Array]]:
    """The empty result, and the parts in its dtype."""
    parts = [sized(cx, part) for part in iteration.listed(cx, arrays)]
    result = rehearse(function, Tuple(tuple(parts)), dtype=dtype, **options)
    element = given_dtype(cx, dtype, result_dtype(cx, result.dtype, *parts))
    out = small_arrays.allocate(cx, [integer(n).value for n in result.shape], element, "the result")
    return out, [elementwise.new_array(cx, part, out.dtype) for part in parts]


def _reshaped(cx: Context, array: Array, *shape: int | ir.Value) -> Value:
    return cx.call(operators.get_attribute(cx, array, "reshape"), *map(integer, shape))


@builtin(np.concatenate)
def _concatenate(
    cx: Context, arrays: Value, /, axis: Value = _ZERO, *, dtype: Value = NONE
) -> Value:
    out, parts = _joined(cx, np.concatenate, arrays, dtype, axis=axis)
    along = python_value(axis, "`axis`")
    pieces = [_reshaped(cx, x, -1) if along is None else moved_last(x, along) for x in parts]
    cx.call(products.concatenate, moved_last(out, along or 0), Tuple(tuple(pieces)))
    return out


@builtin(np.stack)
def _stack(cx: Context, arrays: Value, axis: Value = _ZERO, *, dtype: Value = NONE) -> Value:
    out, parts = _joined(cx, np.stack, arrays, dtype, axis=axis)
    pieces = tuple(_reshaped(cx, part, *part.shape, 1) for part in parts)
    cx.call(products.concatenate, moved_last(out, python_value(axis, "`axis`")), Tuple(pieces))
    return out


def _side_by_side(rank: int, cx: Context, tup: Value, *, dtype: Value = NONE) -> Value:
    """`hstack` first gives each part one axis, and `vstack` two."""
    parts = [sized(cx, part) for part in iteration.listed(cx, tup)]
    for k, part in enumerate(parts):
        missing = (_ONE.value,) * (rank - len(part.shape))
        parts[k] = replace(part, shape=missing + part.shape, strides=missing + part.strides)
    axis = _ONE if rank == 1 and parts and len(parts[0].shape) > 1 else _ZERO
    return _concatenate(cx, Tuple(tuple(parts)), axis, dtype=dtype)


builtin(np.hstack)(partial(_side_by_side, 1))
builtin(np.vstack)(partial(_side_by_side, 2))


@builtin(np.diagonal)
@method(Array, "diagonal")
def _diagonal(
    cx: Context, a: Value, offset: Value = _ZERO, axis1: Value = _ZERO, axis2: Value = _ONE
) -> Array:
    b, array = cx.b, elementwise.as_array(cx, elementwise.operand(cx, a))
    rehearse(np.diagonal, array, offset=offset, axis1=axis1, axis2=axis2)
    k, *axes = (int(python_value(value, "an axis")) for value in (offset, axis1, axis2))
    array = moved_last(array, *axes)
    (*outer, rows, columns), (*steps, down, right) = array.shape, array.strides
    room = b.binary(ops.MIN, b.add(rows, min(k, 0)), b.sub(columns, max(k, 0)))
    return replace(
        array,
        offset=b.add(array.offset, b.mul(right if k > 0 else down, abs(k))),
        shape=(*outer, b.binary(ops.MAX, room, 0)),
        strides=(*steps, b.add(down, right)),
        writable=False,
    )


@builtin(np.diag)
def _diag(cx: Context, v: Value, k: Value = _ZERO) -> Value:
    array = elementwise.as_array(cx, v)
    if len(array.shape) == 2:
        return _diagonal(cx, array, k)
    out = allocate_like(cx, rehearse(np.diag, array := sized(cx, array), k=k), array)
    array_assignment.assign(cx, out, _ZERO)
    small_arrays.copy_into(cx, replace(_diagonal(cx, out, k), writable=True), array)
    return out


@builtin(np.trace)
@method(Array, "trace")
def _trace(
    cx: Context,
    a: Value,
    offset: Value = _ZERO,
    axis1: Value = _ZERO,
    axis2: Value = _ONE,
    dtype: Value = NONE,
) -> Value:
    return cx.call(np.sum, _diagonal(cx, a, offset, axis1, axis2), axis=_LAST, dtype=dtype)


@builtin(np.outer)
def _outer(cx: Context, a: Value, b: Value) -> Value:
    return cx.call(products.outer, sized(cx, a), sized(cx, b))


@builtin(np.cross)
def _cross(
    cx: Context,
    a: Value,
    b: Value,
    axisa: Value = _LAST,
    axisb: Value = _LAST,
    axisc: Value = _LAST,
    axis: Value = NONE,
) -> Value:
    a, b = sized(cx, a), sized(cx, b)
    result = rehearse(np.cross, a, b, axisa=axisa, axisb=axisb, axisc=axisc, axis=axis)
    given = (axisa, axisb, axisc) if is_none(axis) else (axis,) * 3
    axes = [python_value(each, "an axis") for each in given]
    if any(vars(x.shape[k])["value"] != 3 for x, k in zip((a, b), axes, strict=False)):
        problem = "cross() takes vectors of 3 elements, as NumPy has deprecated those of 2"
        raise SourceError(ValueError, problem, "Write a[0] * b[1] - a[1] * b[0].")
    out = allocate_like(cx, result, a, b)
    cx.call(products.cross, moved_last(out, axes[2]), *map(moved_last, (a, b), axes))
    return out


@builtin(np.linalg.cross)
def _linalg_cross(cx: Context, x1: Value, x2: Value, /, *, axis: Value = _LAST) -> Value:
    return _cross(cx, x1, x2, axis=axis)
