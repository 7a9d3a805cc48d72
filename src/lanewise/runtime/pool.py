"""A device's memory, kept for reuse.

A block goes back to its list as soon as its last array is dropped, even if queued work still uses
it. It remembers those uses, so whoever gets it next is ordered after them. Each step on the lists
is atomic under the GIL, so the pool has no lock that a finaliser or a fork could trip over.
"""

from __future__ import annotations

import gc
from collections import defaultdict
from typing import TYPE_CHECKING

from lanewise._native import Block, Lease
from lanewise.errors import OutOfMemoryError

if TYPE_CHECKING:
    from lanewise.runtime.device import Device

SMALLEST_STEP = 256
LARGEST_STEP = 16 << 20
SLACK = 256 << 20
"""The pool holds at most this, beyond twice the most that was ever in use."""


def size_class(size: int) -> int:
    """Round up by at most an eighth, so that arrays of about the same size share their blocks."""
    step = min(max(1 << size.bit_length() >> 4, SMALLEST_STEP), LARGEST_STEP)
    return size + -size % step or step


class Pool:
    def __init__(self, device: Device) -> None:
        self._device = device
        self._idle: defaultdict[int, list[Block]] = defaultdict(list)
        self._owned: defaultdict[int, set[int]] = defaultdict(set)
        self._peak = 0

    def lease(self, size: int) -> Lease:
        rounded = size_class(size)
        home = self._idle[rounded]
        try:
            block = home.pop()
        except IndexError:
            block = self._grow(rounded)
        return Lease(block, home)

    def allocate_for_good(self, size: int) -> int:
        """Memory that nothing has used, and that never comes back."""
        return self._grow(size_class(size)).address

    def trim(self) -> None:
        """Give every idle block back to the driver."""
        for home in list(self._idle.values()):
            while True:
                try:
                    block = home.pop()
                except IndexError:
                    break
                self._free(block, home)

    def _free(self, block: Block, home: list[Block]) -> None:
        try:
            for stream in block.users():
                stream._drain()
        except BaseException:
            home.append(block)
            raise
        self._owned[block.size].discard(block.address)
        self._device._driver.free(block.address)

    def _grow(self, size: int) -> Block:
        driver = self._device._driver
        live, idle = self._sizes()
        self._peak = max(self._peak, live + size)
        if live + idle + size > 2 * self._peak + SLACK:
            self.trim()
        address = driver.allocate(size)
        if address is None:
            self._peak = live
            gc.collect()
            self.trim()
            address = driver.allocate(size)
        if address is None:
            free, total = driver.memory_info()
            raise OutOfMemoryError(
                f"{self._device} has no room for {size:,} bytes: {free:,} of its {total:,} are "
                f"free, and Lanewise is using {self._sizes()[0]:,}"
            )
        self._owned[size].add(address)
        return Block(self._device, address, size)

    def _sizes(self) -> tuple[int, int]:
        """The bytes in use, and those that are idle."""
        owned = sum(size * len(blocks) for size, blocks in self._owned.copy().items())
        idle = sum(size * len(blocks) for size, blocks in self._idle.copy().items())
        return owned - idle, idle
