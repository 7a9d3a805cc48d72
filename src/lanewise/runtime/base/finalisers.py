"""What happens when an object is dropped, with no bytecode.

Ctrl-C is raised wherever bytecode runs. In a `__del__` or a weak reference's callback, Python would
print it and go on, and the rest of that function would never run.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Generic, TypeVar
from weakref import ref

T = TypeVar("T")


class Finaliser(partial[object]):
    """Makes its call when it is dropped, as its owner is. The function is a built-in one."""

    __slots__ = ()
    __del__ = partial.__call__


class WeakSet(Generic[T]):
    """Unlike Python's own, it may be read while another thread adds to it."""

    def __init__(self) -> None:
        self._references: set[ref[T]] = set()

    def add(self, item: T) -> None:
        self._references.add(ref(item, self._references.discard))

    def discard(self, item: T) -> None:
        self._references.discard(ref(item))

    def __contains__(self, item: T) -> bool:
        return ref(item) in self._references

    def __iter__(self) -> Iterator[T]:
        return (item for each in self._references.copy() if (item := each()) is not None)
