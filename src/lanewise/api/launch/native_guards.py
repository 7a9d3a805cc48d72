"""Hands guards to C++, which tests them before each launch that it repeats."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import get_args

from lanewise import _native
from lanewise.compiler import guards
from lanewise.compiler.constant_keys import has_value_attributes, objects_in, slot_names
from lanewise.compiler.signature import ArgumentType, CompoundType, ConstantType

_TESTS = get_args(guards.Guard)


def install(native: _native.Guards, owned: Iterable[guards.Guard]) -> None:
    """C++ only borrows them."""
    for guard in owned:
        native.add_guard(_TESTS.index(type(guard)), guard, guards.MISSING)


class ConstantGuards(_native.Guards):
    """That a launch's frozen dataclasses still have the attributes by which it found its plan.

    C++ knows a constant by its identity, and the plan's own guards may be on an equal object.
    """

    def __init__(self, owned: list[guards.Guard]) -> None:
        super().__init__()
        self._owned = owned
        install(self, owned)


def constant_guards(arguments: Iterable[ArgumentType]) -> ConstantGuards | None:
    owned: list[guards.Guard] = []
    for each in filter(has_value_attributes, objects_in(*_constants(arguments))):
        if hasattr(each, "__dict__"):
            owned.append(guards.Entries.of(vars(each)))
        for name in slot_names(type(each)):
            owned.append(guards.Attribute(each, name, getattr(each, name, guards.MISSING)))
    return ConstantGuards(owned) if owned else None


def _constants(arguments: Iterable[ArgumentType]) -> Iterator[object]:
    for argument in arguments:
        if isinstance(argument, CompoundType):
            yield from _constants(argument.items)
        elif isinstance(argument, ConstantType):
            yield argument.value
