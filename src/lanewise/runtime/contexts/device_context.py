"""A device context: one device as one context has it, with its streams, events, code and pools."""

from __future__ import annotations

import ctypes
import threading
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING, Any, get_args

from lanewise import _native
from lanewise._native import Block, Command, Kind, Usage
from lanewise.drivers.protocol import Driver, Memory
from lanewise.errors import OutOfMemoryError
from lanewise.runtime.base import process, scope
from lanewise.runtime.base.finalisers import WeakSet
from lanewise.runtime.code.modules import Modules
from lanewise.runtime.code.services import Services
from lanewise.runtime.memory import allocator
from lanewise.runtime.memory.allocator import Allocator
from lanewise.runtime.memory.segments import segment_at
from lanewise.runtime.streams.events import EventPool
from lanewise.runtime.streams.timeline import StreamImpl

if TYPE_CHECKING:
    from lanewise.runtime.contexts.context_core import ContextImpl
    from lanewise.runtime.contexts.device import Device
    from lanewise.runtime.streams.clocks import Clock

fast_pools: dict[DeviceContext, tuple[list[Block], object, Usage]] = {}
"""For C++: each open device context's returned blocks, weak keep-alive and usage."""

ERRAND_SECONDS = 1.0
"""The longest that Ctrl-C waits for a copy or a fill of the runtime's own."""
LOOKS = 4
"""The most dropped streams that are asked whether they have finished, before one is made."""


class _Visited(threading.local):
    def __init__(self) -> None:
        self.streams: dict[StreamImpl, None] = {}


visited = _Visited()
"""The other libraries' streams that this thread's launches went to since it last waited."""


class DeviceContext:
    def __init__(self, context: ContextImpl, device: Device, driver: Driver) -> None:
        self.context, self.device, self.driver = context, device, driver
        self.keep_alive, self.external_block = context.keep_alive, device._impl.external
        self.on_host = "host_memory" in device.features
        """Whether the device's memory is the host's own."""
        self.events = EventPool(driver, timing=False)
        self.timing_events = EventPool(driver, timing=True)
        self.modules = Modules(driver)
        self.services = Services(self)
        self.kernels = device._impl.kernels if driver is device._impl.driver else self.modules
        """Where our own kernels are loaded. `modules` has the users' binaries."""
        self.allocators: dict[Memory, Allocator] = {
            kind: Allocator(self, kind) for kind in get_args(Memory)
        }
        self.user_allocators: set[Allocator] = set()
        """Those of the pools that users have made."""
        self.graphs: set[Callable[[], None]] = set()
        """What destroys each native graph."""
        self.launchers: WeakSet[Any] = WeakSet()
        """The kernels that have plans for this device context."""
        self.streams: dict[int, StreamImpl] = {}
        """By their handles."""
        self.idle_streams: defaultdict[int, deque[StreamImpl]] = defaultdict(deque)
        """By priority, those whose `Stream` was dropped. They may still have work."""
        self._errands: list[int] = []
        self.clock: Clock | None = None
        """From its first traced command on."""

    def __str__(self) -> str:
        return str(self.device)

    def unlike(self, other: DeviceContext) -> str:
        """For a message: what sets it apart from the device context that was wanted."""
        return "of another context" if self.device is other.device else f"on {self}"

    @property
    def staging(self) -> Allocator:
        """Memory that both the host and this device's streams reach."""
        return self.allocators["device"] if self.on_host else self.host_allocator

    @property
    def host_allocator(self) -> Allocator:
        """The context's pinned memory, or else this device's own, if another vendor pinned that."""
        common = self.context.host_allocator()
        # A forked child doesn't inherit the memory that ROCm has pinned.
        return (
            common
            if self._shares(common) and common.devctx.driver.usable
            else self.allocators["host"]
        )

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
        """The calling thread's own. It takes over one that a dead thread left clean, if it can."""
        own: StreamImpl | None = _native.thread_stream(self)
        if own is not None:
            return own
        for stream in list(self.streams.values()):
            if stream._vacant and _is_clean(stream) and stream._claim():
                return stream
        if self.context.is_released:
            self.require_open()
        while True:
            stream = self._create_stream(0)
            stream._vacant = True
            if stream._claim():
                return stream

    def take_stream(self, priority: int) -> StreamImpl:
        """An idle one that has finished its work and has no failure, or else a new one."""
        idle = self.idle_streams[priority]
        with suppress(IndexError):
            for _ in range(min(len(idle), LOOKS)):
                stream, clean = idle.popleft(), False
                try:
                    if clean := _is_clean(stream):
                        return stream
                finally:
                    if not clean:
                        idle.append(stream)
        return self._create_stream(priority)

    @contextmanager
    def spare_stream(self) -> Iterator[StreamImpl]:
        """One that has no work, for a copy that must not queue behind any."""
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
            fast_pools[self] = own.returned, self.keep_alive, own.tally
        return stream

    def allocate_unpooled(self, size: int, memory: Memory) -> int:
        if (address := self.driver.allocate(size, memory)) is None:
            allocator.reclaim(self.device, memory)
            address = self.driver.allocate(size, memory)
        if address is None:
            raise OutOfMemoryError(f"{self} has no room for {size:,} bytes of {memory} memory")
        return address

    def copy_now(self, destination: int, source: int, size: int) -> None:
        """Copy bytes that no work is using, past all streams."""
        if self.on_host:
            ctypes.memmove(destination, source, size)
        else:
            self.run_now(Command(Kind.COPY, [destination, source, size]))

    def run_now(self, command: Command) -> None:
        """Run a copy or a fill past all streams, and wait for it."""
        queue = self.errand_queue()
        with self.driver.relaxed_capture():
            try:
                queue.enqueue(command)
                queue.wait()
            except process.INTERRUPTS:  # it is brief, and the caller may free its memory next
                queue.wait(seconds=ERRAND_SECONDS)
                raise

    def errand_queue(self) -> _native.Queue:
        """That of a stream of our own, for short work that must wait for no user's."""
        if not self._errands:
            self._errands.append(self.driver.create_stream(0))
        return self.driver.queue(self._errands[0])

    def stop(self) -> None:
        """Send every launch and allocation through Python, which refuses them, and resume."""
        fast_pools.pop(self, None)
        for launcher in list(self.launchers):
            launcher._leave(self)
        for stream in list(self.streams.values()):
            stream._unschedule()

    def stream_releases(self) -> Iterator[Callable[[], None]]:
        """The steps that end its streams. Each is taken even if an earlier one fails."""
        yield from (stream.close for stream in self.streams.values())
        yield from (partial(self.driver.destroy_stream, handle) for handle in self._errands)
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


def _is_clean(stream: StreamImpl) -> bool:
    is_free = not stream.lost and not stream._aside
    return is_free and stream.is_idle() and not stream.has_failure
