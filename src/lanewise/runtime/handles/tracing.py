"""`trace`: a timeline of a block's work, for Perfetto."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from lanewise._native import critical_section
from lanewise.errors import Error, error_of
from lanewise.runtime.base import scope
from lanewise.runtime.streams import registry
from lanewise.runtime.trace import recording

if TYPE_CHECKING:
    from lanewise.runtime.trace.file import TraceFile


@contextmanager
def trace(path: str | os.PathLike[str]) -> Iterator[None]:
    """Write a timeline of what all threads compile, queue and wait for meanwhile.

    Perfetto opens the file. The block waits for that work as it ends, but raises no failure of it.
    """
    if not isinstance(path, str | bytes | os.PathLike):
        raise error_of(Error, TypeError, f"trace takes the path of a file, not {path!r}")
    scope.forbid("lw.trace(), which waits,")
    file, may_wait = None, True
    try:
        with critical_section:
            file = recording.start(os.fsdecode(path))
        yield
    except (KeyboardInterrupt, GeneratorExit):  # the collector raises the latter, anywhere
        may_wait = False
        raise
    finally:
        with critical_section:
            if file:  # a generator's block may end inside a capture, where nothing may wait
                end(file, may_wait and scope.get().interceptor is None)
    if file.error:
        raise file.error


def end(file: TraceFile, may_wait: bool) -> None:
    if file.is_closed:
        return
    recording.stop(file, is_finished=False)
    tracers = [stream.tracer for stream in registry.streams() if stream.tracer]
    try:
        for tracer in tracers if may_wait else ():
            if not tracer.wait_for_spans(file):
                registry.run_pending_releases(may_wait=True)
    finally:
        for tracer in tracers:
            tracer.write_unfinished(file)
        recording.stop(file, is_finished=True)
        file.close()
