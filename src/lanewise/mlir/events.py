"""Events, and waits. MLIR's tokens may be streams or events, so each wait takes both."""

from __future__ import annotations

from collections import OrderedDict
from contextlib import suppress

from lanewise.mlir import failures, handles, streams
from lanewise.runtime.streams.stream_impl import StreamImpl
from lanewise.runtime.streams.sync_points import SyncPoint

_events: dict[int, SyncPoint | None] = {}
_destroyed: OrderedDict[int, SyncPoint] = OrderedDict()
"""Destroyed events not known to be reached. Two threads may each wait for one, then destroy it."""


def create() -> int:
    _events[handle := handles.new()] = None
    return handle


def destroy(handle: int) -> None:
    if (point := _events.get(handle)) and not point.reached:
        _destroyed[handle] = point
    _events.pop(handle, None)
    with suppress(StopIteration, RuntimeError):  # another thread is changing the dict
        while (oldest := next(iter(_destroyed.items())))[1].poll():
            _destroyed.pop(oldest[0], None)


def record(handle: int, stream: int) -> None:
    if handle in _events:
        _events[handle] = streams.run(stream, StreamImpl.record)
    elif handle and streams.exists(handle):
        follow(handle, stream)
    else:
        raise handles.stale(handle, "event")


def follow(stream: int, token: int) -> None:
    """Make a stream's later work wait."""
    point = _events.get(token) or _destroyed.get(token)
    if point is None and token and (other := streams.with_work(token)):
        point = other.record()
    if point is not None and streams.exists(stream):
        streams.run(stream, StreamImpl.follow, point, True)


def synchronize(token: int) -> None:
    if failures.kept and failures.is_interrupted():
        return
    if point := _events.get(token) or _destroyed.get(token):
        point.wait()
        point.stream.raise_failure(up_to=point.number)
    elif stream := streams.with_work(token):
        stream.synchronize()
