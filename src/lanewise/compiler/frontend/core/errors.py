"""The exceptions that end the translation of a piece of source."""

from __future__ import annotations


class SourceError(Exception):
    """The source can't be compiled. It becomes a `CompileError` that shows the current line."""

    def __init__(self, builtin: type[Exception], message: str, fix: str = "") -> None:
        self.builtin = builtin
        self.message = message
        self.fix = fix


class Unreachable(Exception):
    """The code after what was just built is unreachable."""


def unsupported(what: str, fix: str = "") -> SourceError:
    return SourceError(NotImplementedError, f"a kernel can't use {what}", fix)
