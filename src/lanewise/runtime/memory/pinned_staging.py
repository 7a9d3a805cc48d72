"""Transfers of pageable host memory, through pinned chunks.

A driver copies such memory through one small buffer of its own, on one thread. Here each of several
threads has two pinned chunks, and fills or empties one while the device is busy with the other.
"""

from __future__ import annotations

import ctypes
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache

import numpy as np

from lanewise._native import Command, Kind, View, blocking
from lanewise.drivers import host
from lanewise.errors import take_first
from lanewise.runtime.base import process
from lanewise.runtime.streams.stream_impl import StreamImpl
from lanewise.runtime.streams.sync_points import SyncPoint

BYTE = np.dtype(np.uint8)
CHUNK = 4 << 20
LARGE = 2 * CHUNK
MAX_THREADS = 8


def upload(stream: StreamImpl, destination: View, address: int, owner: object) -> None:
    """Fill the view's bounds from `owner`'s memory, which is free again when this returns."""
    begin, end = destination._bounds

    def send(chunk: View, offset: int, size: int) -> None:
        ctypes.memmove(chunk.ptr, address + offset, size)
        command = Command(Kind.COPY, [begin + offset, chunk.ptr, size])
        stream.submit(command, [chunk], [_piece(destination, offset, size)])

    def work(pieces: Iterator[tuple[int, int]]) -> None:
        sent: deque[tuple[View, SyncPoint]] = deque()
        for offset, size in pieces:
            if len(sent) < 2:
                chunk = _chunk(stream, CHUNK)
            else:
                chunk, point = sent.popleft()
                point.wait()
            send(chunk, offset, size)
            sent.append((chunk, stream.record()))

    if end - begin < LARGE:
        send(_chunk(stream, end - begin), 0, end - begin)
    else:
        _share(work, end - begin, owner)


def download(stream: StreamImpl, address: int, source: View, owner: object) -> None:
    """Fill `owner`'s memory from the view's bounds."""
    begin, end = source._bounds

    def work(pieces: Iterator[tuple[int, int]]) -> None:
        asked: deque[tuple[View, SyncPoint, int, int]] = deque()

        def receive() -> View:
            chunk, point, offset, size = asked.popleft()
            point.wait()
            ctypes.memmove(address + offset, chunk.ptr, size)
            return chunk

        for offset, size in pieces:
            chunk = _chunk(stream, CHUNK) if len(asked) < 2 else receive()
            command = Command(Kind.COPY, [chunk.ptr, begin + offset, size])
            stream.submit(command, [_piece(source, offset, size)], [chunk])
            asked.append((chunk, stream.record(), offset, size))
        while asked:
            receive()

    _share(work, end - begin, owner)


def _share(work: Callable[[Iterator[tuple[int, int]]], None], size: int, owner: object) -> None:
    """Run `work` on this thread and on others, which take the pieces from one list."""
    offsets = deque(range(0, size, CHUNK))
    errors: list[BaseException] = []

    def pieces() -> Iterator[tuple[int, int]]:
        while not errors:
            try:
                offset = offsets.popleft()
            except IndexError:
                return
            yield offset, min(CHUNK, size - offset)

    def run(_owner: object) -> None:  # after an exception, the thread may outlive its caller
        try:
            work(pieces())
        except BaseException as error:
            errors.append(error)

    threads = []
    try:
        with suppress(RuntimeError):  # no more threads can start
            for _ in range(min(_threads(), size // LARGE) - 1):
                threads.append(process.start_thread(run, owner))
        blocking(work, pieces())
        for thread in threads:
            blocking(thread.join)
    finally:
        offsets.clear()
    if errors:
        raise take_first(errors)


@cache
def _threads() -> int:
    return min(MAX_THREADS, host.usable_cores())


def _chunk(stream: StreamImpl, size: int) -> View:
    storage = stream.devctx.allocate_idle(size, staging=True)
    return View(storage, storage.block.address, (size,), (1,), BYTE)


def _piece(view: View, offset: int, size: int) -> View:
    return View(view._storage, view._bounds[0] + offset, (size,), (1,), BYTE)
