"""Submits a launch: orders it with other libraries' streams, and moves buffers and NumPy arrays."""

from __future__ import annotations

from collections.abc import Set
from contextlib import ExitStack
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from lanewise._native import Launch, View
from lanewise.api.base.buffer_base import BufferBase
from lanewise.api.interop import pytorch
from lanewise.api.launch.arguments import Arguments
from lanewise.api.launch.staging import Run, run_staged
from lanewise.errors import LaunchError, error_of
from lanewise.runtime.base import scope
from lanewise.runtime.contexts.device_context import DeviceContext
from lanewise.runtime.handles import borrowed_memory
from lanewise.runtime.handles.stream import Stream
from lanewise.runtime.memory import host_access


def check_writable(arguments: Arguments, writes: Set[int]) -> None:
    for number in sorted(writes & {*range(len(arguments.leaves))}):  # the rest are globals
        if arguments.lazy:
            _check_lazy(arguments, number)
        if is_read_only(arguments.leaves[number]):
            message = (
                f"{arguments.kernel} writes to its argument {arguments.paths[number]}, but that "
                f"array is read-only{arguments.why_read_only.get(number, '')}"
            )
            raise error_of(LaunchError, ValueError, message)


def is_read_only(leaf: object) -> bool:
    if isinstance(leaf, np.ndarray):
        return not leaf.flags.writeable
    return isinstance(leaf, View) and not leaf._storage.writable


def _check_lazy(arguments: Arguments, written: int) -> None:
    """The kernel gets a copy of a lazy tensor, so writes to either wouldn't reach the other."""
    leaf, paths = arguments.leaves[written], arguments.paths
    if isinstance(leaf, BufferBase):
        return
    begin, end = leaf._bounds if isinstance(leaf, View) else byte_bounds(leaf)
    for number, (lazy_begin, lazy_end) in arguments.lazy.items():
        if number == written or (begin < lazy_end and lazy_begin < end):
            which = "that" if number == written else f"{paths[number]}, on the same storage,"
            message = (
                f"{arguments.kernel} writes to its argument {paths[written]}, but {which} "
                f"{pytorch.LAZY}. {pytorch.RESOLVE}"
            )
            raise error_of(LaunchError, ValueError, message)


def launch_cached(launch: Launch, values: tuple[Any, ...]) -> bool:
    """Launch from the C++ cache if possible, ordered with the streams of imported arrays."""
    devctx: DeviceContext | None = None
    getters: dict[borrowed_memory.OwnerStream, None] = {}
    for value in values:
        if get_stream := borrowed_memory.owner_stream(value):
            if devctx is not None and devctx is not value._devctx:
                return False
            devctx, getters[get_stream] = value._devctx, None
    if devctx is None:
        return launch._launch_cached(values)
    named = launch._stream and launch._stream._impl
    if named and named.devctx is not devctx:
        return False
    producers = borrowed_memory.streams_from(devctx, getters)
    if named is None and (stream := borrowed_memory.sole_stream(devctx, producers)):
        return launch._launch_cached(values, stream)
    with borrowed_memory.in_order(devctx, named, producers) as stream:
        return launch._launch_cached(values, stream)


def dispatch(
    run: Run,
    devctx: DeviceContext,
    named: Stream | None,
    arguments: Arguments,
    reads: Set[int],
    writes: Set[int],
) -> None:
    """Call `run` with the stream, and with leaves that its device reaches."""
    leaves = list(arguments.leaves)
    on_host = arguments.has_numpy
    buffers = {number: leaf for number, leaf in enumerate(leaves) if isinstance(leaf, BufferBase)}
    if on_host or buffers:
        scope.forbid("a launch with a NumPy array" if on_host else "a launch with a Buffer")
    for number in reads | writes if on_host else ():
        host_access.await_numpy(leaves[number], write=number in writes)
        if number in writes:
            host_access.note_write(leaves[number])
    producers = borrowed_memory.owner_streams(devctx, leaves) if arguments.borrows else []

    with borrowed_memory.in_order(devctx, named._impl if named else None, producers) as stream:
        if on_host and stream.is_capturing():
            message = "a NumPy array isn't allowed while another library captures the stream"
            raise error_of(LaunchError, RuntimeError, message)
        with ExitStack() as locks:
            for buffer in sorted(buffers.values(), key=id):
                locks.enter_context(buffer._lock)
            for number, buffer in buffers.items():
                leaves[number] = buffer._move_to(stream, needed=number in reads or number in writes)
            for number in buffers.keys() & writes:
                buffers[number]._mark_written(devctx)
            if on_host and not devctx.on_host:
                run_staged(run, stream, leaves, reads, writes)
            else:
                run(stream, tuple(leaves))
