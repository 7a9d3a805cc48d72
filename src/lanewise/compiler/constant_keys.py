"""Cache keys for compile-time constants: constants with equal keys may share compiled code.

A constant's own `==` is too loose: 1 equals 1.0, and a class may ignore any of its fields. So
immutable values are compared by type and by every part, and all other objects by identity. Guards
check the attributes that a kernel reads from those.
"""

from __future__ import annotations

import enum
from collections.abc import Iterator
from types import (
    BuiltinFunctionType,
    GenericAlias,
    MemberDescriptorType,
    MethodType,
    MethodWrapperType,
    NoneType,
    UnionType,
)

import numpy as np

from lanewise.compiler.identity import Identity

_EQUALITY_IS_EXACT = {
    *(NoneType, bool, int, str, bytes),
    *(BuiltinFunctionType, MethodWrapperType, GenericAlias, UnionType),
}
_NUMBERS = {bool, int, float, complex, *(np.dtype(code).type for code in "?bhilqBHILQefdFD")}


def is_number(value: object) -> bool:
    """Whether it is a number of Python's or NumPy's that kernels take, and of no subclass."""
    kind = type(value)
    return kind in _NUMBERS or (kind.__name__ == "bfloat16" and isinstance(value, np.generic))


def constant_key(value: object, outer: tuple[int, ...] = ()) -> object:
    """Equal only for constants that no kernel can tell apart. `outer` detects cycles."""
    if (key := _scalar_key(value)) is not None:
        return key
    if id(value) in outer or (parts := _parts(value)) is None:
        return Identity(value)
    outer = *outer, id(value)
    keys = [constant_key(part, outer) for part in parts]
    return type(value), len(keys), frozenset(keys) if type(value) is frozenset else tuple(keys)


def objects_in(*values: object) -> Iterator[object]:
    """The constants and, recursively, their parts: each once, and no scalars."""
    pending, seen = list(values), {}
    while pending:
        value = pending.pop()
        if _scalar_key(value) is None and id(value) not in seen:
            seen[id(value)] = value
            yield value
            pending += _parts(value) or ()


def identities(value: object) -> Iterator[object]:
    """The parts of a constant that are compared by identity."""
    return (each for each in objects_in(value) if _parts(each) is None)


def has_value_attributes(value: object) -> bool:
    """Whether the value's attributes are part of its key, as a frozen dataclass's are."""
    kind = type(value)
    if isinstance(value, tuple):
        return kind is not tuple and not isinstance(value, enum.Enum)
    # A plain subclass of a frozen dataclass lets new attributes be set.
    options = vars(kind).get("__dataclass_params__")
    return options is not None and options.frozen and options.eq


def slot_names(kind: type) -> list[str]:
    members = (member for base in kind.__mro__ for member in vars(base).values())
    return [member.__name__ for member in members if isinstance(member, MemberDescriptorType)]


def _scalar_key(value: object) -> object:
    kind = type(value)
    if kind in _EQUALITY_IS_EXACT:
        return kind, value
    if isinstance(value, enum.Enum | np.void):  # a record is a view of memory that may change
        return None
    if isinstance(value, int):
        return kind, int(value)
    if isinstance(value, float | complex | np.generic):
        bits = np.array(value)
        return kind, bits.dtype, bits.tobytes()
    if isinstance(value, np.dtype) and value.metadata is None:
        return kind, value, value.type, value.alignment
    return None


def _parts(value: object) -> tuple[object, ...] | None:
    if isinstance(value, range | slice):
        return value.start, value.stop, value.step
    if isinstance(value, MethodType):
        return value.__func__, value.__self__
    if type(value) is tuple or type(value) is frozenset:
        return tuple(value)
    if not has_value_attributes(value):
        return None
    slots = (name for name in slot_names(type(value)) if hasattr(value, name))
    attributes = {name: getattr(value, name) for name in slots} | getattr(value, "__dict__", {})
    names = tuple(sorted(attributes))
    items = tuple.__iter__(value) if isinstance(value, tuple) else ()
    return names, *map(attributes.__getitem__, names), *items
