"""The SIMT emitter for AMDGPU: thread ids, collectives, atomics and math."""

from __future__ import annotations

from lanewise.compiler import ir
from lanewise.compiler.ir import F32, I64, U32, U64, ops
from lanewise.compiler.ir.ops import Opcode
from lanewise.compiler.targets.amdgcn.chips import Chip
from lanewise.compiler.targets.emitters import simt
from lanewise.compiler.targets.emitters.instructions import PURE, OperandLike, suffix
from lanewise.compiler.targets.emitters.writer import Operand

POINTER_TYPES = simt.POINTER_TYPES | {ir.PRIVATE: "ptr addrspace(5)"}
_HIDDEN = {ops.NUM_GROUPS: (0, U32), ops.GROUP_SIZE: (12, ir.U16)}
"""Their offsets for axis 0, and their types, in the hidden arguments of code object version 5."""

_FAST = ("sin", "cos", "exp", "log", "log2", "log10")
"""The float32 functions that the hardware has a fast, approximate form of."""

_UNSAFE = ", !amdgpu.no.fine.grained.memory !{}, !amdgpu.ignore.denormal.mode !{}"
_EAGER_POLLS, _SLEEP = 16, 32
"""After this many polls of the host a loop sleeps in each, for this many times 64 cycles."""

_VOTE_FLAGS = 3
_VOTE_BYTES = 16


