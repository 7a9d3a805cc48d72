"""Asks NumPy itself what a call gives, by making that call on stand-ins while compiling.

So the shapes, dtypes and tuples of results, and the errors for bad calls, need no copy here.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from lanewise.compiler.frontend.core import Context, SourceError, Value
from lanewise.compiler.frontend.core.dtypes import DType, strong
from lanewise.compiler.frontend.core.values import Array, Tuple, within
from lanewise.compiler.frontend.operations import elementwise
from lanewise.compiler.frontend.operations.elementwise import Expression
from lanewise.compiler.frontend.scalars import precision, sizes, small_arrays
from lanewise.compiler.frontend.scalars.constants import python_value
from lanewise.compiler.ir.builder import integer


def sized(cx: Context, value: Value) -> Array:
    """As `np.asarray`, with a shape of constants."""
    array = elementwise.as_array(cx, elementwise.operand(cx, value))
    shape = sizes.require(cx, array.shape, "an operand")
    return replace(array, shape=tuple(map(integer, shape)))


def rehearse(function: Callable[..., Any], *arguments: Value, **options: Value) -> Any:
    """Arrays are replaced by identity matrices, and any other argument must be a constant."""
    name = function.__name__
    given = [_stand_in(value, f"an argument of {name}()") for value in arguments]
    named = {key: _stand_in(value, f"`{key}`") for key, value in options.items()}
    try:
        with warnings.catch_warnings(action="ignore"):
            return function(*given, **named)
    except Exception as error:
        kinds = type(error).__mro__
        kind = next(k for k in kinds if k is np.linalg.LinAlgError or k.__module__ == "builtins")
        arrays = [x for x in within(Tuple(arguments)) if isinstance(x, Array | Expression)]
        shapes = " and ".join(str(sizes.known(x.shape) or x.describe()) for x in arrays)
        raise SourceError(kind, f"{name}(): {str(error).rstrip('. ')}. It got {shapes}") from None


def _stand_in(value: Value, role: str) -> Any:
    if isinstance(value, Tuple) and any(isinstance(item, Array) for item in value.items):
        return [_stand_in(item, role) for item in value.items]
    if not isinstance(value, Array | Expression):
        return python_value(value, role)
    shape = [min((sizes.known([size]) or (2,))[0], 4096) for size in value.shape]
    if len(shape) < 2:
        return np.zeros(shape, value.dtype)
    return np.broadcast_to(np.eye(*shape[-2:], dtype=value.dtype), shape)


def result_dtype(cx: Context, dtype: DType, *operands: Array | Expression) -> DType:
    """NumPy's choice, with 32 bits if neither the operands nor the kernel ask for 64."""
    narrowed = cx.rules.float_type(strong(dtype), *[strong(x.dtype) for x in operands])
    return precision.computed_as(cx, narrowed.dtype).dtype


def allocate_like(cx: Context, result: Any, *operands: Array) -> Array:
    dtype = result_dtype(cx, result.dtype, *operands)
    return small_arrays.allocate(cx, tuple(map(integer, result.shape)), dtype, "the result")
