"""The two ways in which translating a piece of source stops short."""

from __future__ import annotations


class SourceError(Exception):
    """The source can't be compiled. It becomes a `CompileError` that shows the current line."""

    def __init__(self, builtin: type[Exception], message: str, fix: str = "") -> None:
        self.builtin = builtin
        self.message = message
        self.fix = fix


class Unreachable(Exception):
    """No work-item gets past the code that was just built."""


def unsupported(what: str, fix: str = "") -> SourceError:
    return SourceError(NotImplementedError, f"a kernel can't use {what}", fix)
