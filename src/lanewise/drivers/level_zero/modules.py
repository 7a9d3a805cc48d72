"""SPIR-V and native modules, and their kernels."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from contextlib import ExitStack
from ctypes import c_size_t, c_uint32
from itertools import accumulate

from lanewise import _native
from lanewise._contract import Passing
from lanewise.drivers.level_zero import binding, parameters
from lanewise.drivers.level_zero.binding import Flag, Handle, Result
from lanewise.drivers.level_zero.calls import Calls
from lanewise.drivers.level_zero.contexts import NativeContext
from lanewise.drivers.level_zero.hardware import Hardware
from lanewise.drivers.level_zero.parameters import Parameter
from lanewise.drivers.protocol import Loaded
from lanewise.errors import DriverError, Error, error_of

BUILD_FLAGS = b"-ze-opt-greater-than-4GB-buffer-required -cl-fp32-correctly-rounded-divide-sqrt"
"""Without them, offsets from a pointer have 32 bits and no sign, and `/` is off by 2.5 ulp."""

ANY_MEMORY = (
    Flag.KERNEL_INDIRECT_ACCESS_FLAG_HOST
    | Flag.KERNEL_INDIRECT_ACCESS_FLAG_DEVICE
    | Flag.KERNEL_INDIRECT_ACCESS_FLAG_SHARED
)
"""Without indirect access, only the memory that a kernel's arguments point to is resident."""


class Kernel:
    def __init__(
        self, calls: Calls, hardware: Hardware, handle: int, declared: list[Parameter]
    ) -> None:
        self._hardware, self.handle = hardware, handle
        calls("zeKernelSetIndirectAccess", handle, ANY_MEMORY)
        facts = calls.struct("zeKernelGetProperties", handle)
        if facts.numKernelArgs != len(declared):
            raise DriverError(
                f"the driver counts {facts.numKernelArgs} parameters in a kernel whose module "
                f"declares {len(declared)}"
            )
        required = facts.requiredGroupSizeX, facts.requiredGroupSizeY, facts.requiredGroupSizeZ
        self._required_size: int = required[0] * required[1] * required[2]
        self._subgroup_size: int = max(facts.maxSubgroupSize, 1)
        # Asked once, before any launch: Intel's driver keeps its answers in a list with no lock,
        # and counts the local memory of the last launch.
        suggested = c_uint32(), c_uint32(), c_uint32()
        calls("zeKernelSuggestGroupSize", handle, 1 << 24, 1, 1, *suggested)
        self._suggested_size = suggested[0].value
        self._native = _native.ZeKernel(handle, declared, required)
        most = hardware.limits.max_group_size
        most = min(facts.maxNumSubgroups * facts.maxSubgroupSize or most, most)
        self.loaded = Loaded(self._native.handle, most, facts.localMemSize)
        sizes = [size for passing, size in declared if passing != Passing.LOCAL]
        offsets = accumulate((size + -size % 8 for size in sizes), initial=0)
        self.parameters = list(zip(offsets, sizes, strict=False))

    def occupancy(self, shared_bytes: int, max_group_size: int) -> tuple[int, int]:
        limits = self._hardware.limits
        size = self._required_size or max(min(self._suggested_size, max_group_size), 1)
        by_threads = self._hardware.unit_threads // -(-size // self._subgroup_size)
        by_memory = limits.shared_bytes // max(self.loaded.shared_bytes + shared_bytes, 1)
        return limits.compute_units * max(min(by_threads, by_memory), 1), size


class Module:
    def __init__(
        self,
        calls: Calls,
        hardware: Hardware,
        context: NativeContext,
        binary: bytes,
        registry: dict[int, Kernel],
    ) -> None:
        self._calls, self._hardware, self._context = calls, hardware, context
        self._registry = registry
        self._kernels: dict[str, Kernel] = {}
        contents = parameters.read(binary)
        if parameters.FLOAT64 in contents.capabilities and "float64" not in hardware.features:
            message = f"the module uses float64, and {hardware.name} has none"
            raise error_of(Error, ValueError, message)
        self._declared = contents.kernels
        self.names: Sequence[str] = list(contents.kernels)
        with context.held():
            self._handle = self._build(binary, contents.is_native)
            context.retain()

    def find(self, name: str) -> Loaded | None:
        if name not in self._declared:
            return None
        with self._context.lock:
            if name not in self._kernels:
                kernel = self._kernels[name] = self._create_kernel(name)
                self._registry[kernel.loaded.handle] = kernel
            return self._kernels[name].loaded

    def unload(self) -> None:
        with ExitStack() as steps:  # runs in reverse order
            steps.callback(self._context.release)
            steps.callback(self._calls, "zeModuleDestroy", self._handle)
            for kernel in self._kernels.values():
                del self._registry[kernel.loaded.handle]
                steps.callback(self._calls, "zeKernelDestroy", kernel.handle)

    def _build(self, binary: bytes, is_native: bool) -> int:
        description = binding.ModuleDesc(
            format=Flag.MODULE_FORMAT_NATIVE if is_native else Flag.MODULE_FORMAT_IL_SPIRV,
            inputSize=len(binary),
            pInputModule=binary,
            pBuildFlags=b"" if is_native else BUILD_FLAGS,
        )
        calls, module, log = self._calls, Handle(), Handle()
        where = self._context.handle, self._hardware.handle
        status = calls.status("zeModuleCreate", *where, description, module, log)
        text = _take_log(calls, log) if log else ""
        if status and text.strip():
            calls.reason = ""  # Intel's description only repeats the log
        try:
            calls.require("building a module", status)
        except DriverError as error:
            if status == Result.INVALID_NATIVE_BINARY:
                text += "\nA native binary runs only on the kind of GPU that it was built for."
            raise DriverError(f"{error}\n{text.strip()}".strip()) from None
        return module.value or 0

    def _create_kernel(self, name: str) -> Kernel:
        declared = self._declared[name]
        passings = [each.passing for each in declared]
        size, most = sum(each.size for each in declared), self._hardware.limits.argument_bytes + 8
        for found, problem in (
            (Passing.OTHER in passings, "takes an image, a sampler or a pipe, and we have none"),
            (passings.count(Passing.LOCAL) > 1, "has several pointers to dynamic local memory"),
            (size > most, f"has {size} bytes of parameters, and the limit is {most}"),
        ):
            if found:
                raise error_of(Error, ValueError, f"the kernel {name} {problem}")
        description = binding.KernelDesc(pKernelName=name.encode())
        handle = self._calls.get("zeKernelCreate", self._handle, description)
        try:
            return Kernel(self._calls, self._hardware, handle, declared)
        except BaseException:
            self._calls("zeKernelDestroy", handle)
            raise


def _take_log(calls: Calls, log: Handle) -> str:
    size = c_size_t()
    calls.status("zeModuleBuildLogGetString", log, size, None)
    text = ctypes.create_string_buffer(size.value + 1)
    calls.status("zeModuleBuildLogGetString", log, size, text)
    calls.status("zeModuleBuildLogDestroy", log)
    return text.value.decode(errors="replace")
