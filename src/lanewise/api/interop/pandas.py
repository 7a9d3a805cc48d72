"""pandas' columns as arguments. Only a program that has imported pandas can have one."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

READ_ONLY = ", as pandas doesn't let NumPy write it. Pass its .to_numpy(copy=True), and assign that"


def is_column(value: object) -> bool:
    pandas = sys.modules.get("pandas")
    return isinstance(value, (getattr(pandas, "Series", ()), getattr(pandas, "Index", ())))


def elements_of(column: Any) -> NDArray[Any]:
    """As `np.asarray`, but read-only where a write wouldn't reach the column, or would break it."""
    array = np.asarray(column).view()
    is_series = isinstance(column, sys.modules["pandas"].Series)
    array.flags.writeable &= is_series and isinstance(column.dtype, np.dtype)
    return array
