"""External memory, imported from another library, and the order between its stream and ours."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from operator import itemgetter
from typing import NamedTuple, TypeAlias

from lanewise._native import Storage, View
from lanewise.errors import Error, error_of
from lanewise.runtime.base import scope
from lanewise.runtime.contexts.device_context import DeviceContext
from lanewise.runtime.memory.allocator import block_at
from lanewise.runtime.streams.stream_impl import StreamImpl

OwnerStream: TypeAlias = Callable[[], int | None]
"""Gives the handle of the owning library's current stream. If that has none, it waits for it."""


class _Visited(threading.local):
    def __init__(self) -> None:
        self.streams: dict[StreamImpl, None] = {}


visited = _Visited()
"""The other libraries' streams that this thread's launches went to since it last waited."""


class ExternalOwner(NamedTuple):
    """What the storage of another library's memory keeps alive."""

    owner: object
    keep_alive: object
    stream: OwnerStream | None
    """Set if our work must be ordered against the owning library's."""


def borrow(
    devctx: DeviceContext,
    address: int,
    owner: object,
    stream: OwnerStream | None,
    writable: bool,
    on_write: Callable[[], object] | None = None,
) -> Storage:
    """Storage for imported memory. Memory that we exported keeps its own block, and so its order.

    A stream calls `on_write` as it takes each command that writes the memory.
    """
    if ours := block_at(address):
        block, pinned = ours[1], ours[0].is_pinned
    else:  # the driver's answer costs a call, and only matters where atomics would be refused
        block = devctx.external_block
        pinned = "host_atomics" not in devctx.device.features and devctx.driver.is_pinned(address)
    keep = ExternalOwner(owner, devctx.keep_alive(), stream)
    return Storage(block, None, keep, writable, devctx, on_write, pinned)


def hand_back(view: View, ask: OwnerStream) -> None:
    """Order the producer's stream after our work on the view. With no handle, the host waits."""
    (owner,) = streams_from(view._devctx, [ask])
    for stream, number in dict(sorted(view._conflicts(True), key=itemgetter(1))).items():
        if owner is None:
            stream.wait_for(number)
        elif stream is not owner and (point := stream.point_after(number)):
            owner.follow(point, numbered=True)


def return_finished(devctx: DeviceContext) -> None:
    """Drop the external memory that only finished work is keeping alive."""
    for stream in {stream for stream, _ in devctx.external_block.users()}:
        stream.poll()


def owner_stream(view: object) -> OwnerStream | None:
    keep = view._storage.keep if isinstance(view, View) else None
    return keep.stream if isinstance(keep, ExternalOwner) else None


def owner_streams(devctx: DeviceContext, views: Iterable[object]) -> list[StreamImpl | None]:
    return streams_from(devctx, filter(None, dict.fromkeys(map(owner_stream, views))))


def streams_from(devctx: DeviceContext, asks: Iterable[OwnerStream]) -> list[StreamImpl | None]:
    """Each producer's current stream once, with `None` for those that have no handle."""
    streams = []
    for ask in asks:
        stream = None if (handle := ask()) is None else devctx.borrow_stream(handle)
        if stream not in streams:
            streams.append(stream)
    return streams


def sole_stream(devctx: DeviceContext, streams: list[StreamImpl | None]) -> StreamImpl | None:
    """What `in_order` gives with no stream named, if it has nothing to order, as is usual."""
    if len(streams) > 1 or streams[0] is None or devctx in scope.get().streams:
        return None
    visited.streams[streams[0]] = None
    return streams[0]


@contextmanager
def in_order(
    devctx: DeviceContext, named: StreamImpl | None, streams: list[StreamImpl | None]
) -> Iterator[StreamImpl]:
    """The stream for work on imported arrays. It waits for their producers', and those for it.

    A producer's stream that has no handle can't be made to wait, so the host waits instead.
    """
    owners = [each for each in streams if each is not None]
    if named is None and (not owners or devctx in scope.get().streams):
        named = devctx.current_stream()
    stream = named or owners[0]
    others = [] if scope.get().interceptor else [each for each in owners if each is not stream]
    if named is None:
        visited.streams[stream] = None
    for other in others:
        if devctx.driver.is_capturing(other.handle):
            message = "the arrays' owner is capturing its stream, so the work can't go to another"
            raise error_of(Error, RuntimeError, message)
        stream.follow(other.record())
    if others:
        stream.poll()  # lets go of the arrays of earlier launches
    try:
        yield stream
    finally:
        for other in others:
            other.follow(stream.record(), numbered=True)
    if None in streams and not scope.get().interceptor:
        stream.drain()
