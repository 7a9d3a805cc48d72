"""The part of Level Zero's API that we call, under ze_api.h's names. Tests compare the two."""

from __future__ import annotations

import ctypes
from ctypes import POINTER, c_char, c_char_p, c_size_t, c_ubyte, c_uint32, c_uint64, c_void_p
from enum import IntEnum
from typing import Any, ClassVar

LIBRARY = "libze_loader.so.1"

Handle = c_void_p
Out = POINTER(Handle)
Count = POINTER(c_uint32)


class Result(IntEnum):
    """`ZE_RESULT_ERROR_...`"""

    DEVICE_LOST = 0x70000001
    OUT_OF_HOST_MEMORY = 0x70000002
    OUT_OF_DEVICE_MEMORY = 0x70000003
    MODULE_BUILD_FAILURE = 0x70000004
    MODULE_LINK_FAILURE = 0x70000005
    DEVICE_REQUIRES_RESET = 0x70000006
    DEVICE_IN_LOW_POWER_STATE = 0x70000007
    INSUFFICIENT_PERMISSIONS = 0x70010000
    NOT_AVAILABLE = 0x70010001
    DEPENDENCY_UNAVAILABLE = 0x70020000
    UNINITIALIZED = 0x78000001
    UNSUPPORTED_VERSION = 0x78000002
    UNSUPPORTED_FEATURE = 0x78000003
    INVALID_ARGUMENT = 0x78000004
    INVALID_NULL_HANDLE = 0x78000005
    HANDLE_OBJECT_IN_USE = 0x78000006
    INVALID_NULL_POINTER = 0x78000007
    INVALID_SIZE = 0x78000008
    UNSUPPORTED_SIZE = 0x78000009
    UNSUPPORTED_ALIGNMENT = 0x7800000A
    INVALID_SYNCHRONIZATION_OBJECT = 0x7800000B
    INVALID_ENUMERATION = 0x7800000C
    INVALID_NATIVE_BINARY = 0x7800000F
    INVALID_KERNEL_NAME = 0x78000011
    INVALID_GROUP_SIZE_DIMENSION = 0x78000013
    INVALID_GLOBAL_WIDTH_DIMENSION = 0x78000014
    INVALID_KERNEL_ARGUMENT_INDEX = 0x78000015
    INVALID_KERNEL_ARGUMENT_SIZE = 0x78000016
    INVALID_MODULE_UNLINKED = 0x78000018
    INVALID_COMMAND_LIST_TYPE = 0x78000019
    UNKNOWN = 0x7FFFFFFE


class Flag(IntEnum):
    """`ZE_...`"""

    INIT_FLAG_GPU_ONLY = 1
    INIT_DRIVER_TYPE_FLAG_GPU = 1
    DEVICE_TYPE_GPU = 1
    DEVICE_PROPERTY_FLAG_INTEGRATED = 1
    DEVICE_MODULE_FLAG_FP64 = 2
    DEVICE_MODULE_FLAG_INT64_ATOMICS = 4
    MEMORY_ACCESS_CAP_FLAG_RW = 1
    MEMORY_ACCESS_CAP_FLAG_ATOMIC = 2
    MEMORY_ACCESS_CAP_FLAG_CONCURRENT = 4
    MEMORY_TYPE_UNKNOWN = 0
    MEMORY_TYPE_HOST = 1
    HOST_MEM_ALLOC_FLAG_BIAS_UNCACHED = 2
    COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COMPUTE = 1
    COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COPY = 2
    COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COOPERATIVE_KERNELS = 4
    COMMAND_QUEUE_FLAG_IN_ORDER = 2
    COMMAND_QUEUE_MODE_ASYNCHRONOUS = 2
    COMMAND_QUEUE_PRIORITY_NORMAL = 0
    COMMAND_QUEUE_PRIORITY_PRIORITY_LOW = 1
    COMMAND_QUEUE_PRIORITY_PRIORITY_HIGH = 2
    EVENT_POOL_FLAG_HOST_VISIBLE = 1
    EVENT_SCOPE_FLAG_HOST = 4
    RELAXED_ALLOCATION_LIMITS_EXP_FLAG_MAX_SIZE = 1
    MODULE_FORMAT_IL_SPIRV = 0
    MODULE_FORMAT_NATIVE = 1
    KERNEL_INDIRECT_ACCESS_FLAG_HOST = 1
    KERNEL_INDIRECT_ACCESS_FLAG_DEVICE = 2
    KERNEL_INDIRECT_ACCESS_FLAG_SHARED = 4
    STRUCTURE_TYPE_DEVICE_PROPERTIES_1_2 = 0x20006


