"""Graphs that another library is capturing: whether there is one, and our commands in it."""

from __future__ import annotations

import sys
from contextlib import suppress
from typing import TYPE_CHECKING

from lanewise.runtime.base import scope
from lanewise.runtime.streams.launch_states import Table

if TYPE_CHECKING:
    from lanewise.runtime.streams.timeline import StreamImpl


def enqueue(stream: StreamImpl, submission: scope.Submission) -> None:
    """Put a command in the graph that a borrowed stream is recording. It gets no number."""
    command, reads, writes, owner, _ = submission
    with stream.driver.relaxed_capture():
        for view in (*reads, *writes):  # the graph can't wait for what is outside it
            for other, number in view._conflicts(True):
                other.wait_for(number)
        table = Table(stream, [owner])
    for view in writes:  # at the capture and not at each replay, as with PyTorch's own operators
        view._note_write()
    if command.has_epilogue:
        stream.devctx.services.watch()
    stream._queue.enqueue(command.with_state(table.states[0]))
    ours = [view for view in (*reads, *writes) if view._storage.block.devctx is not None]
    stream._captured.append((table, ours))


def under_way() -> bool:
    """Whether there is a capture, which a wait for a whole device would end.

    No driver can be asked without ending it too, so this knows only the calling thread's streams.
    """
    chosen = (stream for stream, _ in scope.get().streams.values() if stream.borrowed)
    return any(each.driver.is_capturing(each.handle) for each in chosen) or _torch() or _cupy()


def _torch() -> bool:
    with suppress(KeyError, AttributeError):  # it isn't imported, or not all of it yet
        cuda = sys.modules["torch"].cuda
        return bool(cuda.is_initialized() and cuda.is_current_stream_capturing())
    return False


def _cupy() -> bool:
    with suppress(KeyError, AttributeError, RuntimeError):  # or it has no GPU, or no graphs
        stream = sys.modules["cupy"].cuda.get_current_stream()
        return bool(stream.ptr and stream.is_capturing())
    return False
