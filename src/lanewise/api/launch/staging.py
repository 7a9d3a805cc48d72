"""A launch with NumPy arguments, on a device that can't reach the host's memory.

Each copy has the strides and the alignment that the kernel was compiled for. Arguments that overlap
share one, so the kernel sees the same aliasing as it would in place.
"""

from __future__ import annotations

from collections.abc import Callable, Set
from types import SimpleNamespace
from typing import Any, TypeAlias

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.typing import NDArray

from lanewise._native import View
from lanewise.api.base import dtypes
from lanewise.runtime.base import layout
from lanewise.runtime.memory import transfer
from lanewise.runtime.memory.pinned_staging import BYTE, byte_view, upload
from lanewise.runtime.streams.stream_impl import StreamImpl

Run: TypeAlias = Callable[[StreamImpl, tuple[Any, ...]], None]
"""Queues a launch with these leaves."""

ALIGNMENT = 16
"""A copy's address equals the original's modulo this, which no dtype's alignment exceeds."""


def run_staged(
    run: Run, stream: StreamImpl, leaves: list[Any], reads: Set[int], writes: Set[int]
) -> None:
    arrays = {n: _bare(leaf) for n, leaf in enumerate(leaves) if isinstance(leaf, np.ndarray)}
    used = reads | writes
    staged, since = list(leaves), stream.submitted + 1
    touched = {number: array for number, array in arrays.items() if number in used and array.size}
    for group in _overlapping(touched):
        for number, view in zip(group, _copy_in(stream, [arrays[n] for n in group]), strict=True):
            staged[number] = view
    for number in arrays.keys() - touched.keys():  # only their sizes and strides matter
        array, empty = arrays[number], transfer.allocate(stream, (0,), BYTE)
        staged[number] = View(empty._storage, empty.ptr, array.shape, array.strides, array.dtype)

    run(stream, tuple(staged))
    stream.wait_for(last := stream.submitted)
    stream.raise_if_cancelled(since)  # the copies may not even have got their values
    for number in sorted(writes & touched.keys()):
        _copy_back(stream, arrays[number], staged[number])
    stream.complete(last, since)


def _bare(array: NDArray[Any]) -> NDArray[Any]:
    """The same memory, with gaps for a record's Python objects, which mustn't be copied back."""
    if not array.dtype.hasobject:
        return array
    raw = f"|V{array.itemsize}"  # NumPy refuses any view of such an array
    interface = array.__array_interface__ | {"typestr": raw, "descr": [("", raw)]}
    memory = np.asarray(SimpleNamespace(__array_interface__=interface, base=array))
    return memory.view(dtypes.without_objects(array.dtype))


def _overlapping(arrays: dict[int, NDArray[Any]]) -> list[list[int]]:
    """The arrays' numbers, in groups whose bounds are connected."""
    groups: list[list[int]] = []
    reach = 0
    for (begin, end), number in sorted((byte_bounds(array), n) for n, array in arrays.items()):
        if begin >= reach:
            groups.append([])
        groups[-1].append(number)
        reach = max(reach, end)
    return groups


def _copy_in(stream: StreamImpl, arrays: list[NDArray[Any]]) -> list[View]:
    if len(arrays) == 1 and not layout.is_dense(arrays[0]) and layout.is_one_to_one(arrays[0]):
        arrays = [arrays[0].copy("K")]  # no gaps, and the axes in the same order in memory
    begin = min(byte_bounds(array)[0] for array in arrays)
    end = max(byte_bounds(array)[1] for array in arrays)
    storage = transfer.allocate(stream, (begin % ALIGNMENT + end - begin,), BYTE)._storage
    start = storage.block.address + begin % ALIGNMENT
    upload(stream, byte_view(storage, start, end - begin), begin, arrays)
    return [
        View(storage, start + array.ctypes.data - begin, array.shape, array.strides, array.dtype)
        for array in arrays
    ]


def _copy_back(stream: StreamImpl, array: NDArray[Any], view: View) -> None:
    """Write the elements alone: what lies between them may be another's."""
    if layout.is_dense(array) and layout.same_order(array, view) and array.dtype.names is None:
        transfer.download_range(stream, array, view)
    else:
        array[...] = transfer.download(stream, view)
