"""`print`. The kernel sends its numbers, and the host makes the text."""

from __future__ import annotations

from lanewise.compiler.frontend.core import Context, SourceError, Value, builtin, messages
from lanewise.compiler.frontend.core.values import NONE, Static, is_none, is_text
from lanewise.compiler.frontend.scalars.constants import python_value
from lanewise.compiler.frontend.services import host_calls, hostcall
from lanewise.compiler.frontend.services.host_calls import register, words_of
from lanewise.compiler.frontend.services.primitives import run
from lanewise.compiler.hostcall_requests import PrintRequest, joined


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
    pieces = [piece for value in values for piece in (between, value.snapshot(cx))][1:]
    text = messages.applied(joined, *map(_shown, (*pieces, last)))
    stream = python_value(file, "print()'s file")
    if stream is not None and not hasattr(stream, "write"):
        problem = f"print()'s file is a {file.describe()}, which has no write"
        raise SourceError(AttributeError, problem)
    assert cx.b.location
    layout = host_calls.layout([value.type for value in text.values], "what is printed")
    flushes = bool(python_value(flush, "print()'s flush"))
    request = PrintRequest(cx.b.location, text.expression, layout, stream, flushes)
    run(cx, hostcall.print_line, register(cx, request), words_of(cx, text.values))


def _shown(value: Value) -> Value:
    if isinstance(value, Static) and type(value.object) is str:
        return value
    return messages.applied(str, value)


def _text(value: Value, name: str, default: str) -> Value:
    if is_none(value):
        return Static(default)
    if is_text(value):
        return value
    raise SourceError(TypeError, f"{name} must be None or a string, not {value.describe()}")
