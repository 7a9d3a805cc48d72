"""The SIMT emitter for SPIR-V. It emits only what LLVM 22's back end translates correctly."""

from __future__ import annotations

import numpy as np

from lanewise.compiler import ir
from lanewise.compiler.code import Parameter, Source
from lanewise.compiler.ir import I64, U32, U64, ops
from lanewise.compiler.ir.ops import Opcode
from lanewise.compiler.targets.emitters.instructions import PURE, OperandLike
from lanewise.compiler.targets.emitters.writer import Module, Operand
from lanewise.compiler.targets.spirv import atomics

_BUILTINS = {
    ops.LOCAL_ID: "LocalInvocationId",
    ops.GROUP_ID: "WorkgroupId",
    ops.GROUP_SIZE: "WorkgroupSize",
    ops.NUM_GROUPS: "NumWorkgroups",
}
_GROUP, _SUBGROUP, _REDUCE = 2, 3, 0


class SpirvModule(Module):
    struct_padding = ("i32",)
    """LLVM 22 aborts on an `extractvalue` of field 0, once that 0 is an OpConstantNull."""

    def table_text(self, contents: bytes) -> str:
        """As 64-bit elements, as an instruction has too few operands for a large table's bytes."""
        words = np.frombuffer(contents, "<i8").tolist()
        return f"[{len(words)} x i64] [{', '.join(f'i64 {word}' for word in words)}]"


class SpirvEmitter(atomics.AtomicEmitter):
    extra_parameters: tuple[str, ...] = ()
    """The entry's parameters after the words: a pointer to dynamic shared memory, if it is used."""
    carried_as_integers = ir.SHARED, ir.GLOBAL
    """LLVM 22 mistypes phis of pointers that swap, as in `old, new = new, old` around a barrier."""

    def position(self, opcode: Opcode, axis: int) -> Operand:
        if not self.chip.flat_groups or opcode not in (ops.LOCAL_ID, ops.GROUP_SIZE):
            return self._builtin(opcode, axis)
        size = self.parameter(Parameter(Source.GROUP_SIZE, axis=axis))
        if opcode is ops.GROUP_SIZE:
            return size
        local_id = self.cast(self._builtin(opcode, 0), U32)
        for lower in range(axis):
            extent = self.cast(self.position(ops.GROUP_SIZE, lower), U32)
            local_id = self.op(ops.QUOT, local_id, extent)
        return self.cast(self.op(ops.REM, local_id, self.cast(size, U32)), I64)

    def linear_local_id(self) -> Operand:
        is_flat = self.chip.flat_groups
        return self._builtin(ops.LOCAL_ID, 0) if is_flat else super().linear_local_id()

    def _builtin(self, opcode: Opcode, axis: int) -> Operand:
        return self.instruction(f"BuiltIn{_BUILTINS[opcode]}", I64, axis, attributes=PURE)

    def input(self, value: ir.Input) -> Operand:
        """Hide globals: LLVM 22 may shrink an array in a phi or select to the other one's type."""
        found = super().input(value)
        if value.code not in (ops.SHARED, ops.CONSTANT_TABLE, ops.LOCKS):
            return found
        return self.convert("inttoptr", self.convert("ptrtoint", found, I64), found.type)

    def opaque(self, word: Operand, number: int) -> Operand:
        return word

    def load_cached(self, word: Operand) -> Operand:
        """A plain load, as a driver may send an atomic one of any scope to the shared cache."""
        return self.load(I64, word)

    def load_fresh(self, word: Operand) -> Operand:
        """In halves, which all devices have atomics for. If they tear, the result is too low."""
        high = self._half(ops.LOAD, self.offset(word, 4))
        self.fence(self.global_scope)
        return self.op(ops.OR, self.op(ops.SHL, high, 32), self._half(ops.LOAD, word))

    def raise_to(self, word: Operand, value: Operand) -> None:
        if self.chip.has_atomic64:
            super().raise_to(word, value)
            return
        high = self._half(ops.LOAD, self.offset(word, 4))
        with self.if_then(self.op(ops.EQ, high, self.op(ops.SHR, value, 32))):
            self._half(ops.MAX, word, self.cast(value, U32))

    def _half(self, kind: Opcode, pointer: Operand, *values: Operand) -> Operand:
        return self.cast(self.atomic(kind, U32, pointer, list(values), self.global_scope), I64)

    def dynamic_shared(self) -> Operand:
        pointer = self.module.operand(ir.SHARED, "%dynamic_shared")
        self.extra_parameters = (str(pointer),)
        return pointer

    def collective(self, opcode: Opcode, *args: Operand) -> Operand:
        if opcode is ops.BARRIER:
            return self.instruction("ControlBarrier", ir.VOID, _GROUP, _GROUP, atomics.ORDERS_ALL)
        if opcode is ops.VOTE:
            self.collective(ops.BARRIER)  # OpGroupAny orders no memory
            return self.instruction("GroupAny", ir.BOOL, _GROUP, *args)
        last_lane = self.chip.subgroup_size - 1
        if opcode is ops.BALLOT:
            # OpGroupNonUniformBallot needs SPIR-V 1.3, which older drivers don't take.
            lane = self.op(ops.AND, self.cast(self.linear_local_id(), U32), last_lane)
            bit = self.op(ops.SHL, self.cast(args[0], U32), lane)
            return self.cast(self.instruction("GroupIAdd", U32, _SUBGROUP, _REDUCE, bit), U64)
        lane = self.op(ops.AND, self.cast(args[1], U32), last_lane)
        return self.instruction("SubgroupShuffleINTEL", U32, args[0], lane)

    def operation(self, op: ir.Op, args: list[Operand]) -> Operand:
        return self._reversed(*args) if op.code is ops.REVERSE_BITS else super().operation(op, args)

    def op(self, opcode: Opcode, first: OperandLike, second: OperandLike) -> Operand:
        """Intel's driver 22.43 takes a bool's `b | b` for a bit reversal, and crashes."""
        if opcode is ops.OR and isinstance(first, Operand) and first == second:
            return first
        return super().op(opcode, first, second)

    def _reversed(self, value: Operand) -> Operand:
        """Reverse the bits with shifts, as OpBitReverse needs an extension."""
        bits = value.type.bits
        result = self.cast(value, ir.NUMBERS["u", bits])
        for power in range(bits.bit_length() - 1):
            width = 1 << power
            low = (1 << bits) // ((1 << width) + 1)
            down = self.op(ops.AND, self.op(ops.SHR, result, width), low)
            result = self.op(ops.OR, down, self.op(ops.SHL, self.op(ops.AND, result, low), width))
        return self.cast(result, value.type)
