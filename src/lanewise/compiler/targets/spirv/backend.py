"""What LLVM's SPIR-V back end is asked to do."""

from __future__ import annotations

from lanewise.compiler.targets.toolchain import worker
from lanewise.compiler.targets.toolchain.worker_program import Job

TRIPLE = "spirv64v1.2-unknown-unknown"

_EXTENSIONS = "SPV_INTEL_subgroups", "SPV_EXT_shader_atomic_float_add"
"""Those that a module may use. Intel's drivers have taken them since 2022 at the latest."""

PASSES = "sroa", "simplify_cfg", "aggressive_dce", "lower_switch"
"""The driver optimises. LLVM's own pipeline makes integers of odd widths, intrinsics and tables
that SPIR-V lacks, and moves barriers. A `switch` aborts Intel's compiler, so that pass is last.
"""


def make(wanted: bytes, module: str) -> bytes:
    extensions = "--spirv-ext=" + ",".join(f"+{name}" for name in _EXTENSIONS)
    machine: dict[str, str | int] = {"opt": 0, "codemodel": "default"}
    return worker.make(wanted, Job(module, TRIPLE, machine, PASSES, (extensions,)))
