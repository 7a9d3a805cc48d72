"""Which traces are being recorded, and the spans of the host's threads in them."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from lanewise import _native
from lanewise.errors import Error, error_of

if TYPE_CHECKING:
    from lanewise.runtime.trace.file import TraceFile

recording: tuple[TraceFile, ...] = ()
"""The traces that take new work."""

unfinished: tuple[TraceFile, ...] = ()
"""`recording`, and the traces that are waiting for their last work."""

_from_environment: TraceFile | None = None
"""The trace that `LANEWISE_TRACE` asks for."""
_environment_error: Error | None = None

_changing = _native.Lock()
_thread = threading.local()


def note(category: str, name: str, start: float, **details: Any) -> None:
    """Add a span that ends now to the calling thread's track."""
    end = time.monotonic()
    for file in recording:
        if not hasattr(_thread, "track"):
            from lanewise.runtime.trace.file import Track

            title = getattr(_thread, "title", None) or threading.current_thread().name
            _thread.track = Track(title)
        file.add(_thread.track, category, name, max(start, file.started), end, details)


@contextmanager
def span(category: str, name: str, **details: Any) -> Iterator[None]:
    """As `note`, for a block that takes long."""
    check_environment()
    start = time.monotonic()
    try:
        yield
    finally:
        note(category, name, start, **details)
        save()


def save() -> None:
    """Write out `LANEWISE_TRACE`'s events, as a pool's worker may be killed whenever it is idle."""
    if _from_environment:
        _from_environment.flush()


def check_environment() -> None:
    """As for the other variables, a bad value is raised at the first use and not by the import."""
    if _environment_error:
        raise _environment_error.with_traceback(None)


def name_thread(title: str) -> None:
    """Name the track of a thread that Python didn't start."""
    _thread.title = title


def start(path: str) -> TraceFile:
    from lanewise.runtime.trace.file import TraceFile  # which few programs need

    with _changing:
        if any(file.is_at(path) for file in unfinished):
            raise error_of(Error, ValueError, f"a trace is already being written to {path!r}")
        file = TraceFile(path)
        _set((*recording, file), (*unfinished, file))
        return file


def stop(file: TraceFile, is_finished: bool) -> None:
    """Take no new work into a trace. If it `is_finished`, forget it too."""
    with _changing:
        left = tuple(each for each in unfinished if each is not file or not is_finished)
        _set(tuple(each for each in recording if each is not file), left)


def after_fork() -> None:
    """The trace of a `with` block is the parent's alone."""
    for file in unfinished:
        if file is _from_environment:
            file.begin_process()
        else:
            stop(file, is_finished=True)
            file.abandon()


def _set(taking: tuple[TraceFile, ...], writing: tuple[TraceFile, ...]) -> None:
    global recording, unfinished
    recording, unfinished = taking, writing
    _native.set_tracing(bool(writing))  # with no trace, C++ hands nothing to Python


if _path := os.environ.get("LANEWISE_TRACE"):
    try:
        _from_environment = start(_path)
    except Error as _error:
        _error.args = (f"LANEWISE_TRACE is set, but {_error}",)
        _environment_error = _error
