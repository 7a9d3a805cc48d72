"""Which pool, and which of its allocations, an address lies in."""

from __future__ import annotations

from bisect import bisect_left, bisect_right, insort
from operator import attrgetter
from typing import TYPE_CHECKING

from lanewise._native import Block
from lanewise.runtime.base.process import bookkeeping
from lanewise.runtime.memory.free_list import Segment

if TYPE_CHECKING:
    from lanewise.runtime.memory.allocator import Allocator

_segments: list[Segment] = []
"""Those of all pools, by address. Whoever reads or changes it holds `bookkeeping`."""
_address = attrgetter("address")


def add(segment: Segment) -> None:
    insort(_segments, segment, key=_address)


def remove(segment: Segment) -> None:
    """Ctrl-C may have kept it from being added."""
    place = bisect_left(_segments, segment.address, key=_address)
    if _segments[place : place + 1] == [segment]:
        del _segments[place]


def allocators() -> set[Allocator]:
    """Those that have any memory."""
    return {segment.allocator for segment in _segments}


def segment_at(address: int) -> Segment | None:
    with bookkeeping:
        place = bisect_right(_segments, address, key=_address) - 1
        found = _segments[place] if place >= 0 else None
    return found if found and address < found.address + found.size else None


def block_at(address: int) -> tuple[Allocator, Block] | None:
    """The allocation that an address lies in, if an array still has it."""
    with bookkeeping:
        if (segment := segment_at(address)) is None:
            return None
        segment.allocator._absorb(None)
        if (place := bisect_right(segment.blocks, address, key=_address) - 1) < 0:
            return None
        block = segment.blocks[place]
        end = block.address + (block.requested or 1)  # an empty array has an address too
        return (segment.allocator, block) if address < end else None
