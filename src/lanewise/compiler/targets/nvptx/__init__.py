"""NVIDIA's GPUs. The binary is PTX, which the driver compiles for the chip at hand."""

from __future__ import annotations

import re
from dataclasses import dataclass

from lanewise.compiler import ir, stages
from lanewise.compiler.ir import ops
from lanewise.compiler.ir.ops import Opcode
from lanewise.compiler.signature import Options
from lanewise.compiler.source.locations import compile_error
from lanewise.compiler.stages import Stage
from lanewise.compiler.targets.emitters.instructions import PURE, c_name
from lanewise.compiler.targets.emitters.simt import POINTER_TYPES, SimtEmitter
from lanewise.compiler.targets.emitters.writer import Module, Operand
from lanewise.compiler.targets.nvptx import workarounds
from lanewise.compiler.targets.nvptx.libdevice import LIBDEVICE
from lanewise.compiler.targets.target import Emitted, Output, Target
from lanewise.compiler.targets.toolchain import llvm

TRIPLE = "nvptx64-nvidia-cuda"

_CHIPS = {
    **dict.fromkeys((60, 61, 62, 70, 72, 75, 80, 86, 87, 89, 90), 80),
    100: 86,
    101: 86,
    103: 88,
    110: 90,
    120: 87,
    121: 88,
}
"""The compute capabilities that LLVM knows, each with its PTX version. CUDA 12.0 has PTX 8.0."""

_OLD_PARAMETER_WORDS = 512
"""More parameters than this need PTX 8.1 and sm_70."""

_REGISTERS = {
    ops.LOCAL_ID: "tid",
    ops.GROUP_ID: "ctaid",
    ops.GROUP_SIZE: "ntid",
    ops.NUM_GROUPS: "nctaid",
}
_FAST = ("sin", "cos", "tan", "exp", "log", "log2", "log10")
"""The float32 functions that libdevice has a fast, approximate form of."""


@dataclass(frozen=True)
class Nvptx:
    capability: int
    subgroup_size = 32
    has_float64 = True
    has_atomic64 = True

    def __post_init__(self) -> None:
        if self.capability < min(_CHIPS):
            raise compile_error(
                ValueError,
                f"sm_{self.capability} is too old: the oldest target is sm_{min(_CHIPS)}",
            )

    @property
    def _chip(self) -> int:
        return max(chip for chip in _CHIPS if chip <= self.capability)

    def runs(self, other: Target) -> bool:
        return isinstance(other, Nvptx) and other._chip <= self.capability

    @property
    def stages(self) -> tuple[Stage, ...]:
        return stages.for_gpu(self.subgroup_size, workarounds.EXPANSIONS, batches_loads=True)

    def emit(self, kernel: ir.Kernel, entry: str, options: Options) -> Emitted:
        function = _Emitter(Module(TRIPLE, POINTER_TYPES), kernel, options, self._chip)
        function.run()
        words = function.parameters
        if len(words) > _OLD_PARAMETER_WORDS and self._chip < 70:
            raise compile_error(
                ValueError,
                f"the arguments take {8 * len(words):,} bytes, above sm_{self._chip}'s limit "
                f"of {8 * _OLD_PARAMETER_WORDS:,}",
            )
        header = f"ptx_kernel void @{entry}({', '.join(function.declared_parameters())})"
        function.finish(entry, f"{header} convergent nounwind")
        return Emitted(function.module.text(), tuple(words))

    def identity(self, module: str) -> str:
        return f"sm_{self._chip} {LIBDEVICE.identity(module)}"

    def generate(self, output: Output, module: str) -> bytes:
        has_many_words = re.search(rf"%word{_OLD_PARAMETER_WORDS}\b", module)
        version = max(_CHIPS[self._chip], 81 if has_many_words else 0)
        machine = llvm.machine(TRIPLE, f"sm_{self._chip}", f"+ptx{version}", 2)
        with llvm.optimized(module, machine, link=LIBDEVICE.link) as optimized:
            if output == "optimized":
                return str(optimized).encode()
            return workarounds.rewrite_ptx(machine.emit_assembly(optimized)).encode()


class _Emitter(SimtEmitter[int]):
    global_scope, shared_scope = 'syncscope("device")', 'syncscope("block")'

    def position(self, opcode: Opcode, axis: int) -> Operand:
        register = f"llvm.nvvm.read.ptx.sreg.{_REGISTERS[opcode]}.{'xyz'[axis]}"
        return self.cast(self.call(register, ir.U32), ir.I64)

    def back_off(self, attempts: Operand) -> None:
        if self.chip >= 70:
            # Sleep for a random fraction of the time, or all threads would wake at once.
            count = self.cast(self.op(ops.MIN, attempts, 1000), ir.U32)
            clock = self.call("llvm.nvvm.read.ptx.sreg.clock", ir.U32)
            fraction = self.op(ops.SHR, self.op(ops.MUL, clock, 0x9E3779B9), 22)
            delay = self.op(ops.MUL, self.op(ops.MUL, count, count), fraction)
            self.call("llvm.nvvm.nanosleep", ir.VOID, self.op(ops.SHR, delay, 10))

    def opaque(self, word: Operand, number: int) -> Operand:
        copy = f'asm "mov.b64 $0, $1; // {number}", "=l,l"({word})'
        return self.emit_like(word, f"call {word.llvm_type} {copy} {PURE}")

    def dynamic_shared(self) -> Operand:
        name = "@dynamic_shared"
        self.module.items[name] = f"{name} = external addrspace(3) global [0 x i8], align 16"
        return self.module.operand(ir.SHARED, name)

    def collective(self, opcode: Opcode, *args: Operand) -> Operand:
        zero, all_lanes = self.constant(ir.U32, 0), self.constant(ir.U32, -1)
        if opcode is ops.BARRIER:
            return self.call("llvm.nvvm.barrier.cta.sync.aligned.all", ir.VOID, zero)
        if opcode is ops.VOTE:
            any_true = self.call("llvm.nvvm.barrier0.or", ir.U32, self.cast(args[0], ir.U32))
            return self.op(ops.NE, any_true, 0)
        if opcode is ops.BALLOT:
            lanes = self.call("llvm.nvvm.vote.ballot.sync", ir.U32, all_lanes, *args)
            return self.cast(lanes, ir.U64)
        last = self.constant(ir.U32, 31)
        return self.call("llvm.nvvm.shfl.sync.idx.i32", ir.U32, all_lanes, *args, last)

    def library(self, name: str, *args: Operand) -> Operand:
        type = args[0].type
        fast = "fast_" if self.fast_math and type is ir.F32 and name in _FAST else ""
        return self.call(f"__nv_{fast}{c_name(name, type)}", type, *args, attributes=PURE)
