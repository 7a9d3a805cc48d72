"""Locations in the user's source, and how errors show them."""

from __future__ import annotations

import ast
from typing import NamedTuple

from lanewise import _ipython
from lanewise.compiler.source.trees import line_of
from lanewise.errors import CompileError, error_of

_SHOWN_CALLS = 12


class Location(NamedTuple):
    """A span of source, and the chain of calls that led there. Columns count UTF-8 bytes."""

    filename: str
    function: str
    line: int
    column: int
    end_line: int
    end_column: int
    caller: Location | None = None

    def chain(self) -> list[Location]:
        """The call stack, from the kernel to this location."""
        chain = [self]
        while chain[-1].caller is not None:
            chain.append(chain[-1].caller)
        return chain[::-1]

    def show(self) -> str:
        """The chain as Python prints a traceback."""
        shown = [location._show_line() for location in self.chain()]
        if (hidden := len(shown) - _SHOWN_CALLS) > 0:
            shown[1 : 1 + hidden] = [f"  ... {hidden} more calls ..."]
        return "\n".join(shown)

    def _show_line(self) -> str:
        file = _ipython.cell_name(self.filename) or f'File "{self.filename}"'
        heading = f"  {file}, line {self.line}, in {self.function}"
        source = line_of(self.filename, self.line).rstrip()
        if not source:
            return heading
        indent = len(source) - len(source.lstrip())
        stop = self.end_column if self.end_line == self.line else None
        first, last = (
            len(source.encode()[:column].decode(errors="ignore")) for column in (self.column, stop)
        )
        marks = " " * (first - indent) + "^" * max(last - first, 1)
        return f"{heading}\n    {source[indent:]}\n    {marks}"


def locate(
    node: ast.stmt | ast.expr | ast.pattern, filename: str, function: str, caller: Location | None
) -> Location:
    end = node.end_lineno or 0, node.end_col_offset or 0
    return Location(filename, function, node.lineno, node.col_offset, *end, caller)


def compile_error(
    builtin: type[Exception], message: str, location: Location | None = None, fix: str = ""
) -> CompileError:
    """What was wrong, then where, then what to do."""
    lines = [message, location.show() if location else "", fix]
    return error_of(CompileError, builtin, "\n".join(filter(None, lines)))
