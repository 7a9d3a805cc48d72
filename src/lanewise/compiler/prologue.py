"""Globals that keep changing, and the calls by which the host makes kernel parameters of them.

A number that a kernel reads from outside is a constant until it has had a few values. Then it
becomes a *varying* number. What the front end would have folded, such as `0.5 * DT`, the host
computes before each launch, and the kernel gets the results as parameters. A global array that
isn't compiled in as a table is read before each launch too, and passed as an argument is.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from lanewise.compiler.constant_keys import constant_key
from lanewise.compiler.identity import Identity

CONSTANT_VALUES = 2
"""A number is compiled as a constant for this many values."""

_MAX_PLACES = 4096


class History:
    """The values that the compiles for one signature have found in each place."""

    def __init__(self) -> None:
        self._values: dict[Hashable, set[object]] = {}
        self.has_changes = False

    def keeps_changing(self, owner: object, key: object, number: object) -> bool:
        if len(self._values) > _MAX_PLACES:
            changed = [item for item in self._values.items() if len(item[1]) > 1]
            self._values = dict(changed[-_MAX_PLACES // 2 :])
        values = self._values.setdefault((Identity(owner), constant_key(key)), set())
        if len(values) <= CONSTANT_VALUES:
            values.add(constant_key(number))
        self.has_changes |= len(values) > CONSTANT_VALUES
        return len(values) > CONSTANT_VALUES


class Step(NamedTuple):
    """A call. The code is out of date if that raises, or doesn't give what is expected."""

    function: Callable[..., object]
    operands: tuple[int, ...]
    """Slots, which number the prologue's constants and then its steps."""
    type: type
    pinned: object
    """The number or the array that it must give, or `None` for any."""


class GlobalArray(NamedTuple):
    """What errors call an array among the outputs, and the type that it must have."""

    name: str
    dtype: np.dtype[Any]
    ndim: int
    unit_axis: int
    """-1 if there is none."""
    aligned: bool


class Layout(NamedTuple):
    shape: tuple[int, ...]
    strides: tuple[int, ...]


class Prologue(NamedTuple):
    """`native/launch/prologue.h` runs it, and finds the fields by name."""

    constants: tuple[object, ...] = ()
    steps: tuple[Step, ...] = ()
    outputs: tuple[int, ...] = ()
    """The slots that the kernel gets after the arguments' leaves: the arrays, then scalars."""
    first_leaf: int = 0
    values: tuple[object, ...] = ()
    """Those of the outputs when the kernel was compiled. An array has only its `Layout` here."""
    arrays: tuple[GlobalArray, ...] = ()

    def pinned_to(self, values: Sequence[object]) -> Prologue:
        """One that is out of date as soon as an output differs from these."""
        steps = list(self.steps)
        for slot, value in zip(self.outputs, values, strict=True):
            number = slot - len(self.constants)
            steps[number] = steps[number]._replace(pinned=value)
        return self._replace(steps=tuple(steps), values=tuple(values))
