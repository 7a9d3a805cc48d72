"""`Pool`, and what is known of an address."""

from __future__ import annotations

import weakref
from typing import NamedTuple, SupportsIndex

from lanewise.drivers.protocol import Memory
from lanewise.errors import Error, error_of
from lanewise.runtime.base import checks, process
from lanewise.runtime.base.finalisers import Finaliser, Uncopyable
from lanewise.runtime.contexts.context import devctx_of
from lanewise.runtime.contexts.device import Device
from lanewise.runtime.memory.allocator import Allocator, PoolStats, block_at


class Pool(Uncopyable):
    """A device's memory, kept for reuse. It never has more than `limit` bytes from the driver."""

    def __init__(self, device: Device | str | None = None, limit: int | None = None) -> None:
        if limit is not None and (limit := checks.integer(limit, "a pool's limit")) < 0:
            raise error_of(Error, ValueError, f"a pool's limit can't be negative, as {limit} is")
        devctx = devctx_of(device)
        devctx.require_open()
        self._impl = Allocator(devctx, "device", limit)
        self._impl.user = weakref.ref(self)
        self._keep_alive = devctx.keep_alive()
        devctx.user_allocators.add(self._impl)
        self._finaliser = Finaliser(process.pending_releases.append, self._impl.release)

    def __repr__(self) -> str:
        return f"<lanewise.Pool of {self._impl.memory} memory on {self.device}>"

    @property
    def device(self) -> Device:
        """The device whose memory it has."""
        device: Device = self._impl.devctx.device
        return device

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


def _wrap(allocator: Allocator) -> Pool:
    """The `Pool` that stands for it. One of a context's own pools is made here, and then kept."""
    with process.bookkeeping:
        if allocator.user() is None:
            made = object.__new__(Pool)
            made._impl, allocator.user = allocator, lambda: made
        pool: Pool = allocator.user()
    return pool


def default_pool(device: Device | str | None = None) -> Pool:
    """The pool that arrays on a device come from, in the current context, where none is named."""
    return _wrap(devctx_of(device).allocators["device"])


def allocation_info(address: SupportsIndex) -> AllocationInfo:
    """The `base`, `size`, `memory`, `device` and `pool` of the allocation around an address."""
    address = checks.integer(address, "an address")
    if (found := block_at(address)) is None:
        raise error_of(Error, LookupError, f"no array of Lanewise's has the address {address:#x}")
    allocator, block = found
    return AllocationInfo(
        block.address, block.requested, allocator.memory, block.devctx.device, _wrap(allocator)
    )
