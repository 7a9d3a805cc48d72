"""Launch states: what the one hidden argument of a kernel points to.

A state is a count of failed work-items, and the address of its stream's one report, which is in the
host's memory. A launch that doesn't fail writes to neither, so they need no preparing, and no
copying afterwards.
"""

from __future__ import annotations

import ctypes
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from lanewise._contract import REPORT_WORDS, STATE_BYTES, STATE_COUNT, STATE_REPORT
from lanewise._native import SLOTS, Storage
from lanewise.runtime.base.process import INTERRUPTS

if TYPE_CHECKING:
    from lanewise.runtime.contexts.device_context import DeviceContext
    from lanewise.runtime.streams.timeline import StreamImpl

REPORT_BYTES = 8 * REPORT_WORDS
RING_BYTES = SLOTS * STATE_BYTES

explaining: set[int] = set()
"""The threads that may have taken a report, and have yet to make its exception."""


class Ring:
    """A stream's states, in the device's memory. Command `n` has the one in slot `n % SLOTS`."""

    def __init__(self, devctx: DeviceContext) -> None:
        self._devctx = devctx
        with ExitStack() as undo:
            self.address = devctx.allocate_unpooled(RING_BYTES, "device")
            undo.callback(devctx.driver.free, self.address, "device")
            self.report_address = devctx.allocate_unpooled(REPORT_BYTES + RING_BYTES, "host")
            undo.callback(devctx.driver.free, self.report_address, "host")
            self.report = _words(self.report_address, REPORT_BYTES)
            self._mirror = _words(self.report_address + REPORT_BYTES, RING_BYTES).reshape(-1, 2)
            self._clear()
            self.close = undo.pop_all().close

    def slot_of(self, state: int) -> int | None:
        return (
            (state - self.address) // STATE_BYTES
            if 0 <= state - self.address < RING_BYTES
            else None
        )

    def collect(self, tables: Sequence[Table]) -> dict[int, int]:
        """Free the report, and take each count but that of a launch that fills the report anew.

        Launches may be running. The report is freed first, so a failure whose count comes too late
        for this finds the report free, and none is lost.
        """
        try:
            self.report[0] = 0
            return self._take_counts(tables)
        except INTERRUPTS:  # a count that stayed would keep a later failure from being reported
            self._take_counts(tables)
            raise

    def _take_counts(self, tables: Sequence[Table]) -> dict[int, int]:
        mirror, copy = self.report_address + REPORT_BYTES, self._devctx.copy_now
        copy(mirror, self.address, RING_BYTES)
        counts = _counts(self.address, self._mirror)
        for table in tables:
            counts |= table.counts()
        counts.pop(int(self.report[0]), None)
        self._mirror[:, STATE_COUNT] = 0
        for state in counts:
            if self.slot_of(state) is not None:
                copy(state, mirror, self._mirror.itemsize)
        for table in tables:
            table.clear(counts)
        return counts

    def _clear(self) -> None:
        self._mirror[:, STATE_COUNT] = 0
        self._mirror[:, STATE_REPORT] = self.report_address
        self._devctx.copy_now(self.address, self.report_address + REPORT_BYTES, RING_BYTES)
        self.report[:] = 0


class Table:
    """The states of launches that a graph repeats on a stream.

    They are in the host's memory, unless the device's atomics can't count there.
    """

    def __init__(self, stream: StreamImpl, owners: Sequence[Any]) -> None:
        self._owners = owners
        self._devctx, size = stream.devctx, len(owners) * STATE_BYTES
        self._mirror = self._storage = self._devctx.staging.allocate_for_host(self._devctx, size)
        self._words = _words(self._mirror.block.address, size).reshape(-1, 2)
        self._words[:] = 0, stream._ring.report_address
        if "host_atomics" not in stream.device.features:
            self._storage = self._devctx.allocators["device"].allocate_for_host(self._devctx, size)
        address = self._storage.block.address
        self.states = range(address, address + size, STATE_BYTES)
        self._copy(self._storage, self._mirror, 0, size)
        stream._tables.add(self)

    def owner_of(self, state: int) -> Any:
        return self._owners[self.states.index(state)]

    def counts(self) -> dict[int, int]:
        self._copy(self._mirror, self._storage, 0, self._words.nbytes)
        return _counts(self.states.start, self._words)

    def clear(self, states: Iterable[int]) -> None:
        for slot in (self.states.index(each) for each in states if each in self.states):
            self._words[slot, STATE_COUNT] = 0
            self._copy(self._storage, self._mirror, slot * STATE_BYTES, self._words.itemsize)

    def _copy(self, to: Storage, source: Storage, offset: int, size: int) -> None:
        if to is not source:
            self._devctx.copy_now(to.block.address + offset, source.block.address + offset, size)


def _counts(address: int, states: NDArray[np.uint64]) -> dict[int, int]:
    slots = states[:, STATE_COUNT].nonzero()[0].tolist()
    return {address + slot * STATE_BYTES: int(states[slot, STATE_COUNT]) for slot in slots}


def _words(address: int, size: int) -> NDArray[np.uint64]:
    # One type for every size, as ctypes keeps each that it makes.
    memory = ctypes.cast(address, ctypes.POINTER(ctypes.c_char * (1 << 40))).contents
    return np.ndarray(size // 8, np.uint64, memoryview(memory))