class AmdgcnEmitter(simt.SimtEmitter[Chip]):
    global_scope, shared_scope = 'syncscope("agent")', 'syncscope("workgroup")'
    shared_linkage = "protected"
    """LLVM may split an internal array, which would misalign the dynamic shared memory."""
    extra_shared_bytes = 0
    _votes: tuple[Operand, Operand] | None = None
    """The group's vote flags, and the alloca that holds the offset of the next vote's flag."""

    def position(self, opcode: Opcode, axis: int) -> Operand:
        if opcode not in _HIDDEN:
            level = "workitem" if opcode is ops.LOCAL_ID else "workgroup"
            return self.cast(self.call(f"llvm.amdgcn.{level}.id.{'xyz'[axis]}", U32), I64)
        first, type = _HIDDEN[opcode]
        constant = Operand(ir.GLOBAL, "ptr addrspace(4)", "")
        getter = "llvm.amdgcn.implicitarg.ptr"
        self.module.items[getter] = f"declare {constant.llvm_type} @{getter}()"
        hidden = self.emit_like(constant, f"call {constant.llvm_type} @{getter}()")
        address = f"getelementptr inbounds i8, {hidden}, i64 {first + axis * type.size}"
        return self.cast(self.load(type, self.emit_like(constant, address)), I64)

    def opaque(self, word: Operand, number: int) -> Operand:
        # The text must be empty: llvmlite has no assembler for this target, and LLVM would abort.
        copy = f'asm "", "=v,0,i"({word}, i32 {number})'
        return self.emit_like(word, f"call {word.llvm_type} {copy} {PURE}")

    def dynamic_shared(self) -> Operand:
        # An external symbol would add a hidden argument, for which HIP 6.0 refuses the kernel.
        return self.convert("inttoptr", self.call("llvm.amdgcn.groupstaticsize", U32), ir.SHARED)

    def collective(self, opcode: Opcode, *args: Operand) -> Operand:
        if opcode is ops.BARRIER:
            return self._barrier()
        if opcode is ops.VOTE:
            return self._vote(*args)
        if opcode is ops.BALLOT:
            mask = ir.NUMBERS["u", self.chip.lanes]
            return self.cast(self.call(f"llvm.amdgcn.ballot.i{mask.bits}", mask, *args), U64)
        value, lane = args
        return self.call("llvm.amdgcn.ds.bpermute", U32, self.op(ops.SHL, lane, 2), value)

    def pause(self, polls: Operand) -> None:
        with self.if_then(self.op(ops.LT, _EAGER_POLLS, polls)):
            self.call("llvm.amdgcn.s.sleep", ir.VOID, self.constant(U32, _SLEEP))

    def _barrier(self) -> Operand:
        self.fence(self.shared_scope, "release")
        nothing = self.call("llvm.amdgcn.s.barrier", ir.VOID)
        self.fence(self.shared_scope, "acquire")
        return nothing

    def _vote(self, condition: Operand) -> Operand:
        """There is no group-wide vote instruction, so votes rotate through three shared flags.

        While one flag is being set, the slowest subgroup may still read the previous one. So only
        the next can be cleared.
        """
        flags, cursor = self._votes = self._votes or self._prepare_votes()
        now = self.load(U32, cursor)
        last = self.op(ops.EQ, now, 4 * (_VOTE_FLAGS - 1))
        following = self.select(last, 0, self.op(ops.ADD, now, 4))
        self.store(following, cursor)
        self._set_flag(self.offset(flags, following), 0)
        with self.if_then(condition):
            self._set_flag(self.offset(flags, now), 1)
        self._barrier()
        flag = self.atomic(ops.LOAD, U32, self.offset(flags, now), [], self.shared_scope)
        # The flag is uniform. Once LLVM knows that, it uses a scalar branch.
        return self.op(ops.NE, self.call("llvm.amdgcn.readfirstlane.i32", U32, flag), 0)

    def can_lend(self, value: ir.Value) -> bool:
        return value.code is ops.DYNAMIC_SHARED or super().can_lend(value)

    def vote_to_stop(self, condition: Operand) -> Operand:
        """If the dynamic shared memory is empty, the hardware drops the store and reads 0.

        Then each subgroup stops by its own lanes, and barriers don't wait for one that has ended.
        """
        stops = self.op(ops.OR, super().vote_to_stop(condition), condition)
        return self.op(ops.NE, self.collective(ops.BALLOT, stops), 0)

    def _prepare_votes(self) -> tuple[Operand, Operand]:
        flags = self.shared(ir.Allocation(self.kernel.shared_bytes, _VOTE_BYTES))
        self.extra_shared_bytes = _VOTE_BYTES
        cursor = self.alloca("i32")
        with self.in_prologue():
            self.store(self.constant(U32, 0), cursor)
            self._set_flag(flags, 0)
            self._barrier()
        return flags, cursor

    def _set_flag(self, flag: Operand, value: int) -> None:
        self.atomic(ops.STORE, U32, flag, [self.constant(U32, value)], self.shared_scope)

    def atomic(
        self, kind: Opcode, type: ir.Type, pointer: Operand, values: list[Operand], scope: str = ""
    ) -> Operand:
        """Without `_UNSAFE`, LLVM selects only instructions that also work in the host's memory."""
        old = super().atomic(kind, type, pointer, values, scope)
        if type.kind == "f" and self.options.unsafe_fp_atomics:
            self.annotate(_UNSAFE)
        return old

    def operation(self, op: ir.Op, args: list[Operand]) -> Operand:
        if op.code is ops.TO_HALF:
            # Or LLVM 22 computes in float16, whose reciprocal and square root are inexact.
            args = [self.opaque(args[0], 0)]
        return super().operation(op, args)

    def op(self, opcode: Opcode, first: OperandLike, second: OperandLike) -> Operand:
        is_variable = isinstance(second, Operand) and second.text.startswith("%")
        if opcode in (ops.QUOT, ops.REM) and is_variable and isinstance(first, Operand):
            first = self._hide_width(first)
        return super().op(opcode, first, second)

    def _hide_width(self, dividend: Operand) -> Operand:
        """LLVM 22 divides values known to fit 24 bits in float32, which is wrong above 2**22."""
        if dividend.type.bits < 32:
            return dividend
        # Unlike `opaque`, this lets a uniform value stay in a scalar register.
        zero = self.emit(U32, 0, f'call i32 asm "", "=s,0"(i32 0) {PURE}')
        return self.op(ops.XOR, dividend, self.cast(zero, dividend.type))

    def math(self, opcode: Opcode, *args: Operand) -> Operand:
        if opcode is ops.SQRT and not self.fast_math:
            # With no flags, or LLVM 22 contracts `1 / sqrt(x)`, which rounds differently.
            return self.intrinsic("sqrt", *args)
        return super().math(opcode, *args)

    def library(self, name: str, *args: Operand) -> Operand:
        type = args[0].type
        fast = "native_" if self.fast_math and type is F32 and name in _FAST else ""
        return self.call(f"__ocml_{fast}{name}_{suffix(type)}", type, *args, attributes=PURE)
