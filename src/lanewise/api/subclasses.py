"""Subclasses of NumPy's array that mean more than their bare elements."""

from __future__ import annotations

from functools import lru_cache

import numpy as np

from lanewise.errors import Error, refusal

_OPERATORS = "add sub mul matmul truediv floordiv mod pow lshift rshift and or xor"
_PROTOCOLS = "getitem setitem iter len array_ufunc array_function eq ne lt le gt ge neg abs invert"
_BEHAVIOUR = {
    *(name for name in vars(np.ndarray) if not name.startswith("_")),
    *(f"__{name}__" for name in _PROTOCOLS.split()),
    *(f"__{side}{name}__" for name in _OPERATORS.split() for side in ("", "r", "i")),
}
"""What decides the answer of Python code that computes with an array."""

_MASKED = "is a masked array, and device arrays have no mask. Use its .filled(value), or .data"


def refuse_masked(values: object) -> None:
    """For a copy of the elements, which loses a mask but no other behaviour that they need."""
    if _is_subclass(values) and isinstance(values, np.ma.MaskedArray):
        raise refusal(Error, TypeError, f"one of the values {_MASKED} and .mask.")


def lost_behaviour(values: object) -> str | None:
    """Why computing with the bare elements may not give NumPy's answer, as a sentence's end."""
    if not _is_subclass(values):
        return None
    if isinstance(values, np.ma.MaskedArray):
        return f"{_MASKED} and .mask."
    kind: type = type(values)
    if name := _overridden(kind):
        return (
            f"is a {kind.__name__}, whose own {name} would be ignored. Use np.asarray of it to "
            "compute with its bare elements."
        )
    return None


def _is_subclass(values: object) -> bool:
    """Asked first, as NumPy imports `ma` on first use, which plain arrays needn't pay for."""
    return isinstance(values, np.ndarray) and type(values) is not np.ndarray


@lru_cache(64)
def _overridden(kind: type) -> str | None:
    """`memmap` and `recarray` override indexing too, but give the same elements and shapes."""
    for base in kind.__mro__[: kind.__mro__.index(np.ndarray)]:
        if base not in (np.memmap, np.recarray) and (names := _BEHAVIOUR & vars(base).keys()):
            return "__getitem__" if "__getitem__" in names else min(names)
    return None
