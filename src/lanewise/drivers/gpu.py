"""What the drivers for CUDA and HIP share. It calls both by CUDA's names, through a `Dialect`."""

from __future__ import annotations

import ctypes
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from ctypes import c_float, c_int, c_size_t, c_void_p
from functools import partial
from typing import Any, NamedTuple

from lanewise import _native
from lanewise._native import Lock
from lanewise.drivers import host
from lanewise.drivers.cuda_binding import FATAL, Binding, Flag, FunctionAttribute, Result
from lanewise.drivers.faults import CheckedApi, Statuses
from lanewise.drivers.protocol import (
    Axes,
    Discovery,
    Driver,
    Event,
    HardwareLimits,
    Loaded,
    Memory,
    MemoryInfo,
    NativeGraph,
)
from lanewise.errors import DriverError, OutOfMemoryError

ADVICE = (
    "The driver has lost its context, and this process can't use the GPU again. If a kernel has "
    "checks=False, run it with checks to find the fault."
)

_capture = Lock()
"""Keeps our graph capture from overlapping a device-wide synchronisation, as both would fail."""


def discover_gpus(api: Binding, make: Callable[[int], Driver], software: str) -> Discovery:
    """A driver, or a problem, for each ordinal."""
    count, discovery = c_int(), Discovery([], [], software=software)
    if status := api["cuDeviceGetCount"](count):
        return no_driver(f"{api.dialect.driver} can't count its GPUs: {api.describe(status)}")
    for ordinal in range(count.value):
        try:
            discovery.drivers.append(make(ordinal))
        except DriverError as error:
            discovery.problems.append(str(error))
    return discovery


def no_driver(problem: str, present: bool = True) -> Discovery:
    """No driver. That is worth a warning only if a GPU is `present`."""
    return Discovery([], [problem]) if present else Discovery([], [], problem)


class GpuEvent(NamedTuple):
    handle: int


