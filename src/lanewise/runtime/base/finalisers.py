"""Finalisers that run no bytecode, and only put a resource on a list.

The collector may run one on any thread, whichever locks that holds. Python would also discard an
exception that a signal's handler raised inside one.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Generic, NoReturn, TypeVar
from weakref import ref

from lanewise.errors import Error, error_of

T = TypeVar("T")


class Finaliser(partial[object]):
    """Calls a built-in function when it is dropped, along with the object that holds it."""

    __slots__ = ()
    __del__ = partial.__call__


class Uncopyable:
    """The base of the public classes that own a resource of this process."""

    def __reduce__(self) -> NoReturn:
        name = type(self).__name__
        message = f"{'an' if name[0] in 'AEIOU' else 'a'} {name} can't be copied or pickled"
        raise error_of(Error, TypeError, message)


class WeakSet(Generic[T]):
    """Unlike Python's own, it may be read while another thread adds to it."""

    def __init__(self) -> None:
        self._references: set[ref[T]] = set()

    def add(self, item: T) -> None:
        self._references.add(ref(item, self._references.discard))

    def __contains__(self, item: T) -> bool:
        return ref(item) in self._references

    def __iter__(self) -> Iterator[T]:
        return (item for each in self._references.copy() if (item := each()) is not None)
