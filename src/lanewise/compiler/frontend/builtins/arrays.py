"""Private and shared arrays, barriers and fences, and the methods of arrays."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import reduce
from itertools import accumulate

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.lib.stride_tricks import as_strided

from lanewise import language
from lanewise.compiler import ir
from lanewise.compiler.code import Source
from lanewise.compiler.frontend.builtins import array_creation
from lanewise.compiler.frontend.builtins.position import require_groups
from lanewise.compiler.frontend.core import Context, SourceError, Value, builtin, method
from lanewise.compiler.frontend.core.dtypes import part_of
from lanewise.compiler.frontend.core.numbers import integer
from lanewise.compiler.frontend.core.values import NONE, Array, Tuple
from lanewise.compiler.frontend.operations import (
    array_assignment,
    elementwise,
    indexing,
    iteration,
    operators,
)
from lanewise.compiler.frontend.scalars import operands, small_arrays
from lanewise.compiler.frontend.scalars.constants import dtype_of, python_value
from lanewise.compiler.frontend.scalars.sizes import known, require
from lanewise.compiler.ir import ops
from lanewise.compiler.ir.builder import TRUE


def _allocate(cx: Context, space: ir.Type, shape: Value, dtype: Value) -> Array:
    element, given = dtype_of(dtype), python_value(shape, f"the shape of a {space} array")
    sizes = tuple(given) if isinstance(given, tuple | list) else (given,)
    if not all(isinstance(size, int | np.integer) and size is not True for size in sizes):
        raise SourceError(TypeError, f"a shape is an int or a tuple of ints, not {given!r}")
    sizes = tuple(map(int, sizes))
    if any(size < 0 for size in sizes):
        raise SourceError(ValueError, f"a shape can't have a negative size: {sizes}")
    return small_arrays.reserve(cx, space, sizes, element)


@builtin(language.private)
def _private(cx: Context, shape: Value, dtype: Value) -> Value:
    return _allocate(cx, ir.PRIVATE, shape, dtype)


@builtin(language.shared)
def _shared(cx: Context, shape: Value, dtype: Value) -> Value:
    require_groups(cx, "shared")
    return _allocate(cx, ir.SHARED, shape, dtype)


@builtin(language.dynamic_shared)
def _dynamic_shared(cx: Context, dtype: Value) -> Value:
    require_groups(cx, "dynamic_shared")
    element = dtype_of(dtype)
    step = integer(element.itemsize).value
    length = cx.b.binary(ops.FLOORDIV, cx.b.parameter(Source.SHARED_BYTES), step)
    pointer = cx.b.input(ops.DYNAMIC_SHARED, None, ir.SHARED)
    return Array(element, pointer, integer(0).value, (length,), (step,), element.alignment)


@builtin(language.barrier)
def _barrier(cx: Context) -> None:
    require_groups(cx, "barrier")
    cx.barriers += 1
    cx.b.effect(ops.BARRIER)


@builtin(language.fence)
def _fence(cx: Context) -> None:
    cx.barriers += 1
    cx.b.effect(ops.FENCE)


@method(Array, "fill")
def _fill(cx: Context, array: Array, value: Value) -> None:
    array_assignment.assign(cx, array, value)


@method(Array, "item")
def _item(cx: Context, array: Array) -> Value:
    only = operands.number(cx, _reshape(cx, array), "the element")
    return cx.call(operators.get_attribute(cx, only, "item"))


@builtin(np.transpose)
@method(Array, "transpose")
def _transpose(cx: Context, array: Array, *axes: Value) -> Value:
    ndim = len(array.shape)
    given = python_value(axes[0] if len(axes) == 1 else Tuple(axes), "the axes")
    order = list(np.atleast_1d(given)) if axes and given is not None else [*reversed(range(ndim))]
    if sorted(axis + ndim if axis < 0 else axis for axis in order) != list(range(ndim)):
        raise SourceError(ValueError, f"the axes {given} don't match a {array.describe()}")
    shape, strides = (tuple(sizes[k] for k in order) for sizes in (array.shape, array.strides))
    return replace(array, shape=shape, strides=strides)


@builtin(np.squeeze)
@method(Array, "squeeze")
def _squeeze(cx: Context, array: Value, axis: Value = NONE) -> Value:
    array = array if isinstance(array, Array) else elementwise.new_array(cx, array)
    if (given := python_value(axis, "`axis`")) is None:
        shape = require(cx, array.shape, "an array that is squeezed with no `axis`")
        given = [k for k, size in enumerate(shape) if size == 1]
    try:
        axes = normalize_axis_tuple(given, len(array.shape))
    except ValueError as error:
        raise SourceError(ValueError, f"squeeze(): {error}") from None
    for k in axes:
        problem = f"axis {k} can't be squeezed out of the shape {{}}, as its size isn't 1"
        cx.check(cx.b.eq(array.shape[k], 1), ValueError, problem, indexing.shape_of(array))
    kept = [k for k in range(len(array.shape)) if k not in axes]
    sizes, strides = (tuple(parts[k] for k in kept) for parts in (array.shape, array.strides))
    return replace(array, shape=sizes, strides=strides)


@builtin(np.reshape)
@method(Array, "reshape")
def _reshape(cx: Context, array: Array, *shape: Value) -> Array:
    b = cx.b
    if len(shape) == 1 and isinstance(shape[0], Tuple):
        shape = tuple(iteration.listed(cx, shape[0]))
    sizes = [operands.int64(cx, size, "a size") for size in shape]
    asked = Tuple(tuple(map(integer, sizes)))
    total = reduce(b.mul, array.shape, integer(1).value)
    given = sizes[:]
    for axis, size in enumerate(given):
        if cx.ranges.of_part(size).low < 0:  # NumPy works out any one size that is negative
            others = reduce(b.mul, given[:axis] + given[axis + 1 :], integer(1).value)
            is_open = b.and_(b.lt(size, 0), b.lt(0, others))
            sizes[axis] = b.select(is_open, b.binary(ops.FLOORDIV, total, others), size)
    # Each size divides what is left, so that no product can wrap around to the right total.
    negatives = reduce(b.add, [b.cast(b.lt(size, 0), ir.I64) for size in given], integer(0).value)
    fits, left = b.le(negatives, 1), total
    for size in sizes:
        fits = b.and_(fits, b.and_(b.le(0, size), b.or_(b.le(size, left), b.eq(total, 0))))
        left = b.binary(ops.FLOORDIV, left, b.binary(ops.MAX, size, 1))
    fits = b.and_(fits, b.eq(reduce(b.mul, sizes, integer(1).value), total))
    problem = "cannot reshape an array of shape {} into shape {}"
    cx.check(fits, ValueError, problem, indexing.shape_of(array), asked)
    if (layout := known([*array.shape, *array.strides, *sizes, fits])) and layout[-1]:
        return _reshape_known(cx, array, known(sizes) or ())
    step = _flat_stride(cx, array)
    strides = list(accumulate(reversed(sizes), b.mul, initial=step))[-2::-1]
    return replace(array, shape=tuple(sizes), strides=tuple(strides))


@builtin(np.ravel)
@method(Array, "ravel")
def _ravel(cx: Context, array: Array) -> Value:
    return _reshape(cx, array, integer(-1))


def _reshape_known(cx: Context, array: Array, shape: tuple[int, ...]) -> Array:
    """With a constant layout, NumPy itself can say whether the result is a view."""
    old = as_strided(np.empty(1, array.dtype), known(array.shape), known(array.strides)).view()
    try:
        old.shape = shape
    except AttributeError:
        return _reshape_known(cx, array_creation.copy(cx, array), shape)
    new = (tuple(integer(n).value for n in sizes) for sizes in (shape, old.strides))
    return replace(array, shape=next(new), strides=next(new))


@method(Array, "flatten")
def _flatten(cx: Context, array: Array) -> Value:
    return _ravel(cx, array_creation.copy(cx, array))


def _flat_stride(cx: Context, array: Array) -> ir.Value:
    """The one stride between consecutive elements in C order. The kernel fails if there is none."""
    b = cx.b
    step = integer(array.dtype.itemsize).value
    even: ir.Value = TRUE
    count = integer(1).value
    for size, stride in zip(reversed(array.shape), reversed(array.strides), strict=True):
        step = b.select(b.eq(count, 1), stride, step)
        even = b.and_(even, b.or_(b.le(size, 1), b.eq(stride, b.mul(step, count))))
        count = b.mul(count, size)
    problem = "reshaping this array would need a copy, which a kernel can't make"
    cx.check(b.or_(even, b.eq(count, 0)), ValueError, problem, always=True)
    return step


@method(Array, "view")
def _view(cx: Context, array: Array, dtype: Value) -> Value:
    b, old, new = cx.b, array.dtype, dtype_of(dtype)
    if old.hasobject:
        raise SourceError(TypeError, "records that hold Python's objects have no other view")
    alike = not (old.names or new.names) and part_of(old).itemsize == part_of(new).itemsize
    if array.pointer.type is ir.PRIVATE and not alike:
        raise SourceError(TypeError, f"a work-item's own array of {old} can't be viewed as {new}")
    result = replace(array, dtype=new, alignment=math.gcd(array.alignment, new.itemsize))
    if old.itemsize == new.itemsize:
        return result
    if not array.shape:
        raise SourceError(ValueError, f"a {array.describe()} can only be viewed in its own size")
    size = b.mul(array.shape[-1], old.itemsize)
    adjacent = b.or_(b.eq(array.strides[-1], old.itemsize), b.le(array.shape[-1], 1))
    whole = b.eq(b.binary(ops.MOD, size, new.itemsize), 0)
    problem = f"the last axis must be contiguous and a multiple of {new.itemsize} bytes long"
    cx.check(b.and_(adjacent, whole), ValueError, problem)
    shape = (*array.shape[:-1], b.binary(ops.FLOORDIV, size, new.itemsize))
    return replace(result, shape=shape, strides=(*array.strides[:-1], integer(new.itemsize).value))
