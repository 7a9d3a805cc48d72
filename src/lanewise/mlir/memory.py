"""A program's allocations, which come from Lanewise's pools."""

from __future__ import annotations

from collections import defaultdict

from lanewise._native import Addresses, Block, Lease, View
from lanewise.errors import Error, error_of
from lanewise.mlir import choice, registered, streams
from lanewise.runtime.contexts.device_context import Site
from lanewise.runtime.memory import host_access
from lanewise.runtime.memory.pinned_staging import BYTE
from lanewise.runtime.memory.segments import block_at, segment_at

allocations: dict[int, Lease] = {}
starts: defaultdict[Site, Addresses] = defaultdict(Addresses)
"""The same addresses, for C++."""


def allocate(size: int, stream: int, shared: int) -> int:
    site = streams.run(stream, lambda own: own.site) if stream else choice.current_site()
    # Any stream may use it next, and a launch doesn't say that it does.
    lease = site.heaps["shared" if shared else "device"].lease_for_host(site, size % (1 << 64))
    allocations[lease.block.address] = lease
    starts[site].add(lease.block.address)
    return lease.block.address


def free(address: int) -> None:
    if not address:
        return
    if (lease := allocations.pop(address, None)) is None:
        message = f"{address:#x} wasn't given by mgpuMemAlloc, or has been freed already"
        raise error_of(Error, ValueError, message)
    starts[lease.block.site].discard(address)
    for stream in streams.busy():
        lease.block.inherit(stream, stream._submitted)


def view(site: Site, address: int, size: int, what: str) -> View | None:
    """The bytes, if a stream at `site` reaches them with no help from the host."""
    if found := block_at(address):
        block = found[1]
        if (room := block.address + block.requested - address) < size:
            message = f"{what} has {room:,} bytes from {address:#x}, but {size:,} are needed"
            raise error_of(Error, ValueError, message)
        view = bytes_of(block.site, block, address, size)
        if not site.driver.is_kin(block.site.driver) and host_access.host_reaches(view):
            host_access.await_users(view, write=True)
            return None
        require_reach(site, block, what)
    elif segment_at(address):
        raise error_of(Error, ValueError, f"{what}, at {address:#x}, has been freed")
    elif ranges := registered.overlapping(address, address + size):
        if not ranges[0].covers(address, size) or ranges[0].shift(site) is None:
            return None
        block = site.device._loans
    elif address > 0 and site.driver.owns(address):
        block = site.device._loans
    else:
        return None
    return bytes_of(site, block, address, size)


def bytes_of(site: Site, block: Block, address: int, size: int) -> View:
    return View(Lease(block, None, None, True, site), address, (size,), (1,), BYTE)


def require_reach(site: Site, block: Block, what: str) -> None:
    if not site.driver.is_kin(block.site.driver):
        message = (
            f"{what} is on {block.site}, but the stream is on {site}. "
            f"Set LANEWISE_DEVICE to {site.device.backend} to keep them together"
        )
        raise error_of(Error, ValueError, message)