RELAXED_LIMITS = b"ZE_experimental_relaxed_allocation_limits"


def _words(names: str) -> list[tuple[str, Any]]:
    return [(name, c_uint32) for name in names.split()]


class Tagged(ctypes.Structure):
    """A struct that starts with its own type. `FooBar` is `ze_foo_bar_t`."""

    TYPE: ClassVar[int]
    _fields_ = [("stype", c_uint32), ("pNext", c_void_p)]

    def __init__(self, **fields: Any) -> None:
        super().__init__(**{"stype": self.TYPE, **fields})


def _tagged(name: str, stype: int, *fields: tuple[str, Any]) -> type[Tagged]:
    return type(name, (Tagged,), {"TYPE": stype, "_fields_": fields})


class DriverExtensionProperties(ctypes.Structure):
    _fields_ = [("name", c_char * 256), ("version", c_uint32)]


InitDriverTypeDesc = _tagged("InitDriverTypeDesc", 0x20021, *_words("flags"))
DeviceProperties = _tagged(
    "DeviceProperties",
    0x3,
    *_words("type vendorId deviceId flags subdeviceId coreClockRate"),
    ("maxMemAllocSize", c_uint64),
    *_words("maxHardwareContexts maxCommandQueuePriority numThreadsPerEU physicalEUSimdWidth"),
    *_words("numEUsPerSubslice numSubslicesPerSlice numSlices"),
    ("timerResolution", c_uint64),
    *_words("timestampValidBits kernelTimestampValidBits"),
    ("uuid", c_ubyte * 16),
    ("name", c_char * 256),
)
DeviceComputeProperties = _tagged(
    "DeviceComputeProperties",
    0x4,
    *_words("maxTotalGroupSize maxGroupSizeX maxGroupSizeY maxGroupSizeZ"),
    *_words("maxGroupCountX maxGroupCountY maxGroupCountZ maxSharedLocalMemory numSubGroupSizes"),
    ("subGroupSizes", c_uint32 * 8),
)
DeviceModuleProperties = _tagged(
    "DeviceModuleProperties",
    0x5,
    *_words("spirvVersionSupported flags fp16flags fp32flags fp64flags"),
    *_words("maxArgumentsSize printfBufferSize"),
    ("nativeKernelSupported", c_ubyte * 16),
)
CommandQueueGroupProperties = _tagged(
    "CommandQueueGroupProperties",
    0x6,
    *_words("flags"),
    ("maxMemoryFillPatternSize", c_size_t),
    *_words("numQueues"),
)
DeviceMemoryProperties = _tagged(
    "DeviceMemoryProperties",
    0x7,
    *_words("flags maxClockRate maxBusWidth"),
    ("totalSize", c_uint64),
    ("name", c_char * 256),
)
DeviceMemoryAccessProperties = _tagged(
    "DeviceMemoryAccessProperties",
    0x8,
    *_words("hostAllocCapabilities deviceAllocCapabilities sharedSingleDeviceAllocCapabilities"),
    *_words("sharedCrossDeviceAllocCapabilities sharedSystemAllocCapabilities"),
)
ContextDesc = _tagged("ContextDesc", 0xD, *_words("flags"))
CommandQueueDesc = _tagged("CommandQueueDesc", 0xE, *_words("ordinal index flags mode priority"))
CommandListDesc = _tagged("CommandListDesc", 0xF, *_words("commandQueueGroupOrdinal flags"))
EventPoolDesc = _tagged("EventPoolDesc", 0x10, *_words("flags count"))
EventDesc = _tagged("EventDesc", 0x11, *_words("index signal wait"))
FenceDesc = _tagged("FenceDesc", 0x12, *_words("flags"))
DeviceMemAllocDesc = _tagged("DeviceMemAllocDesc", 0x15, *_words("flags ordinal"))
HostMemAllocDesc = _tagged("HostMemAllocDesc", 0x16, *_words("flags"))
RelaxedAllocationLimitsExpDesc = _tagged(
    "RelaxedAllocationLimitsExpDesc", 0x20001, *_words("flags")
)
MemoryAllocationProperties = _tagged(
    "MemoryAllocationProperties", 0x17, *_words("type"), ("id", c_uint64), ("pageSize", c_uint64)
)
ModuleDesc = _tagged(
    "ModuleDesc",
    0x1B,
    *_words("format"),
    ("inputSize", c_size_t),
    ("pInputModule", c_char_p),
    ("pBuildFlags", c_char_p),
    ("pConstants", c_void_p),
)
KernelDesc = _tagged("KernelDesc", 0x1D, *_words("flags"), ("pKernelName", c_char_p))
KernelProperties = _tagged(
    "KernelProperties",
    0x1E,
    *_words("numKernelArgs requiredGroupSizeX requiredGroupSizeY requiredGroupSizeZ"),
    *_words("requiredNumSubGroups requiredSubgroupSize maxSubgroupSize maxNumSubgroups"),
    *_words("localMemSize privateMemSize spillMemSize"),
    ("uuid", c_ubyte * 32),
)

