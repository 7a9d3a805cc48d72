"""The CPU target: an SPMD-on-SIMD vectoriser, in which each work-item is a lane, as in ISPC.

It writes vector code itself, and uses none of LLVM's vectorisers. Uniform and affine values stay
scalar, and divergent control flow runs under an execution mask. As in PoCL, barriers split a kernel
into regions, and each region gets a loop over the group's work-items.

Start at `entry.py`. The layers below it are `control/`, `launch/`, `memory/` and `lanes/`. In all
of them, `f` is the `VectorWriter` of the function that is being emitted.
"""

from __future__ import annotations

from lanewise.compiler import ir, stages
from lanewise.compiler.ir import ops
from lanewise.compiler.passes.cpu.licm import hoist_invariants
from lanewise.compiler.passes.cpu.privatised_atomics import find_privatisable
from lanewise.compiler.passes.cpu.stopping import make_stoppable
from lanewise.compiler.passes.lowering.soft_halves import SOFT_HALVES
from lanewise.compiler.signature import Options
from lanewise.compiler.stages import Stage
from lanewise.compiler.targets.cpu.entry import emit_entry
from lanewise.compiler.targets.cpu.instruction_sets import NAMES, InstructionSet, instruction_set
from lanewise.compiler.targets.cpu.narrowing import narrow_lanes
from lanewise.compiler.targets.target import Emitted, Output, Target
from lanewise.compiler.targets.toolchain import llvm

__all__ = ["NAMES", "Cpu", "instruction_set"]

_PASSES = (
    *("sroa", "sccp", "instruction_combine", "simplify_cfg"),
    *("loop_rotate", "instruction_combine", "simplify_cfg", "global_dead_code_eliminate"),
)
"""On code that is already vectorised, these do as well as `O2`, in half the time.

NewGVN is left out: on a hundred loops in a row, LLVM 22's fails an assertion and aborts.
"""


class Cpu(Target):
    def __init__(self, instructions: InstructionSet) -> None:
        self.instructions, self.subgroup_size = instructions, instructions.subgroup_size

    def runs(self, other: Target) -> bool:
        return isinstance(other, Cpu) and other.instructions.runs_here

    @property
    def stages(self) -> tuple[Stage, ...]:
        return (
            *stages.start(self.has_float64),
            *stages.SPECIALISE,
            Stage("privatised_atomics", _privatise_atomics),
            stages.unrolling(40, 40),
            stages.on_units("narrowing", narrow_lanes),
            stages.lowering({} if self.instructions.converts_halves else SOFT_HALVES),
            *([stages.fusing(leaves_rest=False)] if self.instructions.fuses else []),
            Stage("stopping", lambda job: make_stoppable(job.kernel), [ops.SAFEPOINT]),
            stages.barriers(checks=True),
            stages.on_units("licm", hoist_invariants),
        )

    def emit(self, kernel: ir.Kernel, entry: str, options: Options) -> Emitted:
        return emit_entry(kernel, entry, self.instructions, options.fast_math)

    def identity(self, module: str) -> str:
        return repr(self.instructions)

    def generate(self, output: Output, module: str) -> bytes:
        chosen = self.instructions
        machine = llvm.machine(chosen.triple, chosen.cpu, chosen.features, 2)
        with llvm.optimized(module, machine, *_PASSES) as optimized:
            if output == "binary":
                return bytes(machine.emit_object(optimized))
            text = machine.emit_assembly(optimized) if output == "assembly" else optimized
            return str(text).encode()


def _privatise_atomics(job: stages.Compilation) -> None:
    if not job.may_alias:
        find_privatisable(job.kernel)
