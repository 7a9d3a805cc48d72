"""The SIMT emitter for NVPTX: thread ids, collectives and math."""

from __future__ import annotations

from lanewise.compiler import ir
from lanewise.compiler.ir import ops
from lanewise.compiler.ir.ops import Opcode
from lanewise.compiler.targets.emitters.instructions import PURE, c_name
from lanewise.compiler.targets.emitters.simt import SimtEmitter
from lanewise.compiler.targets.emitters.writer import Operand

_REGISTERS = {
    ops.LOCAL_ID: "tid",
    ops.GROUP_ID: "ctaid",
    ops.GROUP_SIZE: "ntid",
    ops.NUM_GROUPS: "nctaid",
}
_FAST = ("sin", "cos", "tan", "exp", "log", "log2", "log10")
"""The float32 functions that libdevice has a fast, approximate form of."""


class NvptxEmitter(SimtEmitter[int]):
    """`chip` is the compute capability, such as 90."""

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

    def can_lend(self, value: ir.Value) -> bool:
        return False  # a barrier can vote

    def end_stopped_thread(self) -> None:
        self.call("llvm.nvvm.exit", ir.VOID)
        self.terminate("unreachable")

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
