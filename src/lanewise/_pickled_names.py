"""The modules that pickles of format 1 name, each standing for where its names are defined now."""

import sys

from lanewise.api import binaries
from lanewise.api.binaries.modules import Module, load_module

_HOMES = {
    "api.array": "arrays.array",
    "api.buffers": "arrays.buffers",
    "api.creation": "arrays.creation",
    "api.flags": "arrays.flags",
    "runtime.context": "runtime.contexts.context",
    "runtime.device": "runtime.contexts.device",
    "runtime.discovery": "runtime.contexts.discovery",
    "runtime.events": "runtime.streams.events",
    "runtime.graph": "runtime.handles.graph",
    "runtime.heap": "runtime.memory.allocator",
    "runtime.policies": "runtime.scheduling.policies",
    "runtime.pool": "runtime.handles.pool",
    "runtime.scheduler": "runtime.scheduling.scheduler",
    "runtime.stream": "runtime.handles.stream",
    "runtime.waiting": "runtime.handles.waiting",
}

for stored, home in _HOMES.items():
    sys.modules[f"lanewise.{stored}"] = sys.modules[f"lanewise.{home}"]
vars(binaries).update(Module=Module, load_module=load_module)
vars(sys.modules["lanewise.errors"]).update(refusal=sys.modules["lanewise.errors"].error_of)
