"""Events, and waits. MLIR's tokens may be streams or events, so each wait takes both."""

from __future__ import annotations

from collections import OrderedDict
from contextlib import suppress

from lanewise.mlir import failures, handles, streams
from lanewise.runtime.streams.events import Mark
from lanewise.runtime.streams.timeline import NOTHING, NativeStream

_events: dict[int, Mark | None] = {}
_destroyed: OrderedDict[int, Mark] = OrderedDict()
"""Those that aren't known to be reached. Two threads may each wait for one, and then destroy it."""


def create() -> int:
    _events[handle := handles.new()] = None
    return handle


def destroy(handle: int) -> None:
    if (mark := _events.get(handle)) and not mark.reached:
        _destroyed[handle] = mark
    _events.pop(handle, None)
    with suppress(StopIteration, RuntimeError):  # another thread is at it
        while (oldest := next(iter(_destroyed.items())))[1].wait(0):
            _destroyed.pop(oldest[0], None)


def record(handle: int, stream: int) -> None:
    if handle in _events:
        _events[handle] = streams.run(stream, NativeStream._record)
    elif handle and streams.exists(handle):
        follow(handle, stream)
    else:
        raise handles.stale(handle, "event")


def follow(stream: int, token: int) -> None:
    """Make a stream's later work wait."""
    mark = _events.get(token) or _destroyed.get(token)
    if mark is None and token and (other := streams.with_work(token)):
        mark = other._record()
    if mark is not None and streams.exists(stream):
        streams.run(stream, _follow, mark)


def _follow(stream: NativeStream, mark: Mark) -> None:
    stream._follow_mark(mark)
    stream._submit(NOTHING)


def synchronize(token: int) -> None:
    if failures.kept and failures.is_interrupted():
        return
    if mark := _events.get(token) or _destroyed.get(token):
        mark.wait()
        mark.stream._raise_failure(up_to=mark.number)
    elif stream := streams.with_work(token):
        stream._synchronize()
