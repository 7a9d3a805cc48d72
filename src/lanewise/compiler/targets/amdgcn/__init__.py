"""AMD's GPUs. The binary is a linked code object, for one chip."""

from __future__ import annotations

from functools import partial
from typing import Any

from lanewise.compiler import ir, stages
from lanewise.compiler.code import MAX_GROUP_SIZE
from lanewise.compiler.signature import Options
from lanewise.compiler.source.locations import compile_error
from lanewise.compiler.stages import Stage
from lanewise.compiler.targets.amdgcn import chips, gfx1250, linking, ocml
from lanewise.compiler.targets.amdgcn.emitter import POINTER_TYPES, AmdgcnEmitter
from lanewise.compiler.targets.emitters.writer import Module
from lanewise.compiler.targets.target import Emitted, Output, Target
from lanewise.compiler.targets.toolchain import llvm, worker
from lanewise.compiler.targets.toolchain.worker_program import Job

TRIPLE, _LEVEL = "amdgcn-amd-amdhsa", 3

_VERSION = '!llvm.module.flags = !{!500}\n!500 = !{i32 1, !"amdhsa_code_object_version", i32 500}'
"""HIP 6.0 refuses LLVM's default, which is version 6."""

_ATTRIBUTES = (
    f'convergent norecurse nounwind "amdgpu-flat-work-group-size"="1,{MAX_GROUP_SIZE}" '
    '"uniform-work-group-size"="true"'
)
"""From `norecurse` LLVM infers that no helper recurses, and so that the stack has a fixed size."""


class Amdgcn(Target):
    def __init__(self, chip: chips.Chip) -> None:
        self.chip, self.subgroup_size = chip, chip.lanes
        self._is_gfx1250 = chip.name == "gfx1250"

    def runs(self, other: Target) -> bool:
        return (
            isinstance(other, Amdgcn)
            and other.chip.name == self.chip.name
            and other.chip.settings <= self.chip.settings
        )

    @property
    def stages(self) -> tuple[Stage, ...]:
        return stages.for_gpu(self.subgroup_size, {})

    def emit(self, kernel: ir.Kernel, entry: str, options: Options) -> Emitted:
        module = Module(TRIPLE, POINTER_TYPES)
        function = AmdgcnEmitter(module, kernel, options, self.chip)
        function.run()
        parameters = ", ".join(function.declared_parameters())
        header = f"protected amdgpu_kernel void @{entry}({parameters})"
        prologue = gfx1250.PROLOGUE if self._is_gfx1250 else ""
        function.finish(entry, f"{header} {_ATTRIBUTES}{prologue}")
        module.items["controls of ocml"] = ocml.controls(self.chip)
        module.items["version of the code object"] = _VERSION
        words, extra = tuple(function.parameters), function.extra_shared_bytes
        return Emitted(module.text(), words, extra_shared_bytes=extra)

    def identity(self, module: str) -> str:
        return f"{self.chip} {self._features} {ocml.OCML.identity(module)}"

    def generate(self, output: Output, module: str) -> bytes:
        settings = self.chip.name, self._features, _LEVEL
        machine = llvm.machine(TRIPLE, *settings)
        with llvm.optimized(module, machine, link=ocml.OCML.link) as optimized:
            _require_no_undefined_symbols(optimized)
            if output == "optimized":
                return str(optimized).encode()
            bitcode = bytes(optimized.as_bitcode())
        options = (gfx1250.NO_DUAL_ISSUE,) if self._is_gfx1250 else ()
        job = Job(output, bitcode, TRIPLE, llvm.settings(*settings), options=options)
        made = worker.make(job)
        if output != "binary":
            return made
        if self._is_gfx1250:
            assembly = partial(worker.make, job._replace(output="assembly"))
            gfx1250.require_short_branches(made, assembly)
        return linking.link(made, f"{TRIPLE}--{self.chip}")

    @property
    def _features(self) -> str:
        features = [setting[-1] + setting[:-1] for setting in sorted(self.chip.settings)]
        # LLVM would move private arrays to shared memory, past the size that launches count on.
        features.append("-promote-alloca")
        features.append("-real-true16")  # these registers gain little, and LLVM's support is new
        return ",".join(features)


def _require_no_undefined_symbols(module: Any) -> None:
    """comgr would link an undefined symbol without an error, and the kernel would fault."""
    for value in (*module.functions, *module.global_variables):
        if not value.is_declaration:
            continue
        if value.name.startswith("__") or "; Unknown intrinsic" in str(value):
            raise compile_error(
                OSError,
                f"this ROCm's ocml.bc needs {value.name}, which Lanewise doesn't provide",
                fix="Upgrade Lanewise, or set ROCM_PATH to another ROCm.",
            )
