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
from lanewise.runtime.memory.allocator import Heap
from lanewise.runtime.memory.host_access import await_users, memory_of
from lanewise.runtime.memory.pinned_staging import BYTE
from lanewise.runtime.streams.timeline import NativeStream


def allocate(stream: NativeStream, shape: Shape, dtype: np.dtype[Any]) -> View:
    """A temporary array for work on a stream."""
    strides, site = c_strides(shape, dtype.itemsize), stream.site
    size = shape[0] * strides[0] if shape else dtype.itemsize
    lease = site.heaps["device"].lease(site, size, stream)
    return View(lease, lease.block.address, shape, strides, dtype)


def duplicate(stream: NativeStream, source: View, heap: Heap) -> View:
    """A copy of all bytes within the bounds, with the same strides."""
    begin, end = source._bounds
    lease = heap.lease(stream.site, end - begin, stream)
    address = lease.block.address + source.ptr - begin
    copy = View(lease, address, source.shape, source.strides, source.dtype)
    copy_range(stream, copy, source)
    return copy


def copy_range(stream: NativeStream, destination: View, source: View) -> None:
    """Copy all bytes within the source's bounds to the destination's, which are as far apart."""
    (target, _), (begin, end) = destination._bounds, source._bounds
    stream._submit(Command(Kind.COPY, [target, begin, end - begin]), [source], [destination])


def fill_range(stream: NativeStream, destination: View, pattern: bytes) -> None:
    """Repeat `pattern`, whose size is among the driver's `fill_widths`, within the bounds."""
    begin, end = destination._bounds
    words = [begin, int.from_bytes(pattern, "little"), len(pattern), (end - begin) // len(pattern)]
    stream._submit(Command(Kind.FILL, words), [], [destination])


def download_range(stream: NativeStream, destination: NDArray[Any], source: View) -> None:
    """As `copy_range`, to the host. The destination is filled when this returns."""
    begin, end = source._bounds
    memory = memory_of(source)
    if end - begin >= pinned_staging.LARGE or (
        memory == "shared" and source._site.driver.migrates_memory
    ):
        return pinned_staging.download(stream, byte_bounds(destination)[0], source, destination)
    # A driver may block while it copies pageable memory. Wait here, where Ctrl-C is heard.
    stream._drain()
    await_users(source, write=False)
    words = [byte_bounds(destination)[0], begin, end - begin]
    if memory != "device":  # ROCm 6.0 can crash in a copy from there to ordinary memory
        ctypes.memmove(*words)
        return
    stream._submit(Command(Kind.COPY, words), [source], [], destination)
    stream._drain()


def download(stream: NativeStream, source: View) -> NDArray[Any]:
    """A NumPy array with the same strides, on a copy of all bytes within the bounds."""
    begin, end = source._bounds
    memory = np.empty(end - begin, BYTE)
    download_range(stream, memory, source)
    return np.ndarray(source.shape, source.dtype, memory, source.ptr - begin, source.strides)


def is_sparse(view: View) -> bool:
    """Whether gathering the elements is likely to cost less than moving the gaps between them."""
    begin, end = view._bounds
    return end - begin > 2 * byte_count(view) + (1 << 20)
