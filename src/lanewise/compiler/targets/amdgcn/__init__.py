"""AMD's GPUs. The binary is a linked code object, for one chip."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from lanewise.compiler import ir, stages
from lanewise.compiler.code import MAX_GROUP_SIZE
from lanewise.compiler.signature import Options
from lanewise.compiler.source.locations import compile_error
from lanewise.compiler.stages import Stage
from lanewise.compiler.targets.amdgcn import linking, ocml
from lanewise.compiler.targets.amdgcn.chips import Chip, read_chip
from lanewise.compiler.targets.amdgcn.emitter import TRIPLE, AmdModule, Emitter
from lanewise.compiler.targets.amdgcn.ocml import OCML
from lanewise.compiler.targets.target import Emitted, Target
from lanewise.compiler.targets.toolchain import llvm, worker
from lanewise.compiler.targets.toolchain.worker_program import ASSEMBLY, BINARY, Job

_LEVEL = 3

_VERSION = '!llvm.module.flags = !{!500}\n!500 = !{i32 1, !"amdhsa_code_object_version", i32 500}'
"""HIP 6.0 refuses LLVM's default, which is version 6."""

_ATTRIBUTES = (
    f'convergent norecurse nounwind "amdgpu-flat-work-group-size"="1,{MAX_GROUP_SIZE}" '
    '"uniform-work-group-size"="true"'
)
"""From `norecurse` LLVM learns that no helper recurses, and so that the stack has a fixed size."""


def named(name: str) -> Amdgcn | None:
    return Amdgcn(read_chip(name)) if name.startswith("gfx") else None


@dataclass(frozen=True)
class Amdgcn:
    chip: Chip
    has_float64 = True
    has_atomic64 = True

    @property
    def subgroup_size(self) -> int:
        return self.chip.lanes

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
        module = AmdModule(self.chip)
        function = Emitter(module, kernel, options)
        function.run()
        words = function.parameters
        heading = f"protected amdgpu_kernel void @{entry}({', '.join(function.declared_words())})"
        function.finish(entry, f"{heading} {_ATTRIBUTES}")
        module.items["controls of ocml"] = ocml.controls(self.chip)
        module.items["version of the code object"] = _VERSION
        return Emitted(module.text(), tuple(words))

    def identity(self, module: str) -> str:
        return f"{self.chip} {self._features} {OCML.identity(module)}"

    def binary(self, module: str) -> bytes:
        return linking.link(self._generate(BINARY, module), f"{TRIPLE}--{self.chip}")

    def optimized(self, module: str) -> str:
        with self._optimize(module) as optimized:
            return str(optimized)

    def assembly(self, module: str) -> str:
        return self._generate(ASSEMBLY, module).decode()

    def _generate(self, wanted: bytes, module: str) -> bytes:
        with self._optimize(module) as optimized:
            bitcode = bytes(optimized.as_bitcode())
        machine = llvm.settings(self.chip.name, self._features, _LEVEL)
        return worker.make(wanted, Job(bitcode, TRIPLE, machine))

    @property
    def _features(self) -> str:
        features = [setting[-1] + setting[:-1] for setting in sorted(self.chip.settings)]
        # LLVM would move private arrays to shared memory, past the size that launches count on.
        features.append("-promote-alloca")
        features.append("-real-true16")  # registers of 16 bits are new in LLVM, and gain us little
        return ",".join(features)

    @contextmanager
    def _optimize(self, text: str) -> Iterator[Any]:
        machine = llvm.machine(TRIPLE, self.chip.name, self._features, _LEVEL)
        with llvm.modules() as parse:
            module = llvm.checked(parse(text), machine)
            OCML.link(module, text, parse, machine)
            llvm.optimize(module, machine, _LEVEL)
            _require_whole(module)
            yield module


def _require_whole(module: Any) -> None:
    """comgr would leave a missing symbol for the device to trip over."""
    for value in (*module.functions, *module.global_variables):
        if value.is_declaration and value.code.startswith("__"):
            raise compile_error(
                OSError,
                f"this ROCm's ocml.bc needs {value.code}, which Lanewise doesn't provide",
                fix="Upgrade Lanewise, or set ROCM_PATH to another ROCm.",
            )
