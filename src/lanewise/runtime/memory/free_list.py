"""The free ranges of a pool's segments: best fit, splitting and merging.

A gap remembers the last command of each stream that may still use its bytes. Two gaps merge only
where that doesn't keep the merged one from a stream that could have had either.
"""

from __future__ import annotations

from bisect import bisect_left, insort
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, TypeAlias

from lanewise._native import Block

if TYPE_CHECKING:
    from lanewise.runtime.memory.allocator import Allocator
    from lanewise.runtime.streams.timeline import StreamImpl

Users: TypeAlias = "dict[StreamImpl, int]"


@dataclass(eq=False, slots=True)
class Segment:
    """One allocation of the driver's."""

    address: int
    size: int
    allocator: Allocator
    gaps: Gaps
    blocks: list[Block] = field(default_factory=list)
    """Those in use, by address."""


@dataclass(eq=False, slots=True)
class Gap:
    segment: Segment
    address: int
    size: int
    users: Users

    def busy(self) -> Users:
        """The users whose work on it may not have finished."""
        if self.users:
            self.users = {each: n for each, n in self.users.items() if n > each.retired}
        return self.users


class Gaps:
    """Gaps that are found by their size, and by either end."""

    def __init__(self) -> None:
        self._by_size: list[tuple[int, int]] = []
        self._starting: dict[int, Gap] = {}
        self._ending: dict[int, Gap] = {}
        self.with_users: set[Gap] = set()

    def add(self, gap: Gap, stream: StreamImpl | None) -> None:
        """`stream` is the one that is allocating, for which its own uses are no obstacle."""
        while other := self._mergeable(gap, stream):
            self.remove(other)
            for user, number in other.users.items():
                gap.users[user] = max(number, gap.users.get(user, 0))
            gap.address, gap.size = min(gap.address, other.address), gap.size + other.size
        self._insert(gap)

    def remove(self, gap: Gap) -> None:
        try:
            del self._by_size[bisect_left(self._by_size, (gap.size, gap.address))]
            del self._starting[gap.address], self._ending[gap.address + gap.size]
            self.with_users.discard(gap)
        except BaseException:
            self._mend()
            raise

    def take(self, size: int, alignment: int, suits: Callable[[Gap], bool]) -> Gap | None:
        """Cut `size` bytes from the smallest gap that has them and that suits."""
        for place in range(bisect_left(self._by_size, (size, 0)), len(self._by_size)):
            room, address = self._by_size[place]
            gap, skipped = self._starting[address], -address % alignment
            if skipped + size > room or not suits(gap):
                continue
            self.remove(gap)
            start = address + skipped
            for at, left in ((address, skipped), (start + size, room - skipped - size)):
                if left:
                    self._insert(Gap(gap.segment, at, left, dict(gap.users)))
            return Gap(gap.segment, start, size, gap.users)
        return None

    def refresh(self, stream: StreamImpl | None) -> None:
        """Merge the gaps that only finished work was keeping apart."""
        for gap in list(self.with_users):
            if gap in self.with_users and gap.busy().keys() <= {stream}:
                self.remove(gap)
                self.add(gap, stream)

    def within(self, segment: Segment) -> list[Gap]:
        """The gaps of a segment that has no blocks, or none if some of it is in neither."""
        found, address = [], segment.address
        while address < segment.address + segment.size:
            if (gap := self._starting.get(address)) is None:
                return []
            found.append(gap)
            address += gap.size
        return found

    def _mergeable(self, gap: Gap, stream: StreamImpl | None) -> Gap | None:
        for other in (self._ending.get(gap.address), self._starting.get(gap.address + gap.size)):
            if other is None or other.segment is not gap.segment:
                continue
            if other.busy().keys() ^ gap.users.keys() <= {stream}:
                return other
        return None

    def _insert(self, gap: Gap) -> None:
        try:
            self._starting[gap.address] = self._ending[gap.address + gap.size] = gap
            insort(self._by_size, (gap.size, gap.address))
            if gap.users:
                self.with_users.add(gap)
        except BaseException:
            self._mend()
            raise

    def _mend(self) -> None:
        """Make the indexes agree after Ctrl-C. A gap that was on its way in or out may be lost."""
        gaps = self._starting.values()
        self._by_size = sorted((gap.size, gap.address) for gap in gaps)
        self._ending = {gap.address + gap.size: gap for gap in gaps}
        self.with_users = {gap for gap in gaps if gap.users}
