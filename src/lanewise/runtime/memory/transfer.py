"""Copies and fills of whole ranges of bytes."""

from __future__ import annotations

import ctypes
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.typing import NDArray

from lanewise._native import Command, Kind, View
from lanewise.runtime.base.layout import Shape, byte_count, c_strides
from lanewise.runtime.memory import pinned_staging
from lanewise.runtime.memory.allocator import Allocator
from lanewise.runtime.memory.host_access import await_users, memory_of
from lanewise.runtime.memory.pinned_staging import BYTE
from lanewise.runtime.streams.stream_impl import StreamImpl


def allocate(stream: StreamImpl, shape: Shape, dtype: np.dtype[Any]) -> View:
    """A temporary array for work on a stream."""
    strides, devctx = c_strides(shape, dtype.itemsize), stream.devctx
    size = shape[0] * strides[0] if shape else dtype.itemsize
    storage = devctx.allocators["device"].allocate(devctx, size, stream)
    return View(storage, storage.block.address, shape, strides, dtype)


def duplicate(stream: StreamImpl, source: View, allocator: Allocator) -> View:
    """A copy of all bytes within the bounds, with the same strides."""
    begin, end = source._bounds
    storage = allocator.allocate(stream.devctx, end - begin, stream)
    address = storage.block.address + source.ptr - begin
    copy = View(storage, address, source.shape, source.strides, source.dtype)
    copy_range(stream, copy, source)
    return copy


def copy_range(stream: StreamImpl, destination: View, source: View) -> None:
    """Copy all bytes within the source's bounds to the destination's, which are as far apart."""
    (target, _), (begin, end) = destination._bounds, source._bounds
    for view in (source, destination):
        if view._devctx is not stream.devctx and memory_of(view) == "device":
            stream.driver.enable_peer_access(view._devctx.driver)
    stream.submit(Command(Kind.COPY, [target, begin, end - begin]), [source], [destination])


def fill_range(stream: StreamImpl, destination: View, pattern: bytes) -> None:
    """Repeat `pattern`, whose size is among the driver's `fill_widths`, within the bounds."""
    begin, end = destination._bounds
    words = [begin, int.from_bytes(pattern, "little"), len(pattern), (end - begin) // len(pattern)]
    stream.submit(Command(Kind.FILL, words), [], [destination])


def download_range(stream: StreamImpl, destination: NDArray[Any], source: View) -> None:
    """As `copy_range`, to the host. The destination is filled when this returns."""
    begin, end = source._bounds
    memory = memory_of(source)
    if end - begin >= pinned_staging.LARGE or (
        memory == "shared" and source._devctx.driver.migrates_memory
    ):
        return pinned_staging.download(stream, byte_bounds(destination)[0], source, destination)
    # A driver may block while it copies pageable memory. Wait here, where Ctrl-C works.
    stream.drain()
    await_users(source, write=False)
    words = [byte_bounds(destination)[0], begin, end - begin]
    if memory != "device":  # ROCm 6.0 can crash in a copy from pinned to pageable memory
        ctypes.memmove(*words)
        return
    stream.submit(Command(Kind.COPY, words), [source], [], destination, completes=True)


def download(stream: StreamImpl, source: View) -> NDArray[Any]:
    """A NumPy array with the same strides, on a copy of all bytes within the bounds."""
    begin, end = source._bounds
    memory = np.empty(end - begin, BYTE)
    download_range(stream, memory, source)
    return np.ndarray(source.shape, source.dtype, memory, source.ptr - begin, source.strides)


def is_sparse(view: View) -> bool:
    """Whether gathering the elements is likely to cost less than moving the gaps between them."""
    begin, end = view._bounds
    return end - begin > 2 * byte_count(view) + (1 << 20)
