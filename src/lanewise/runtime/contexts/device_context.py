"""What a context owns, on each of its devices, and how that is released.

Streams and pools are known to the whole process, and refer to these objects. They don't refer to
the user's `Context`, so dropping that is noticed.
"""

from __future__ import annotations

import os
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, get_args

from lanewise import _native
from lanewise._native import Block, Storage, Usage, critical_section, interruptible
from lanewise.drivers.protocol import Driver, Memory
from lanewise.errors import Error, OutOfMemoryError, error_of
from lanewise.runtime.base import process, scope
from lanewise.runtime.base.finalisers import Finaliser, WeakSet
from lanewise.runtime.code.modules import Modules
from lanewise.runtime.code.services import Services
from lanewise.runtime.contexts import discovery
from lanewise.runtime.contexts.device import Device
from lanewise.runtime.contexts.idle_streams import IdleStreams
from lanewise.runtime.memory.allocator import Allocator, reclaim, segment_at
from lanewise.runtime.streams import foreign_capture
from lanewise.runtime.streams.owner import StreamOwner
from lanewise.runtime.streams.stream_impl import StreamImpl

fast_pools: dict[DeviceContext, tuple[list[Block], object, Usage]] = {}
"""For C++: each open device context's returned blocks, weak keep-alive and usage."""
live_contexts: WeakSet[ContextImpl] = WeakSet()


class DeviceContext(StreamOwner):
    """One device as one context has it, with its streams, events, code and pools."""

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
        self.idle_streams = IdleStreams(self.streams)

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
        """A dropped stream that has finished its work and has no failure, or else a new one.

        The caller is in a critical section, until it has arranged for the stream's return.
        """
        return self.idle_streams.take(priority) or self._create_stream(priority)

    @contextmanager
    def spare_stream(self) -> Iterator[StreamImpl]:
        """An idle stream, for a copy that must not queue behind any."""
        taken: list[StreamImpl] = []
        try:
            with critical_section:
                taken.append(self.take_stream(0))
            yield taken[0]
        finally:
            self.idle_streams.by_priority[0].extendleft(taken)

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

    def allocate_unpooled(self, size: int, memory: Memory, polled: bool = False) -> int:
        def allocate() -> int | None:
            driver = self.driver
            return driver.allocate_polled(size) if polled else driver.allocate(size, memory)

        if (address := allocate()) is None:
            reclaim(self.device, memory)
            address = allocate()
        if address is None:
            raise OutOfMemoryError(f"{self} has no room for {size:,} bytes of {memory} memory")
        return address

    def allocate_idle(self, size: int, staging: bool) -> Storage:
        is_pinned = staging and not self.on_host
        allocator = self.host_allocator if is_pinned else self.allocators["device"]
        return allocator.allocate_for_host(self, size)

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
        yield from (self.streams.clear, self.idle_streams.by_priority.clear)


class KeepAlive:
    """Each of a context's objects holds this, as does the `Context` until it is closed."""

    def __init__(self, devices: tuple[Device, ...] | None) -> None:
        self.context = ContextImpl(devices, self)
        self._finaliser = Finaliser(process.pending_releases.append, self.context._release)


