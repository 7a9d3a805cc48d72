"""Lets an unpickled kernel treat an argument's class as its own copy of the same name.

Its arguments are pickled separately, so their classes aren't the objects in its globals.
`mode is Mode.FAST` would be false, and a method that cloudpickle has sent would have no source.
"""

from __future__ import annotations

import dataclasses
import enum
from collections import Counter
from typing import Any

from lanewise._contract import MAX_DEPTH
from lanewise.api.launch.arguments import Arguments
from lanewise.compiler.signature import ArgumentType, CompoundType, ConstantType


class PickledClasses:
    """The classes that one pickle has brought."""

    def __init__(self, classes: list[type]) -> None:
        # Two of one name, as from a factory, can't be told apart.
        counts = Counter(map(_name, classes))
        self._classes = {_name(kind): kind for kind in classes if counts[_name(kind)] == 1}

    def substitute(self, arguments: Arguments) -> None:
        """Put these classes in the types of a launch, whose adapters have seen the real ones."""
        arguments.types = tuple(self._type(each, arguments) for each in arguments.types)

    def _type(self, argument: ArgumentType, arguments: Arguments) -> ArgumentType:
        if isinstance(argument, CompoundType):
            items = tuple(self._type(item, arguments) for item in argument.items)
            return dataclasses.replace(argument, kind=self._class(argument.kind), items=items)
        if isinstance(argument, ConstantType):
            value = self._value(argument.value, MAX_DEPTH)
            if value is not argument.value and not isinstance(value, type | enum.Enum):
                arguments.cacheable = False  # C++ would miss a change of the original's fields
            return ConstantType(value)
        return argument

    def _class(self, kind: type) -> type:
        own = self._classes.get(_name(kind), kind)
        return own if _layout(own) == _layout(kind) else kind

    def _value(self, value: Any, depth: int) -> Any:
        """A constant as it would be had it come in the pickle. `depth` ends a cycle."""
        if isinstance(value, type):
            return self._class(value)
        kind: Any = type(value)
        own: Any = self._class(kind)
        if isinstance(value, enum.Enum):
            return own(value.value)
        if not depth or (old := _items(value)) is None:
            return value
        new = [self._value(item, depth - 1) for item in old]
        if own is kind and all(a is b for a, b in zip(old, new, strict=True)):
            return value
        if isinstance(value, frozenset):
            return frozenset(new)
        if isinstance(value, tuple):
            made, fields = tuple.__new__(own, new), {}
        else:
            made, fields = object.__new__(own), dict(zip(_layout(kind), new, strict=True))
        for name, item in (getattr(value, "__dict__", {}) | fields).items():
            object.__setattr__(made, name, item)  # as the class may be frozen
        return made


def _name(kind: type) -> tuple[str, str]:
    """A child of multiprocessing's has another name for the script."""
    return kind.__module__.replace("__mp_main__", "__main__"), kind.__qualname__


def _layout(kind: Any) -> Any:
    """What two classes of one name must share to count as the same."""
    if issubclass(kind, enum.Enum):
        return {name: repr(member.value) for name, member in kind.__members__.items()}
    if dataclasses.is_dataclass(kind):
        return [field.name for field in dataclasses.fields(kind)]
    return getattr(kind, "_fields", None)


def _items(value: Any) -> list[Any] | None:
    """The items of a tuple, a frozenset, a named tuple or a dataclass."""
    if type(value) in (tuple, frozenset) or (
        isinstance(value, tuple) and hasattr(value, "_fields")
    ):
        return list(value)
    if dataclasses.is_dataclass(value):
        return [getattr(value, field.name, None) for field in dataclasses.fields(value)]
    return None
