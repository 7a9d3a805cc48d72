"""Intel's GPUs. The binary is SPIR-V 1.2 for kernels, which the driver compiles for its chip."""

from __future__ import annotations

import re
from dataclasses import dataclass

from lanewise.compiler import ir, stages
from lanewise.compiler.ir import ops
from lanewise.compiler.signature import Options
from lanewise.compiler.source.locations import compile_error
from lanewise.compiler.stages import Stage
from lanewise.compiler.targets.emitters.simt import POINTER_TYPES
from lanewise.compiler.targets.spirv.calls import Features
from lanewise.compiler.targets.spirv.emitter import SpirvEmitter, SpirvModule
from lanewise.compiler.targets.target import Emitted, Output, Target
from lanewise.compiler.targets.toolchain import worker
from lanewise.compiler.targets.toolchain.worker_program import Job

TRIPLE = "spirv64v1.2-unknown-unknown"

_NAME = re.compile(r"spirv(-nofp64)?(-noatomic64)?(?:-sg(8|32))?")
_PARAMETERS = 255

_EXTENSIONS = "--spirv-ext=+SPV_INTEL_subgroups,+SPV_EXT_shader_atomic_float_add"
"""The extensions that a module may use. Intel's drivers have had both since 2022 at the latest."""

_PASSES = "sroa", "simplify_cfg", "aggressive_dce", "lower_switch"
"""The driver optimises. LLVM's default pipeline makes odd integer widths, intrinsics and tables
that SPIR-V lacks, and moves barriers. A `switch` aborts Intel's compiler, so that pass is last."""


def named(name: str) -> Spirv | None:
    found = _NAME.fullmatch(name)
    return Spirv(not found[1], not found[2], int(found[3] or 16)) if found else None


@dataclass
class Spirv:
    has_float64: bool
    has_atomic64: bool
    subgroup_size: int

    def runs(self, other: Target) -> bool:
        return (
            isinstance(other, Spirv)
            and other.subgroup_size == self.subgroup_size
            and other.has_float64 <= self.has_float64
            and other.has_atomic64 <= self.has_atomic64
        )

    @property
    def stages(self) -> tuple[Stage, ...]:
        last = [] if self.has_atomic64 else [stages.on_units("no_atomic64", _reject_atomic64)]
        return *stages.for_gpu(self.subgroup_size, {}, has_float64=self.has_float64), *last

    def emit(self, kernel: ir.Kernel, entry: str, options: Options) -> Emitted:
        # A driver may assign a multi-axis group to subgroups in any order, so launch it flat.
        has_subgroups = any(ir.operations(kernel.body, ops.BALLOT, ops.SHUFFLE))
        module = SpirvModule(TRIPLE, POINTER_TYPES)
        fences = ir.operations(kernel.roots, ops.FENCE)
        calls_host = any(fence.flag is ir.Flag.SYSTEM for fence in fences)
        features = Features(self.subgroup_size, self.has_atomic64, has_subgroups, calls_host)
        function = SpirvEmitter(module, kernel, options, features)
        function.run()
        parameters = *function.declared_parameters(), *function.extra_parameters
        if len(parameters) > _PARAMETERS:
            raise compile_error(
                ValueError,
                f"the arguments of {options.name} take {8 * len(parameters):,} bytes, "
                f"above SPIR-V's limit of {8 * _PARAMETERS:,}",
                fix="Put them in an array.",
            )
        header = f"spir_kernel void @{entry}({', '.join(parameters)}) convergent nounwind"
        if has_subgroups:
            header += f" !intel_reqd_sub_group_size !{{i32 {self.subgroup_size}}}"
        function.finish(entry, header)
        if options.fuses_all and _may_fuse(kernel):
            module.items["fusing"] = "!opencl.enable.FP_CONTRACT = !{}"
        return Emitted(module.text(), tuple(function.parameters), flat_groups=has_subgroups)

    def identity(self, module: str) -> str:
        return f"spirv {_PASSES}"

    def generate(self, output: Output, module: str) -> bytes:
        machine: dict[str, str | int] = {"opt": 0, "codemodel": "default"}
        return worker.make(Job(output, module, TRIPLE, machine, _PASSES, (_EXTENSIONS,)))


def _may_fuse(kernel: ir.Kernel) -> bool:
    """SPIR-V allows or forbids contraction for a whole kernel, not for each operation."""
    arithmetic = ir.operations(kernel.roots, ops.ADD, ops.SUB, ops.MUL)
    return all(op.flag is not ir.Flag.EXACT for op in arithmetic)


def _reject_atomic64(kernel: ir.Kernel) -> None:
    for op in ir.operations(kernel.body, ops.ATOMIC):
        if op.type.bits == 64 and op.args[0].type is not ir.PRIVATE:
            raise compile_error(
                TypeError,
                "this device has no atomic64, and this needs atomics on 64-bit elements",
                op.location,
                "Use lw.atomic on narrower elements, and no print, host function or lw.malloc.",
            )
