"""Copies and fills of whole ranges of bytes, and the host's way to a device's memory."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.typing import NDArray

from lanewise._native import Command, Kind, View
from lanewise.runtime.device import Device
from lanewise.runtime.layout import Shape, byte_count, c_strides
from lanewise.runtime.stream import Stream

BYTE = np.dtype(np.uint8)


def allocate(device: Device, shape: Shape, dtype: np.dtype[Any]) -> View:
    strides = c_strides(shape, dtype.itemsize)
    lease = device._pool.lease(shape[0] * strides[0] if shape else dtype.itemsize)
    return View(lease, lease.block.address, shape, strides, dtype)


def copy_range(stream: Stream, destination: View, source: View) -> None:
    """Copy all bytes within the source's bounds to the destination's, which are as far apart."""
    (target, _), (begin, end) = destination._bounds, source._bounds
    stream._submit(Command(Kind.COPY, [target, begin, end - begin]), [source], [destination])


def fill_range(stream: Stream, destination: View, pattern: bytes) -> None:
    """Repeat `pattern`, whose size is among the driver's `fill_widths`, within the bounds."""
    begin, end = destination._bounds
    words = [begin, int.from_bytes(pattern, "little"), len(pattern), (end - begin) // len(pattern)]
    stream._submit(Command(Kind.FILL, words), [], [destination])


def upload_range(stream: Stream, destination: View, address: int, keep: object) -> None:
    """Fill the bounds from the host's memory, which `keep` owns. It is free when this returns."""
    begin, end = destination._bounds
    command = Command(Kind.COPY, [begin, address, end - begin])
    _settle(stream, destination, write=True)
    stream._submit(command, [], [destination], keep)
    stream._drain()


def download_range(stream: Stream, destination: NDArray[Any], source: View) -> None:
    """As `copy_range`, to the host. The destination is filled when this returns."""
    begin, end = source._bounds
    command = Command(Kind.COPY, [byte_bounds(destination)[0], begin, end - begin])
    _settle(stream, source, write=False)
    stream._submit(command, [source], [], destination)
    stream._drain()


def download(stream: Stream, source: View) -> NDArray[Any]:
    """A NumPy array with the same strides, on a copy of all bytes within the bounds."""
    begin, end = source._bounds
    memory = np.empty(end - begin, BYTE)
    download_range(stream, memory, source)
    return np.ndarray(source.shape, source.dtype, memory, source.ptr - begin, source.strides)


def in_place(view: View, write: bool) -> NDArray[Any]:
    """A NumPy array on the view's own memory, which is the host's, once that is free to use."""
    for stream, _ in view._conflicts(write):
        stream._drain()
    offset = view.ptr - view._bounds[0]
    return np.ndarray(view.shape, view.dtype, view._memory(), offset, view.strides)


def is_sparse(view: View) -> bool:
    """Whether gathering the elements is likely to cost less than moving the gaps between them."""
    begin, end = view._bounds
    return end - begin > 2 * byte_count(view) + (1 << 20)


def await_writers(view: View) -> None:
    """Wait until the view is written. Raise the failure of a writer, or of a launch before it."""
    for stream, number in view._conflicts(False):
        stream._drain()
        stream._raise_failure(up_to=number)


def _settle(stream: Stream, view: View, write: bool) -> None:
    """A driver may block while it copies pageable memory. Wait here, where Ctrl-C is heard."""
    stream._drain()
    for other, _ in view._conflicts(write):
        other._drain()