class ContextImpl:
    """A context's device contexts and pinned memory, released once its `KeepAlive` is gone."""

    def __init__(self, devices: tuple[Device, ...] | None, keep_alive: KeepAlive) -> None:
        self.chosen, self.keep_alive = devices, weakref.ref(keep_alive)
        """`chosen` is `None` in the default context, which has all devices."""
        self._process = os.getpid()
        self.devctxs: dict[Device, DeviceContext] = {}
        self._host: list[Allocator] = []
        self.callbacks: list[Callable[[], object]] = []
        self.closed = self.is_released = False
        live_contexts.add(self)

    def __repr__(self) -> str:
        if self.chosen is None:
            return "<the default lanewise.Context>"
        state = "closed " if self.closed else ""
        return f"<{state}lanewise.Context on {', '.join(map(str, self.chosen))}>"

    @property
    def devices(self) -> list[Device]:
        return list(self._each_device())

    def _each_device(self) -> Iterator[Device]:
        return discovery.each_device() if self.chosen is None else iter(self.chosen)

    def stop(self) -> None:
        self.closed = True
        for devctx in list(self.devctxs.values()):
            devctx.stop()

    def require_open(self) -> None:
        if self.closed:
            message = f"{self!r} takes no new work, though its arrays can still be read"
            raise error_of(Error, RuntimeError, message)

    def find_devctx(self, device: Device) -> DeviceContext | None:
        if device not in self.devctxs and (self.chosen is None or device in self.chosen):
            self.devctxs.setdefault(device, DeviceContext(self, device, device._impl.driver))
        return self.devctxs.get(device)

    def devctx(self, device: Device) -> DeviceContext:
        if (devctx := self.find_devctx(device)) is None:
            raise error_of(Error, ValueError, f"{device} isn't among the devices of {self!r}")
        return devctx

    def host_allocator(self) -> Allocator:
        """The context's pinned memory, from the first of its devices that can pin any."""
        if not self._host:
            every = map(self.devctx, self._each_device())
            pinning = (each for each in every if each.driver.pins_memory and each.driver.usable)
            devctx = next(pinning, None) or self.devctx(self.devices[0])
            self._host.append(Allocator(devctx, "host"))
        return self._host[0]

    def streams(self) -> list[StreamImpl]:
        devctxs = list(self.devctxs.values())
        streams = [stream for devctx in devctxs for stream in list(devctx.streams.values())]
        return [stream for stream in streams if not stream.lost]

    def poll(self, may_wait: bool) -> bool:
        """A pending release: streams keep objects alive until their work is seen to finish."""
        return self.is_released or all(map(StreamImpl.is_idle, self.streams()))

    def _release(self, may_wait: bool) -> bool:
        """The pending release, once the keep-alive is gone."""
        if not may_wait and (foreign_capture.under_way() or not self.poll(False)):
            return False
        for error in self.tear_down():
            process.report(f"a step in releasing {self!r} failed", error)
        return True

    def tear_down(self) -> list[BaseException]:
        """Take every step of the release, and give the errors of those that fail."""
        if self.is_released:
            return []
        # Whatever a signal's handler raises must end the release, as the work is still running.
        errors = _attempt((stream.drain for stream in self.streams()), Error)
        errors += _attempt(partial(stream.review, is_dropped=True) for stream in self.streams())
        errors += _attempt(stream.raise_failure for stream in self.streams())
        with critical_section:
            with process.bookkeeping:
                if self.is_released:
                    return errors
                self.is_released = True
            self.stop()
            errors += self.run_callbacks()
            return errors + _attempt(self._releases() if self._process == os.getpid() else ())

    def _releases(self) -> Iterator[Callable[[], None]]:
        usable = [each for each in self.devctxs.values() if each.driver.usable]
        yield from (step for each in usable for step in each.stream_releases())
        yield from (step for each in usable for step in each.module_releases())
        yield from (step for each in usable for step in each.pool_releases())
        for allocator in self._host:
            if allocator.devctx.driver.usable:
                yield from allocator.releases()

    def run_callbacks(self) -> list[BaseException]:
        callbacks, self.callbacks = self.callbacks, []
        steps = (partial(interruptible, each) for each in callbacks)
        return _attempt(steps, BaseException)  # even sys.exit() must not stop the rest

    def after_fork(self) -> None:
        self.callbacks = []  # they are the parent's to run
        for devctx in list(self.devctxs.values()):
            devctx.services.after_fork()


def _attempt(
    steps: Iterable[Callable[[], object]], caught: type[BaseException] = Exception
) -> list[BaseException]:
    errors = []
    for step in steps:
        try:
            step()
        except caught as error:
            errors.append(error)
    return errors
