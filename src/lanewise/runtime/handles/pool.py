"""`Pool`, and what is known of an address."""

from __future__ import annotations

import weakref
from typing import TYPE_CHECKING, NamedTuple, NoReturn, SupportsIndex

from lanewise.drivers.protocol import Memory
from lanewise.errors import Error, error_of
from lanewise.runtime.base import process, user_numbers
from lanewise.runtime.base.finalisers import Finaliser
from lanewise.runtime.contexts.context import devctx_of
from lanewise.runtime.memory.allocator import Allocator, PoolStats
from lanewise.runtime.memory.segments import block_at

if TYPE_CHECKING:
    from lanewise.runtime.contexts.device import Device


class Pool:
    """A device's memory, kept for reuse. It never has more than `limit` bytes from the driver."""

    def __init__(self, device: Device | str | None = None, limit: int | None = None) -> None:
        if limit is not None and (limit := user_numbers.integer(limit, "a pool's limit")) < 0:
            raise error_of(Error, ValueError, f"a pool's limit can't be negative, as {limit} is")
        devctx = devctx_of(device)
        devctx.require_open()
        self._impl = Allocator(devctx, "device", limit)
        self._impl.public = weakref.ref(self)
        self._keep_alive = devctx.keep_alive()
        devctx.user_allocators.add(self._impl)
        self._finaliser = Finaliser(process.queued.append, self._impl.release)

    @classmethod
    def _of(cls, allocator: Allocator) -> Pool:
        """One of a context's own pools, which go with it."""
        with process.bookkeeping:
            if (pool := allocator.public()) is None:
                made = pool = object.__new__(cls)
                made._impl, allocator.public = allocator, lambda: made
            return pool

    def __repr__(self) -> str:
        return f"<lanewise.Pool of {self._impl.memory} memory on {self.device}>"

    def __reduce__(self) -> NoReturn:
        raise error_of(Error, TypeError, "a Pool can't be copied or pickled")

    @property
    def device(self) -> Device:
        """The device whose memory it has."""
        return self._impl.devctx.device

    @property
    def limit(self) -> int | None:
        """The most bytes that it takes from the driver, or `None` for no limit."""
        return self._impl.limit

    def stats(self) -> PoolStats:
        """`live`, `cached` and `peak`, in bytes, and the count of `driver_allocations`."""
        return self._impl.stats()

    def trim(self) -> None:
        """Give the driver back each piece in which no array lives, after the work that uses it."""
        self._impl.trim(wait=True)


class AllocationInfo(NamedTuple):
    base: int
    size: int
    """As it was requested, in bytes."""
    memory: Memory
    device: Device
    pool: Pool


def default_pool(device: Device | str | None = None) -> Pool:
    """The pool that arrays on a device come from, in the current context, where none is named."""
    return Pool._of(devctx_of(device).allocators["device"])


def allocation_info(address: SupportsIndex) -> AllocationInfo:
    """The `base`, `size`, `memory`, `device` and `pool` of the allocation around an address."""
    address = user_numbers.integer(address, "an address")
    if (found := block_at(address)) is None:
        raise error_of(Error, LookupError, f"no array of Lanewise's has the address {address:#x}")
    allocator, block = found
    return AllocationInfo(
        block.address, block.requested, allocator.memory, block.devctx.device, Pool._of(allocator)
    )
