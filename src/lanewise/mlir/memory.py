"""A program's allocations, which come from Lanewise's pools."""

from __future__ import annotations

from collections import defaultdict

from lanewise._native import Addresses, Block, Storage, View
from lanewise.errors import Error, error_of
from lanewise.mlir import choice, registered, streams
from lanewise.runtime.contexts.device_context import DeviceContext
from lanewise.runtime.memory import host_access
from lanewise.runtime.memory.allocator import block_at, segment_at
from lanewise.runtime.memory.pinned_staging import byte_view

allocations: dict[int, Storage] = {}
starts: defaultdict[DeviceContext, Addresses] = defaultdict(Addresses)
"""The keys of `allocations` by device context, for C++."""


def allocate(size: int, stream: int, shared: int) -> int:
    devctx = streams.run(stream, lambda own: own.devctx) if stream else choice.current_devctx()
    # Any stream may use it next, and a launch doesn't say that it does.
    allocator = devctx.allocators["shared" if shared else "device"]
    storage = allocator.allocate_for_host(devctx, size % (1 << 64))
    allocations[storage.block.address] = storage
    starts[devctx].add(storage.block.address)
    return storage.block.address


def free(address: int) -> None:
    if not address:
        return
    if (storage := allocations.pop(address, None)) is None:
        message = f"{address:#x} wasn't given by mgpuMemAlloc, or has been freed already"
        raise error_of(Error, ValueError, message)
    starts[storage.block.devctx].discard(address)
    for stream in streams.busy():
        storage.block.inherit(stream, stream.submitted)


def view(devctx: DeviceContext, address: int, size: int, what: str) -> View | None:
    """The bytes, if a stream of `devctx` reaches them with no help from the host."""
    if found := block_at(address):
        block = found[1]
        if (room := block.address + block.requested - address) < size:
            message = f"{what} has {room:,} bytes from {address:#x}, but {size:,} are needed"
            raise error_of(Error, ValueError, message)
        view = bytes_of(block.devctx, block, address, size)
        if not devctx.driver.is_compatible(block.devctx.driver) and host_access.host_reaches(view):
            host_access.await_users(view, write=True)
            return None
        require_reach(devctx, block, what)
    elif segment_at(address):
        raise error_of(Error, ValueError, f"{what}, at {address:#x}, has been freed")
    elif ranges := registered.overlapping(address, address + size):
        if not ranges[0].covers(address, size) or ranges[0].shift(devctx) is None:
            return None
        block = devctx.external_block
    elif address > 0 and devctx.driver.owns(address):
        block = devctx.external_block
    else:
        return None
    return bytes_of(devctx, block, address, size)


def bytes_of(devctx: DeviceContext, block: Block, address: int, size: int) -> View:
    return byte_view(Storage(block, None, None, True, devctx), address, size)


def require_reach(devctx: DeviceContext, block: Block, what: str) -> None:
    if not devctx.driver.is_compatible(block.devctx.driver):
        message = (
            f"{what} is on {block.devctx}, but the stream is on {devctx}. "
            f"Set LANEWISE_DEVICE to {devctx.device.backend} to keep them together"
        )
        raise error_of(Error, ValueError, message)
