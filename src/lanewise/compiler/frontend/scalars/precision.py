"""Floats with 32 bits: under `floats=np.float32`, and on a device with no float64.

Under the option, `Rules.float_type` narrows a Python float at its first run-time operation. So a
constant or an argument keeps its digits where it meets a float64, which a kernel may still use.

On such a device, a float64 that the user names or passes is an error. Python's floats, and NumPy's
own choices such as int32 / int32, keep their types, and `passes/lowering/no_float64.py` narrows
them later.
"""

from __future__ import annotations

import numpy as np

from lanewise.compiler.frontend.core import Context, SourceError
from lanewise.compiler.frontend.core.dtypes import FLOAT, NARROWER, DType, strong
from lanewise.compiler.frontend.core.numbers import Number
from lanewise.compiler.frontend.core.varying import is_static
from lanewise.compiler.signature import ScalarType


def computed_as(cx: Context, dtype: DType) -> ScalarType:
    """The NumPy type with the precision that the device gives to `dtype`."""
    return strong(dtype if cx.has_float64 else NARROWER.get(dtype, dtype))


def default_dtype(cx: Context, type: ScalarType = FLOAT) -> DType:
    """The dtype of an array that is made from numbers of this type, or from none, if not named."""
    is_narrow = not cx.has_float64 or (type.weak and cx.options.floats is np.float32)
    return NARROWER.get(type.dtype, type.dtype) if is_narrow else type.dtype


def as_numpy(cx: Context, type: ScalarType) -> ScalarType:
    """The type that one of NumPy's functions makes of a number's."""
    return cx.rules.float_type(strong(type.dtype), type)


def result_type(cx: Context, type: ScalarType, *operands: Number) -> ScalarType:
    """For a result that Python gives as a float or a complex. Constants fold with 64 bits."""
    if are_constants(*operands):
        return type
    return cx.rules.float_type(type, *[x.type for x in operands])


def are_constants(*numbers: Number) -> bool:
    """Whether they are Python's numbers, and known while compiling or to the host."""
    return all(x.type.weak and all(map(is_static, x.parts)) for x in numbers)


def has_doubles(cx: Context) -> bool:
    """Whether a Python float has 64 bits."""
    return cx.has_float64 and not cx.rules.narrows_floats


def ask_for(cx: Context, dtype: DType) -> None:
    """For a cast, or a `dtype=`."""
    require(cx, dtype, "a cast to")
    cx.kernel.asks_for_float64 |= dtype in NARROWER


def require(cx: Context, dtype: DType, what: str) -> None:
    if not cx.has_float64 and dtype in NARROWER:
        problem = f"this device has no float64, so a kernel can't use {what} {dtype}"
        fix = f"Use np.{NARROWER[dtype]}. Python's own numbers work too, with 32 bits."
        raise SourceError(TypeError, problem, fix)
