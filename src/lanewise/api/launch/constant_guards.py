"""Guards on the attributes of a launch's constant arguments."""

from __future__ import annotations

from collections.abc import Iterable

from lanewise import _native
from lanewise.compiler import guards
from lanewise.compiler.constant_keys import has_value_attributes, objects_in, slot_names
from lanewise.compiler.signature import ArgumentType, ConstantType, flatten


class ConstantGuards(_native.Guards):
    """Checks that a launch's frozen dataclasses still have the attributes that selected its plan.

    The C++ cache has a constant by its identity, and the plan's guards may be on an equal copy.
    """

    def __init__(self, owned: list[guards.Guard]) -> None:
        self._owned = owned  # C++ only borrows them
        super().__init__(owned, guards.MISSING)


def constant_guards(arguments: Iterable[ArgumentType]) -> ConstantGuards | None:
    owned: list[guards.Guard] = []
    constants = (each.value for each in flatten(arguments) if isinstance(each, ConstantType))
    for each in filter(has_value_attributes, objects_in(*constants)):
        if hasattr(each, "__dict__"):
            owned.append(guards.Entries(vars(each)))
        for name in slot_names(type(each)):
            owned.append(guards.Attribute(each, name, getattr(each, name, guards.MISSING)))
    return ConstantGuards(owned) if owned else None
