"""One Level Zero device, in one native context."""

from __future__ import annotations

from ctypes import addressof
from functools import partial

from lanewise import _native
from lanewise._contract import GRANULE
from lanewise.drivers import host
from lanewise.drivers.level_zero import binding, parameters, trial
from lanewise.drivers.level_zero.binding import Flag, Handle, Result
from lanewise.drivers.level_zero.calls import NO_ROOM, Calls
from lanewise.drivers.level_zero.contexts import NativeContext
from lanewise.drivers.level_zero.hardware import Hardware
from lanewise.drivers.level_zero.modules import Kernel, Module
from lanewise.drivers.level_zero.streams import Streams
from lanewise.drivers.protocol import Driver, Event, Loaded, Memory, MemoryInfo, NativeGraph

DLPACK_ONEAPI = 14


class LevelZeroDriver(Driver):
    """It has no `dlpack_stream`, as SYCL's queues have no handle that we could use."""

    pins_memory = True

    def __init__(
        self,
        calls: Calls,
        hardware: Hardware,
        context: NativeContext,
        index: int,
        allocated: dict[int, int],
    ) -> None:
        self._calls, self._hardware, self._context = calls, hardware, context
        self._streams = Streams(calls, hardware, context)
        self._kernels: dict[int, Kernel] = {}
        self._allocated = allocated
        """The size of each allocation in the device's memory, in any context."""
        self.name = hardware.name
        self.target = hardware.target
        self.limits = hardware.limits
        self.features = hardware.features
        self.migrates_memory = hardware.shares_safely
        self.launches_cooperatively = hardware.compute.is_cooperative
        widest = max(hardware.compute.pattern_bytes, 1)
        self.fill_widths: tuple[int, ...] = tuple(each for each in (1, 2, 4, 8) if each <= widest)
        self.dlpack_device = DLPACK_ONEAPI, index
        self.dlpack_types: tuple[int, ...] = (DLPACK_ONEAPI,)

    @property
    def usable(self) -> bool:
        return self._calls.usable

    def check(self) -> None:
        self._calls.check()

    def start(self) -> None:
        with self._context.held():
            pass

    def borrow(self, context: int) -> Driver:
        borrowed, index = self._context.platform.borrow(context), self.dlpack_device[1]
        return LevelZeroDriver(self._calls, self._hardware, borrowed, index, self._allocated)

    def is_compatible(self, other: Driver) -> bool:
        return (
            isinstance(other, LevelZeroDriver)
            and other._context is self._context
            and self._context.platform.are_peers(self._hardware.handle, other._hardware.handle)
        )

    def synchronize(self) -> None:
        """A driver before API 1.14 can't, but a SYCL library holds an array while it uses it."""
        if self._calls.has("zeDeviceSynchronize"):
            self._calls("zeDeviceSynchronize", self._hardware.handle)

    def memory_info(self) -> MemoryInfo:
        """The driver doesn't report free memory, so other programs' use isn't counted."""
        self.check()
        total = self._hardware.total_memory
        free = max(total - sum(self._allocated.copy().values()), 0)
        if self._hardware.is_integrated:
            free = min(free, host.memory_info().free)
        return MemoryInfo(free, total)

    def allocate_polled(self, size: int) -> int | None:
        """Intel's driver turns the L3 cache off for all of a kernel that gets this as an argument.

        That is why other host memory isn't allocated so.
        """
        return self.allocate(size, "host", Flag.HOST_MEM_ALLOC_FLAG_BIAS_UNCACHED)

    def allocate(self, size: int, memory: Memory, host_flags: int = 0) -> int | None:
        # The driver would move a whole shared allocation, which holds many arrays, to the host
        # while a kernel uses a part. The host's memory is slower for the GPU, but is right.
        if memory == "shared" and not self.migrates_memory:
            memory = "host"
        # The driver overcommits, and fails only when a kernel needs it.
        if size > (host.memory_info() if memory == "host" else self.memory_info()).free:
            return None
        with self._context.held():
            if address := self._allocate(size, memory, host_flags):
                self._context.retain()
                if memory != "host":
                    self._allocated[address] = size
        return address

    def _allocate(self, size: int, memory: Memory, host_flags: int) -> int | None:
        platform, device, address = self._context.platform, self._hardware.handle, Handle()
        limit = platform.max_allocation if memory == "host" else self._hardware.max_allocation
        relaxed = binding.RelaxedAllocationLimitsExpDesc(
            flags=Flag.RELAXED_ALLOCATION_LIMITS_EXP_FLAG_MAX_SIZE
        )
        more = addressof(relaxed) if size > limit and platform.relaxes_limits else None
        on_device, context = binding.DeviceMemAllocDesc(pNext=more), self._context.handle
        on_host = binding.HostMemAllocDesc(
            pNext=more if memory == "host" else None, flags=host_flags
        )
        name, *request = {
            "device": ("zeMemAllocDevice", on_device, size, GRANULE, device),
            "host": ("zeMemAllocHost", on_host, size, GRANULE),
            "shared": ("zeMemAllocShared", on_device, on_host, size, GRANULE, device),
        }[memory]
        status = self._calls.status(str(name), context, *request, address)
        if status in (*NO_ROOM, Result.UNSUPPORTED_SIZE):
            return None
        self._calls.require(str(name), status)
        return address.value

    def free(self, address: int, memory: Memory) -> None:
        self._allocated.pop(address, None)
        _native.ZeKernel.note_free()
        self._calls("zeMemFree", self._context.handle, address)
        self._context.release()

    def register_host(self, address: int, size: int) -> int | None:
        return address if self._hardware.reaches_system_memory else None

    def owns(self, address: int) -> bool:
        kind, device = self._allocation_at(address)
        if kind == Flag.MEMORY_TYPE_UNKNOWN:
            return False
        _native.ZeKernel.note_free()  # its owner may have freed other memory at this address
        return device in (None, self._hardware.handle)

    def is_pinned(self, address: int) -> bool:
        return self._allocation_at(address)[0] == Flag.MEMORY_TYPE_HOST

    def _allocation_at(self, address: int) -> tuple[int, int | None]:
        """Its memory type, and its device's handle if it has a device."""
        facts, device = binding.MemoryAllocationProperties(), Handle()
        with self._context.held() as context:
            failed = self._calls.status("zeMemGetAllocProperties", context, address, facts, device)
        return Flag.MEMORY_TYPE_UNKNOWN if failed else facts.type, device.value

    def create_stream(self, priority: int) -> int:
        self.check()
        return self._streams.create(priority)

    def destroy_stream(self, stream: int) -> None:
        self._streams.destroy(stream)

    def queue(self, stream: int) -> _native.Queue:
        return self._streams.queue(stream)

    def create_event(self, timing: bool) -> Event:
        return _native.ZeEvent(timing)

    def destroy_event(self, event: Event) -> None:
        assert isinstance(event, _native.ZeEvent)
        event.forget()

    def seconds_between(self, start: Event, end: Event) -> float:
        """The clock may wrap within an hour. The host's times of the two records tell how often."""
        assert isinstance(start, _native.ZeEvent) and isinstance(end, _native.ZeEvent)
        tick, period = self._hardware.tick_seconds, 1 << self._hardware.tick_bits
        expected = round((end.recorded - start.recorded) / tick)
        surplus = (end.ticks - start.ticks - expected + period // 2) % period - period // 2
        return (expected + surplus) * tick

    def trial_load(self, binary: bytes) -> None:
        parameters.read(binary)
        trial.require_survivable(self.dlpack_device[1], binary)

    def load(self, binary: bytes) -> Module:
        return Module(self._calls, self._hardware, self._context, binary, self._kernels)

    def parameters(self, kernel: Loaded) -> list[tuple[int, int]]:
        return self._kernels[kernel.handle].parameters

    def occupancy(self, kernel: Loaded, shared_bytes: int, max_group_size: int) -> tuple[int, int]:
        return self._kernels[kernel.handle].occupancy(shared_bytes, max_group_size)

    def create_graph(self, commands: _native.Command) -> NativeGraph:
        graph = _native.ZeGraph(commands)
        return NativeGraph(graph.handle, partial(self._streams.forget, graph))
