"""NVIDIA's GPUs, in each one's primary context, which PyTorch and CuPy use too."""

from __future__ import annotations

import copy
import ctypes
import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from ctypes import c_float, c_int, c_size_t, c_void_p
from functools import cached_property, partial
from typing import Any, NamedTuple, NoReturn

from lanewise import _native
from lanewise.drivers import binaries, host
from lanewise.drivers.cuda_binding import (
    FATAL,
    QUEUE_CALLS,
    SIGNATURES,
    Binding,
    DeviceAttribute,
    Flag,
    FunctionAttribute,
    Result,
)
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
    forked_error,
)
from lanewise.errors import DriverError, Error, OutOfMemoryError, refusal

OLDEST_DRIVER = 12_000
OLDEST_CHIP = 60
TELLS_PARAMETERS = 12_040
DLPACK_CUDA = 2
DEVICE_FILE = "/dev/nvidiactl"


def discover() -> Discovery:
    try:
        api = Binding()
    except OSError as error:
        return _nothing(f"NVIDIA's driver can't be loaded: {error}", os.path.exists(DEVICE_FILE))
    if status := api["cuInit"](0):
        present = status not in (Result.NO_DEVICE, Result.STUB_LIBRARY)
        return _nothing(f"NVIDIA's driver didn't start: {api.describe(status)}", present)

    version, count = c_int(), c_int()
    api["cuDriverGetVersion"](version)
    if version.value < OLDEST_DRIVER:
        found = f"{version.value // 1000}.{version.value % 1000 // 10}"
        return _nothing(f"NVIDIA's driver is for CUDA {found}, and 12.0 or later is needed", True)
    if status := api["cuDeviceGetCount"](count):
        return _nothing(f"NVIDIA's driver can't count its GPUs: {api.describe(status)}", True)

    discovery = Discovery([], [])
    for ordinal in range(count.value):
        try:
            discovery.drivers.append(CudaDriver(api, ordinal, version.value))
        except DriverError as error:
            discovery.problems.append(str(error))
    return discovery


def _nothing(problem: str, present: bool) -> Discovery:
    return Discovery([], [problem] if present else [])


class CudaEvent(NamedTuple):
    handle: int


