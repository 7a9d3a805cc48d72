"""What a compiled kernel assumes of the globals, closures and helpers that it was built from.

Each guard is plain data, so that `native/launch/guards.h` can evaluate it without running Python.
That finds the classes and their fields by name.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from itertools import chain
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from lanewise.compiler.constant_keys import constant_key

MISSING = object()
"""What a guard expects of a name that wasn't there."""


class Lookup(NamedTuple):
    """A dictionary, such as a module's, still holds the same object under a key."""

    subject: dict[Any, Any]
    key: object
    expected: object

    def holds(self) -> bool:
        return self.subject.get(self.key, MISSING) is self.expected


class Attribute(NamedTuple):
    """An object, such as a closure's cell, still has the same object as an attribute."""

    subject: object
    key: str
    expected: object

    def holds(self) -> bool:
        try:
            return getattr(self.subject, self.key, MISSING) is self.expected
        except Exception:  # an emptied cell raises ValueError, and a property may raise anything
            return False


class Class(NamedTuple):
    """An object's `__class__` hasn't been assigned."""

    subject: object
    expected: type

    def holds(self) -> bool:
        return type(self.subject) is self.expected


class Items(NamedTuple):
    """A list still holds the same objects."""

    subject: list[Any]
    expected: tuple[object, ...]

    def holds(self) -> bool:
        return _are_same(tuple(self.subject), self.expected)


class Entries(NamedTuple):
    """A dictionary still holds the same objects under the same keys, and no others."""

    subject: dict[Any, Any]
    expected: tuple[object, ...]
    """Each key, and then its value."""

    @classmethod
    def of(cls, namespace: dict[Any, Any]) -> Entries:
        return cls(namespace, tuple(chain.from_iterable(namespace.items())))

    def holds(self) -> bool:
        return _are_same(self.of(self.subject).expected, self.expected)


class Contents(NamedTuple):
    """A NumPy array still has the same dtype and shape, and the same bytes in C order."""

    subject: np.ndarray[Any, Any]
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    expected: bytes

    def holds(self) -> bool:
        table = self.subject
        is_alike = table.dtype is self.dtype and table.shape == self.shape
        return is_alike and table.tobytes() == self.expected


class Result(NamedTuple):
    """A call with no effects still gives the same constant, even if as a new object."""

    subject: Callable[..., object]
    arguments: tuple[object, ...]
    key: object
    """The `result_key` of what it gave."""
    expected: object

    def holds(self) -> bool:
        try:
            return self.matches(self.subject(*self.arguments))
        except Exception:
            return False

    def matches(self, result: object) -> bool:
        return result_key(result) == self.key


Guard: TypeAlias = Lookup | Attribute | Class | Items | Entries | Contents | Result


def result_key(result: object) -> object:
    """As `constant_key`, but a container that is made afresh is the same if its contents are."""
    if type(result) is np.ndarray:
        return result.dtype, result.shape, result.tobytes()
    if type(result) is list or type(result) is tuple:
        return type(result), *map(result_key, result)
    if type(result) is dict:
        return dict, result_key(list(result.items()))
    if type(result) is partial:
        return partial, result_key((result.func, result.args, result.keywords))
    return constant_key(result)


def _are_same(now: tuple[object, ...], then: tuple[object, ...]) -> bool:
    return len(now) == len(then) and all(a is b for a, b in zip(now, then, strict=True))
