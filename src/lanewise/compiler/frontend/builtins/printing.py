"""`print`. The kernel sends its numbers, and the host makes the text."""

from __future__ import annotations

from lanewise.compiler.frontend import mailing, messages
from lanewise.compiler.frontend.constants import python_value
from lanewise.compiler.frontend.context import Context
from lanewise.compiler.frontend.prelude import mail
from lanewise.compiler.frontend.refusals import Refusal
from lanewise.compiler.frontend.registry import builtin
from lanewise.compiler.frontend.service_primitives import run
from lanewise.compiler.frontend.showing import contents
from lanewise.compiler.frontend.values import NONE, Static, Value, is_none, is_text
from lanewise.compiler.requests import Line, joined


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
    pieces = [piece for value in values for piece in (between, contents(cx, value))][1:]
    text = messages.applied(joined, *map(_shown, (*pieces, last)))
    stream = python_value(file, "print()'s file")
    if stream is not None and not hasattr(stream, "write"):
        raise Refusal(AttributeError, f"print()'s file is a {file.describe()}, which has no write")
    assert cx.b.location
    layout = mailing.layout([value.type for value in text.values], "what is printed")
    flushes = bool(python_value(flush, "print()'s flush"))
    request = mailing.register(cx, Line(cx.b.location, text.recipe, layout, stream, flushes))
    run(cx, mail.print_line, request, mailing.words_of(cx, text.values))


def _shown(value: Value) -> Value:
    if isinstance(value, Static) and type(value.object) is str:
        return value
    return messages.applied(str, value)


def _text(value: Value, name: str, default: str) -> Value:
    if is_none(value):
        return Static(default)
    if is_text(value):
        return value
    raise Refusal(TypeError, f"{name} must be None or a string, not {value.describe()}")
