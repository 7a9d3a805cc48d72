"""Frames for tracebacks, which show a place in the source and keep no variables alive."""

from __future__ import annotations

import ast
from types import FrameType, TracebackType

Span = tuple[int, int, int, int]
"""The first line and its column, and then the last and its column."""


def entry_at(filename: str, name: str, span: Span, inner: TracebackType | None) -> TracebackType:
    """A traceback's entry for a place in a function. Its frame is a paused generator's."""
    tree = ast.parse("lambda: (yield)", mode="eval")
    assert isinstance(tree.body, ast.Lambda)
    fields = dict(zip(("lineno", "col_offset", "end_lineno", "end_col_offset"), span, strict=True))
    for node in ast.walk(tree.body.body):  # the code itself starts at line 1, as IPython expects
        vars(node).update(fields)
    function = eval(compile(tree, filename, "eval"), {})
    function.__code__ = function.__code__.replace(co_name=name, co_qualname=name)
    next(generator := function())
    frame: FrameType = generator.gi_frame
    # Python 3.12 links a closed generator's frame to whatever was running, with all its callers.
    # This is the one field through which the collector sees that the frame holds the generator.
    frame.f_trace = lambda *_, held=generator: None
    return TracebackType(inner, frame, frame.f_lasti, span[0])


def without_variables(traceback: TracebackType | None) -> TracebackType | None:
    """A traceback through the same places, that holds none of the real frames."""
    entries, copy = [], None
    while traceback:
        entries.append(traceback)
        traceback = traceback.tb_next
    for entry in reversed(entries):
        frame, line = entry.tb_frame, entry.tb_lineno or 1
        if frame.f_back is None and not frame.f_locals:
            copy = TracebackType(copy, frame, entry.tb_lasti, line)
            continue
        code = frame.f_code
        first, last, column, end = list(code.co_positions())[max(entry.tb_lasti, 0) // 2]
        span = (line, column or 0, last or line, end or 0) if first == line else (line, 0, line, 0)
        copy = entry_at(code.co_filename, code.co_name, span, copy)
    return copy
