"""Tells helpers, which a kernel inlines, from the functions of libraries."""

from __future__ import annotations

from types import FunctionType

_LIBRARIES = (
    *("cupy", "enum", "jax", "ml_dtypes", "numpy", "random", "scipy", "torch"),
    *("lanewise.api", "lanewise.arrays"),
)
"""Modules whose functions aren't helpers: an error inside their source would only confuse."""


def is_helper(function: object) -> bool:
    if not isinstance(function, FunctionType) or function.__module__ == "lanewise":
        return False  # a public function, as `lw.zeros`, names the package as its module
    return not is_library(function.__module__)


def is_library(module: str) -> bool:
    return any(f"{module}.".startswith(f"{name}.") for name in _LIBRARIES)
