"""Subclasses of NumPy's array that mean more than their bare elements."""

from __future__ import annotations

import numpy as np

from lanewise.compiler.subclasses import overridden
from lanewise.errors import Error, error_of

_MASKED = "is a masked array, and device arrays have no mask. Use its .filled(value), or .data"


def refuse_masked(values: object) -> None:
    """For a copy of the elements, which loses a mask but no other behaviour that they need."""
    if _is_subclass(values) and isinstance(values, np.ma.MaskedArray):
        raise error_of(Error, TypeError, f"one of the values {_MASKED} and .mask.")


def lost_behaviour(values: object) -> str | None:
    """Why computing with the bare elements may not give NumPy's answer, as a sentence's end."""
    if not _is_subclass(values):
        return None
    if isinstance(values, np.ma.MaskedArray):
        return f"{_MASKED} and .mask."
    kind: type = type(values)
    if name := overridden(kind, np.ndarray):
        return (
            f"is a {kind.__name__}, whose own {name} would be ignored. Use np.asarray of it to "
            "compute with its bare elements."
        )
    return None


def _is_subclass(values: object) -> bool:
    """Tested first, as NumPy imports `ma` on first use, which plain arrays needn't pay for."""
    return isinstance(values, np.ndarray) and type(values) is not np.ndarray
