"""A stream's ring of launch states: what the one hidden argument of a kernel points to.

Command number `n` has the state in slot `n % SLOTS`. A state is a count of failed work-items, in
the device's memory, and the address of the stream's one report, in the host's. A launch that
doesn't fail writes to neither, so they need no preparing, and no copying afterwards.
"""

from __future__ import annotations

import ctypes
from typing import TYPE_CHECKING

import numpy as np

from lanewise._native import SLOTS, STATE_BYTES, Command, Kind, Queue

if TYPE_CHECKING:
    from lanewise.runtime.device import Device

REPORT_BYTES = 4096
RING_BYTES = SLOTS * STATE_BYTES


class States:
    def __init__(self, device: Device, queue: Queue) -> None:
        self._queue = queue
        self.address = device._pool.allocate_for_good(RING_BYTES)
        self.report_address = device._driver.allocate_mapped(REPORT_BYTES + RING_BYTES)
        memory = (ctypes.c_char * (REPORT_BYTES + RING_BYTES)).from_address(self.report_address)
        self._report = np.ndarray(REPORT_BYTES // 8, np.uint64, memoryview(memory))
        self._mirror = np.ndarray((SLOTS, 2), np.uint64, memoryview(memory), REPORT_BYTES)
        self._clear()

    def failed_slot(self) -> int | None:
        state = int(self._report[0])
        return (state - self.address) // STATE_BYTES if state else None

    def collect(self) -> tuple[list[int], dict[int, int]]:
        """Take the report, and the count of each slot that has one. The queue must be empty."""
        self._copy(self.report_address + REPORT_BYTES, self.address)
        counts = {int(slot): int(self._mirror[slot, 0]) for slot in self._mirror[:, 0].nonzero()[0]}
        report = self._report.tolist()
        self._clear()
        return report, counts

    def _clear(self) -> None:
        self._mirror[:, 0] = 0
        self._mirror[:, 1] = self.report_address
        self._copy(self.address, self.report_address + REPORT_BYTES)
        self._report[:] = 0

    def _copy(self, destination: int, source: int) -> None:
        self._queue.enqueue(Command(Kind.COPY, [destination, source, RING_BYTES]))
        self._queue.wait()
