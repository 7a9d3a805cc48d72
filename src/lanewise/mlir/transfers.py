"""Copies and fills, and the order between them and launches."""

from __future__ import annotations

import ctypes

import numpy as np

from lanewise._native import View
from lanewise.errors import Error, error_of
from lanewise.mlir import addresses, failures, memory, registered, streams
from lanewise.runtime.base.layout import bytes_at
from lanewise.runtime.memory import pinned_staging, transfer
from lanewise.runtime.streams.stream_impl import StreamImpl
from lanewise.runtime.streams.sync_points import SyncPoint

pending: dict[SyncPoint, None] = {}
"""The sync point after each stream's latest transfer, until that is known to be reached."""

_latest: dict[StreamImpl, SyncPoint] = {}


def follow(stream: StreamImpl) -> None:
    """Wait for the other streams' transfers. Their launches may need to run beside this one's."""
    for point in list(pending):
        if point.number <= point.stream.finished or point.stream.lost:
            pending.pop(point, None)
        elif point.stream is not stream and not point.poll():
            stream.follow(point)


def copy(destination: int, source: int, size: int, stream: int) -> None:
    if not failures.kept:
        streams.run(stream, _copy, destination, source, size)


def fill(width: int, destination: int, value: int, count: int, stream: int) -> None:
    if not failures.kept:
        streams.run(stream, _fill, destination, value.to_bytes(width, "little"), count)


def _copy(stream: StreamImpl, destination: int, source: int, size: int) -> None:
    if not size:
        return
    target = _prepare(stream, destination, size, write=True)
    origin = _prepare(stream, source, size, write=False)
    if target is not None and origin is not None:
        transfer.copy_range(stream, target, origin)
    elif target is not None:
        pinned_staging.upload(stream, target, source, None)
    elif origin is not None:
        return pinned_staging.download(stream, destination, origin, None)
    else:
        stream.synchronize()
        ctypes.memmove(destination, source, size)
        return
    _note(stream)


def _fill(stream: StreamImpl, destination: int, pattern: bytes, count: int) -> None:
    if not count:
        return
    if destination % len(pattern):
        message = f"{destination:#x} isn't aligned for elements of {len(pattern)} bytes"
        raise error_of(Error, ValueError, message)
    size = count * len(pattern)
    if (target := _prepare(stream, destination, size, write=True)) is not None:
        transfer.fill_range(stream, target, pattern)
        _note(stream)
    else:
        stream.synchronize()
        elements = bytes_at(destination, size).view(f"u{len(pattern)}")
        elements[:] = np.frombuffer(pattern, elements.dtype)


def _prepare(stream: StreamImpl, address: int, size: int, write: bool) -> View | None:
    """The bytes as the stream reaches them, or `None` for pageable host memory."""
    what = "the destination" if write else "the source"
    if size < 0:
        raise error_of(Error, ValueError, f"the size is negative: {size:,} bytes")
    view = memory.view(stream.devctx, address, size, what)
    if view is None:
        addresses.require(address, size, what)
        if registered.overlapping(address, address + size):  # queued work may use a part of it
            follow(stream)
            stream.record().wait()
    return view


def _note(stream: StreamImpl) -> None:
    """With no sync point here, a wait for the transfer would take in the launches after it."""
    point, earlier = stream.record(), _latest.get(stream)
    pending[point], _latest[stream] = None, point
    if earlier is not None:
        pending.pop(earlier, None)
