"""A pool's caching allocator: how it gets memory from its driver, hands it out and takes it back.

A dropped array's block only goes to `returned`, so a finaliser takes no lock. The next allocation
turns it into a free range. The stream that last used a range may have it at once. Others get it
when that work has finished, or are ordered behind that work if memory is short.

The fast path in C++ takes a block of the exact size from the end of `returned`. A request for a
size that was just freed suggests a loop, so it leaves those blocks there if it can.
"""

from __future__ import annotations

import gc
from bisect import bisect_left, bisect_right, insort
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from operator import attrgetter
from typing import Any, NamedTuple

from lanewise._contract import GRANULE
from lanewise._native import REUSE_DEPTH, Block, Storage, Usage, critical_section
from lanewise.drivers import host
from lanewise.drivers.protocol import Driver, Memory
from lanewise.errors import Error, OutOfMemoryError
from lanewise.runtime.base import process, scope
from lanewise.runtime.base.process import bookkeeping
from lanewise.runtime.memory.free_list import FreeList, FreeRange, Segment
from lanewise.runtime.streams import foreign_capture, registry
from lanewise.runtime.streams.driver_waits import call_driver
from lanewise.runtime.streams.owner import StreamOwner
from lanewise.runtime.streams.stream_impl import StreamImpl

PAGE = 2 << 20
"""Segments are multiples of this, where the limit allows."""
SMALL = 256 << 10
"""Blocks up to this have segments of their own, so that they don't pin large ones."""
LARGEST_STEP = 128 << 20
SLACK = 256 << 20
"""With this much free memory that other streams still use, a pool reuses it and doesn't grow."""
EXPORTED_SLACK = 32 << 20
LIMIT_PARTS = 128
"""A pool that has a limit grows by at most this part of it, beyond what is asked for."""

_address = attrgetter("address")
_all_segments: list[Segment] = []
"""The segments of all pools, by address. `bookkeeping` guards the list."""


class PoolStats(NamedTuple):
    live: int
    """The bytes that arrays have, each rounded up to a multiple of 256."""
    cached: int
    """The other bytes that the pool has from its driver."""
    peak: int
    """The most that `live` has been."""
    driver_allocations: int
    """How often the pool has had to get memory from its driver."""