_EVENTS = Handle, c_uint32, Out
"""The last parameters of an append: the event to signal, and those to wait for."""
_SIZED = c_size_t, c_size_t

QUEUE_SIGNATURES: dict[str, tuple[Any, ...]] = {
    "zeCommandListAppendBarrier": (Handle, *_EVENTS),
    "zeCommandListAppendLaunchKernel": (Handle, Handle, c_void_p, *_EVENTS),
    "zeCommandListAppendLaunchCooperativeKernel": (Handle, Handle, c_void_p, *_EVENTS),
    "zeCommandListAppendMemoryCopy": (Handle, c_void_p, c_void_p, c_size_t, *_EVENTS),
    "zeCommandListAppendMemoryFill": (Handle, c_void_p, c_void_p, *_SIZED, *_EVENTS),
    "zeCommandListAppendWriteGlobalTimestamp": (Handle, POINTER(c_uint64), *_EVENTS),
    "zeCommandListAppendWaitOnEvents": (Handle, c_uint32, Out),
    "zeCommandListHostSynchronize": (Handle, c_uint64),
    "zeCommandListCreate": (Handle, Handle, POINTER(CommandListDesc), Out),
    "zeCommandListCreateImmediate": (Handle, Handle, POINTER(CommandQueueDesc), Out),
    "zeCommandListClose": (Handle,),
    "zeCommandListReset": (Handle,),
    "zeCommandListDestroy": (Handle,),
    "zeCommandQueueCreate": (Handle, Handle, POINTER(CommandQueueDesc), Out),
    "zeCommandQueueExecuteCommandLists": (Handle, c_uint32, Out, Handle),
    "zeCommandQueueDestroy": (Handle,),
    "zeFenceCreate": (Handle, POINTER(FenceDesc), Out),
    "zeFenceHostSynchronize": (Handle, c_uint64),
    "zeFenceReset": (Handle,),
    "zeFenceDestroy": (Handle,),
    "zeEventPoolCreate": (Handle, POINTER(EventPoolDesc), c_uint32, Out, Out),
    "zeEventPoolDestroy": (Handle,),
    "zeEventCreate": (Handle, POINTER(EventDesc), Out),
    "zeEventHostSynchronize": (Handle, c_uint64),
    "zeEventHostReset": (Handle,),
    "zeEventDestroy": (Handle,),
    "zeMemAllocHost": (Handle, POINTER(HostMemAllocDesc), *_SIZED, Out),
    "zeMemFree": (Handle, c_void_p),
    "zeKernelSetArgumentValue": (Handle, c_uint32, c_size_t, c_void_p),
    "zeKernelSetGroupSize": (Handle, c_uint32, c_uint32, c_uint32),
    "zeDeviceGetStatus": (Handle,),
    "zeDriverGetLastErrorDescription": (Handle, POINTER(c_char_p)),
}
"""The functions that the queue calls from C++."""

