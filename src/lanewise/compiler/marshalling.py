"""Marshalling of a host function's arguments and results, by their annotated types.

Each type's `numbers(result)` flattens a result into the numbers that are sent to the kernel. It
raises `TypeError` or `OverflowError` with a text that completes "the host function returned".
"""

from __future__ import annotations

import enum
import reprlib
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from lanewise.compiler.signature import ScalarType

_RANKS = {"b": 0, "i": 1, "u": 1, "f": 2, "c": 3}
_PYTHON_LETTERS = {bool: "b", int: "i", float: "f", complex: "c"}


def accepts(wanted: str, given: str) -> bool:
    """Whether one of NumPy's dtype kinds converts to another: an int to a float, and so on."""
    return given in _RANKS and _RANKS[given] <= _RANKS[wanted]


def _letter_of(value: object) -> str:
    if isinstance(value, np.generic):
        is_bfloat16 = value.dtype.kind == "V" and value.dtype.name == "bfloat16"
        return "f" if is_bfloat16 else value.dtype.kind
    return next((letter for kind, letter in _PYTHON_LETTERS.items() if isinstance(value, kind)), "")


def _wrong(result: object, wanted: MarshalledType) -> TypeError:
    given = f"{reprlib.repr(result)} of type {type(result).__name__}"
    return TypeError(f"{given}, in place of {wanted}")


class Nothing:
    def __str__(self) -> str:
        return "None"

    def numbers(self, result: Any) -> tuple[Any, ...]:
        if result is not None:
            raise _wrong(result, self)
        return ()


@dataclass
class Scalar:
    """A number. `kind` is the annotation, and `letter` is NumPy's dtype kind."""

    kind: Any
    type: ScalarType
    letter: str

    def __post_init__(self) -> None:
        limits = np.iinfo(self.type.dtype) if self.letter in "iu" else None
        self._range = range(limits.min, limits.max + 1) if limits else range(2)

    def __str__(self) -> str:
        return str(self.kind.__name__)

    def numbers(self, result: Any) -> tuple[Any, ...]:
        if type(result) is not self.kind and not accepts(self.letter, _letter_of(result)):
            raise _wrong(result, self)
        if self.letter == "f":
            return (float(self.kind(result)),)
        if self.letter == "c":
            number = complex(self.kind(result))
            return number.real, number.imag
        if (whole := int(result)) not in self._range:
            raise OverflowError(f"{reprlib.repr(whole)}, which doesn't fit {self.type.dtype}")
        return (whole,)


@dataclass
class Choice:
    """An enum, whose members are marshalled as indices into `members`."""

    kind: type[enum.Enum]
    members: tuple[Any, ...]

    def __str__(self) -> str:
        return self.kind.__name__

    def numbers(self, result: Any) -> tuple[Any, ...]:
        if not isinstance(result, self.kind):
            raise _wrong(result, self)
        return (self.members.index(result),)


@dataclass
class Compound:
    """A tuple or a named tuple."""

    kind: type
    names: tuple[str, ...] | None
    items: tuple[MarshalledType, ...]

    def __str__(self) -> str:
        return self.kind.__name__ if self.names else f"tuple[{', '.join(map(str, self.items))}]"

    def numbers(self, result: Any) -> tuple[Any, ...]:
        if not isinstance(result, tuple) or len(result) != len(self.items):
            raise _wrong(result, self)
        pairs = zip(self.items, result, strict=True)
        return tuple([number for item, value in pairs for number in item.numbers(value)])


MarshalledType: TypeAlias = Nothing | Scalar | Choice | Compound
