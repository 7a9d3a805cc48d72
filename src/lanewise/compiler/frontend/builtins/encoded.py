"""The constructors and the casts of times, float8 and bytes."""

from __future__ import annotations

from typing import Any

import numpy as np

from lanewise import language
from lanewise.compiler.frontend.core import Context, SourceError, Value, dtypes, method
from lanewise.compiler.frontend.core.values import Static
from lanewise.compiler.frontend.kinds.ufunc_scalars import UfuncScalar
from lanewise.compiler.frontend.scalars import encoded, precision
from lanewise.compiler.frontend.scalars.constants import (
    at_compile_time,
    dtype_of,
    is_constant,
    python_value,
)
from lanewise.compiler.frontend.scalars.encoded import Encoded


def construct(kind: Any, cx: Context, /, *args: Value) -> Value:
    """As `np.timedelta64(count, "s")`, or `float8_e5m2(x)`."""
    if all(map(is_constant, args)):
        return at_compile_time(cx, kind, *args)
    (value, *unit), dtype = args, np.dtype(kind)
    if dtype.kind == "S" or len(unit) > dtypes.is_time(dtype):
        raise SourceError(TypeError, f"a kernel can't call {kind.__name__}() on these arguments")
    if unit:
        python_value(unit[0], "a time's unit")
        made = at_compile_time(cx, kind, Static("NaT"), *unit)
        dtype = made.dtype if isinstance(made, Encoded) else dtype
    elif isinstance(value, Encoded) and value.python_type() is kind:
        return value
    return encoded.convert(cx, value, dtype)


@method(Encoded, "astype")
def _astype(cx: Context, value: Encoded, dtype: Value) -> Value:
    wanted = dtype_of(dtype)
    precision.require(cx, wanted, "a cast to")
    if isinstance(value, UfuncScalar) and not wanted.names:
        return value.astype(cx, wanted)
    return encoded.convert(cx, value, wanted, is_cast=True)


@method(UfuncScalar, "view")
def _view(cx: Context, value: UfuncScalar, dtype: Value) -> Value:
    return cx.call(language.bitcast, value, dtype)
