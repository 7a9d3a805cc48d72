"""A device context: one device as one context has it, with its streams, events, code and pools."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING, Any, get_args

from lanewise import _native
from lanewise._native import Block, Storage, Usage, critical_section
from lanewise.drivers.protocol import Driver, Memory
from lanewise.errors import OutOfMemoryError
from lanewise.runtime.base import process, scope
from lanewise.runtime.base.finalisers import WeakSet
from lanewise.runtime.code.modules import Modules
from lanewise.runtime.code.services import Services
from lanewise.runtime.contexts.device import Device
from lanewise.runtime.memory.allocator import Allocator, reclaim, segment_at
from lanewise.runtime.streams.owner import StreamOwner
from lanewise.runtime.streams.timeline import StreamImpl

if TYPE_CHECKING:
    from lanewise.runtime.contexts.context_core import ContextImpl

fast_pools: dict[DeviceContext, tuple[list[Block], object, Usage]] = {}
"""For C++: each open device context's returned blocks, weak keep-alive and usage."""

MAX_POLLS = 4
"""The most dropped streams that are polled for reuse, before a new one is made."""


class DeviceContext(StreamOwner):
    context: ContextImpl
    device: Device

    def __init__(self, context: ContextImpl, device: Device, driver: Driver) -> None:
        super().__init__(context, device, driver)
        self.external_block = device._impl.external
        self.modules = Modules(driver)
        self.services = Services(self)
        self.kernels = device._impl.kernels if driver is device._impl.driver else self.modules
        """Where our own kernels are loaded. `modules` has the users' binaries."""
        self.allocators = {kind: Allocator(self, kind) for kind in get_args(Memory)}
        self.user_allocators: set[Allocator] = set()
        """The allocators of the pools that users have made."""
        self.graphs: set[Callable[[], None]] = set()
        """A function that destroys each of the driver's graphs."""
        self.launchers: WeakSet[Any] = WeakSet()
        """The kernels that have plans for this device context."""
        self.streams: dict[int, StreamImpl] = {}
        """By their handles."""
        self.idle_streams: defaultdict[int, deque[StreamImpl]] = defaultdict(deque)
        """By priority, the streams whose `Stream` was dropped. They may still have work."""

    def unlike(self, other: DeviceContext) -> str:
        """For a message: what sets it apart from the device context that was wanted."""
        return "of another context" if self.device is other.device else f"on {self}"

    @property
    def host_allocator(self) -> Allocator:
        """The context's pinned memory, or else this device's own, if another vendor pinned that."""
        common = self.context.host_allocator()
        # A forked child doesn't inherit the memory that ROCm has pinned.
        is_usable = self._shares(common) and common.devctx.driver.usable
        return common if is_usable else self.allocators["host"]

    def reaches(self, pinned: Block) -> bool:
        """Whether kernels here reach a block of host memory."""
        segment = segment_at(pinned.address)
        return not segment or self._shares(segment.allocator) or self.driver.owns(pinned.address)

    def _shares(self, pinned: Allocator) -> bool:
        return not self.driver.pins_memory or self.driver.is_compatible(pinned.devctx.driver)

    def require_open(self) -> None:
        scope.forbid_in_host_function("queueing work or making an object on a device")
        self.context.require_open()
        self.driver.check()

    def current_stream(self) -> StreamImpl:
        chosen = scope.get().streams.get(self)
        return chosen[0] if chosen else self.default_stream()

    def default_stream(self) -> StreamImpl:
        """The calling thread's own stream. It takes over a dead thread's, if one is reusable."""
        own: StreamImpl | None = _native.thread_stream(self)
        if own is not None:
            return own
        for stream in list(self.streams.values()):
            if stream.is_vacant and stream.is_reusable() and stream.claim(is_new=False):
                return stream
        if self.context.is_released:
            self.require_open()
        with critical_section:
            (stream := self._create_stream(0)).claim(is_new=True)
        return stream

    def take_stream(self, priority: int) -> StreamImpl:
        """A dropped stream that has finished its work and has no failure, or else a new one."""
        idle = self.idle_streams[priority]
        with critical_section:
            with suppress(IndexError):  # other threads take them too
                for _ in range(min(len(idle), MAX_POLLS)):
                    stream, is_reusable = idle.popleft(), False
                    try:
                        if is_reusable := stream.is_reusable():
                            return stream
                    finally:
                        if not is_reusable:
                            idle.append(stream)
            return self._create_stream(priority)

    @contextmanager
    def spare_stream(self) -> Iterator[StreamImpl]:
        """An idle stream, for a copy that must not queue behind any."""
        stream = self.take_stream(0)
        try:
            yield stream
        finally:
            self.idle_streams[0].appendleft(stream)

    def borrow_stream(self, handle: int) -> StreamImpl:
        if handle not in self.streams:
            with process.exclusive:
                if handle not in self.streams:
                    self.streams[handle] = StreamImpl(self, handle, borrowed=True)
        return self.streams[handle]

    def _create_stream(self, priority: int) -> StreamImpl:
        handle = self.driver.create_stream(priority)
        try:
            stream = StreamImpl(self, handle, borrowed=False)
        except BaseException:
            self.driver.destroy_stream(handle)
            raise
        if stale := self.streams.get(handle):  # a borrowed one, which its owner has destroyed
            self.streams[-id(stale)] = stale
        self.streams[handle] = stream
        if not self.context.closed:
            own = self.allocators["device"]
            fast_pools[self] = own.returned, self.keep_alive, own.usage
        return stream

    def allocate_unpooled(self, size: int, memory: Memory) -> int:
        if (address := self.driver.allocate(size, memory)) is None:
            reclaim(self.device, memory)
            address = self.driver.allocate(size, memory)
        if address is None:
            raise OutOfMemoryError(f"{self} has no room for {size:,} bytes of {memory} memory")
        return address

    def allocate_idle(self, size: int, staging: bool) -> Storage:
        is_pinned = staging and not self.on_host
        allocator = self.host_allocator if is_pinned else self.allocators["device"]
        return allocator.allocate_for_host(self, size)

    def keep_serving_hostcalls(self) -> None:
        self.services.watch()

    def stop(self) -> None:
        """Turn the fast paths off, so that Python rejects new work, and resume all streams."""
        fast_pools.pop(self, None)
        for launcher in list(self.launchers):
            launcher._leave(self)
        for stream in list(self.streams.values()):
            if stream.scheduled:
                stream.scheduled.leave(0)

    def stream_releases(self) -> Iterator[Callable[[], None]]:
        """The steps that end its streams. Each is taken even if an earlier one fails."""
        yield from (stream.close for stream in self.streams.values())
        yield from (partial(self.driver.destroy_stream, each) for each in self._internal_streams)
        for pool in (self.events, self.timing_events):
            yield from (partial(self.driver.destroy_event, event) for event in pool.made)

    def module_releases(self) -> Iterator[Callable[[], None]]:
        yield self.modules.shared.cache_clear
        while self.graphs:
            yield self.graphs.pop()
        yield from (partial(self.modules.unload, each) for each in list(self.modules.loaded))

    def pool_releases(self) -> Iterator[Callable[[], None]]:
        yield from self.services.releases()
        for each in (*self.allocators.values(), *self.user_allocators):
            yield from each.releases()
        yield from (self.streams.clear, self.idle_streams.clear)
