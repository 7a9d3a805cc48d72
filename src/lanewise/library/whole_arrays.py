"""`sum`, `min`, `max` and `cumsum`, with NumPy's arguments, dtypes and results."""

import math
import operator
from collections.abc import Callable
from functools import cache
from typing import Any, SupportsIndex, TypeAlias

import numpy as np
from numpy.exceptions import AxisError
from numpy.typing import DTypeLike

from lanewise.api.base.dtypes import is_number
from lanewise.api.base.subclasses import lost_behaviour
from lanewise.api.interop.importing import order_producer
from lanewise.arrays.array import Array
from lanewise.arrays.creation import asarray, empty_beside, zeros_like
from lanewise.errors import Error, error_of
from lanewise.library.layout import layout
from lanewise.library.lines import reduce_lines, scan_lines, widened
from lanewise.library.segment_kernels import Operation, add, larger, smaller

Axes: TypeAlias = SupportsIndex | tuple[SupportsIndex, ...] | None


def sum(
    a: Any, axis: Axes = None, dtype: DTypeLike | None = None, *, keepdims: bool = False
) -> Array:
    """The sum over `axis`, or of all elements. It is queued, and the call doesn't wait for it.

    Bools and narrow integers are summed as 64-bit integers, unless `dtype` says otherwise.
    """
    x = numbers(a, "sum")
    result = reduce(x, axes_of(x, axis), addition(sum_dtype(x.dtype, dtype), 0.0), keepdims)
    order_producer(a, x)
    return result


def min(a: Any, axis: Axes = None, *, keepdims: bool = False) -> Array:
    """The least element over `axis`, or of all; NaN if one is NaN. The call doesn't wait."""
    return extreme(a, axis, keepdims, smaller, "min")


def max(a: Any, axis: Axes = None, *, keepdims: bool = False) -> Array:
    """The greatest element over `axis`, or of all; NaN if one is NaN. The call doesn't wait."""
    return extreme(a, axis, keepdims, larger, "max")


def cumsum(a: Any, axis: SupportsIndex | None = None, dtype: DTypeLike | None = None) -> Array:
    """The running sums along `axis`, or of the flattened array. The call doesn't wait.

    The dtype is that of `sum`.
    """
    x = whole = numbers(a, "cumsum")
    # Only -0.0 leaves every float as it is, the first of a line included.
    operation = addition(sum_dtype(x.dtype, dtype), -0.0)
    if axis is None or x.ndim == 0:
        x = x.reshape(x.size)
    axes = (0 if axis is None else axis_of(x, axis),)
    if x.size == 0:
        return empty_beside(x, x.shape, operation.dtype)

    order, sizes, (chosen,) = layout(x.shape, x.strides, axes)
    sums = scan_lines(lines(transposed(x, order), sizes, chosen), operation, operation.dtype)
    order_producer(a, whole)
    return restored(sums, x.shape, order)


def extreme(a: Any, axis: Axes, keepdims: bool, combine: Callable[..., Any], name: str) -> Array:
    x = numbers(a, name)
    axes = axes_of(x, axis)
    for place in axes:
        if x.shape[place] == 0:
            message = (
                f"lw.{name} needs an element, but axis {place} of the shape {x.shape} is empty"
            )
            raise error_of(Error, ValueError, message)
    result = reduce(x, axes, selection(x.dtype, combine), keepdims)
    order_producer(a, x)
    return result


def reduce(x: Array, axes: tuple[int, ...], operation: Operation, keepdims: bool) -> Array:
    dtype = operation.dtype
    shape = tuple(1 if axis in axes else size for axis, size in enumerate(x.shape))
    kept = [axis for axis in range(x.ndim) if keepdims or axis not in axes]
    if x.size == 0:
        return zeros_like(empty_beside(x, tuple(shape[axis] for axis in kept), dtype))

    order, sizes, chosen = layout(x.shape, x.strides, axes)
    x = transposed(x, order)
    for axis in chosen[:-1]:
        x = reduce_lines(lines(x, sizes, axis), operation, operation.identity.dtype)
        sizes, operation = (*sizes[:axis], 1, *sizes[axis + 1 :]), widened(operation)
    x = reduce_lines(lines(x, sizes, chosen[-1]), operation, dtype)
    return restored(x, shape, tuple(axis for axis in order if axis in kept))


