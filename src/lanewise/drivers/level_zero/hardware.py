"""The properties of a Level Zero device."""

from __future__ import annotations

from typing import NamedTuple

from lanewise.drivers.level_zero.binding import Flag, version_of
from lanewise.drivers.level_zero.calls import Calls
from lanewise.drivers.protocol import Axes, HardwareLimits
from lanewise.errors import DriverError

OLDEST_SPIRV = 1, 2
SUBGROUP_SUFFIXES = {16: "", 32: "-sg32", 8: "-sg8"}
"""In a target's name, the most preferred first."""
MAX_GROUP_SIZE = 1024
MAX_GROUPS = 2**31 - 1


class Engine(NamedTuple):
    """A queue group."""

    ordinal: int
    pattern_bytes: int
    """The widest pattern of a fill."""
    is_cooperative: bool


class Hardware:
    def __init__(self, calls: Calls, handle: int) -> None:
        self.handle = handle
        in_hertz = calls.version >= (1, 2)  # and before that, in nanoseconds
        kind = {"stype": Flag.STRUCTURE_TYPE_DEVICE_PROPERTIES_1_2} if in_hertz else {}
        device = calls.struct("zeDeviceGetProperties", handle, **kind)
        self.name = calls.name = device.name.decode(errors="replace")
        self.is_integrated = bool(device.flags & Flag.DEVICE_PROPERTY_FLAG_INTEGRATED)
        self.max_allocation: int = device.maxMemAllocSize
        resolution = max(device.timerResolution, 1)
        self.tick_seconds: float = 1 / resolution if in_hertz else resolution / 1e9
        self.tick_bits: int = device.timestampValidBits or 64
        self.unit_threads: int = max(device.numEUsPerSubslice * device.numThreadsPerEU, 1)
        """The subgroups that a compute unit holds at once."""

        compute = calls.struct("zeDeviceGetComputeProperties", handle)
        module = calls.struct("zeDeviceGetModuleProperties", handle)
        most = min(compute.maxTotalGroupSize, MAX_GROUP_SIZE)
        self.limits = HardwareLimits(
            compute_units=max(device.numSlices * device.numSubslicesPerSlice, 1),
            max_group_size=most,
            max_group_shape=_axes(compute, "maxGroupSize", most),
            max_groups=_axes(compute, "maxGroupCount", MAX_GROUPS),
            shared_bytes=compute.maxSharedLocalMemory,
            argument_bytes=module.maxArgumentsSize - 8,  # one may be dynamic local memory
        )

        flags = {
            "float64": Flag.DEVICE_MODULE_FLAG_FP64,
            "atomic64": Flag.DEVICE_MODULE_FLAG_INT64_ATOMICS,
        }
        features = {name for name, flag in flags.items() if module.flags & flag}
        access = calls.struct("zeDeviceGetMemoryAccessProperties", handle)
        if access.hostAllocCapabilities & Flag.MEMORY_ACCESS_CAP_FLAG_ATOMIC:
            features.add("host_atomics")
        self.features = frozenset(features)
        self.target = self._target(
            version_of(module.spirvVersionSupported),
            compute.subGroupSizes[: compute.numSubGroupSizes],
        )

        self.compute, self.copy = self._engines(calls)
        memories = calls.each("zeDeviceGetMemoryProperties", handle)
        self.total_memory: int = memories[0].totalSize if memories else device.maxMemAllocSize
        concurrent = (
            access.sharedSingleDeviceAllocCapabilities & Flag.MEMORY_ACCESS_CAP_FLAG_CONCURRENT
        )
        self.shares_safely = self.is_integrated or bool(concurrent)
        """Whether the host may use part of a shared allocation while a kernel uses another."""
        self.reaches_system_memory = bool(
            access.sharedSystemAllocCapabilities & Flag.MEMORY_ACCESS_CAP_FLAG_RW
        )

    def _target(self, spirv: tuple[int, int], subgroup_sizes: list[int]) -> str:
        if spirv < OLDEST_SPIRV:
            found, needed = ("{}.{}".format(*each) for each in (spirv, OLDEST_SPIRV))
            raise DriverError(f"{self.name} takes SPIR-V {found}, and {needed} is needed")
        suffixes = [text for size, text in SUBGROUP_SUFFIXES.items() if size in subgroup_sizes]
        if not suffixes:
            raise DriverError(f"{self.name} has no subgroups of 8, 16 or 32: {subgroup_sizes}")
        lacks = {"float64": "-nofp64", "atomic64": "-noatomic64"}
        missing = "".join(text for name, text in lacks.items() if name not in self.features)
        return f"spirv{missing}{suffixes[0]}"

    def _engines(self, calls: Calls) -> tuple[Engine, Engine | None]:
        computes = Flag.COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COMPUTE
        copies = Flag.COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COPY
        cooperative = Flag.COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COOPERATIVE_KERNELS
        first: dict[int, Engine] = {}
        groups = calls.each("zeDeviceGetCommandQueueGroupProperties", self.handle)
        for at, group in enumerate(groups):
            if group.numQueues:
                engine = Engine(at, group.maxMemoryFillPatternSize, bool(group.flags & cooperative))
                first.setdefault(group.flags & (computes | copies), engine)
        if computes | copies not in first:
            raise DriverError(f"{self.name} has no queue group that both computes and copies")
        return first[computes | copies], first.get(copies)


def _axes(properties: object, name: str, most: int) -> Axes:
    x, y, z = (min(getattr(properties, f"{name}{axis}"), most) for axis in "XYZ")
    return x, y, z
