"""Notices a kernel that compiles at every launch, because an argument is a new object each time."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from enum import Enum
from typing import Any
from weakref import ref

from lanewise.compiler.constant_keys import identities
from lanewise.compiler.identity import Identity
from lanewise.compiler.signature import ArgumentType, ConstantType, Signature, flatten
from lanewise.runtime.base.process import warn

MANY = 16

_MAX_KINDS = 1024


class Recompiles:
    def __init__(self, kernel: str, names: Sequence[str]) -> None:
        self._kernel, self._names = kernel, names
        self._count = 0
        self._seen: dict[object, dict[int, ref[Any]]] | None = defaultdict(dict)
        """For each parameter and kind of object, a weak reference to each. `None` after warning."""

    def note(self, signature: Signature) -> None:
        """Warn, once, if a parameter has been compiled for `MANY` objects like its present one."""
        if (seen := self._seen) is None:
            return
        self._count += 1
        if len(seen) > _MAX_KINDS:
            seen.clear()
        for name, argument in zip(self._names, signature.arguments, strict=True):
            present = list(_by_identity(argument))
            for kind, weak in present:
                seen[name, kind][id(weak)] = weak
            kinds = [kind for kind, _ in present]
            # One argument may hold many such objects, and be compiled for just once.
            if any(len(seen[name, kind]) >= MANY * kinds.count(kind) for kind in set(kinds)):
                self._seen = None
                return warn(
                    f"{self._kernel} has been compiled {self._count} times, as its argument "
                    f"{name} keeps being a new object. Make that object once and reuse it, or pass "
                    "what varies as numbers, tuples or arrays."
                )


def _by_identity(argument: ArgumentType) -> Iterator[tuple[object, ref[Any]]]:
    """The constants that are compared by identity, each with a key that similar objects share."""
    for each in flatten([argument]):
        for value in identities(each.value) if isinstance(each, ConstantType) else ():
            if not isinstance(value, Enum):
                origin = getattr(value, "__code__", None) or getattr(value, "__name__", None)
                yield (type(value), origin), Identity(value).weak
