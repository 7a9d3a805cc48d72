"""The part of NVIDIA's driver API that we call, as of CUDA 12.0. Tested against cuda.h.

HIP was modelled on it, so the code that they share uses these names for both.
"""

from __future__ import annotations

import ctypes
from collections.abc import Mapping
from ctypes import POINTER, c_char_p, c_float, c_int, c_size_t, c_ubyte, c_uint, c_ushort, c_void_p
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from typing import Any

LIBRARY = "libcuda.so.1"

Handle = c_void_p


class Address(ctypes.c_uint64):
    """A device address: an integer in CUDA, and a pointer in HIP."""


SIGNATURES: dict[str, tuple[Any, ...]] = {
    "cuInit": (c_uint,),
    "cuDriverGetVersion": (POINTER(c_int),),
    "cuGetErrorName": (c_int, POINTER(c_char_p)),
    "cuGetErrorString": (c_int, POINTER(c_char_p)),
    "cuDeviceGetCount": (POINTER(c_int),),
    "cuDeviceGet": (POINTER(c_int), c_int),
    "cuDeviceGetName": (c_char_p, c_int, c_int),
    "cuDeviceGetAttribute": (POINTER(c_int), c_int, c_int),
    "cuDeviceCanAccessPeer": (POINTER(c_int), c_int, c_int),
    "cuDevicePrimaryCtxRetain": (POINTER(Handle), c_int),
    "cuCtxGetCurrent": (POINTER(Handle),),
    "cuCtxPushCurrent_v2": (Handle,),
    "cuCtxPopCurrent_v2": (POINTER(Handle),),
    "cuCtxGetDevice": (POINTER(c_int),),
    "cuCtxEnablePeerAccess": (Handle, c_uint),
    "cuCtxSynchronize": (),
    "cuThreadExchangeStreamCaptureMode": (POINTER(c_int),),
    "cuPointerGetAttribute": (c_void_p, c_int, Address),
    "cuMemGetInfo_v2": (POINTER(c_size_t), POINTER(c_size_t)),
    "cuMemAlloc_v2": (POINTER(Address), c_size_t),
    "cuMemFree_v2": (Address,),
    "cuMemHostAlloc": (POINTER(c_void_p), c_size_t, c_uint),
    "cuMemFreeHost": (c_void_p,),
    "cuMemHostRegister_v2": (c_void_p, c_size_t, c_uint),
    "cuMemHostUnregister": (c_void_p,),
    "cuMemHostGetDevicePointer_v2": (POINTER(Address), c_void_p, c_uint),
    "cuMemAllocManaged": (POINTER(Address), c_size_t, c_uint),
    "cuMemcpyAsync": (Address, Address, c_size_t, Handle),
    "cuMemsetD8Async": (Address, c_ubyte, c_size_t, Handle),
    "cuMemsetD16Async": (Address, c_ushort, c_size_t, Handle),
    "cuMemsetD32Async": (Address, c_uint, c_size_t, Handle),
    "cuStreamCreateWithPriority": (POINTER(Handle), c_uint, c_int),
    "cuStreamDestroy_v2": (Handle,),
    "cuStreamIsCapturing": (Handle, POINTER(c_int)),
    "cuStreamBeginCapture_v2": (Handle, c_int),
    "cuStreamEndCapture": (Handle, POINTER(Handle)),
    "cuGraphInstantiateWithFlags": (POINTER(Handle), Handle, ctypes.c_ulonglong),
    "cuGraphDestroy": (Handle,),
    "cuGraphExecDestroy": (Handle,),
    "cuGraphLaunch": (Handle, Handle),
    "cuStreamQuery": (Handle,),
    "cuStreamWaitEvent": (Handle, Handle, c_uint),
    "cuEventCreate": (POINTER(Handle), c_uint),
    "cuEventDestroy_v2": (Handle,),
    "cuEventRecord": (Handle, Handle),
    "cuEventQuery": (Handle,),
    "cuEventSynchronize": (Handle,),
    "cuEventElapsedTime": (POINTER(c_float), Handle, Handle),
    "cuModuleLoadDataEx": (POINTER(Handle), c_void_p, c_uint, POINTER(c_int), POINTER(c_void_p)),
    "cuModuleUnload": (Handle,),
    "cuModuleGetFunction": (POINTER(Handle), Handle, c_char_p),
    "cuFuncGetAttribute": (POINTER(c_int), c_int, Handle),
    "cuFuncSetAttribute": (Handle, c_int, c_int),
    "cuFuncGetParamInfo": (Handle, c_size_t, POINTER(c_size_t), POINTER(c_size_t)),  # from 12.4
    "cuOccupancyMaxPotentialBlockSize": (*[POINTER(c_int)] * 2, Handle, c_void_p, c_size_t, c_int),
    "cuTensorMapEncodeTiled": (
        *(c_void_p, c_int, c_uint, c_void_p),
        *(*[POINTER(ctypes.c_uint64)] * 2, *[POINTER(c_uint)] * 2, *[c_int] * 4),
    ),
    "cuLaunchKernel": (Handle, *[c_uint] * 7, Handle, POINTER(c_void_p), POINTER(c_void_p)),
    "cuLaunchCooperativeKernel": (Handle, *[c_uint] * 7, Handle, POINTER(c_void_p)),
    "cuLaunchKernelEx": (c_void_p, Handle, POINTER(c_void_p), POINTER(c_void_p)),
}
"""Each function's parameters. All give a `CUresult`."""


