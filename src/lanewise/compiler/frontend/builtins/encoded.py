"""The constructors and the views of times, float8 and bytes."""

from __future__ import annotations

from typing import Any

import numpy as np

from lanewise import language
from lanewise.compiler.frontend.core import Context, SourceError, Value, builtin, dtypes, method
from lanewise.compiler.frontend.core.values import Static
from lanewise.compiler.frontend.kinds.ufunc_scalars import UfuncScalar
from lanewise.compiler.frontend.scalars import encoded
from lanewise.compiler.frontend.scalars.constants import (
    at_compile_time,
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


@builtin(np.isnat)
def _isnat(cx: Context, value: Value, /) -> Value:
    """A time has taken the call before it gets here."""
    raise SourceError(TypeError, f"np.isnat takes a time, not {value.describe()}")


@method(UfuncScalar, "view")
def _view(cx: Context, value: UfuncScalar, dtype: Value) -> Value:
    return cx.call(language.bitcast, value, dtype)
