"""Level Zero's objects, made by hand as another library would."""

import ctypes
from contextlib import ExitStack
from ctypes import c_uint32

from lanewise.drivers.level_zero import binding
from lanewise.drivers.level_zero.binding import SIGNATURES, Binding, Flag, Handle
from lanewise.drivers.level_zero.calls import Calls

FOREVER = 2**64 - 1
COPY_ENGINE, COMPUTE_ENGINE = 0, 1


class Raw(ExitStack):
    """`raw.Name(...)` gives the result of `zeName`. What it makes goes when the block ends."""

    def __init__(self, context=None):
        super().__init__()
        self.calls = Calls(Binding(), "the test's own objects")
        self.calls("zeInit", 0)
        self.driver = self.calls.each("zeDriverGet")[0]
        self.device = self.calls.each("zeDeviceGet", self.driver)[0]
        self.context = context or self.make("Context", self.driver, binding.ContextDesc())

    def __getattr__(self, name):
        if name == "EventHostSignal":
            return lambda event: ctypes.CDLL(binding.LIBRARY).zeEventHostSignal(Handle(event))
        if "ze" + name not in SIGNATURES:
            raise AttributeError(name)
        return self.calls.api["ze" + name]

    def make(self, kind, *arguments, how="Create"):
        handle = self.calls.get(f"ze{kind}{how}", *arguments)
        self.callback(self.calls, f"ze{kind}Destroy", handle)
        return handle

    def queue_desc(self, ordinal, in_order=True):
        flags = Flag.COMMAND_QUEUE_FLAG_IN_ORDER * in_order
        return self.context, self.device, binding.CommandQueueDesc(ordinal=ordinal, flags=flags)

    def immediate(self, ordinal=COMPUTE_ENGINE, in_order=True):
        handle = self.make(
            "CommandList", *self.queue_desc(ordinal, in_order), how="CreateImmediate"
        )
        self.callback(self.CommandListHostSynchronize, handle, FOREVER)
        return handle

    def regular(self, ordinal=COMPUTE_ENGINE):
        description = binding.CommandListDesc(commandQueueGroupOrdinal=ordinal)
        return self.make("CommandList", self.context, self.device, description)

    def queue(self, ordinal=COMPUTE_ENGINE):
        return self.make("CommandQueue", *self.queue_desc(ordinal))

    def fence(self, queue):
        return self.make("Fence", queue, binding.FenceDesc())

    def pool(self):
        description = binding.EventPoolDesc(flags=Flag.EVENT_POOL_FLAG_HOST_VISIBLE, count=2)
        return self.make("EventPool", self.context, description, 0, None)

    def event(self, pool=None, index=0, scope=Flag.EVENT_SCOPE_FLAG_HOST):
        return self.make("Event", pool or self.pool(), binding.EventDesc(index=index, signal=scope))

    def memory(self, size=256, on_host=False):
        if on_host:
            request = "zeMemAllocHost", self.context, binding.HostMemAllocDesc(), size, 64
        else:
            description = binding.DeviceMemAllocDesc()
            request = "zeMemAllocDevice", self.context, description, size, 64, self.device
        address = self.calls.get(*request)
        self.callback(self.calls, "zeMemFree", self.context, address)
        return address

    def module(self, spirv):
        description, handle = binding.ModuleDesc(inputSize=len(spirv), pInputModule=spirv), Handle()
        self.calls("zeModuleCreate", self.context, self.device, description, handle, None)
        self.callback(self.calls, "zeModuleDestroy", handle)
        return handle

    def kernel(self, module, name):
        return self.make("Kernel", module, binding.KernelDesc(pKernelName=name.encode()))

    def block(self, commands, gate):
        """Stop a list until the gate is signalled, as it is at the latest when the block ends."""
        self.calls("zeCommandListAppendWaitOnEvents", commands, 1, Handle(gate))
        self.callback(self.open, gate)

    def open(self, gate):
        if self.EventHostSynchronize(gate, 0):
            self.EventHostSignal(gate)

    def fill(self, commands, address, pattern, size=256, signal=None):
        request = address, pattern, len(pattern), size, signal, 0, None
        return self.CommandListAppendMemoryFill(commands, *request)

    def launch(self, commands, kernel):
        return self.CommandListAppendLaunchKernel(
            commands, kernel, (c_uint32 * 3)(1, 1, 1), None, 0, None
        )

    def execute(self, queue, commands, fence=None):
        return self.CommandQueueExecuteCommandLists(queue, 1, Handle(commands), fence)
