"""The host's direct access to a view's memory: whether it can, and what it must wait for."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.typing import NDArray

from lanewise._native import HOST_EXTERNAL, Block, View
from lanewise.drivers.protocol import Memory
from lanewise.runtime.base import scope
from lanewise.runtime.base.layout import RawBytes, bytes_at
from lanewise.runtime.memory.allocator import block_at, segment_at
from lanewise.runtime.streams import taints

_NESTS = list, tuple, deque
_HOLDERS = *_NESTS, memoryview
_DEEPEST = 64
"""NumPy's most axes."""


def memory_of(view: View) -> Memory:
    block = view._storage.block
    segment = None if block.devctx is None else segment_at(block.address)
    return segment.allocator.memory if segment else "device"


def host_reaches(view: View) -> bool:
    return view._devctx.on_host or memory_of(view) != "device"


def in_place(view: View) -> NDArray[Any]:
    """A NumPy array on the view's own memory, which the host reaches. This doesn't wait."""
    if 0 in view.shape:
        return np.empty(view.shape, view.dtype)
    begin, end = view._bounds
    memory = bytes_at(begin, end - begin, view, view._storage.writable)
    return np.ndarray(view.shape, view.dtype, memory, view.ptr - begin, view.strides)


def note_write(array: object) -> None:
    """If the array is from `in_place` of another library's memory, tell that library."""
    while isinstance(array, np.ndarray):
        array = array.base
    if isinstance(array, RawBytes) and array.view is not None:
        array.view._note_write()


def await_users(view: View, write: bool) -> None:
    """Wait until the host may read the view, or write it."""
    for stream, number in view._conflicts(write):
        stream.wait_for(number)


def await_writers(view: View) -> None:
    """Wait until the view is written. Raise a failure that has reached it."""
    scope.forbid("reading an array, which waits,")
    view._devctx.driver.check()
    _await_writes(view._storage.block, *view._bounds)


def await_numpy(array: object, write: bool) -> None:
    """As `await_users` and `await_writers`, for a NumPy array that may share memory with ours."""
    if not isinstance(array, np.ndarray) or not array.size:
        return
    if array.flags.owndata and not HOST_EXTERNAL.users() and not HOST_EXTERNAL.failures:
        return
    begin, end = byte_bounds(array)
    block = ours[1] if (ours := block_at(begin)) else HOST_EXTERNAL
    _await_writes(block, begin, end)
    for stream, number in block.conflicts(begin, end, True) if write else ():
        stream.wait_for(number)


def arrays_in(values: object) -> Iterable[NDArray[Any]]:
    """The NumPy arrays that the values are, or hold in lists, or show as a `memoryview`."""
    if isinstance(values, _HOLDERS):
        return _arrays_in([values])
    return (values,) if isinstance(values, np.ndarray) else ()


def _arrays_in(items: Sequence[object]) -> Iterator[NDArray[Any]]:
    """Level by level, so that no bytecode runs for each number."""
    for _ in range(_DEEPEST + 1):
        if not any(issubclass(kind, (np.ndarray, *_HOLDERS)) for kind in set(map(type, items))):
            return
        items = list({id(each): each for each in items}.values())
        for each in items:
            if isinstance(each, memoryview):
                each = each.obj
            if isinstance(each, np.ndarray):
                yield each
        items = list(chain.from_iterable(each for each in items if isinstance(each, _NESTS)))


def _await_writes(block: Block, begin: int, end: int) -> None:
    for stream, number in block.conflicts(begin, end, False):
        scope.forbid("reading an array, which waits,")
        stream.wait_for(number)
    taints.raise_within(block, begin, end)