class Result(IntEnum):
    """`CUDA_ERROR_...`"""

    INVALID_VALUE = 1
    OUT_OF_MEMORY = 2
    STUB_LIBRARY = 34
    NO_DEVICE = 100
    CONTAINED = 226
    NOT_FOUND = 500
    ILLEGAL_ADDRESS = 700
    LAUNCH_TIMEOUT = 702
    ASSERT = 710
    HARDWARE_STACK_ERROR = 714
    ILLEGAL_INSTRUCTION = 715
    MISALIGNED_ADDRESS = 716
    INVALID_ADDRESS_SPACE = 717
    INVALID_PC = 718
    LAUNCH_FAILED = 719
    TENSOR_MEMORY_LEAK = 721
    MPS_CLIENT_TERMINATED = 810


FATAL = {Result.CONTAINED, *(each for each in Result if each >= Result.ILLEGAL_ADDRESS)}
"""The sticky errors, after which a context is unusable."""


class DeviceAttribute(IntEnum):
    """`CU_DEVICE_ATTRIBUTE_...`"""

    MAX_THREADS_PER_BLOCK = 1
    MAX_BLOCK_DIM_X = 2
    MAX_BLOCK_DIM_Y = 3
    MAX_BLOCK_DIM_Z = 4
    MAX_GRID_DIM_X = 5
    MAX_GRID_DIM_Y = 6
    MAX_GRID_DIM_Z = 7
    MAX_SHARED_MEMORY_PER_BLOCK = 8
    MULTIPROCESSOR_COUNT = 16
    COMPUTE_CAPABILITY_MAJOR = 75
    COMPUTE_CAPABILITY_MINOR = 76
    CONCURRENT_MANAGED_ACCESS = 89
    COOPERATIVE_LAUNCH = 95
    MAX_SHARED_MEMORY_PER_BLOCK_OPTIN = 97


class FunctionAttribute(IntEnum):
    """`CU_FUNC_ATTRIBUTE_...`"""

    MAX_THREADS_PER_BLOCK = 0
    SHARED_SIZE_BYTES = 1
    MAX_DYNAMIC_SHARED_SIZE_BYTES = 8


class Flag(IntEnum):
    """`CU_...`"""

    STREAM_NON_BLOCKING = 1
    EVENT_DISABLE_TIMING = 2
    MEMHOSTALLOC_PORTABLE = 1
    MEMHOSTALLOC_DEVICEMAP = 2
    MEMHOSTREGISTER_PORTABLE = 1
    MEMHOSTREGISTER_DEVICEMAP = 2
    MEM_ATTACH_GLOBAL = 1
    STREAM_CAPTURE_MODE_RELAXED = 2
    MEMORYTYPE_HOST = 1
    POINTER_ATTRIBUTE_MEMORY_TYPE = 2
    POINTER_ATTRIBUTE_DEVICE_ORDINAL = 9
    JIT_ERROR_LOG_BUFFER = 5
    JIT_ERROR_LOG_BUFFER_SIZE_BYTES = 6


@dataclass(frozen=True)
class Dialect:
    """All that the shared code must know of a vendor's API."""

    driver: str
    """The driver's name in error messages."""
    names: Mapping[str, str]
    """Its functions' names by CUDA's, where they differ."""
    signatures: Mapping[str, tuple[Any, ...]]
    device_attributes: type[IntEnum]
    host_flags: int
    """The flags for pinned memory, which any GPU and the host may use at the same time."""
    last_key: int
    """The terminator of a launch's `extra` list, which holds its arguments."""
    dlpack_types: tuple[int, ...]
    """DLPack's device types. The type of its device memory comes first."""
    dlpack_stream: int


CUDA = Dialect(
    driver="NVIDIA's driver",
    names={},
    signatures=SIGNATURES,
    device_attributes=DeviceAttribute,
    host_flags=Flag.MEMHOSTALLOC_PORTABLE | Flag.MEMHOSTALLOC_DEVICEMAP,
    last_key=0,
    dlpack_types=(2, 13),  # the second is managed memory
    dlpack_stream=1,
)


class Binding:
    """The loaded library. Making one raises `OSError` if there is none."""

    def __init__(self, library: str, dialect: Dialect) -> None:
        self._library = ctypes.CDLL(library)
        self.path, self.dialect = library, dialect

    def __getitem__(self, name: str) -> Any:
        name = self.dialect.names.get(name, name)
        function = getattr(self._library, name)
        if function.argtypes is None:
            function.argtypes = self.dialect.signatures[name]
        return function

    @cached_property
    def addresses(self) -> dict[str, int | None]:
        """For C++: each function that the library has, by its own name and by CUDA's."""
        names = {name: name for name in self.dialect.signatures} | {**self.dialect.names}
        present = (name for name, own in names.items() if hasattr(self._library, own))
        return {name: ctypes.cast(self[name], c_void_p).value for name in present}

    def describe(self, status: int) -> str:
        name, text = c_char_p(), c_char_p()
        self["cuGetErrorName"](status, name)
        self["cuGetErrorString"](status, text)
        if not (name.value and text.value):
            return f"error {status}"
        return f"{name.value.decode()} ({text.value.decode()})"
