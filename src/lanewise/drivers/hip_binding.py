"""How AMD's HIP differs from CUDA's driver API, as of ROCm 6.0. A test checks it against HIP's
headers, along with each signature and constant that the two share.
"""

from __future__ import annotations

import ctypes
from ctypes import POINTER, c_char, c_int, c_size_t, c_void_p
from enum import IntEnum
from typing import Any

from lanewise.drivers import cuda_binding as cuda
from lanewise.drivers.cuda_binding import Address, Dialect, Handle

_RENAMED = {
    "cuGetErrorName": "hipDrvGetErrorName",
    "cuGetErrorString": "hipDrvGetErrorString",
    "cuDeviceGetCount": "hipGetDeviceCount",
    "cuCtxSynchronize": "hipDeviceSynchronize",
    "cuMemAlloc_v2": "hipMalloc",
    "cuMemFree_v2": "hipFree",
    "cuMemHostAlloc": "hipHostMalloc",
    "cuMemFreeHost": "hipHostFree",
    "cuMemHostRegister_v2": "hipHostRegister",
    "cuMemHostUnregister": "hipHostUnregister",
    "cuMemHostGetDevicePointer_v2": "hipHostGetDevicePointer",
    "cuMemAllocManaged": "hipMallocManaged",
    "cuEventCreate": "hipEventCreateWithFlags",
    "cuLaunchKernel": "hipModuleLaunchKernel",
    "cuLaunchCooperativeKernel": "hipModuleLaunchCooperativeKernel",
}
_UNSHARED = """
    cuCtxEnablePeerAccess cuCtxGetCurrent cuCtxGetDevice cuCtxPopCurrent_v2 cuCtxPushCurrent_v2
    cuDeviceCanAccessPeer cuDriverGetVersion cuEventQuery cuFuncGetParamInfo cuFuncSetAttribute
    cuLaunchKernelEx cuMemcpyAsync cuModuleLoadDataEx cuOccupancyMaxPotentialBlockSize
    cuTensorMapEncodeTiled
"""
NAMES = {
    name: _RENAMED.get(name, "hip" + name.removeprefix("cu").removesuffix("_v2"))
    for name in cuda.SIGNATURES.keys() - _UNSHARED.split()
}
"""The functions that differ in nothing but the name."""


class Properties(ctypes.Structure):
    """`hipDeviceProp_tR0600`, of which we read one field."""

    _fields_ = (
        ("_before", ctypes.c_uint64 * 145),
        ("gcnArchName", c_char * 256),
        ("_after", ctypes.c_uint64 * 7),
    )


SIGNATURES: dict[str, tuple[Any, ...]] = {
    **{ours: cuda.SIGNATURES[theirs] for theirs, ours in NAMES.items()},
    "hipRuntimeGetVersion": (POINTER(c_int),),
    "hipGetLastError": (),
    "hipGetDevice": (POINTER(c_int),),
    "hipSetDevice": (c_int,),
    "hipGetDevicePropertiesR0600": (POINTER(Properties), c_int),
    "hipMemcpyAsync": (Address, Address, c_size_t, c_int, Handle),
    "hipModuleLoadData": (POINTER(Handle), c_void_p),
    "hipModuleOccupancyMaxPotentialBlockSize": (*[POINTER(c_int)] * 2, Handle, c_size_t, c_int),
}


class DeviceAttribute(IntEnum):
    """`hipDeviceAttribute...`"""

    CONCURRENT_MANAGED_ACCESS = 9
    COOPERATIVE_LAUNCH = 10
    HOST_NATIVE_ATOMIC_SUPPORTED = 15
    MAX_BLOCK_DIM_X = 26
    MAX_BLOCK_DIM_Y = 27
    MAX_BLOCK_DIM_Z = 28
    MAX_GRID_DIM_X = 29
    MAX_GRID_DIM_Y = 30
    MAX_GRID_DIM_Z = 31
    MAX_THREADS_PER_BLOCK = 56
    MULTIPROCESSOR_COUNT = 63
    MAX_SHARED_MEMORY_PER_BLOCK = 74
    MAX_SHARED_MEMORY_PER_BLOCK_OPTIN = 75
    WARP_SIZE = 87


HOST_MALLOC_COHERENT = 0x4000_0000
"""Without it, a kernel and the host may not see each other's writes until the kernel ends."""

HIP = Dialect(
    driver="AMD's HIP runtime",
    names=NAMES,
    signatures=SIGNATURES,
    device_attributes=DeviceAttribute,
    host_flags=cuda.CUDA.host_flags | HOST_MALLOC_COHERENT,
    last_key=3,
    dlpack_types=(10,),
    dlpack_stream=0,  # ROCm refuses CUDA's number
)
