"""Tells helpers, which a kernel inlines, from the functions of libraries."""

from __future__ import annotations

import abc
import sys
import typing
from types import FunctionType

_HEAP_TYPE = 1 << 9

_LIBRARIES = (
    *("_sitebuiltins", "cupy", "enum", "jax", "ml_dtypes", "numpy", "random", "scipy", "torch"),
    *("lanewise.api", "lanewise.arrays"),
)
"""Modules whose functions aren't helpers: an error inside their source would only confuse."""


def is_helper(function: object) -> bool:
    if not isinstance(function, FunctionType) or function.__module__ == "lanewise":
        return False  # a public function, as `lw.zeros`, names the package as its module
    return not is_library(function.__module__)


def is_users_class(kind: type) -> bool:
    """Whether it is a user's, or a base that adds no state."""
    module = str(kind.__module__)
    package = module.partition(".")[0]
    is_foreign = package in ("lanewise", *sys.stdlib_module_names) or is_library(module)
    # A class that `exec` makes with no `__name__` among its globals names `builtins` as its module.
    is_written = bool(kind.__flags__ & _HEAP_TYPE) and (module == "builtins" or not is_foreign)
    return is_written or kind in (object, abc.ABC, typing.Generic, typing.Protocol)


def is_library(module: str) -> bool:
    return any(f"{module}.".startswith(f"{name}.") for name in _LIBRARIES)
