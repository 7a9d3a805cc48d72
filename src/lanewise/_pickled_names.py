"""The names by which pickles know Lanewise's classes and functions, so that files can move.

A pickle names each by its `__module__`, which this sets to `lanewise` or to a public submodule.
Older pickles name the module that defined it at the time, which this keeps importable.
"""

import sys
from types import FunctionType, ModuleType
from typing import Any, ForwardRef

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

_OLD_MODULES = {
    lanewise: """
        api.adapters api.array api.binaries api.buffers api.creation api.flags api.kernels
        drivers.protocol errors language.bits language.const language.host language.memory
        language.position library.whole_arrays runtime.context runtime.device runtime.discovery
        runtime.events runtime.graph runtime.heap runtime.pool runtime.scheduler runtime.stream
        runtime.tracing runtime.waiting
    """,
    lanewise.atomic: "language.atomic",
    lanewise.mlir: "mlir.failures",
    lanewise.policies: "runtime.policies",
    lanewise.random: "library.philox library.random",
    lanewise.subgroup: "language.subgroup",
}
"""Every module that an older pickle may name, under the public module that has its names now."""

_OLD_NAMES: dict[str, dict[str, Any]] = {
    "api.array": {"_unpickled": _unpickled_array},
    "api.binaries": {"Module": lanewise.Module, "load_module": lanewise.load_module},
    "api.buffers": {"_unpickled": _unpickled_buffer},
    "errors": {"refusal": error_of},
}
"""The names that have changed, or have left a module that still exists."""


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
        elif isinstance(thing, type):
            for method in vars(thing).values():
                if isinstance(method, FunctionType) and method.__module__ == thing.__module__:
                    method.__module__ = module
            for name, hint in (hints := vars(thing).get("__annotations__", {})).items():
                if name.startswith("_"):  # `get_type_hints` would look in the new module
                    hints[name] = ForwardRef(hint, module=thing.__module__)
        if isinstance(thing, type | FunctionType) or thing is T:
            thing.__module__ = module


def _keep_importable(names: dict[str, Any], old_modules: list[str]) -> None:
    for old in old_modules:
        if (path := f"lanewise.{old}") not in sys.modules:
            sys.modules[path] = ModuleType(path)
            vars(sys.modules[path]).update(names)
        vars(sys.modules[path]).update(_OLD_NAMES.get(old, {}))


vars(lanewise)["__getattr__"] = _private
_set_module(_public(lanewise) | _PRIVATE, "lanewise")
for home, modules in _OLD_MODULES.items():
    _keep_importable(_public(home) | _PRIVATE, modules.split())