SIGNATURES: dict[str, tuple[Any, ...]] = QUEUE_SIGNATURES | {
    "zeInit": (c_uint32,),
    "zeInitDrivers": (Count, Out, POINTER(InitDriverTypeDesc)),
    "zeDriverGet": (Count, Out),
    "zeDriverGetApiVersion": (Handle, Count),
    "zeDriverGetExtensionProperties": (Handle, Count, POINTER(DriverExtensionProperties)),
    "zeDeviceGet": (Handle, Count, Out),
    "zeDeviceGetProperties": (Handle, POINTER(DeviceProperties)),
    "zeDeviceGetComputeProperties": (Handle, POINTER(DeviceComputeProperties)),
    "zeDeviceGetModuleProperties": (Handle, POINTER(DeviceModuleProperties)),
    "zeDeviceGetCommandQueueGroupProperties": (Handle, Count, POINTER(CommandQueueGroupProperties)),
    "zeDeviceGetMemoryProperties": (Handle, Count, POINTER(DeviceMemoryProperties)),
    "zeDeviceGetMemoryAccessProperties": (Handle, POINTER(DeviceMemoryAccessProperties)),
    "zeDeviceCanAccessPeer": (Handle, Handle, POINTER(c_ubyte)),
    "zeDeviceSynchronize": (Handle,),
    "zeContextCreate": (Handle, POINTER(ContextDesc), Out),
    "zeContextGetStatus": (Handle,),
    "zeContextDestroy": (Handle,),
    "zeCommandListGetContextHandle": (Handle, Out),
    "zeCommandListGetDeviceHandle": (Handle, Out),
    "zeCommandListIsImmediate": (Handle, POINTER(c_ubyte)),
    "zeMemAllocDevice": (Handle, POINTER(DeviceMemAllocDesc), *_SIZED, Handle, Out),
    "zeMemAllocShared": (
        *(Handle, POINTER(DeviceMemAllocDesc), POINTER(HostMemAllocDesc)),
        *(*_SIZED, Handle, Out),
    ),
    "zeMemGetAllocProperties": (Handle, c_void_p, POINTER(MemoryAllocationProperties), Out),
    "zeModuleCreate": (Handle, Handle, POINTER(ModuleDesc), Out, Out),
    "zeModuleDestroy": (Handle,),
    "zeModuleBuildLogGetString": (Handle, POINTER(c_size_t), c_char_p),
    "zeModuleBuildLogDestroy": (Handle,),
    "zeKernelCreate": (Handle, POINTER(KernelDesc), Out),
    "zeKernelDestroy": (Handle,),
    "zeKernelGetProperties": (Handle, POINTER(KernelProperties)),
    "zeKernelSetIndirectAccess": (Handle, c_uint32),
    "zeKernelSuggestGroupSize": (Handle, c_uint32, c_uint32, c_uint32, Count, Count, Count),
}
"""Each function's parameters. All give a `ze_result_t`."""

SINCE = {
    "zeCommandListHostSynchronize": (1, 6),
    "zeDriverGetLastErrorDescription": (1, 6),
    "zeCommandListGetContextHandle": (1, 9),
    "zeCommandListGetDeviceHandle": (1, 9),
    "zeCommandListIsImmediate": (1, 9),
    "zeInitDrivers": (1, 10),
    "zeDeviceSynchronize": (1, 14),
}
"""The API version that introduced each optional function."""

IN_ORDER_SINCE = 1, 7


class Binding:
    """The loaded library. Making one raises `OSError` if there is none."""

    def __init__(self) -> None:
        self._library = ctypes.CDLL(LIBRARY)

    def __contains__(self, name: str) -> bool:
        return hasattr(self._library, name)

    def __getitem__(self, name: str) -> Any:
        function = getattr(self._library, name)
        if function.argtypes is None:
            function.argtypes = SIGNATURES[name]
        return function

    def address(self, name: str) -> int:
        return ctypes.cast(self[name], c_void_p).value or 0


def describe(status: int) -> str:
    try:
        return f"ZE_RESULT_ERROR_{Result(status).name}"
    except ValueError:
        return f"error {status & 0xFFFFFFFF:#x}"


def version_of(number: int) -> tuple[int, int]:
    return number >> 16, number & 0xFFFF
