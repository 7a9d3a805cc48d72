"""Intel's GPUs. The binary is SPIR-V 1.2 for kernels, which the driver compiles for its chip."""

from __future__ import annotations

import re
from dataclasses import dataclass

from lanewise.compiler import ir, stages
from lanewise.compiler.ir import ops
from lanewise.compiler.signature import Options
from lanewise.compiler.source.locations import compile_error
from lanewise.compiler.stages import Stage
from lanewise.compiler.targets.spirv import backend
from lanewise.compiler.targets.spirv.emitter import Emitter, Module
from lanewise.compiler.targets.target import Emitted, Target
from lanewise.compiler.targets.toolchain.worker_program import ASSEMBLY, BINARY, OPTIMIZED

_NAME = re.compile(r"spirv(-nofp64)?(-noatomic64)?(?:-sg(8|32))?")
_PARAMETERS = 255


def named(name: str) -> Spirv | None:
    found = _NAME.fullmatch(name)
    return Spirv(not found[1], not found[2], int(found[3] or 16)) if found else None


@dataclass(frozen=True)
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
        last = [] if self.has_atomic64 else [stages.on_units("no_atomic64", _refuse_wide_atomics)]
        return *stages.for_gpu(self.subgroup_size, {}, has_float64=self.has_float64), *last

    def emit(self, kernel: ir.Kernel, entry: str, options: Options) -> Emitted:
        # Which work-items of a group with several axes share a subgroup is the driver's choice.
        has_subgroups = any(ir.operations(kernel.body, ops.BALLOT, ops.SHUFFLE))
        module = Module(self.subgroup_size, self.has_atomic64, flat_groups=has_subgroups)
        function = Emitter(module, kernel, options)
        function.run()
        words = function.parameters
        parameters = [
            str(each) for each in (*function.declared_words(), module.dynamic_shared) if each
        ]
        if len(parameters) > _PARAMETERS:
            raise compile_error(
                ValueError,
                f"the arguments of {options.name} take {8 * len(parameters):,} bytes, "
                f"above SPIR-V's limit of {8 * _PARAMETERS:,}",
                fix="Put them in an array.",
            )
        heading = f"spir_kernel void @{entry}({', '.join(parameters)}) convergent nounwind"
        if has_subgroups:
            heading += f" !intel_reqd_sub_group_size !{{i32 {self.subgroup_size}}}"
        function.finish(entry, heading)
        if options.fuses_all and _may_fuse(kernel):
            module.items["fusing"] = "!opencl.enable.FP_CONTRACT = !{}"
        return Emitted(module.text(), tuple(words), flat_groups=has_subgroups)

    def identity(self, module: str) -> str:
        return f"spirv {backend.PASSES}"

    def binary(self, module: str) -> bytes:
        return backend.make(BINARY, module)

    def optimized(self, module: str) -> str:
        return backend.make(OPTIMIZED, module).decode()

    def assembly(self, module: str) -> str:
        return backend.make(ASSEMBLY, module).decode()


def _may_fuse(kernel: ir.Kernel) -> bool:
    """SPIR-V says whether a multiply may fuse with an add for the kernel as a whole."""
    return all(
        op.flag is not ir.Flag.EXACT
        for op in ir.operations(kernel.roots, ops.ADD, ops.SUB, ops.MUL)
    )


def _refuse_wide_atomics(kernel: ir.Kernel) -> None:
    for op in ir.operations(kernel.body, ops.ATOMIC):
        if op.type.bits == 64 and op.args[0].type is not ir.PRIVATE:
            raise compile_error(
                TypeError,
                "this device has no atomic64, and this needs atomics on 64-bit elements",
                op.location,
                "Use lw.atomic on narrower elements, and no print, host function or lw.malloc.",
            )
