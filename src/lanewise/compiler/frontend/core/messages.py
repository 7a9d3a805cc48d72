"""Describes objects so that the host can make them from the numbers that a work-item sends."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np

from lanewise.compiler import ir
from lanewise.compiler.failures import Apply, Fixed, Word
from lanewise.compiler.frontend.core import dtypes
from lanewise.compiler.frontend.core.errors import SourceError
from lanewise.compiler.frontend.core.numbers import Number, integer
from lanewise.compiler.frontend.core.values import (
    EnumMember,
    HostObject,
    Range,
    Static,
    StringChoice,
    Tuple,
    Value,
)
from lanewise.compiler.hostcall_requests import make_one_of


def applied(function: Callable[..., object], *arguments: Value) -> HostObject:
    """What `function(*arguments)` gives on the host."""
    texts = list(map(reported, arguments))
    return HostObject(
        Apply(function, tuple(text.expression for text in texts)),
        tuple(value for text in texts for value in text.values),
    )


def error(kind: type[Exception], template: str, *arguments: Value) -> HostObject:
    """An exception of ours, with the arguments in place of the template's braces."""
    return applied(kind, applied(template.format, *arguments))


def picked(options: dict[Hashable, HostObject], values: tuple[ir.Value, ...]) -> StringChoice:
    texts = options.values()
    starts = accumulate((len(text.values) for text in texts), initial=0)
    make = partial(make_one_of, [(t.expression, at) for t, at in zip(texts, starts, strict=False)])
    return StringChoice(Apply(make, tuple(map(_word, values))), values, options=options)


def _word(part: ir.Value) -> Word:
    type = ir.F32 if part.type in ir.HALVES else part.type  # as a check sends it
    return Word(np.dtype(f"{type.kind}{type.size}"))


def _wide_int(low: np.int64, is_negative: np.bool_) -> int:
    return int(low) if is_negative else int(low) % 2**64


def reported(value: Value) -> HostObject:
    match value:
        case HostObject():
            return value
        case Static():
            return HostObject(Fixed(value.object))
        case EnumMember():
            return applied(value.members.__getitem__, integer(value.index))
        case Tuple():
            return applied(partial(assemble, value.kind, value.names), *value.items)
        case Number():
            kind = dtypes.PYTHON_TYPES[value.type] if value.type.weak else value.dtype.type
            if value.known is not None:
                return HostObject(Fixed(kind(value.known)))
            words = list(map(_word, value.parts))
            if value.type == dtypes.WIDE:
                return HostObject(Apply(_wide_int, tuple(words)), value.parts)
            expression = Apply(complex, tuple(words)) if len(words) == 2 else words[0]
            is_made = len(words) == 1 and words[0].dtype.type is kind
            return HostObject(expression if is_made else Apply(kind, (expression,)), value.parts)
        case Range():
            return applied(range, *map(integer, (value.start, value.stop, value.step)))
    raise SourceError(
        TypeError, f"a message can't show a {value.describe()}", "Show its elements or its shape."
    )


def assemble(kind: Any, names: tuple[str, ...] | None, *items: object) -> object:
    """The Python object that a `Tuple` stands for."""
    if issubclass(kind, tuple):
        return tuple.__new__(kind, items)
    if names is None or kind is np.void:
        return list(items) if kind is list else items
    made = object.__new__(kind)
    for name, item in zip(names, items, strict=True):
        object.__setattr__(made, name, item)
    return made
