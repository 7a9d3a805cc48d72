"""References to users' objects that don't keep them alive, for cache keys and guards.

A list, a dict or an object with slots allows no weak reference. So all our references to one share
a *box*, which is its only owner among them. `api/launch/plan_cache.py` empties the box once nothing
else holds the object: at the next compile, or the next full collection.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from operator import getitem
from typing import Any
from weakref import ref


class _Box(list[Any]):
    """An object, and then a token that stands for it in weak references."""


boxes: dict[int, ref[_Box]] = {}
"""By the address of the object."""


class Identity:
    """A key that compares by identity. Once its object is freed, it equals no other key."""

    __slots__ = ("_box", "address", "weak")

    def __init__(self, value: object) -> None:
        self.address = id(value)
        self._box: _Box | None = None
        if not type(value).__weakrefoffset__:
            known = boxes.get(self.address)
            self._box = (known and known()) or _Box((value, set()))
            boxes[self.address] = ref(self._box)
            value = self._box[1]
        self.weak = ref(value)
        """Dies when the object is freed. Until then, C++ uses `address`."""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Identity) and other.weak is self.weak

    def __hash__(self) -> int:
        return self.address

    @property
    def is_alive(self) -> bool:
        return self.weak() is not None

    @property
    def getter(self) -> Callable[[], Any]:
        """A built-in function that gives the object, for as long as that lives."""
        return self.weak if self._box is None else partial(getitem, self._box, 0)

    def get(self) -> Any:
        """The object, or `None` if it has been freed."""
        return self.weak() if self._box is None else next(iter(self._box), None)

    def watch(self, callback: Callable[[Any], object]) -> ref[Any]:
        """Until the result is dropped, call back before the object's address can be used again."""
        return ref(self.weak(), callback)
