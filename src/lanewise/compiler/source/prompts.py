"""What was typed at Python's own prompt, or given to `python -c`. No file has that text."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Iterator
from contextlib import suppress
from types import FunctionType

COMMAND, PROMPT = "<string>", "<stdin>"
"""File names that many texts share, including those given to `exec`."""

_HISTORY_LINES = 2000
_CONTINUING = " ", "\t", "#", ")", "]", "}", "else", "elif", "except", "finally"


def texts(function: FunctionType) -> Iterator[str]:
    """The texts that may define the function, the likeliest first."""
    filename = function.__code__.co_filename
    if filename.startswith(("<stdin", "<python-input", COMMAND)):
        with suppress(OSError):  # Python keeps them from 3.13 on
            yield "".join(inspect.findsource(function)[0])
    if filename == COMMAND and sys.argv[:1] == ["-c"]:
        yield from sys.orig_argv[-len(sys.argv) :][:1]
    if filename == PROMPT:
        yield from _statements(_history())


def _history() -> list[str]:
    """The prompt's history. If the prompt uses readline, it has imported it already."""
    if (readline := sys.modules.get("readline")) is None:
        return []
    last = readline.get_current_history_length()
    numbers = range(max(last - _HISTORY_LINES, 0) + 1, last + 1)
    return [readline.get_history_item(number) or "" for number in numbers]


def _statements(lines: list[str]) -> Iterator[str]:
    """The history's top-level statements, the latest first. Line numbers restart in each."""
    end = len(lines)
    for start in reversed(range(end)):
        is_decorated = start > 0 and lines[start - 1].startswith("@")
        if not is_decorated and not lines[start].startswith(_CONTINUING):
            yield "\n".join(lines[start:end]) + "\n"
            end = start
