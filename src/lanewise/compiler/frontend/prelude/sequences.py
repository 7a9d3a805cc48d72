"""Comparisons and searches of byte strings in memory."""

from __future__ import annotations

from typing import Any

import numpy as np


def byte_or_zero(array: Any, index: int) -> Any:
    return array[index] if index < len(array) else np.uint8(0)


def order(a: Any, b: Any) -> Any:
    """Below, at or above 0, as `a` is to `b`."""
    for k in range(min(len(a), len(b))):
        if a[k] != b[k]:
            return a[k] - b[k]
    return len(a) - len(b)


def has_at(text: Any, start: int, part: Any) -> bool:
    fits = 0 <= start <= len(text) - len(part)
    return fits and all(text[start + k] == part[k] for k in range(len(part)))


def contains(text: Any, part: Any) -> bool:
    return any(has_at(text, start, part) for start in range(len(text) + 1))


def has_affix(text: Any, parts: Any, at_end: bool) -> bool:
    return any(has_at(text, len(text) - len(part) if at_end else 0, part) for part in parts)
