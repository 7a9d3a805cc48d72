"""`trace`: which timelines are being recorded, and the spans of the host's threads in them.

While there is none, C++ hands nothing to Python. `tracks` has the streams' part.
"""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from lanewise import _native
from lanewise._locks import RLock
from lanewise.errors import Error, error_of
from lanewise.runtime.base import process, scope

if TYPE_CHECKING:
    from lanewise.runtime.trace.file import Row, TraceFile

recording: tuple[TraceFile, ...] = ()
"""Those that take new work."""

unfinished: tuple[TraceFile, ...] = ()
"""The same, and those that are waiting for their last work."""

_lasting: TraceFile | None = None
"""That of `LANEWISE_TRACE`."""

_bad_variable: Error | None = None
"""Why that one couldn't begin."""

_changing = RLock()
_thread = threading.local()


@contextmanager
def trace(path: str | os.PathLike[str]) -> Iterator[None]:
    """Write a timeline of what all threads compile, queue and wait for meanwhile.

    Perfetto opens the file. The block waits for that work as it ends, but raises no failure of it.
    """
    if not isinstance(path, str | bytes | os.PathLike):
        raise error_of(Error, TypeError, f"trace takes the path of a file, not {path!r}")
    scope.forbid("lw.trace(), which waits,")
    file, is_patient = None, True
    try:
        try:
            with _changing:
                file = _open(os.fsdecode(path))
                _start(file)
            yield
        except (KeyboardInterrupt, GeneratorExit):  # the collector raises the latter, anywhere
            is_patient = False
            raise
        finally:
            if file:  # a generator's block may end inside a capture, where nothing may wait
                _end(file, is_patient and scope.get().interceptor is None)
    finally:
        if file:  # in case Ctrl-C has cut that short
            _end(file, is_patient=False)
    if file.error:
        raise file.error


def note(category: str, name: str, start: float, **details: Any) -> None:
    """A span that ends now, on the calling thread's track."""
    end = time.monotonic()
    for file in recording:
        file.add(_own_row(), category, name, max(start, file.started), end, details)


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
    if _lasting:
        _lasting.flush()


def check_environment() -> None:
    """As for the other variables, a bad value is raised at the first use and not by the import."""
    if _bad_variable:
        raise _bad_variable.with_traceback(None)


def _own_row() -> Row:
    from lanewise.runtime.trace.file import Row

    if (row := getattr(_thread, "row", None)) is None:
        row = _thread.row = Row(getattr(_thread, "title", None) or threading.current_thread().name)
    return row


def name_thread(title: str) -> None:
    """For one that Python didn't start."""
    _thread.title = title


def _open(path: str) -> TraceFile:
    from lanewise.runtime.trace.file import TraceFile  # which few programs need

    if any(file.is_at(path) for file in unfinished):
        raise error_of(Error, ValueError, f"a trace is already being written to {path!r}")
    return TraceFile(path)


def _start(file: TraceFile) -> None:
    _set((*recording, file), (*unfinished, file))


def _end(file: TraceFile, is_patient: bool) -> None:
    """It may be called again, at whatever step it has stopped."""
    if file.is_closed:
        return
    with _changing:
        _set(_without(file, recording), unfinished)
    tracks = [track for stream in list(process.streams) if (track := stream._track)]
    if is_patient:
        for track in tracks:
            track.await_work(file)
    for track in tracks:
        track.conclude(file)
    with _changing:
        _set(recording, _without(file, unfinished))
    file.close()


def _without(file: TraceFile, files: tuple[TraceFile, ...]) -> tuple[TraceFile, ...]:
    return tuple(each for each in files if each is not file)


def _set(taking: tuple[TraceFile, ...], writing: tuple[TraceFile, ...]) -> None:
    global recording, unfinished
    recording, unfinished = taking, writing
    _native.set_tracing(bool(writing))


def _at_exit() -> None:
    for file in unfinished:
        _end(file, is_patient=False)
        if file.error:
            process.report("a trace is incomplete", file.error)


def _in_child() -> None:
    """A `with` block's trace is the parent's alone."""
    global _changing
    _changing = RLock()
    for stream in process.streams:
        stream._track = None
    for file in unfinished:
        if file is _lasting:
            file.introduce_process()
        else:
            file.let_go()
    kept = tuple(file for file in unfinished if file is _lasting)
    _set(kept, kept)


if _path := os.environ.get("LANEWISE_TRACE"):
    try:
        _start(_lasting := _open(_path))
    except Error as _error:
        _error.args = (f"LANEWISE_TRACE is set, but {_error}",)
        _bad_variable = _error

os.register_at_fork(after_in_child=_in_child)
process.last_steps.append(_at_exit)
