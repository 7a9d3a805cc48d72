"""Holds a stream's later commands on the host, behind a step: a function that a thread calls.

They wait in the stream's backlog, in C++, which is the one way aside. It also takes the commands
behind a wait for an event that another stream holds, and all those of a scheduled stream. Nobody
may wait for a held stream while holding its lock.
"""

from __future__ import annotations

import contextvars
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING

from lanewise.runtime.base.threads import OwnThread

if TYPE_CHECKING:
    from lanewise.runtime.streams.events import SyncPoint
    from lanewise.runtime.streams.timeline import StreamImpl
    from lanewise.runtime.streams.tracer import Entry


def hold(
    stream: StreamImpl,
    step: Callable[[SyncPoint], object],
    after: SyncPoint | None = None,
    entry: Entry | None = None,
) -> None:
    """Keep later commands from the driver until `step`, given the point before it, returns.

    The step doesn't start until the driver has `after`. Where nothing can be held, it runs here.
    """
    step = entry.timing(step) if entry else step

    def add_step() -> SyncPoint | None:
        point = stream.record()
        if entry:
            entry.place_behind(point.number)
        if not set_aside(stream):
            return point
        stream._backlog.add_step(lambda: step(point), after.ticket if after else None)
        return None

    if point := stream._locked(add_step):
        contextvars.Context().run(step, point)


def set_aside(stream: StreamImpl) -> bool:
    """Have a thread serve the backlog, if that can be done. The caller holds the stream's lock."""
    if stream.borrowed:  # its owner would overtake what we held
        return False
    if not stream._backlog.serving:
        stream._server = OwnThread(_serve, stream)
        try:
            stream._server.start()
        except RuntimeError:  # as when Python is shutting down
            return False
        stream._backlog.set_serving(True)  # last, so that Ctrl-C can't leave it with no thread
    return True


def _serve(stream: StreamImpl) -> None:
    """Run the steps, and pass the commands between them on, until the backlog is empty."""

    def stop_if_empty() -> bool:
        has_stopped = stream._backlog.set_serving(False)
        if not stream._aside and stream.submitted - stream.finished > stream._queue.depth:
            stream._limit = stream.submitted  # the driver may have no more room
        return has_stopped

    me = threading.current_thread()
    if not stream._locked(lambda: stream._server is me and stream._backlog.serving):
        return
    while (step := stream._backlog.next_step()) or not stream._locked(stop_if_empty):
        try:
            if step:
                contextvars.Context().run(step)
        except BaseException as error:
            stream._note_error(stream.finished - 1, error)
        del step