class CudaDriver:
    pins_memory = True

    def __init__(self, api: Binding, ordinal: int, version: int) -> None:
        self._api = api
        self._process = os.getpid()
        self._fault: str | None = None
        self._version = version
        self._queues: dict[int, _native.Queue] = {}
        self.dlpack_device = DLPACK_CUDA, ordinal
        self.name = f"GPU {ordinal}"
        self._device = self._get("cuDeviceGet", ordinal)
        name = ctypes.create_string_buffer(256)
        self._call("cuDeviceGetName", name, len(name), self._device)
        self.name = name.value.decode(errors="replace")

        major = self._attribute("COMPUTE_CAPABILITY_MAJOR")
        chip = 10 * major + self._attribute("COMPUTE_CAPABILITY_MINOR")
        if chip < OLDEST_CHIP:
            raise DriverError(f"{self.name} is sm_{chip}, and sm_{OLDEST_CHIP} or later is needed")
        self.target = f"sm_{chip}"
        self.features = frozenset({"float64"})
        self.fill_widths: tuple[int, ...] = (1, 2, 4)
        self.limits = HardwareLimits(
            compute_units=self._attribute("MULTIPROCESSOR_COUNT"),
            max_group_size=self._attribute("MAX_THREADS_PER_BLOCK"),
            max_group_shape=self._axes("MAX_BLOCK_DIM"),
            max_groups=self._axes("MAX_GRID_DIM"),
            shared_bytes=max(
                self._attribute("MAX_SHARED_MEMORY_PER_BLOCK"),
                self._attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN"),
            ),
            argument_bytes=32_000 if version >= 12_010 and chip >= 70 else 4096,
        )

    @property
    def usable(self) -> bool:
        return self._fault is None and self._process == os.getpid()

    def check(self) -> None:
        if not self.usable:
            self._complain("a call", _native.FAULTED if self._fault else _native.FORKED)

    def start(self) -> None:
        with self._current():
            pass

    def borrow(self, context: int) -> Driver:
        borrowed = copy.copy(self)
        borrowed._context, borrowed._queues = context, {}
        with borrowed._current():
            if borrowed._get("cuCtxGetDevice") != self._device:
                message = f"the context {context:#x} is another GPU's, and not {self.name}'s"
                raise refusal(Error, ValueError, message)
        return borrowed

    def is_kin(self, other: Driver) -> bool:
        return isinstance(other, CudaDriver)

    def synchronize(self) -> None:
        with self._current():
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
                if memory == "host":
                    flags = Flag.MEMHOSTALLOC_PORTABLE | Flag.MEMHOSTALLOC_DEVICEMAP
                    fits = size <= host.memory_info().free
                    return self._get("cuMemHostAlloc", size, flags) if fits else None
                # The driver would promise more than the GPU has, and that can hang it.
                fits = size <= self.memory_info().free
                return (
                    self._get("cuMemAllocManaged", size, Flag.MEM_ATTACH_GLOBAL) if fits else None
                )
            except OutOfMemoryError:
                return None

    def free(self, address: int, memory: Memory) -> None:
        with self._current():
            self._call("cuMemFreeHost" if memory == "host" else "cuMemFree_v2", address)

    def owns(self, address: int) -> bool:
        ordinal, attribute = c_int(), Flag.POINTER_ATTRIBUTE_DEVICE_ORDINAL
        arguments = ctypes.byref(ordinal), attribute, address
        known = self._answers("cuPointerGetAttribute", *arguments, refusal=Result.INVALID_VALUE)
        return known and ordinal.value == self.dlpack_device[1]

    def create_stream(self, priority: int) -> int:
        with self._current():  # the driver counts downwards, and clamps to the range that it has
            return self._get("cuStreamCreateWithPriority", Flag.STREAM_NON_BLOCKING, -priority)

    def destroy_stream(self, stream: int) -> None:
        self._queues.pop(stream, None)
        with self._current():
            self._call("cuStreamDestroy_v2", stream)

    def queue(self, stream: int) -> _native.Queue:
        self.check()
        if stream not in self._queues:
            calls = {role: self._api.address(name) for role, name in QUEUE_CALLS.items()}
            complain, most = partial(self._complain, "queued work"), self.limits.max_groups
            self._queues[stream] = _native.GpuQueue(complain, calls, self._context, stream, most)
        return self._queues[stream]

    def is_capturing(self, stream: int) -> bool:
        if stream in (0, 1):  # the legacy stream, which can't be captured
            return False
        status = c_int()
        self._call("cuCtxPushCurrent_v2", self._context)
        try:
            self._call("cuStreamIsCapturing", stream, status)
        finally:
            self._api["cuCtxPopCurrent_v2"](c_void_p())
        return bool(status.value)

    @contextmanager
    def beside_capture(self) -> Iterator[None]:
        mode = c_int(Flag.STREAM_CAPTURE_MODE_RELAXED)
        self._call("cuThreadExchangeStreamCaptureMode", mode)
        try:
            yield
        finally:
            self._api["cuThreadExchangeStreamCaptureMode"](mode)

    def create_event(self, timing: bool) -> Event:
        with self._current():
            return CudaEvent(self._get("cuEventCreate", 0 if timing else Flag.EVENT_DISABLE_TIMING))

    def destroy_event(self, event: Event) -> None:
        with self._current():
            self._call("cuEventDestroy_v2", event.handle)

    def seconds_between(self, start: Event, end: Event) -> float:
        milliseconds = c_float()
        with self._current():
            self._call("cuEventElapsedTime", milliseconds, start.handle, end.handle)
        return milliseconds.value / 1e3

    def load(self, binary: bytes) -> CudaLibrary:
        return CudaLibrary(self, binary)

    def parameters(self, kernel: Loaded) -> list[tuple[int, int]] | None:
        if self._version < TELLS_PARAMETERS:
            return None
        found: list[tuple[int, int]] = []
        offset, size = c_size_t(), c_size_t()
        ask = partial(self._answers, "cuFuncGetParamInfo", refusal=Result.INVALID_VALUE)
        with self._current():
            while ask(kernel.handle, len(found), offset, size):
                found.append((offset.value, size.value))
        return found

    def pack(self, values: Sequence[bytes], groups: Axes, group: Axes) -> bytes:
        block = b""
        for value in values:  # each is aligned as the widest number that it could hold
            block += bytes(-len(block) % min(len(value) & -len(value), 8)) + value
        return block

    def occupancy(self, kernel: Loaded, shared_bytes: int, max_group_size: int) -> tuple[int, int]:
        groups, size = c_int(), c_int()
        with self._current():
            request = kernel.handle, None, shared_bytes, max_group_size
            self._call("cuOccupancyMaxPotentialBlockSize", groups, size, *request)
        return groups.value, size.value

    def create_graph(self, commands: _native.Command) -> NativeGraph:
        with self._current(), ExitStack() as cleanup:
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

    @cached_property
    def _context(self) -> int:
        return self._get("cuDevicePrimaryCtxRetain", self._device)

    @contextmanager
    def _current(self) -> Iterator[None]:
        """Make our context current, and leave the caller's as it was."""
        self._call("cuCtxPushCurrent_v2", self._context)
        try:
            with self.beside_capture():
                yield
        finally:
            self._api["cuCtxPopCurrent_v2"](c_void_p())

    def _attribute(self, name: str) -> int:
        return self._get("cuDeviceGetAttribute", DeviceAttribute[name], self._device)

    def _axes(self, name: str) -> Axes:
        x, y, z = (self._attribute(f"{name}_{axis}") for axis in "XYZ")
        return x, y, z

    def _get(self, name: str, *arguments: Any) -> int:
        """Call a function that gives its answer through its first parameter."""
        answer = SIGNATURES[name][0]._type_()
        self._call(name, answer, *arguments)
        return int(answer.value or 0)

    def _call(self, name: str, *arguments: Any) -> None:
        self._answers(name, *arguments, refusal=0)

    def _answers(self, name: str, *arguments: Any, refusal: int) -> bool:
        """Call a function for which the result `refusal` means no, and is no failure."""
        self.check()
        status: int = self._api[name](*arguments)
        if status not in (0, refusal):
            self._complain(name, status)
        return not status

    def _complain(self, action: str, status: int) -> NoReturn:
        if status == _native.FORKED:
            raise forked_error("NVIDIA's driver had started")
        message = f"{action} failed on {self.name}: {self._api.describe(status)}"
        if status in FATAL and self._fault is None:
            self._fault = message
            for queue in list(self._queues.values()):
                queue.lost = _native.FAULTED
        if self._fault is not None:
            raise DriverError(
                f"{self._fault}. The driver has lost its context, and this process can't use the "
                "GPU again. If a kernel has checks=False, run it with checks to find the fault."
            )
        raise (OutOfMemoryError if status == Result.OUT_OF_MEMORY else DriverError)(message)