def lines(x: Array, sizes: tuple[int, ...], axis: int) -> Array:
    return x.reshape((math.prod(sizes[:axis]), sizes[axis], math.prod(sizes[axis + 1 :])))


def transposed(x: Array, order: tuple[int, ...]) -> Array:
    return x if order == tuple(range(x.ndim)) else x.transpose(order)


def restored(result: Array, shape: tuple[int, ...], order: tuple[int, ...]) -> Array:
    """Undo the transposition to `order`, as a view. NumPy's results have the same layout."""
    result = result.reshape(tuple(shape[axis] for axis in order))
    return transposed(result, tuple(map(order.index, sorted(order))))


def addition(dtype: np.dtype[Any], zero: float) -> Operation:
    wide = accumulator(np.dtype(np.int64) if dtype.kind == "b" else dtype)
    return Operation(add, wide.type(complex(zero, zero) if wide.kind == "c" else zero), dtype)


@cache
def selection(dtype: np.dtype[Any], combine: Callable[..., Any]) -> Operation:
    wide = accumulator(dtype)
    ends: tuple[Any, Any] = (-math.inf, math.inf)
    if wide.kind == "b":
        ends = False, True
    elif wide.kind in "iu":
        ends = np.iinfo(wide).min, np.iinfo(wide).max
    elif wide.kind == "c":
        ends = complex(-math.inf, -math.inf), complex(math.inf, math.inf)
    return Operation(combine, wide.type(ends[combine is smaller]), dtype)


def accumulator(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return np.dtype(np.float32) if dtype.itemsize == 2 and dtype.kind not in "iu" else dtype


def sum_dtype(source: np.dtype[Any], requested: DTypeLike | None) -> np.dtype[Any]:
    if requested is None:
        if source.kind in "biu":
            return np.dtype(np.uint64 if source.kind == "u" else np.int64)
        return source
    try:
        dtype = np.dtype(requested)
    except TypeError as error:
        raise error_of(Error, TypeError, f"dtype={requested!r} is no dtype") from error
    if not is_number(dtype):
        raise error_of(Error, TypeError, f"a sum is a number, so it can't have the dtype {dtype}")
    if source.kind == "c" and dtype.kind != "c":
        message = f"a sum of {source} as {dtype} would drop the imaginary parts"
        raise error_of(Error, TypeError, message)
    return dtype


def numbers(a: Any, name: str) -> Array:
    if problem := lost_behaviour(a):
        raise error_of(Error, TypeError, f"the argument of lw.{name} {problem}")
    x = a if isinstance(a, Array) else asarray(a)
    if not is_number(x.dtype):
        raise error_of(Error, TypeError, f"lw.{name} takes numbers, but the dtype is {x.dtype}")
    return x


def axes_of(x: Array, axis: Axes) -> tuple[int, ...]:
    if axis is None:
        return tuple(range(x.ndim))
    axes = tuple(axis_of(x, each) for each in (axis if isinstance(axis, tuple) else (axis,)))
    if len(set(axes)) < len(axes):
        raise error_of(Error, ValueError, f"axis={axis} names an axis twice")
    return axes


def axis_of(x: Array, axis: SupportsIndex) -> int:
    if isinstance(axis, bool) or not isinstance(axis, SupportsIndex):
        raise error_of(Error, TypeError, f"an axis is an int, not {axis!r}")
    place = operator.index(axis)
    if not -x.ndim <= place < x.ndim:
        message = f"axis {place} is out of bounds for an array of the shape {x.shape}"
        raise error_of(Error, AxisError, message)
    return place % x.ndim
