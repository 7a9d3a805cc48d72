"""What the front end does for a device with no float64.

A float64 that the user names or passes is an error. Python's floats, and NumPy's own choices such
as int32 / int32, keep their types here, and `passes/lowering/no_float64.py` narrows them later.
"""

from __future__ import annotations

import numpy as np

from lanewise.compiler.frontend.core import Context, SourceError
from lanewise.compiler.frontend.core.dtypes import DType, strong
from lanewise.compiler.signature import ScalarType

_NARROWER: dict[DType, DType] = {
    np.dtype(np.float64): np.dtype(np.float32),
    np.dtype(np.complex128): np.dtype(np.complex64),
}


def computed_as(cx: Context, dtype: DType) -> ScalarType:
    """The NumPy type with the precision that the device gives to `dtype`."""
    return strong(dtype if cx.has_float64 else _NARROWER.get(dtype, dtype))


def require(cx: Context, dtype: DType, what: str) -> None:
    if not cx.has_float64 and dtype in _NARROWER:
        problem = f"this device has no float64, so a kernel can't use {what} {dtype}"
        fix = f"Use np.{_NARROWER[dtype]}. Python's own numbers work too, with 32 bits."
        raise SourceError(TypeError, problem, fix)
