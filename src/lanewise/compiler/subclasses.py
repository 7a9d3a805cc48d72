"""Finds the methods that a subclass overrides, which a kernel would silently ignore."""

from __future__ import annotations

from functools import lru_cache
from types import FunctionType

import numpy as np

_OPERATORS = "add sub mul matmul truediv floordiv mod pow lshift rshift and or xor"
_PROTOCOLS = (
    "getitem setitem iter len contains bool call array_ufunc array_function "
    "eq ne lt le gt ge neg abs invert"
)
_SPECIAL = {
    *(f"__{name}__" for name in _PROTOCOLS.split()),
    *(f"__{side}{name}__" for name in _OPERATORS.split() for side in ("", "r", "i")),
}
_FAITHFUL = np.memmap, np.recarray
"""These override indexing, but give the same elements and shapes."""


@lru_cache(64)
def overridden(kind: type, base: type) -> str | None:
    """The name of an operator or a public attribute of `base` that `kind` replaces."""
    behaviour = _SPECIAL | {name for name in dir(base) if not name.startswith("_")}
    for each in kind.__mro__[: kind.__mro__.index(base)]:
        names = behaviour & vars(each).keys()
        if base is not np.ndarray:  # a subclass in C, such as torch.Size, only keeps its own type
            names = {name for name in names if isinstance(vars(each)[name], FunctionType)}
        if names and each not in _FAITHFUL:
            return "__getitem__" if "__getitem__" in names else min(names)
    return None
