"""Tells the functions that a kernel may inline from those of the libraries around it."""

from __future__ import annotations

from types import FunctionType

_LIBRARIES = (
    *("cupy", "enum", "jax", "ml_dtypes", "numpy", "random", "scipy", "torch"),
    *("lanewise.api", "lanewise.arrays", "lanewise.library.whole_arrays"),
)
"""Modules whose functions aren't helpers: an error inside their source would only confuse."""


def is_helper(function: object) -> bool:
    return isinstance(function, FunctionType) and not is_library(function.__module__)


def is_library(module: str) -> bool:
    return any(f"{module}.".startswith(f"{name}.") for name in _LIBRARIES)
