"""Transfers of pageable host memory, through pinned chunks.

A driver copies such memory through one small buffer of its own, on one thread. Here each of several
threads has two pinned chunks, and fills or empties one while the device is busy with the other.
"""

from __future__ import annotations

import ctypes
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import cache

import numpy as np

from lanewise._native import Command, Kind, Lock, Storage, View, interruptible
from lanewise.drivers import host
from lanewise.errors import take_first
from lanewise.runtime.base import process
from lanewise.runtime.streams.stream_impl import StreamImpl
from lanewise.runtime.streams.sync_points import SyncPoint

BYTE = np.dtype(np.uint8)
CHUNK = 4 << 20
LARGE = 2 * CHUNK
MAX_THREADS = 8

Step = Callable[[View, int, int], object]
"""Takes a chunk, and the offset and the size of the piece that goes through it."""


def upload(stream: StreamImpl, destination: View, address: int, owner: object) -> None:
    """Fill the view's bounds from `owner`'s memory, which is free again when this returns."""
    begin, end = destination._bounds

    def send(chunk: View, offset: int, size: int) -> None:
        ctypes.memmove(chunk.ptr, address + offset, size)
        command = Command(Kind.COPY, [begin + offset, chunk.ptr, size])
        stream.submit(command, [chunk], [byte_view(destination._storage, begin + offset, size)])

    if end - begin < LARGE:
        send(_chunk(stream, end - begin), 0, end - begin)
    else:
        _pipeline(stream, end - begin, owner, send, None)


def download(stream: StreamImpl, address: int, source: View, owner: object) -> None:
    """Fill `owner`'s memory from the view's bounds."""
    begin, end = source._bounds

    def request(chunk: View, offset: int, size: int) -> None:
        command = Command(Kind.COPY, [chunk.ptr, begin + offset, size])
        stream.submit(command, [byte_view(source._storage, begin + offset, size)], [chunk])

    def receive(chunk: View, offset: int, size: int) -> None:
        stream.raise_if_cancelled(since)
        ctypes.memmove(address + offset, chunk.ptr, size)

    since = stream.submitted + 1
    _pipeline(stream, end - begin, owner, request, receive)


def _pipeline(stream: StreamImpl, size: int, owner: object, start: Step, end: Step | None) -> None:
    """Call `start` for each piece, and `end` once the device has copied it, on several threads."""
    offsets = list(range(0, size, CHUNK))  # emptying it stops the threads
    untaken = iter(offsets)
    errors: list[BaseException] = []
    ending: list[Lock] = []  # each thread holds its own while it calls `end`

    def work() -> None:
        in_flight: deque[tuple[SyncPoint, tuple[View, int, int]]] = deque()
        ending.append(lock := Lock(is_brief=True))

        def finish_oldest() -> View:
            point, piece = in_flight.popleft()
            point.wait()
            if end:
                with lock:
                    if offsets:
                        end(*piece)
            return piece[0]

        for offset in untaken:
            chunk = _chunk(stream, CHUNK) if len(in_flight) < 2 else finish_oldest()
            start(*(piece := (chunk, offset, min(CHUNK, size - offset))))
            in_flight.append((stream.record(), piece))
        while end and in_flight:
            finish_oldest()

    def run(_owner: object) -> None:  # after an exception, the thread may outlive its caller
        try:
            work()
        except BaseException as error:
            errors.append(error)
            offsets.clear()

    threads = []
    try:
        with suppress(RuntimeError):  # no more threads can start
            for _ in range(min(_threads(), size // LARGE) - 1):
                threads.append(process.start_thread(run, owner))
        interruptible(work)
        for thread in threads:
            interruptible(thread.join)
    finally:
        offsets.clear()
        for lock in ending if end else ():  # so that no thread writes the owner's memory later
            with lock:
                pass
    if errors:
        raise take_first(errors)


@cache
def _threads() -> int:
    return min(MAX_THREADS, host.usable_cores())


def byte_view(storage: Storage, address: int, size: int) -> View:
    return View(storage, address, (size,), (1,), BYTE)


def _chunk(stream: StreamImpl, size: int) -> View:
    storage = stream.devctx.allocate_idle(size, staging=True)
    return byte_view(storage, storage.block.address, size)
