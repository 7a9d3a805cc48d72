"""What a compiled kernel assumes of the globals, closures and helpers that it was built from.

Each guard is plain data, so that `native/launch/guards.h` can evaluate it without running Python.
That finds the classes and their fields by name.

A guard keeps none of the user's objects alive. It holds for good once its subject is freed, as
nothing can change that any more, and another guard notices if something has taken its place.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable
from functools import partial
from itertools import chain
from types import FunctionType
from typing import Any

import numpy as np

from lanewise.compiler.constant_keys import constant_key, is_number
from lanewise.compiler.identity import Identity

MISSING = object()
"""What a guard expects of a name that wasn't there."""


class Guard:
    def __init__(self, subject: object, key: Any = None, expected: Iterable[object] = ()) -> None:
        self.subject, self.key = Identity(subject), key
        self.expected = tuple(x if x is MISSING or is_number(x) else Identity(x) for x in expected)
        """An equal number will do, but any other object must be the same."""

    def holds(self) -> bool:
        try:
            return (subject := self.subject.get()) is None or self._holds_for(subject)
        except Exception:  # an emptied cell raises ValueError, and a property may raise anything
            return False

    def is_lost(self) -> bool:
        """Whether it can never hold again, as what it expects has been freed."""
        expected = (each for each in self.expected if isinstance(each, Identity))
        return self.subject.is_alive and not all(each.is_alive for each in expected)

    def _holds_for(self, subject: Any) -> bool:
        found = self._read(subject)
        return len(found) == len(self.expected) and all(map(_matches, found, self.expected))

    def _read(self, subject: Any) -> Collection[object]:
        raise NotImplementedError


class _OneObject(Guard):
    def __init__(self, subject: object, key: object, expected: object) -> None:
        super().__init__(subject, key, [expected])


class Lookup(_OneObject):
    """A dictionary, such as a module's, still holds the same object under a key."""

    def _read(self, subject: dict[Any, Any]) -> Collection[object]:
        return [dict.get(subject, self.key, MISSING)]


class Own(_OneObject):
    """As `Lookup`, in an instance's `__dict__`. A guard on that would keep the attributes alive."""

    def _read(self, subject: object) -> Collection[object]:
        return [dict.get(vars(subject), self.key, MISSING)]


class Attribute(_OneObject):
    """An object still has the same object as an attribute."""

    def _read(self, subject: object) -> Collection[object]:
        return [getattr(subject, self.key, MISSING)]


class Cell(_OneObject):
    """A function's closure still has the same object at an index."""

    def _read(self, subject: FunctionType) -> Collection[object]:
        assert subject.__closure__
        return [subject.__closure__[self.key].cell_contents]


class Class(Guard):
    """An object's `__class__` hasn't been assigned."""

    def __init__(self, subject: object) -> None:
        super().__init__(subject, expected=self._read(subject))

    def _read(self, subject: object) -> Collection[object]:
        return [type(subject)]


class Items(Guard):
    """A list still holds the same objects. Those at the indices in `ignored` may change."""

    def __init__(self, subject: list[Any], ignored: Collection[int] = ()) -> None:
        self.key = ignored
        super().__init__(subject, ignored, self._read(subject))

    def _read(self, subject: list[Any]) -> Collection[object]:
        return [MISSING if index in self.key else item for index, item in enumerate(subject)]


class Entries(Guard):
    """A dictionary still holds the same objects under the same keys, and no others."""

    def __init__(self, subject: dict[Any, Any]) -> None:
        super().__init__(subject, expected=self._read(subject))

    def _read(self, subject: dict[Any, Any]) -> Collection[object]:
        return list(chain.from_iterable(subject.items()))


class Contents(Guard):
    """A NumPy array still has the same dtype and shape, and the same bytes in C order."""

    def __init__(self, subject: np.ndarray[Any, Any], is_own: bool = False) -> None:
        super().__init__(subject, subject.dtype)
        self._kept = subject if is_own else None  # our view of a record, which nothing else holds
        self.shape, self.contents = subject.shape, subject.tobytes()

    def _holds_for(self, subject: np.ndarray[Any, Any]) -> bool:
        is_alike = subject.dtype is self.key and subject.shape == self.shape
        return is_alike and subject.tobytes() == self.contents


class Result(Guard):
    """`function(subject, *rest)` has no effects, and still gives the same constant.

    That may be a new object. `kept` stays alive, for a subject that nothing else holds.
    """

    def __init__(
        self,
        function: Callable[..., object],
        arguments: tuple[object, ...],
        result: object,
        kept: object = None,
    ) -> None:
        super().__init__(arguments[0], arguments[1:], [result] if type(result) is bool else [])
        self.function, self._result, self._kept = function, result_key(result), kept

    def matches(self, result: object) -> bool:
        return result_key(result) == self._result

    def _holds_for(self, subject: object) -> bool:
        return self.matches(self.function(subject, *self.key))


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


def _matches(found: object, expected: object) -> bool:
    if isinstance(expected, Identity):
        return id(found) == expected.address and expected.is_alive
    if found is expected or type(found) is not type(expected):
        return found is expected
    return expected is not MISSING and constant_key(found) == constant_key(expected)
