"""`Pool`, and what is known of an address."""

from __future__ import annotations

import weakref
from typing import TYPE_CHECKING, NamedTuple, NoReturn, SupportsIndex

from lanewise.drivers.protocol import Memory
from lanewise.errors import Error, error_of
from lanewise.runtime.base import process, user_numbers
from lanewise.runtime.base.finalisers import Finaliser
from lanewise.runtime.contexts.context import site_of
from lanewise.runtime.memory.allocator import Heap, PoolStats
from lanewise.runtime.memory.segments import block_at

if TYPE_CHECKING:
    from lanewise.runtime.contexts.device import Device


class Pool:
    """A device's memory, kept for reuse. It never has more than `limit` bytes from the driver."""

    def __init__(self, device: Device | str | None = None, limit: int | None = None) -> None:
        if limit is not None and (limit := user_numbers.integer(limit, "a pool's limit")) < 0:
            raise error_of(Error, ValueError, f"a pool's limit can't be negative, as {limit} is")
        site = site_of(device)
        site.require_open()
        self._heap = Heap(site, "device", limit)
        self._heap.public = weakref.ref(self)
        self._anchor = site.context._anchor()
        site.other_heaps.add(self._heap)
        self._finaliser = Finaliser(process.queued.append, self._heap.release)

    @classmethod
    def _of(cls, heap: Heap) -> Pool:
        """One of a context's own pools, which go with it."""
        with process.bookkeeping:
            if (pool := heap.public()) is None:
                made = pool = object.__new__(cls)
                made._heap, heap.public = heap, lambda: made
            return pool

    def __repr__(self) -> str:
        return f"<lanewise.Pool of {self._heap.memory} memory on {self.device}>"

    def __reduce__(self) -> NoReturn:
        raise error_of(Error, TypeError, "a Pool can't be copied or pickled")

    @property
    def device(self) -> Device:
        """The device whose memory it has."""
        return self._heap.site.device

    @property
    def limit(self) -> int | None:
        """The most bytes that it takes from the driver, or `None` for no limit."""
        return self._heap.limit

    def stats(self) -> PoolStats:
        """`live`, `cached` and `peak`, in bytes, and the count of `driver_allocations`."""
        return self._heap.stats()

    def trim(self) -> None:
        """Give the driver back each piece in which no array lives, after the work that uses it."""
        self._heap.trim(wait=True)


class AllocationInfo(NamedTuple):
    base: int
    size: int
    """As it was requested, in bytes."""
    memory: Memory
    device: Device
    pool: Pool


def default_pool(device: Device | str | None = None) -> Pool:
    """The pool that arrays on a device come from, in the current context, where none is named."""
    return Pool._of(site_of(device).heaps["device"])


def allocation_info(address: SupportsIndex) -> AllocationInfo:
    """The `base`, `size`, `memory`, `device` and `pool` of the allocation around an address."""
    address = user_numbers.integer(address, "an address")
    if (found := block_at(address)) is None:
        raise error_of(Error, LookupError, f"no array of Lanewise's has the address {address:#x}")
    heap, block = found
    return AllocationInfo(
        block.address, block.requested, heap.memory, block.site.device, Pool._of(heap)
    )