class Allocator:
    """The memory of one pool: segments from the driver, cut into blocks and free ranges."""

    def __init__(self, devctx: Any, memory: Memory, limit: int | None = None) -> None:
        self.devctx, self.memory, self.limit = devctx, memory, limit
        self._driver: Driver = devctx.driver
        self.returned: list[Block] = []
        self.usage = Usage()
        self._absorbed: deque[int] = deque(maxlen=REUSE_DEPTH)
        """The sizes of the latest blocks to become free ranges."""
        self.user: Callable[[], Any] = lambda: None
        """Gives the `Pool` that stands for it, if there is one."""
        self._small = FreeList()
        self._large = FreeList() if limit is None else self._small  # so all of a limit is usable
        self._segments: set[Segment] = set()
        self._exported: set[Block] = set()
        """Dropped blocks on which another library may still have work queued."""
        self._reserved = self._allocations = 0

    def allocate(
        self,
        devctx: StreamOwner,
        size: int,
        stream: StreamImpl | None,
        alignment: int = GRANULE,
        reusable: bool = False,
    ) -> Storage:
        """Memory that work on `stream` needn't wait for, unless there is too little of that.

        `reusable` says that C++ would have met this request, had there been a block of its size.
        """
        if process.pending_releases:
            registry.run_pending_releases(may_wait=False)
        rounded, alignment = size + -size % GRANULE or GRANULE, max(alignment, GRANULE)
        free_list = self._small if rounded + alignment <= SMALL else self._large

        def suits(any_users: bool, free: FreeRange) -> bool:
            return any_users or (free.busy().keys() <= {stream} and not self._pins(free, rounded))

        def carve(any_users: bool = False, spared: int = 0) -> Storage | None:
            with bookkeeping:
                self._absorb(stream, spared)
                free = free_list.take(rounded, alignment, partial(suits, any_users))
                return self._occupy(devctx, free, size) if free else None

        is_in_loop = reusable and rounded in self._absorbed
        storage = (is_in_loop and carve(spared=REUSE_DEPTH)) or carve()
        while storage is None:
            storage = self._find_room(carve, free_list, rounded + alignment - GRANULE, stream, size)
        return storage

    @property
    def is_pinned(self) -> bool:
        """Whether its memory stays with the host, as shared memory does where it can't migrate."""
        return self.memory == "host" or (
            self.memory == "shared" and not self._driver.migrates_memory
        )

    def allocate_for_host(self, devctx: StreamOwner, size: int) -> Storage:
        """Memory that no work uses."""
        storage = self.allocate(devctx, size, None)
        for stream, number in storage.block.users():
            stream.wait_for(number)
        return storage

    def stats(self) -> PoolStats:
        with bookkeeping:
            self._absorb(None)
            live = self.usage.held
            return PoolStats(live, self._reserved - live, self.usage.peak, self._allocations)

    def trim(self, wait: bool) -> None:
        """Give back each segment that has no array, or only those that no work uses either."""
        if wait:
            scope.forbid("waiting")
            self._reclaim_exported()
        with bookkeeping:
            self._absorb(None)
            empty = [segment for segment in self._segments if not segment.blocks]
            ranges = [free for each in empty for free in each.free_list.within(each) if wait]
            awaited = {use for free in ranges for use in free.busy().items()}
        for stream, number in awaited:
            if not stream.lost:
                stream.wait_for(number)
        for segment in empty:
            with critical_section:
                self._free(segment, awaited)

    def release(self, may_wait: bool) -> bool:
        """The pending release of a pool that was dropped."""
        if self.devctx.context.is_released or not self._driver.usable:
            return True
        self._poll()
        with bookkeeping:  # a caller that may wait still didn't ask to wait for other streams
            uses = [use for free in self._with_users() for use in free.busy().items()]
        self.trim(wait := may_wait and all(number <= stream.finished for stream, number in uses))
        if not self._segments:
            self.devctx.user_allocators.discard(self)
        return wait or not self._segments  # anything left goes with the context

    def releases(self) -> Iterator[Callable[[], None]]:
        """The steps that free everything, once the context's work has finished."""
        yield partial(self._reclaim_exported, urgent=True)
        with bookkeeping:
            self._absorb(None)
            self._small, self._large = FreeList(), FreeList()
            gone = [self._forget(segment) for segment in list(self._segments)]
        yield from (partial(self._driver.free, address, self.memory) for address in gone)

    def _find_room(
        self,
        carve: Callable[..., Storage | None],
        free_list: FreeList,
        size: int,
        stream: StreamImpl | None,
        requested: int,
    ) -> Storage | None:
        """Try ever more costly ways to get memory. `None` says that the pool has grown."""
        if sum(block.size for block in self._exported) >= max(size, EXPORTED_SLACK):
            self._reclaim_exported()
        self._poll()
        with bookkeeping:
            free_list.refresh(stream)
            busy = sum(free.size for free in free_list.with_users if free.busy().keys() - {stream})
            idle = sum(segment.size for segment in self._segments if not segment.blocks)
        may_wait = busy > max(SLACK, self.usage.peak) and not registry.is_any_suspended()
        if storage := carve(any_users=False) or (may_wait and carve(True)):
            return storage
        if idle > max(SLACK // 4, self.usage.peak // 4):  # none of it fits
            self.trim(wait=False)
        step = min(self._reserved // 8, LARGEST_STEP) if free_list is self._large else PAGE
        wanted = max(size, step)
        wanted += -wanted % PAGE
        if self.limit is not None:  # arrays of one size then leave none of the limit unused
            wanted = max(size, min(wanted, self.limit // LIMIT_PARTS))
            wanted -= wanted % size
        if self._grow(wanted, size, free_list):
            return None

        gc.collect()
        self._reclaim_exported()
        if storage := carve(any_users=True):
            return storage
        reclaim(self.devctx.device, self.memory, only=self if self._is_limited(size) else None)
        if storage := carve(any_users=True):
            return storage
        if self._grow(size, size, free_list):
            return None
        raise self._exhausted(size, requested)

    def _pins(self, free: FreeRange, size: int) -> bool:
        """Whether a small block would tie up much of the limit, where growing would not."""
        if self.limit is None or free.segment.blocks or self._is_limited(size):
            return False
        return free.segment.size > max(2 * size, self.limit // LIMIT_PARTS)

    def _is_limited(self, size: int) -> bool:
        return self.limit is not None and self._reserved + size > self.limit

    def _exhausted(self, size: int, requested: int) -> OutOfMemoryError:
        live, cached, _, _ = self.stats()
        if self._is_limited(size):
            cause = f"its limit is {self.limit:,}"
        else:
            owner, source = ("host", host) if self.memory == "host" else ("device", self._driver)
            free, total = source.memory_info()
            cause = f"{free:,} of the {owner}'s {total:,} are free"
        return OutOfMemoryError(
            f"{self.devctx} has no room for {requested:,} bytes of {self.memory} memory: the pool "
            f"has {live:,} in use and {cached:,} in gaps, and {cause}"
        )

    def _grow(self, wanted: int, needed: int, free_list: FreeList) -> bool:
        with critical_section:
            with bookkeeping:
                if self._is_limited(needed):
                    return False
                size = wanted
                if self.limit is not None:  # a sliver of the limit would be of no use later
                    room = self.limit - self._reserved
                    size = room - room % GRANULE if room < wanted + needed else wanted
                self._reserved += size  # so that other threads count it against the limit
            address = None
            try:
                address = self._driver.allocate(size, self.memory)
            finally:
                with bookkeeping:
                    self._reserved -= size
                    if address is not None:
                        self._allocations += 1
                        self._add(Segment(address, size, self, free_list))
        return address is not None

    def _add(self, segment: Segment) -> None:
        self._segments.add(segment)
        self._reserved += segment.size
        insort(_all_segments, segment, key=_address)
        segment.free_list.add(FreeRange(segment, segment.address, segment.size, {}), None)

    def _forget(self, segment: Segment) -> int:
        self._segments.remove(segment)
        self._reserved -= segment.size
        del _all_segments[bisect_left(_all_segments, segment.address, key=_address)]
        return segment.address

    def _free(self, segment: Segment, awaited: set[tuple[StreamImpl, int]]) -> None:
        """Give a segment back to the driver, if all the work that still uses it was `awaited`."""
        with bookkeeping:
            ranges = segment.free_list.within(segment) if segment in self._segments else []
            if not ranges or any(free.busy().items() - awaited for free in ranges):
                return
            for free in ranges:
                segment.free_list.remove(free)
            self._forget(segment)
        try:
            call_driver(self._driver, self._driver.free, segment.address, self.memory)
        except Error:
            with bookkeeping:
                self._add(segment)
            raise

    def _occupy(self, devctx: StreamOwner, free: FreeRange, requested: int) -> Storage:
        """Make a block of a free range. Its work will follow the work that still uses the bytes."""
        block = Block(devctx, free.address, free.size)
        block.requested = requested
        for stream, number in free.users.items():
            block.inherit(stream, number)
        insort(free.segment.blocks, block, key=_address)
        self.usage.held += block.size
        self.usage.note_peak(self.returned)
        keep = self.user(), devctx.keep_alive()
        return Storage(block, self.returned, keep, pinned=self.is_pinned)

    def _absorb(self, stream: StreamImpl | None, spared: int = 0) -> None:
        """Turn the returned blocks into free ranges, all but the last `spared`."""
        if not spared and len(self.returned) > REUSE_DEPTH:
            self.returned.sort(key=_address)  # neighbours then merge at once
        while True:
            try:
                block = self.returned.pop(-1 - spared)
            except IndexError:  # C++ takes from the list too, and without the lock
                return
            self.usage.held -= block.size
            self._absorbed.append(block.size)
            segment = _segment_before(block.address)
            del segment.blocks[bisect_left(segment.blocks, block.address, key=_address)]
            if block.exported:
                self._exported.add(block)
            else:
                _vacate(segment, block, stream)

    def _reclaim_exported(self, urgent: bool = False) -> None:
        """Wait for other libraries' work, of which only the driver knows."""
        with bookkeeping:
            self._absorb(None)
            blocks = self._exported.copy()
        if not blocks or (not urgent and foreign_capture.under_way()):
            return
        for driver in {block.devctx.driver for block in blocks}:
            call_driver(driver, driver.synchronize)
        with bookkeeping:
            for block in blocks & self._exported:  # another thread may have been faster
                _vacate(_segment_before(block.address), block, None)
            self._exported -= blocks

    def _with_users(self) -> set[FreeRange]:
        return self._small.with_users | self._large.with_users

    def _poll(self) -> None:
        """Learn which of the work on the free ranges has finished."""
        with bookkeeping:
            self._absorb(None)
            streams = {stream for free in self._with_users() for stream in free.busy()}
        # Any stream may be all that keeps an array alive, through a graph that it has run.
        for stream in streams.union(self.devctx.context.streams()):
            stream.poll()


def _vacate(segment: Segment, block: Block, stream: StreamImpl | None) -> None:
    users = dict(sorted(block.users(), key=lambda use: use[1]))
    segment.free_list.add(FreeRange(segment, block.address, block.size, users), stream)


def _segment_before(address: int) -> Segment:
    return _all_segments[bisect_right(_all_segments, address, key=_address) - 1]


def segment_at(address: int) -> Segment | None:
    with bookkeeping:
        found = _segment_before(address) if _all_segments else None
    return found if found and 0 <= address - found.address < found.size else None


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


def reclaim(device: object, memory: Memory, only: Allocator | None = None) -> None:
    """Give back what the pools that compete for this memory can spare."""
    registry.run_pending_releases(may_wait=False)
    with bookkeeping:
        allocators = {each.allocator for each in _all_segments} if only is None else {only}
    for allocator in allocators:
        if allocator.memory == memory == "host" or allocator.devctx.device is device:
            allocator.trim(wait=scope.get().interceptor is None)
