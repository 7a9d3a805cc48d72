"""How a pool gets memory from its driver, hands it out, and takes it back.

A dropped array's block only goes to `returned`, so a finaliser takes no lock. The next allocation
turns it into a gap. The stream that last used a gap may have it at once, and others when that work
has finished, or else behind it if memory is short.

C++ takes a block of the very size that it needs from the end of `returned`. A request for a size
that has just been turned into a gap tells of a loop, so it leaves those blocks if it can.
"""

from __future__ import annotations

import gc
from bisect import bisect_left, insort
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from operator import attrgetter
from typing import TYPE_CHECKING, NamedTuple

from lanewise._contract import GRANULE
from lanewise._native import REUSE_DEPTH, Block, Storage, Usage
from lanewise.drivers import host
from lanewise.drivers.protocol import Memory
from lanewise.errors import OutOfMemoryError
from lanewise.runtime.base import process, scope
from lanewise.runtime.base.process import bookkeeping
from lanewise.runtime.memory import segments
from lanewise.runtime.memory.free_list import Gap, Gaps, Segment
from lanewise.runtime.memory.segments import segment_at
from lanewise.runtime.streams import foreign_capture

if TYPE_CHECKING:
    from lanewise.runtime.contexts.device import Device
    from lanewise.runtime.contexts.device_context import DeviceContext
    from lanewise.runtime.handles.pool import Pool
    from lanewise.runtime.streams.timeline import StreamImpl

PAGE = 2 << 20
"""Segments are multiples of this, where the limit allows."""
SMALL = 256 << 10
"""Blocks up to this have segments of their own, so that they don't pin large ones."""
LARGEST_STEP = 128 << 20
SLACK = 256 << 20
"""Rather than grow, a pool reuses what other streams still use once it has this much of it."""
EXPORTED_SLACK = 32 << 20
LIMIT_PARTS = 128
"""A pool that has a limit grows by at most this part of it, beyond what is asked for."""

