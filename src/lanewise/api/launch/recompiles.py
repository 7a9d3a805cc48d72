"""Notices a kernel that compiles at every launch, because an argument is a new object each time."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from enum import Enum

from lanewise.compiler.constant_keys import Identity, identities
from lanewise.compiler.signature import ArgumentType, ConstantType, Signature, flatten

MANY = 16


def churning_parameter(
    names: Sequence[str], latest: Signature, compiled: Collection[Signature]
) -> str | None:
    """A parameter that has been compiled for `MANY` objects like the one that it has now."""
    for position, name in enumerate(names):
        present = [kind for kind, _ in _by_identity(latest.arguments[position])]
        for kind in set(present):
            found = (pair for each in compiled for pair in _by_identity(each.arguments[position]))
            alike = {constant for other, constant in found if other == kind}
            # One argument may hold many such objects, and be compiled for just once.
            if len(alike) >= MANY * present.count(kind):
                return name
    return None


def _by_identity(argument: ArgumentType) -> Iterator[tuple[object, Identity]]:
    """The constants that are compared by identity, each with a key that similar objects share."""
    for each in flatten([argument]):
        for value in identities(each.value) if isinstance(each, ConstantType) else ():
            if not isinstance(value, Enum):
                origin = getattr(value, "__code__", None) or getattr(value, "__name__", None)
                yield (type(value), origin), Identity(value)
