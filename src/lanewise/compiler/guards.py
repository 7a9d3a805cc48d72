"""What a compiled kernel assumes of the globals, closures and helpers that it was built from.

Each guard is plain data, so that the launch path can test it without running Python.
"""

from __future__ import annotations

from typing import Any, NamedTuple, TypeAlias

import numpy as np

MISSING = object()
"""What a guard expects of a name that wasn't there."""


class Lookup(NamedTuple):
    """A dictionary, such as a module's, still holds the same object under a key."""

    namespace: dict[Any, Any]
    key: object
    expected: object

    def holds(self) -> bool:
        return self.namespace.get(self.key, MISSING) is self.expected


class Attribute(NamedTuple):
    """An object, such as a closure's cell, still has the same object as an attribute."""

    owner: object
    name: str
    expected: object

    def holds(self) -> bool:
        try:
            return getattr(self.owner, self.name) is self.expected
        except Exception:  # an emptied cell raises ValueError, and a property may raise anything
            return False


class Items(NamedTuple):
    """A list still holds the same objects."""

    table: list[Any]
    expected: tuple[object, ...]

    def holds(self) -> bool:
        return len(self.table) == len(self.expected) and all(
            now is then for now, then in zip(self.table, self.expected, strict=True)
        )


class Contents(NamedTuple):
    """A NumPy array still holds the same bytes, in C order."""

    table: np.ndarray[Any, Any]
    expected: bytes

    def holds(self) -> bool:
        return self.table.tobytes() == self.expected


Guard: TypeAlias = Lookup | Attribute | Items | Contents
