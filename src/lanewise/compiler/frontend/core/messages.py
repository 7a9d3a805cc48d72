"""Builds `HostObject`s, which the host makes from the numbers that a work-item sends."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from lanewise.compiler import ir
from lanewise.compiler.failures import Apply, Word
from lanewise.compiler.frontend.core.protocol import Value
from lanewise.compiler.frontend.core.values import HostObject


def applied(function: Callable[..., object], *arguments: Value) -> HostObject:
    """What `function(*arguments)` gives on the host."""
    texts = [argument.to_host() for argument in arguments]
    values = tuple(value for text in texts for value in text.values)
    return HostObject(Apply(function, tuple(text.expression for text in texts)), values)


def error(kind: type[Exception], template: str, *arguments: Value) -> HostObject:
    """An exception whose message is `template.format(*arguments)`."""
    return applied(kind, applied(template.format, *arguments))


def word(part: ir.Value) -> Word:
    type = ir.F32 if part.type in ir.HALVES else part.type  # as a check sends it
    return Word(np.dtype(f"{type.kind}{type.size}"))
