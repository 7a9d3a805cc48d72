"""Write a GPU kernel once, as a Python function, and run it on a GPU or on the CPU."""

from lanewise import atomic, mlir, policies, random, subgroup
from lanewise._version import VERSION as _VERSION
from lanewise.api.binaries.modules import Module, load_module
from lanewise.api.kernels import Compiled, Kernel, kernel
from lanewise.api.launch.adapters import adapt
from lanewise.arrays.array import Array
from lanewise.arrays.buffers import Buffer
from lanewise.arrays.creation import (
    asarray,
    copy,
    empty,
    empty_like,
    from_dlpack,
    full,
    full_like,
    ones,
    ones_like,
    zeros,
    zeros_like,
)
from lanewise.errors import (
    CancelledError,
    CompileError,
    DriverError,
    Error,
    LaunchError,
    OutOfMemoryError,
)
from lanewise.language.arithmetic import fma
from lanewise.language.bits import bitcast, leading_zeros, popcount, reverse_bits, trailing_zeros
from lanewise.language.const import Const
from lanewise.language.host import host_function
from lanewise.language.memory import barrier, dynamic_shared, fence, free, malloc, private, shared
from lanewise.language.position import (
    global_id,
    global_size,
    group_id,
    group_size,
    index,
    local_id,
    num_groups,
)
from lanewise.library.whole_arrays import cumsum, max, min, sum
from lanewise.runtime.contexts.context import Context, current_context
from lanewise.runtime.contexts.device import Device
from lanewise.runtime.contexts.discovery import device, devices, set_device
from lanewise.runtime.handles.graph import Graph, capture
from lanewise.runtime.handles.pool import Pool, allocation_info, default_pool
from lanewise.runtime.handles.stream import Event, Stream, current_stream, default_stream
from lanewise.runtime.handles.tracing import trace
from lanewise.runtime.handles.waiting import elapsed, synchronize, synchronized
from lanewise.runtime.scheduling.scheduler import ScheduledStream, Scheduler

__version__ = _VERSION

__all__ = [
    "Array",
    "Buffer",
    "CancelledError",
    "CompileError",
    "Compiled",
    "Const",
    "Context",
    "Device",
    "DriverError",
    "Error",
    "Event",
    "Graph",
    "Kernel",
    "LaunchError",
    "Module",
    "OutOfMemoryError",
    "Pool",
    "ScheduledStream",
    "Scheduler",
    "Stream",
    "adapt",
    "allocation_info",
    "asarray",
    "atomic",
    "barrier",
    "bitcast",
    "capture",
    "copy",
    "cumsum",
    "current_context",
    "current_stream",
    "default_pool",
    "default_stream",
    "device",
    "devices",
    "dynamic_shared",
    "elapsed",
    "empty",
    "empty_like",
    "fence",
    "fma",
    "free",
    "from_dlpack",
    "full",
    "full_like",
    "global_id",
    "global_size",
    "group_id",
    "group_size",
    "host_function",
    "index",
    "kernel",
    "leading_zeros",
    "load_module",
    "local_id",
    "malloc",
    "max",
    "min",
    "mlir",
    "num_groups",
    "ones",
    "ones_like",
    "policies",
    "popcount",
    "private",
    "random",
    "reverse_bits",
    "set_device",
    "shared",
    "subgroup",
    "sum",
    "synchronize",
    "synchronized",
    "trace",
    "trailing_zeros",
    "zeros",
    "zeros_like",
]

from lanewise import _pickled_names  # noqa: F401 (it reads all the above)
