"""`print`. The kernel sends its numbers, and the host makes the text."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np

from lanewise.compiler import ir, limits
from lanewise.compiler.frontend import iteration, mail_prelude, mailing, memory, messages
from lanewise.compiler.frontend.constants import python_value
from lanewise.compiler.frontend.context import Context
from lanewise.compiler.frontend.promotion import DType
from lanewise.compiler.frontend.refusals import Refusal
from lanewise.compiler.frontend.registry import builtin
from lanewise.compiler.frontend.service_primitives import run
from lanewise.compiler.frontend.values import (
    NONE,
    Array,
    Static,
    Text,
    Tuple,
    Value,
    is_none,
)
from lanewise.compiler.requests import Line


@builtin(print)
def _print(
    cx: Context,
    *values: Value,
    sep: Value = NONE,
    end: Value = NONE,
    file: Value = NONE,
    flush: Value = NONE,
) -> None:
    between, last = _text(sep, "sep", " "), _text(end, "end", "\n")
    pieces = [piece for value in values for piece in (between, _contents(cx, value))][1:]
    text = messages.applied(("{!s}" * (len(pieces) + 1)).format, *pieces, last)
    stream = python_value(file, "print()'s file")
    if stream is not None and not hasattr(stream, "write"):
        raise Refusal(AttributeError, f"print()'s file is a {file.describe()}, which has no write")
    assert cx.b.location
    layout = mailing.layout([value.type for value in text.values], "what is printed")
    flushes = bool(python_value(flush, "print()'s flush"))
    request = mailing.register(cx, Line(cx.b.location, text.recipe, layout, stream, flushes))
    run(cx, mail_prelude.print_line, request, mailing.words_of(cx, text.values))


def _text(value: Value, name: str, default: str) -> Value:
    if is_none(value):
        return Static(default)
    if isinstance(value, Text) or (isinstance(value, Static) and isinstance(value.object, str)):
        return value
    raise Refusal(TypeError, f"{name} must be None or a string, not {value.describe()}")


def _contents(cx: Context, value: Value) -> Value:
    """The value, with each array in it as the elements that it has now."""
    if isinstance(value, Tuple):
        return replace(value, items=tuple(_contents(cx, item) for item in value.items))
    if not isinstance(value, Array):
        return value
    shape = tuple(size.value for size in value.shape if isinstance(size, ir.Const))
    if len(shape) < len(value.shape) or np.prod(shape) > limits.MESSAGE_VALUES:
        raise Refusal(
            TypeError,
            f"print() shows an array only if its shape is a small constant, unlike that of this "
            f"{value.describe()}",
            "Print its elements or its shape.",
        )
    return messages.applied(partial(_array, value.dtype, shape), _elements(cx, value))


def _elements(cx: Context, value: Value) -> Value:
    if not isinstance(value, Array):
        return value
    if not value.shape and not value.is_record:
        return memory.load(cx, value)
    items = tuple(_elements(cx, item) for item in iteration.listed(cx, value))
    return Tuple(items, list if value.shape else tuple)


def _array(dtype: DType, shape: tuple[int, ...], elements: object) -> object:
    array = np.array(elements, dtype).reshape(shape)
    return array[()] if dtype.names and not shape else array