_address = attrgetter("address")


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
    """The memory of one pool. It has *segments* from the driver, cut into *blocks* and *gaps*."""

    def __init__(self, devctx: DeviceContext, memory: Memory, limit: int | None = None) -> None:
        self.devctx, self.memory, self.limit = devctx, memory, limit
        self.returned: list[Block] = []
        self.tally = Usage()
        self._absorbed: deque[int] = deque(maxlen=REUSE_DEPTH)
        """The sizes of the latest blocks to become gaps."""
        self.public: Callable[[], Pool | None] = lambda: None
        self._small = Gaps()
        self._large = Gaps() if limit is None else self._small  # so that all the limit is of use
        self._segments: set[Segment] = set()
        self._exported: list[Block] = []
        """Dropped blocks on which another library may still have work queued."""
        self._reserved = self._allocations = 0

    def allocate(
        self,
        devctx: DeviceContext,
        size: int,
        stream: StreamImpl | None,
        alignment: int = GRANULE,
        reusable: bool = False,
    ) -> Storage:
        """Memory that work on `stream` needn't wait for, unless there is too little of that.

        `reusable` says that C++ would have met this request, had there been a block of its size.
        """
        if process.queued:
            process.run_queued(patient=False)
        rounded, alignment = size + -size % GRANULE or GRANULE, max(alignment, GRANULE)
        gaps = self._small if rounded + alignment <= SMALL else self._large

        def suits(any_users: bool, gap: Gap) -> bool:
            return any_users or (gap.busy().keys() <= {stream} and not self._pins(gap, rounded))

        def carve(any_users: bool = False, spared: int = 0) -> Block | None:
            with bookkeeping:
                self._absorb(stream, spared)
                gap = gaps.take(rounded, alignment, partial(suits, any_users))
                return self._occupy(devctx, gap, size) if gap else None

        is_in_loop = reusable and rounded in self._absorbed
        block = (is_in_loop and carve(spared=REUSE_DEPTH)) or carve()
        while block is None:
            block = self._find_room(carve, gaps, rounded + alignment - GRANULE, stream, size)
        keep = self.public(), devctx.keep_alive()
        return Storage(block, self.returned, keep, pinned=self.is_pinned)

    @property
    def is_pinned(self) -> bool:
        """Whether its memory stays with the host, as shared memory does where it can't migrate."""
        return self.memory == "host" or (
            self.memory == "shared" and not self.devctx.driver.migrates_memory
        )

    def allocate_for_host(self, devctx: DeviceContext, size: int) -> Storage:
        """Memory that no work uses."""
        storage = self.allocate(devctx, size, None)
        for stream, number in storage.block.users():
            stream.wait_for(number)
        return storage

    def stats(self) -> PoolStats:
        with bookkeeping:
            self._absorb(None)
            live = self.tally.held
            return PoolStats(live, self._reserved - live, self.tally.peak, self._allocations)

    def trim(self, wait: bool) -> None:
        """Give back each segment that has no array, or only those that no work uses either."""
        if wait:
            scope.forbid("waiting")
            self._lift_exports()
        with bookkeeping:
            self._absorb(None)
            empty = [segment for segment in self._segments if not segment.blocks]
            uses = [
                use
                for each in empty
                for gap in each.gaps.within(each)
                for use in gap.busy().items()
            ]
        awaited = set(uses if wait else ())  # a failure keeps a stream from counting these as done
        for stream, number in awaited:
            if not stream.lost:
                stream.wait_for(number)
        for segment in empty:
            with bookkeeping:
                gaps = segment.gaps.within(segment) if segment in self._segments else []
                if not gaps or any(gap.busy().items() - awaited for gap in gaps):
                    continue
                for gap in gaps:
                    segment.gaps.remove(gap)
                self._forget(segment)
            try:
                self.devctx.driver.free(segment.address, self.memory)
            except Exception:  # not Ctrl-C, which is mostly heard when the memory has been freed
                self._add(segment.address, segment.size, segment.gaps, reserved=False)
                raise

    def release(self, patient: bool) -> bool:
        """The end of a pool that was dropped."""
        if self.devctx.context.is_released or not self.devctx.driver.usable:
            return True
        self._poll()
        with bookkeeping:  # whoever is patient didn't ask to wait for other streams
            gaps = (*self._small.with_users, *self._large.with_users)
            uses = [use for gap in gaps for use in gap.busy().items()]
        wait = patient and all(number <= stream.finished for stream, number in uses)
        self.trim(wait)
        if not self._segments:
            self.devctx.user_allocators.discard(self)
        return wait or not self._segments  # what Ctrl-C has lost goes with the context

    def releases(self) -> Iterator[Callable[[], None]]:
        """The steps that free everything, once the context's work has finished."""
        yield partial(self._lift_exports, urgent=True)
        with bookkeeping:
            self._absorb(None)
            self._small, self._large = Gaps(), Gaps()
            gone = [self._forget(segment) for segment in list(self._segments)]
        yield from (partial(self.devctx.driver.free, address, self.memory) for address in gone)

    def _find_room(
        self,
        carve: Callable[..., Block | None],
        gaps: Gaps,
        size: int,
        stream: StreamImpl | None,
        requested: int,
    ) -> Block | None:
        """Try ever more costly ways. `None` says that the pool has grown."""
        if sum(block.size for block in self._exported) >= max(size, EXPORTED_SLACK):
            self._lift_exports()
        self._poll()
        with bookkeeping:
            gaps.refresh(stream)
            busy = sum(gap.size for gap in gaps.with_users if gap.busy().keys() - {stream})
            idle = sum(segment.size for segment in self._segments if not segment.blocks)
        may_wait = busy > max(SLACK, self.tally.peak) and not process.is_any_suspended()
        if block := carve(any_users=False) or (may_wait and carve(True)):
            return block
        if idle > max(SLACK // 4, self.tally.peak // 4):  # none of it fits
            self.trim(wait=False)
        step = min(self._reserved // 8, LARGEST_STEP) if gaps is self._large else PAGE
        wanted = max(size, step)
        wanted += -wanted % PAGE
        if self.limit is not None:  # arrays of one size then leave none of the limit unused
            wanted = max(size, min(wanted, self.limit // LIMIT_PARTS))
            wanted -= wanted % size
        if self._grow(wanted, size, gaps):
            return None

        gc.collect()
        self._lift_exports()
        if block := carve(any_users=True):
            return block
        reclaim(self.devctx.device, self.memory, only=self if self._is_limited(size) else None)
        if block := carve(any_users=True):
            return block
        if self._grow(size, size, gaps):
            return None
        raise self._exhausted(size, requested)

    def _pins(self, gap: Gap, size: int) -> bool:
        """Whether a small block would tie up much of the limit, where growing would not."""
        if self.limit is None or gap.segment.blocks or self._is_limited(size):
            return False
        return gap.segment.size > max(2 * size, self.limit // LIMIT_PARTS)

    def _is_limited(self, size: int) -> bool:
        return self.limit is not None and self._reserved + size > self.limit

    def _exhausted(self, size: int, requested: int) -> OutOfMemoryError:
        live, cached, _, _ = self.stats()
        if self._is_limited(size):
            cause = f"its limit is {self.limit:,}"
        else:
            owner = "host" if self.memory == "host" else "device"
            free, total = (
                host.memory_info() if owner == "host" else self.devctx.driver.memory_info()
            )
            cause = f"{free:,} of the {owner}'s {total:,} are free"
        return OutOfMemoryError(
            f"{self.devctx} has no room for {requested:,} bytes of {self.memory} memory: the pool "
            f"has {live:,} in use and {cached:,} in gaps, and {cause}"
        )

    def _grow(self, wanted: int, needed: int, gaps: Gaps) -> bool:
        with bookkeeping:
            if self._is_limited(needed):
                return False
            size = wanted
            if self.limit is not None:  # a sliver of the limit that was left would be of no use
                room = self.limit - self._reserved
                size = room - room % GRANULE if room < wanted + needed else wanted
            self._reserved += size
        address = None
        try:
            address = self.devctx.driver.allocate(size, self.memory)
        finally:
            if address is None:
                with bookkeeping:
                    self._reserved -= size
        if address is not None:
            self._add(address, size, gaps, reserved=True)
        return address is not None

    def _add(self, address: int, size: int, gaps: Gaps, reserved: bool) -> None:
        """Take in a segment. Unless `reserved`, it is an old one that the driver failed to free."""
        segment = Segment(address, size, self, gaps)
        with bookkeeping:
            self._reserved += 0 if reserved else size
            self._allocations += reserved
            self._segments.add(segment)
            segments.add(segment)
            gaps.add(Gap(segment, address, size, {}), None)

    def _forget(self, segment: Segment) -> int:
        self._segments.remove(segment)
        self._reserved -= segment.size
        segments.remove(segment)
        return segment.address

    def _occupy(self, devctx: DeviceContext, gap: Gap, requested: int) -> Block:
        """Make a block of a gap. Work on it will follow the work that still uses those bytes."""
        block = Block(devctx, gap.address, gap.size)
        block.requested = requested
        for stream, number in gap.users.items():
            block.inherit(stream, number)
        insort(gap.segment.blocks, block, key=_address)
        self.tally.held += block.size
        self.tally.note_peak(self.returned)
        return block

    def _absorb(self, stream: StreamImpl | None, spared: int = 0) -> None:
        """Turn the returned blocks into gaps, all but the last `spared`."""
        if not spared and len(self.returned) > REUSE_DEPTH:
            self.returned.sort(key=_address)  # neighbours then merge at once, and gaps stay few
        while True:
            try:
                block = self.returned.pop(-1 - spared)
            except IndexError:  # C++ takes from the list too, and without the lock
                return
            self.tally.held -= block.size
            self._absorbed.append(block.size)
            segment = segment_at(block.address)
            assert segment is not None
            del segment.blocks[bisect_left(segment.blocks, block.address, key=_address)]
            if block.exported:
                self._exported.append(block)
            else:
                _vacate(segment, block, stream)

    def _lift_exports(self, urgent: bool = False) -> None:
        """Wait for other libraries' work, of which only the driver knows."""
        with bookkeeping:
            self._absorb(None)
        if not self._exported or (not urgent and foreign_capture.under_way()):
            return
        with bookkeeping:
            blocks, self._exported = self._exported, []
        try:
            for driver in {block.devctx.driver for block in blocks}:
                driver.synchronize()
        except BaseException:
            self._exported += blocks
            raise
        with bookkeeping:
            for block in blocks:
                segment = segment_at(block.address)
                assert segment is not None
                _vacate(segment, block, None)

    def _poll(self) -> None:
        """Learn which of the work on its gaps has finished."""
        with bookkeeping:
            self._absorb(None)
            gaps = (*self._small.with_users, *self._large.with_users)
            streams = {stream for gap in gaps for stream in gap.busy()}
        # Any stream may be all that keeps an array alive, through a graph that it has run.
        for stream in streams.union(self.devctx.context.streams()):
            stream._poll()


def _vacate(segment: Segment, block: Block, stream: StreamImpl | None) -> None:
    users = dict(sorted(block.users(), key=lambda use: use[1]))
    segment.gaps.add(Gap(segment, block.address, block.size, users), stream)


def reclaim(device: Device, memory: Memory, only: Allocator | None = None) -> None:
    """Give back what the pools that compete for this memory can spare."""
    process.run_queued(patient=False)
    with bookkeeping:
        allocators = segments.allocators() if only is None else {only}
    for allocator in allocators:
        if allocator.memory == memory == "host" or allocator.devctx.device is device:
            allocator.trim(wait=scope.get().interceptor is None)
