"""Arrays in text. The host can't read them, so a work-item sends their elements."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np

from lanewise.compiler import ir, limits
from lanewise.compiler.frontend.core import messages
from lanewise.compiler.frontend.core.context import Context
from lanewise.compiler.frontend.core.dtypes import DType
from lanewise.compiler.frontend.core.errors import SourceError
from lanewise.compiler.frontend.core.values import Array, Tuple, Value
from lanewise.compiler.frontend.operations import iteration
from lanewise.compiler.frontend.scalars import memory


def contents(cx: Context, value: Value) -> Value:
    """The value, with each array in it as the elements that it has now."""
    if isinstance(value, Tuple):
        return replace(value, items=tuple(contents(cx, item) for item in value.items))
    if not isinstance(value, Array):
        return value
    shape = tuple(size.value for size in value.shape if isinstance(size, ir.Const))
    if len(shape) < len(value.shape) or np.prod(shape) > limits.MESSAGE_VALUES:
        raise SourceError(
            TypeError,
            f"text can show an array only if its shape is a small constant, unlike that of this "
            f"{value.describe()}",
            "Show its elements or its shape.",
        )
    return messages.applied(partial(_array, value.dtype, shape), _elements(cx, value))


def _elements(cx: Context, value: Value) -> Value:
    if not isinstance(value, Array):
        return value
    if not value.shape and not value.is_record:
        return memory.load(cx, value)
    items = tuple(_elements(cx, item) for item in iteration.listed(cx, value))
    return Tuple(items, list if value.shape else tuple)


def _array(dtype: DType, shape: tuple[int, ...], elements: object) -> object:
    array = np.array(elements, dtype).reshape(shape)
    return array[()] if dtype.names and not shape else array
