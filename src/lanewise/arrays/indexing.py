"""NumPy's basic indexing and its other views, worked out on shapes and strides."""

from __future__ import annotations

import math
import operator
from typing import Any, NamedTuple

import numpy as np
from numpy.exceptions import AxisError

from lanewise._contract import MAX_RANK
from lanewise._native import View
from lanewise.api.base import dtypes
from lanewise.api.base.sizes import integers, sizes
from lanewise.errors import Error, error_of
from lanewise.runtime.base.layout import Shape


class Part(NamedTuple):
    """A view's offset and layout within an array."""

    offset: int
    shape: Shape
    strides: Shape
    dtype: dtypes.DType


def indexed(array: View, key: Any) -> tuple[Part, bool]:
    """The part that `array[key]` means, and whether NumPy would give that as a scalar."""
    if isinstance(key, str) and array.dtype.names is not None:
        return _field(array, key), False
    items = key if isinstance(key, tuple) else (key,)
    ellipses = sum(item is Ellipsis for item in items)
    spare = len(array.shape) - sum(item is not None for item in items) + ellipses
    if spare < 0 or ellipses > 1:
        problem = "more than one ..." if ellipses > 1 else "too many indices"
        raise error_of(Error, IndexError, f"{key!r} has {problem} for the shape {array.shape}")

    offset, axis, shape, strides = 0, 0, [], []
    for item in items if ellipses else (*items, Ellipsis):
        if item is None:
            shape.append(1)
            strides.append(0)
        elif item is Ellipsis:
            shape += array.shape[axis : axis + spare]
            strides += array.strides[axis : axis + spare]
            axis += spare
        elif isinstance(item, slice):
            with dtypes.converting(f"{item!r} is no index"):
                chosen = range(array.shape[axis])[item]
            offset += chosen.start * array.strides[axis] if chosen else 0
            shape.append(len(chosen))
            strides.append(array.strides[axis] * (chosen.step if len(chosen) > 1 else 1))
            axis += 1
        else:
            offset += _position(array, item, axis) * array.strides[axis]
            axis += 1
    if len(shape) > MAX_RANK:
        message = f"{len(shape)} axes are more than the limit of {MAX_RANK}"
        raise error_of(Error, IndexError, message)
    return Part(offset, tuple(shape), tuple(strides), array.dtype), not (shape or ellipses)


def transposed(array: View, axes: Any) -> Part:
    rank = len(array.shape)
    order = range(rank)[::-1] if axes is None else integers(axes, "the axes")
    if not all(-rank <= axis < rank for axis in order):
        message = f"the axes {axes} don't all lie in the shape {array.shape}"
        raise error_of(Error, AxisError, message)
    if sorted(axis % rank for axis in order) != list(range(rank)):
        message = f"the axes {axes} don't name each axis of the shape {array.shape} once"
        raise error_of(Error, ValueError, message)
    shape = tuple(array.shape[axis] for axis in order)
    return Part(0, shape, tuple(array.strides[axis] for axis in order), array.dtype)


def new_shape(array: View, request: Any) -> Shape:
    """The shape that `reshape` was asked for, with its -1 worked out."""
    shape, size = integers(request, "the shape"), math.prod(array.shape)
    known = math.prod(each for each in shape if each != -1)
    if shape.count(-1) == 1 and known > 0:
        shape = tuple(size // known if each == -1 else each for each in shape)
    if math.prod(shape) != size or any(each < 0 for each in shape):
        message = f"an array of the shape {array.shape} can't be reshaped to {request!r}"
        raise error_of(Error, ValueError, message)
    return sizes(shape, "the shape")


def reinterpreted(array: View, dtype: dtypes.DType) -> Part:
    old, new = array.dtype.itemsize, dtype.itemsize
    if old == new:
        return Part(0, array.shape, array.strides, dtype)
    if not array.shape:
        problem = "it has no axis to resize"
    elif array.shape[-1] > 1 and array.strides[-1] != old and 0 not in array.shape:
        problem = "its last axis isn't contiguous"
    elif array.shape[-1] * old % new:
        problem = f"its last axis has {array.shape[-1] * old} bytes, which {new} doesn't divide"
    else:
        shape = (*array.shape[:-1], array.shape[-1] * old // new)
        return Part(0, shape, (*array.strides[:-1], new), dtype)
    message = f"an array of {array.dtype} can't be viewed as {dtype}, as {problem}"
    raise error_of(Error, ValueError, message)


def _field(array: View, name: str) -> Part:
    assert array.dtype.fields is not None
    if name not in array.dtype.fields:
        message = f"there is no field {name!r}; the fields are {array.dtype.names}"
        raise error_of(Error, ValueError, message)
    field, offset = array.dtype.fields[name][:2]
    inner = np.empty(field.shape, field.base).strides
    return Part(offset, array.shape + field.shape, array.strides + inner, field.base)


def _position(array: View, item: Any, axis: int) -> int:
    try:
        if isinstance(item, bool):
            raise TypeError
        position = operator.index(item)
    except TypeError:
        message = (
            f"an Array's index is made of ints, slices, None and ..., not of a "
            f"{type(item).__name__}. For NumPy's advanced indexing, take .numpy() first."
        )
        raise error_of(Error, IndexError, message) from None
    if not -array.shape[axis] <= position < array.shape[axis]:
        message = f"index {position} is out of bounds for axis {axis} of the shape {array.shape}"
        raise error_of(Error, IndexError, message)
    return position % array.shape[axis]
