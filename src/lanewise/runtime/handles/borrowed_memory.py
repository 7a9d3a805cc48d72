"""Memory that another library lends us, and the order between its stream and ours."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from operator import itemgetter
from typing import NamedTuple, TypeAlias

from lanewise._native import Lease, View
from lanewise.errors import Error, error_of
from lanewise.runtime.base import scope
from lanewise.runtime.contexts.device_context import Site, visited
from lanewise.runtime.memory.segments import block_at
from lanewise.runtime.streams.timeline import NOTHING, NativeStream

OwnerStream: TypeAlias = Callable[[], int | None]
"""Gives the handle of an owner's current stream. If that has none, it waits for the stream."""


class Loan(NamedTuple):
    """What the lease of another library's memory keeps alive."""

    owner: object
    anchor: object
    stream: OwnerStream | None
    """If our work must be ordered against the owner's."""


def borrow(
    site: Site,
    address: int,
    owner: object,
    stream: OwnerStream | None,
    writable: bool,
    on_write: Callable[[], object] | None = None,
) -> Lease:
    """Where the memory is our own, come back, its uses stay in one place.

    A stream calls `on_write` as it takes each command that writes the memory.
    """
    if ours := block_at(address):
        block, pinned = ours[1], ours[0].is_pinned
    else:  # the driver's answer costs a call, and only matters where atomics would be refused
        block = site.device._loans
        pinned = "host_atomics" not in site.device.features and site.driver.is_pinned(address)
    loan = Loan(owner, site.context._anchor(), stream)
    return Lease(block, None, loan, writable, site, on_write, pinned)


def hand_back(view: View, ask: OwnerStream) -> None:
    """Make the owner's stream follow our work on the view. If it has no handle, the host waits."""
    (owner,) = streams_from(view._site, [ask])
    for stream, number in dict(sorted(view._conflicts(True), key=itemgetter(1))).items():
        if owner is None:
            stream._wait_for(number)
        elif stream is not owner:
            owner._follow(stream, number)
            owner._submit(NOTHING)


def return_finished(site: Site) -> None:
    """Let go of the loans that only finished work is keeping."""
    for stream in {stream for stream, _ in site.device._loans.users()}:
        stream._poll()


def owner_stream(view: object) -> OwnerStream | None:
    keep = view._lease.keep if isinstance(view, View) else None
    return keep.stream if isinstance(keep, Loan) else None


def owner_streams(site: Site, views: Iterable[object]) -> list[NativeStream | None]:
    return streams_from(site, filter(None, dict.fromkeys(map(owner_stream, views))))


def streams_from(site: Site, asks: Iterable[OwnerStream]) -> list[NativeStream | None]:
    """Each owner's current stream once, with `None` for those that have no handle."""
    streams = []
    for ask in asks:
        stream = None if (handle := ask()) is None else site.borrow_stream(handle)
        if stream not in streams:
            streams.append(stream)
    return streams


def sole_stream(site: Site, streams: list[NativeStream | None]) -> NativeStream | None:
    """What `in_order` gives with no stream named, if it has nothing to order, as is usual."""
    if len(streams) > 1 or streams[0] is None or site in scope.get().streams:
        return None
    visited.streams[streams[0]] = None
    return streams[0]


@contextmanager
def in_order(
    site: Site, named: NativeStream | None, streams: list[NativeStream | None]
) -> Iterator[NativeStream]:
    """The stream for work on the owners' arrays. It follows theirs, and then theirs follow it.

    An owner whose stream has no handle can't follow, so the host waits for the work instead.
    """
    owners = [each for each in streams if each is not None]
    if named is None and (not owners or site in scope.get().streams):
        named = site.current_stream()
    stream = named or owners[0]
    others = [] if scope.get().diversion else [each for each in owners if each is not stream]
    if named is None:
        visited.streams[stream] = None
    for other in others:
        if site.driver.is_capturing(other.handle):
            message = "the arrays' owner is capturing its stream, so the work can't go to another"
            raise error_of(Error, RuntimeError, message)
        stream._follow_mark(other._record())
    if others:
        stream._poll()  # lets go of the arrays of earlier launches
    try:
        yield stream
    finally:
        for other in others:
            other._follow_mark(stream._record())
            other._submit(NOTHING)
    if None in streams and not scope.get().diversion:
        stream._drain()
