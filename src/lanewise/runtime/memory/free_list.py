"""The free ranges of a pool's segments: best fit, splitting and merging.

A range remembers the last command of each stream that may still use its bytes. Two ranges merge
only if any stream that could have had either can have the result.
"""

from __future__ import annotations

from bisect import bisect_left, insort
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from lanewise._native import Block
from lanewise.runtime.streams.stream_impl import StreamImpl

Users: TypeAlias = dict[StreamImpl, int]


@dataclass(eq=False, slots=True)
class Segment:
    """One allocation of the driver's."""

    address: int
    size: int
    allocator: Any
    free_list: FreeList
    blocks: list[Block] = field(default_factory=list)
    """The blocks in use, by address."""


@dataclass(eq=False, slots=True)
class FreeRange:
    segment: Segment
    address: int
    size: int
    users: Users

    def busy(self) -> Users:
        """The streams whose work on the range may not have finished."""
        if self.users:
            self.users = {each: n for each, n in self.users.items() if n > each.finished}
        return self.users


class FreeList:
    """Free ranges, indexed by size and by either end."""

    def __init__(self) -> None:
        self._by_size: list[tuple[int, int]] = []
        self._starting: dict[int, FreeRange] = {}
        self._ending: dict[int, FreeRange] = {}
        self.with_users: set[FreeRange] = set()

    def add(self, free: FreeRange, stream: StreamImpl | None) -> None:
        """`stream` is the one that is allocating, for which its own uses are no obstacle."""
        while other := self._mergeable(free, stream):
            self.remove(other)
            for user, number in other.users.items():
                free.users[user] = max(number, free.users.get(user, 0))
            free.address, free.size = min(free.address, other.address), free.size + other.size
        self._insert(free)

    def remove(self, free: FreeRange) -> None:
        del self._by_size[bisect_left(self._by_size, (free.size, free.address))]
        del self._starting[free.address], self._ending[free.address + free.size]
        self.with_users.discard(free)

    def take(
        self, size: int, alignment: int, suits: Callable[[FreeRange], bool]
    ) -> FreeRange | None:
        """Cut `size` bytes from the smallest range that has them and that suits."""
        for place in range(bisect_left(self._by_size, (size, 0)), len(self._by_size)):
            room, address = self._by_size[place]
            free, skipped = self._starting[address], -address % alignment
            if skipped + size > room or not suits(free):
                continue
            self.remove(free)
            start = address + skipped
            for at, left in ((address, skipped), (start + size, room - skipped - size)):
                if left:
                    self._insert(FreeRange(free.segment, at, left, dict(free.users)))
            return FreeRange(free.segment, start, size, free.users)
        return None

    def refresh(self, stream: StreamImpl | None) -> None:
        """Merge the ranges that only finished work was keeping apart."""
        for free in list(self.with_users):
            if free in self.with_users and free.busy().keys() <= {stream}:
                self.remove(free)
                self.add(free, stream)

    def within(self, segment: Segment) -> list[FreeRange]:
        """The ranges of a segment that has no blocks, or none if a part of it isn't free yet."""
        found, address = [], segment.address
        while address < segment.address + segment.size:
            if (free := self._starting.get(address)) is None:
                return []
            found.append(free)
            address += free.size
        return found

    def _mergeable(self, free: FreeRange, stream: StreamImpl | None) -> FreeRange | None:
        for other in (self._ending.get(free.address), self._starting.get(free.address + free.size)):
            if other is None or other.segment is not free.segment:
                continue
            if other.busy().keys() ^ free.users.keys() <= {stream}:
                return other
        return None

    def _insert(self, free: FreeRange) -> None:
        self._starting[free.address] = self._ending[free.address + free.size] = free
        insort(self._by_size, (free.size, free.address))
        if free.users:
            self.with_users.add(free)