class CudaLibrary:
    def __init__(self, driver: CudaDriver, binary: bytes) -> None:
        self._driver = driver
        self.names: Sequence[str] = binaries.check_for_cuda(binary)
        log = ctypes.create_string_buffer(4096)
        options = (c_int * 2)(Flag.JIT_ERROR_LOG_BUFFER, Flag.JIT_ERROR_LOG_BUFFER_SIZE_BYTES)
        values = (c_void_p * 2)(ctypes.addressof(log), len(log) - 1)
        try:
            with driver._current():
                self._module = driver._get("cuModuleLoadDataEx", binary + b"\0", 2, options, values)
        except DriverError as error:
            raise DriverError(f"{error}\n{log.value.decode(errors='replace')}".strip()) from None

    def find(self, name: str) -> Loaded | None:
        driver, function = self._driver, c_void_p()
        with driver._current():
            request = function, self._module, name.encode()
            if not driver._answers("cuModuleGetFunction", *request, refusal=Result.NOT_FOUND):
                return None
            attribute = partial(driver._get, "cuFuncGetAttribute")
            static = attribute(FunctionAttribute.SHARED_SIZE_BYTES, function)
            dynamic = FunctionAttribute.MAX_DYNAMIC_SHARED_SIZE_BYTES
            driver._call(
                "cuFuncSetAttribute", function, dynamic, driver.limits.shared_bytes - static
            )
            most = attribute(FunctionAttribute.MAX_THREADS_PER_BLOCK, function)
        return Loaded(function.value or 0, most, static)

    def unload(self) -> None:
        with self._driver._current():
            self._driver._call("cuModuleUnload", self._module)