class GpuDriver(CheckedApi, Driver):
    """All of `Driver` but `borrow`, `load`, `parameters` and `occupancy`, which differ."""

    pins_memory = True
    features = frozenset({"float64", "atomic64", "host_atomics"})
    fill_widths: tuple[int, ...] = 1, 2, 4
    queues: dict[int, _native.GpuQueue]

    def __init__(self, api: Binding, ordinal: int) -> None:
        no_room = (Result.OUT_OF_MEMORY,)
        statuses = Statuses(api.dialect.driver, api.describe, no_room, FATAL, ADVICE)
        super().__init__(f"GPU {ordinal}", statuses)
        self._api = api
        self.dlpack_types = api.dialect.dlpack_types
        self.dlpack_device = self.dlpack_types[0], ordinal
        self.dlpack_stream = api.dialect.dlpack_stream
        self._device = self._get("cuDeviceGet", ordinal)
        name = ctypes.create_string_buffer(256)
        self._call("cuDeviceGetName", name, len(name), self._device)
        self.name = name.value.decode(errors="replace") or self.name
        self.launches_cooperatively = bool(self._attribute("COOPERATIVE_LAUNCH"))
        # Without it, as under WSL and on a Jetson, the host crashes if it touches any managed
        # memory while any kernel runs. Pinned memory then stands in.
        self.migrates_memory = bool(self._attribute("CONCURRENT_MANAGED_ACCESS"))

    @property
    @abstractmethod
    def _context(self) -> int:
        """The handle with which a queue makes the device current."""

    @abstractmethod
    def _switched(self) -> AbstractContextManager[None]:
        """Make the device current, and then restore the caller's."""

    def _read_limits(self, **others: int) -> HardwareLimits:
        return HardwareLimits(
            compute_units=self._attribute("MULTIPROCESSOR_COUNT"),
            max_group_size=self._attribute("MAX_THREADS_PER_BLOCK"),
            max_group_shape=self._axes("MAX_BLOCK_DIM"),
            max_groups=self._axes("MAX_GRID_DIM"),
            shared_bytes=max(
                self._attribute("MAX_SHARED_MEMORY_PER_BLOCK"),
                self._attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN"),
            ),
            **others,
        )

    def start(self) -> None:
        with self._current():
            pass

    def synchronize(self) -> None:
        with self._current(), _capture:
            self._call("cuCtxSynchronize")

    def memory_info(self) -> MemoryInfo:
        free, total = c_size_t(), c_size_t()
        with self._current():
            self._call("cuMemGetInfo_v2", free, total)
        return MemoryInfo(free.value, total.value)

    def allocate(self, size: int, memory: Memory) -> int | None:
        with self._current():
            try:
                if memory == "device":
                    return self._get("cuMemAlloc_v2", size)
                if self._stays_on_host(memory):
                    flags = self._api.dialect.host_flags
                    fits = size <= host.memory_info().free
                    return self._get("cuMemHostAlloc", size, flags) if fits else None
                # The driver would overcommit the GPU's memory, and that can hang it.
                fits, flags = size <= self.memory_info().free, Flag.MEM_ATTACH_GLOBAL
                return self._get("cuMemAllocManaged", size, flags) if fits else None
            except OutOfMemoryError:
                return None

    def free(self, address: int, memory: Memory) -> None:
        with self._current():
            self._call("cuMemFreeHost" if self._stays_on_host(memory) else "cuMemFree_v2", address)

    def _stays_on_host(self, memory: Memory) -> bool:
        return memory == "host" or (memory == "shared" and not self.migrates_memory)

    def register_host(self, address: int, size: int) -> int | None:
        flags = Flag.MEMHOSTREGISTER_PORTABLE | Flag.MEMHOSTREGISTER_DEVICEMAP
        with self._current():
            try:
                self._call("cuMemHostRegister_v2", address, size, flags)
            except (DriverError, OutOfMemoryError):  # it may be read-only, or registered already
                self.check()
                return None
            return self._get("cuMemHostGetDevicePointer_v2", address, 0)

    def unregister_host(self, address: int) -> None:
        with self._current():
            self._call("cuMemHostUnregister", address)

    def owns(self, address: int) -> bool:
        ordinal = self._pointer_attribute(Flag.POINTER_ATTRIBUTE_DEVICE_ORDINAL, address)
        return ordinal == self.dlpack_device[1]

    def is_pinned(self, address: int) -> bool:
        kind = self._pointer_attribute(Flag.POINTER_ATTRIBUTE_MEMORY_TYPE, address)
        return kind == Flag.MEMORYTYPE_HOST

    def _pointer_attribute(self, attribute: int, address: int) -> int | None:
        request = ctypes.byref(answer := c_int()), attribute, address
        known = self._query("cuPointerGetAttribute", *request, negative=Result.INVALID_VALUE)
        return answer.value if known else None

    def create_stream(self, priority: int) -> int:
        with self._current():  # to the driver, lower is more urgent; it clamps to its range
            return self._get("cuStreamCreateWithPriority", Flag.STREAM_NON_BLOCKING, -priority)

    def destroy_stream(self, stream: int) -> None:
        if queue := self.queues.pop(stream, None):
            queue.close()
        with self._current():
            self._call("cuStreamDestroy_v2", stream)

    def queue(self, stream: int) -> _native.Queue:
        self.check()
        if stream not in self.queues:
            self.queues[stream] = _native.GpuQueue(
                partial(self.raise_status, "queued work"),
                self._api.addresses,
                self._context,
                stream,
                self.limits.max_groups,
                self.limits.max_global_size,
                self._api.dialect.last_key,
            )
        return self.queues[stream]

    def is_capturing(self, stream: int) -> bool:
        if stream in (0, 1):  # the legacy stream, which can't be captured
            return False
        status = c_int()
        with self._switched():
            self._call("cuStreamIsCapturing", stream, status)
        return bool(status.value)

    @contextmanager
    def relaxed_capture(self) -> Iterator[None]:
        mode = c_int(Flag.STREAM_CAPTURE_MODE_RELAXED)
        self._call("cuThreadExchangeStreamCaptureMode", mode)
        try:
            yield
        finally:
            self._api["cuThreadExchangeStreamCaptureMode"](mode)

    def create_event(self, timing: bool) -> Event:
        with self._current():
            return GpuEvent(self._get("cuEventCreate", 0 if timing else Flag.EVENT_DISABLE_TIMING))

    def destroy_event(self, event: Event) -> None:
        with self._current():
            self._call("cuEventDestroy_v2", event.handle)

    def flush_output(self, event: Event) -> None:
        with self._current():  # polling, as our waits do, doesn't flush in NVIDIA's driver 580
            self._call("cuEventSynchronize", event.handle)

    def seconds_between(self, start: Event, end: Event) -> float:
        milliseconds = c_float()
        with self._current():
            self._call("cuEventElapsedTime", milliseconds, start.handle, end.handle)
        return milliseconds.value / 1e3

    def pack(self, values: Sequence[bytes], groups: Axes, group: Axes) -> bytes:
        block = b""
        for value in values:  # each is aligned as the widest number that it could hold
            block += bytes(-len(block) % min(len(value) & -len(value), 8)) + value
        return block

    def create_graph(self, commands: _native.Command) -> NativeGraph:
        with self._current(), _capture, ExitStack() as cleanup:
            stream, graph = self.create_stream(0), c_void_p()
            cleanup.callback(self.destroy_stream, stream)
            cleanup.callback(lambda: graph and self._api["cuGraphDestroy"](graph))
            self._call("cuStreamBeginCapture_v2", stream, Flag.STREAM_CAPTURE_MODE_RELAXED)
            try:
                self.queue(stream).enqueue(commands)
            except BaseException:
                self._api["cuStreamEndCapture"](stream, graph)
                raise
            self._call("cuStreamEndCapture", stream, graph)
            handle = self._get("cuGraphInstantiateWithFlags", graph, 0)
        return NativeGraph(handle, partial(self._destroy_graph, handle))

    def _destroy_graph(self, handle: int) -> None:
        with self._current():
            self._call("cuGraphExecDestroy", handle)

    @contextmanager
    def _current(self) -> Iterator[None]:
        with self._switched(), self.relaxed_capture():
            yield

    def _attribute(self, name: str) -> int:
        attribute = self._api.dialect.device_attributes[name]
        return self._get("cuDeviceGetAttribute", attribute, self._device)

    def _axes(self, name: str) -> Axes:
        x, y, z = (self._attribute(f"{name}_{axis}") for axis in "XYZ")
        return x, y, z

    def _get(self, name: str, *arguments: Any) -> int:
        """Call a function that returns its result through its first parameter."""
        answer = self._api[name].argtypes[0]._type_()
        self._call(name, answer, *arguments)
        return int(answer.value or 0)

    def _call(self, name: str, *arguments: Any) -> None:
        self._query(name, *arguments, negative=0)

    def _query(self, name: str, *arguments: Any, negative: int) -> bool:
        """Call a function for which the status `negative` means no, and isn't an error."""
        self.check()
        status: int = self._api[name](*arguments)
        if status not in (0, negative):
            self.raise_status(self._api[name].__name__, status)
        return not status


class GpuLibrary(ABC):
    """A `Library`: what the vendors call a module."""

    def __init__(self, driver: GpuDriver, module: int, names: Sequence[str]) -> None:
        self._driver, self._module, self.names = driver, module, names

    def find(self, name: str) -> Loaded | None:
        driver, function = self._driver, c_void_p()
        with driver._current():
            request = function, self._module, name.encode()
            if not driver._query("cuModuleGetFunction", *request, negative=Result.NOT_FOUND):
                return None
            attribute = partial(driver._get, "cuFuncGetAttribute")
            static = attribute(FunctionAttribute.SHARED_SIZE_BYTES, function)
            self._prepare(name, function.value or 0, static)
            most = attribute(FunctionAttribute.MAX_THREADS_PER_BLOCK, function)
        return Loaded(function.value or 0, most, static)

    def unload(self) -> None:
        with self._driver._current():
            self._driver._call("cuModuleUnload", self._module)

    @abstractmethod
    def _prepare(self, name: str, function: int, static_bytes: int) -> None:
        """The vendor's set-up before a kernel's first launch."""
