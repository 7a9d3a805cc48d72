"""NVIDIA's GPUs, in each one's primary context, which PyTorch and CuPy use too."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import c_float, c_int, c_size_t, c_void_p
from functools import cached_property, partial
from typing import Any, NamedTuple, NoReturn

from lanewise import _native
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
    Event,
    HardwareLimits,
    Loaded,
    MemoryInfo,
    forked_error,
)
from lanewise.errors import DriverError, OutOfMemoryError

OLDEST_DRIVER = 12_000
OLDEST_CHIP = 60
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
    def __init__(self, api: Binding, ordinal: int, version: int) -> None:
        self._api = api
        self._process = os.getpid()
        self._fault: str | None = None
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

    def start(self) -> None:
        with self._current():
            pass

    def memory_info(self) -> MemoryInfo:
        free, total = c_size_t(), c_size_t()
        with self._current():
            self._call("cuMemGetInfo_v2", free, total)
        return MemoryInfo(free.value, total.value)

    def allocate(self, size: int) -> int | None:
        with self._current():
            try:
                return self._get("cuMemAlloc_v2", size)
            except OutOfMemoryError:
                return None

    def free(self, address: int) -> None:
        with self._current():
            self._call("cuMemFree_v2", address)

    def allocate_mapped(self, size: int) -> int:
        flags = Flag.MEMHOSTALLOC_PORTABLE | Flag.MEMHOSTALLOC_DEVICEMAP
        with self._current():
            return self._get("cuMemHostAlloc", size, flags)

    def create_queue(self) -> _native.Queue:
        with self._current():
            stream = self._get("cuStreamCreate", Flag.STREAM_NON_BLOCKING)
        calls = {role: self._api.address(name) for role, name in QUEUE_CALLS.items()}
        complain = partial(self._complain, "queued work")
        return _native.GpuQueue(complain, calls, self._context, stream, self.limits.max_groups)

    def create_event(self, timing: bool) -> Event:
        with self._current():
            return CudaEvent(self._get("cuEventCreate", 0 if timing else Flag.EVENT_DISABLE_TIMING))

    def seconds_between(self, start: Event, end: Event) -> float:
        milliseconds = c_float()
        with self._current():
            self._call("cuEventElapsedTime", milliseconds, start.handle, end.handle)
        return milliseconds.value / 1e3

    def load(self, binary: bytes, entry: str) -> Loaded:
        with self._current():
            module = self._load_module(binary)
            try:
                function = self._get("cuModuleGetFunction", module, entry.encode())
                attribute = partial(self._get, "cuFuncGetAttribute")
                static = attribute(FunctionAttribute.SHARED_SIZE_BYTES, function)
                dynamic = FunctionAttribute.MAX_DYNAMIC_SHARED_SIZE_BYTES
                self._call(
                    "cuFuncSetAttribute", function, dynamic, self.limits.shared_bytes - static
                )
                most = attribute(FunctionAttribute.MAX_THREADS_PER_BLOCK, function)
            except BaseException:
                self._api["cuModuleUnload"](module)
                raise
        return Loaded(function, most, partial(self._unload, module))

    def _load_module(self, binary: bytes) -> int:
        log = ctypes.create_string_buffer(4096)
        options = (c_int * 2)(Flag.JIT_ERROR_LOG_BUFFER, Flag.JIT_ERROR_LOG_BUFFER_SIZE_BYTES)
        values = (c_void_p * 2)(ctypes.addressof(log), len(log) - 1)
        try:
            return self._get("cuModuleLoadDataEx", binary + b"\0", len(options), options, values)
        except DriverError as error:
            raise DriverError(f"{error}\n{log.value.decode(errors='replace')}".strip()) from None

    def _unload(self, module: int) -> None:
        with self._current():
            self._call("cuModuleUnload", module)

    @cached_property
    def _context(self) -> int:
        return self._get("cuDevicePrimaryCtxRetain", self._device)

    @contextmanager
    def _current(self) -> Iterator[None]:
        """Make our context current, and leave the caller's as it was."""
        self._call("cuCtxPushCurrent_v2", self._context)
        try:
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
        status = self._api[name](*arguments) if self._process == os.getpid() else _native.FORKED
        if status:
            self._complain(name, status)

    def _complain(self, action: str, status: int) -> NoReturn:
        if status == _native.FORKED:
            raise forked_error("NVIDIA's driver had started")
        message = f"{action} failed on {self.name}: {self._api.describe(status)}"
        if status in FATAL and self._fault is None:
            self._fault = message
        if self._fault is not None:
            raise DriverError(
                f"{self._fault}. The driver has lost its context, and this process can't use the "
                "GPU again. If a kernel has checks=False, run it with checks to find the fault."
            )
        raise (OutOfMemoryError if status == Result.OUT_OF_MEMORY else DriverError)(message)
