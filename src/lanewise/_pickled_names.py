"""The names by which pickles know Lanewise's classes and functions, so that files can move.

A pickle names each by its `__module__`, which this sets to `lanewise` or to a public submodule.
Older pickles name the module that defined it at the time, which this keeps importable.
"""

import sys
from operator import attrgetter
from types import FunctionType, ModuleType
from typing import Any

import lanewise
from lanewise.api.launch.adapters import Adapters
from lanewise.api.pickling.reducers import _unpickled_kernel
from lanewise.arrays.array import _unpickled_array
from lanewise.arrays.buffers import _unpickled_buffer
from lanewise.arrays.flags import Flags
from lanewise.drivers.protocol import MemoryInfo
from lanewise.errors import error_of
from lanewise.language.const import T
from lanewise.runtime.contexts.device import Limits
from lanewise.runtime.handles.pool import AllocationInfo
from lanewise.runtime.memory.allocator import PoolStats
from lanewise.runtime.scheduling.scheduler import StreamStats

_RESULTS = AllocationInfo, Flags, Limits, MemoryInfo, PoolStats, StreamStats
_LOADERS = _unpickled_array, _unpickled_buffer, _unpickled_kernel, error_of
_PRIVATE: dict[str, Any] = {each.__name__: each for each in (*_RESULTS, *_LOADERS, Adapters, T)}
"""Not public, but pickles hold them, so `lanewise.__getattr__` finds them."""

_OLD_MODULES = """
    api.adapters Adapters
    api.array Array _unpickled=_unpickled_array
    api.binaries Module load_module
    api.buffers Buffer _unpickled=_unpickled_buffer
    api.creation asarray copy empty empty_like from_dlpack full full_like ones ones_like zeros
    api.creation zeros_like
    api.flags Flags
    api.kernels Compiled Kernel kernel
    drivers.protocol MemoryInfo
    errors refusal=error_of
    language.atomic atomic.*
    language.bits bitcast leading_zeros popcount reverse_bits trailing_zeros
    language.const T
    language.host host_function
    language.memory barrier dynamic_shared fence free malloc private shared
    language.position global_id global_size group_id group_size index local_id num_groups
    language.subgroup subgroup.*
    library.philox philox=random.philox
    library.random random.*
    library.whole_arrays cumsum max min sum
    mlir.failures check=mlir.check
    runtime.context Context current_context
    runtime.device Device Limits
    runtime.discovery device devices set_device
    runtime.events Event
    runtime.graph Graph capture
    runtime.heap PoolStats
    runtime.policies policies.*
    runtime.pool AllocationInfo Pool allocation_info default_pool
    runtime.scheduler ScheduledStream Scheduler StreamStats
    runtime.stream Stream current_stream default_stream
    runtime.tracing trace
    runtime.waiting elapsed synchronize synchronized
"""
"""Each module that an older pickle may name, and its names. `old=new` is one that has changed."""


def _private(name: str) -> Any:
    if name not in _PRIVATE:
        raise AttributeError(f"module 'lanewise' has no attribute {name!r}")
    return _PRIVATE[name]


def _public(module: ModuleType) -> dict[str, Any]:
    return {name: getattr(module, name) for name in module.__all__}


def _set_module(things: dict[str, Any], module: str) -> None:
    for thing in things.values():
        if isinstance(thing, ModuleType):
            _set_module(_public(thing), thing.__name__)
        elif isinstance(thing, type | FunctionType) or thing is T:
            for method in vars(thing).values() if isinstance(thing, type) else ():
                if isinstance(method, FunctionType) and method.__module__ == thing.__module__:
                    method.__module__ = module
            thing.__module__ = module


def _keep_importable(old_module: str, *names: str) -> None:
    members = vars(sys.modules.setdefault(old_module, ModuleType(old_module)))
    for name in names:
        old, _, new = name.partition("=")
        found = attrgetter(new or old.removesuffix(".*"))(lanewise)
        members.update(_public(found) if old.endswith(".*") else {old: found})


vars(lanewise)["__getattr__"] = _private
_set_module(_public(lanewise) | _PRIVATE, "lanewise")
for line in _OLD_MODULES.strip().splitlines():
    _keep_importable(*f"lanewise.{line.strip()}".split())
