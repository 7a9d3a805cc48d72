"""NVIDIA's GPUs, in each one's primary context, which PyTorch and CuPy use too."""

from __future__ import annotations

import copy
import ctypes
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from ctypes import c_int, c_size_t, c_uint, c_uint64, c_void_p
from functools import cached_property, partial

from lanewise.drivers import binaries, host
from lanewise.drivers.cuda_binding import CUDA, LIBRARY, Binding, Flag, FunctionAttribute, Result
from lanewise.drivers.gpu import GpuDriver, GpuLibrary, discover_gpus, no_driver
from lanewise.drivers.protocol import TENSOR_MAP_BYTES, Discovery, Driver, Loaded, TiledTensor
from lanewise.errors import DriverError, Error, OutOfMemoryError, error_of

OLDEST_DRIVER = 12_000
OLDEST_CHIP = 60
TELLS_PARAMETERS = 12_040
DEVICE_FILE = "/dev/nvidiactl"


def discover() -> Discovery:
    try:
        api = Binding(LIBRARY, CUDA)
    except OSError as error:
        return no_driver(f"NVIDIA's driver can't be loaded: {error}", os.path.exists(DEVICE_FILE))
    if status := api["cuInit"](0):
        present = status not in (Result.NO_DEVICE, Result.STUB_LIBRARY)
        return no_driver(f"NVIDIA's driver didn't start: {api.describe(status)}", present)

    version = c_int()
    api["cuDriverGetVersion"](version)
    found = f"{version.value // 1000}.{version.value % 1000 // 10}"
    if version.value < OLDEST_DRIVER:
        return no_driver(f"NVIDIA's driver is for CUDA {found}, and 12.0 or later is needed")
    software = ", ".join([f"CUDA {found}", *host.loaded_libraries("libcuda.so")])
    return discover_gpus(api, lambda ordinal: CudaDriver(api, ordinal, version.value), software)


class CudaDriver(GpuDriver):
    def __init__(self, api: Binding, ordinal: int, version: int) -> None:
        super().__init__(api, ordinal)
        self._version = version
        self._peers: set[int] = set()
        """The other GPUs' contexts that `enable_peer_access` has seen."""
        major = self._attribute("COMPUTE_CAPABILITY_MAJOR")
        chip = 10 * major + self._attribute("COMPUTE_CAPABILITY_MINOR")
        if chip < OLDEST_CHIP:
            raise DriverError(f"{self.name} is sm_{chip}, and sm_{OLDEST_CHIP} or later is needed")
        self.target = f"sm_{chip}"
        self.launches_clusters = self.has_tensor_maps = chip >= 90
        self.limits = self._read_limits(  # the compiler's limit, and three hidden words
            argument_bytes=32_024 if version >= 12_010 and chip >= 70 else 4096
        )

    def borrow(self, context: int) -> Driver:
        borrowed = copy.copy(self)
        borrowed._context, borrowed.queues, borrowed._peers = context, {}, set()
        with borrowed._current():
            if borrowed._get("cuCtxGetDevice") != self._device:
                message = f"the context {context:#x} is another GPU's, and not {self.name}'s"
                raise error_of(Error, ValueError, message)
        return borrowed

    def enable_peer_access(self, other: Driver) -> None:
        if not isinstance(other, CudaDriver) or other._context in self._peers:
            return
        devices = self._device, other._device
        if self._device != other._device and self._get("cuDeviceCanAccessPeer", *devices):
            # It may be enabled already, or a GPU may have too many peers. A copy works either way.
            with self._current(), suppress(DriverError, OutOfMemoryError):
                self._call("cuCtxEnablePeerAccess", other._context, 0)
            self.check()
        self._peers.add(other._context)

    def load(self, binary: bytes) -> CudaLibrary:
        names = binaries.check_for_cuda(binary)
        log = ctypes.create_string_buffer(4096)
        options = (c_int * 2)(Flag.JIT_ERROR_LOG_BUFFER, Flag.JIT_ERROR_LOG_BUFFER_SIZE_BYTES)
        values = (c_void_p * 2)(ctypes.addressof(log), len(log) - 1)
        try:
            with self._current():
                module = self._get("cuModuleLoadDataEx", binary + b"\0", 2, options, values)
        except DriverError as error:
            raise DriverError(f"{error}\n{log.value.decode(errors='replace')}".strip()) from None
        return CudaLibrary(self, module, names)

    def parameters(self, kernel: Loaded) -> list[tuple[int, int]] | None:
        if self._version < TELLS_PARAMETERS:
            return None
        found: list[tuple[int, int]] = []
        offset, size = c_size_t(), c_size_t()
        ask = partial(self._query, "cuFuncGetParamInfo", negative=Result.INVALID_VALUE)
        with self._current():
            while ask(kernel.handle, len(found), offset, size):
                found.append((offset.value, size.value))
        return found

    def occupancy(self, kernel: Loaded, shared_bytes: int, max_group_size: int) -> tuple[int, int]:
        groups, size = c_int(), c_int()
        with self._current():
            request = kernel.handle, None, shared_bytes, max_group_size
            self._call("cuOccupancyMaxPotentialBlockSize", groups, size, *request)
        return groups.value, size.value

    def encode_tensor_map(self, tensor: TiledTensor) -> bytes:
        data_type, address, shape, strides, box, steps, *layout = tensor
        rank, room = len(shape), ctypes.create_string_buffer(2 * TENSOR_MAP_BYTES)
        aligned = ctypes.addressof(room) + -ctypes.addressof(room) % TENSOR_MAP_BYTES
        wide = [(c_uint64 * rank)(*each) for each in (shape, strides)]
        narrow = [(c_uint * rank)(*each) for each in (box, steps)]
        with self._current():
            request = data_type, rank, address, *wide, *narrow, *layout
            self._call("cuTensorMapEncodeTiled", aligned, *request)
        return ctypes.string_at(aligned, TENSOR_MAP_BYTES)

    @cached_property
    def _context(self) -> int:
        return self._get("cuDevicePrimaryCtxRetain", self._device)

    @contextmanager
    def _switched(self) -> Iterator[None]:
        self._call("cuCtxPushCurrent_v2", self._context)
        try:
            yield
        finally:
            self._api["cuCtxPopCurrent_v2"](c_void_p())


class CudaLibrary(GpuLibrary):
    def _prepare(self, name: str, function: int, static_bytes: int) -> None:
        attribute = FunctionAttribute.MAX_DYNAMIC_SHARED_SIZE_BYTES
        rest = self._driver.limits.shared_bytes - static_bytes
        self._driver._call("cuFuncSetAttribute", function, attribute, rest)
