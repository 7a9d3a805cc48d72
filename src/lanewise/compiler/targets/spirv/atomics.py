"""Atomics and fences, as calls of SPIR-V's own instructions.

LLVM 22's back end turns atomic loads and stores into plain ones, and its fences order no memory.
SPIR-V has no atomics below 32 bits, and its extension for float minimum and maximum leaves NaN
unclear, so those are compare-and-swap loops on a whole word.

No fence reaches the host: Intel's compiler gives `CrossDevice` the scope of the GPU, which leaves
the L3 cache as it is. So accesses that the host must see, or that must see the host's writes, are
`Nontemporal`, which that compiler takes as uncached in L1 and L3. Chips before Arc have no such
controls, and rely on the uncached hostcall buffer of `drivers/level_zero/`.
"""

from __future__ import annotations

from collections.abc import Callable

from lanewise.compiler import ir
from lanewise.compiler.ir import I32, I64, U32, Type, ops
from lanewise.compiler.ir.ops import Opcode
from lanewise.compiler.targets.emitters.writer import Operand
from lanewise.compiler.targets.spirv.calls import CallEmitter

SYSTEM, DEVICE, GROUP = "", "device", "group"

_SCOPES = {SYSTEM: 0, DEVICE: 1, GROUP: 2}
_RELAXED = 0
ORDERS_ALL = 0x10 | 0x100 | 0x200
"""Sequentially consistent, for shared and global memory."""
_UNCACHED = "!nontemporal !{i32 1}"

_INSTRUCTIONS = {
    ops.LOAD: "Load",
    ops.STORE: "Store",
    ops.EXCHANGE: "Exchange",
    ops.COMPARE_EXCHANGE: "CompareExchange",
    ops.ADD: "IAdd",
    ops.AND: "And",
    ops.OR: "Or",
    ops.XOR: "Xor",
}


class AtomicEmitter(CallEmitter):
    global_scope, shared_scope = DEVICE, GROUP

    def fence(self, scope: str = SYSTEM, order: str = "") -> None:
        self.instruction("MemoryBarrier", ir.VOID, _SCOPES[scope], ORDERS_ALL)

    def load(self, type: Type, pointer: Operand, lanes: int = 0, alignment: int = 0) -> Operand:
        # The host changes arrays, but no address that a kernel loads.
        if self.chip.calls_host and pointer.type is ir.GLOBAL and type is not ir.GLOBAL:
            return self._load_uncached(type, pointer, alignment)
        return super().load(type, pointer, lanes, alignment)

    def store(self, value: Operand, pointer: Operand, alignment: int = 0) -> None:
        if self.chip.calls_host and pointer.type is ir.GLOBAL:
            self.store_for_host(value, pointer, alignment)
        else:
            super().store(value, pointer, alignment)

    def _load_uncached(self, type: Type, pointer: Operand, alignment: int = 0) -> Operand:
        source = f"{pointer}, align {alignment or type.size}, {_UNCACHED}"
        if type.size < 8:
            return self.emit(type, 0, f"load volatile {self.module.type(type)}, {source}")
        # For Arc A, Intel's driver 22.43 makes this of a 64-bit load too, but drops `Nontemporal`.
        halves = self.emit(U32, 2, f"load volatile <2 x i32>, {source}")
        return self.emit(type, 0, f"bitcast {halves} to {self.module.type(type)}")

    def store_for_host(self, value: Operand, pointer: Operand, alignment: int = 0) -> None:
        """Volatile, or Intel's compiler may merge it with another store and drop `Nontemporal`."""
        stored = f"{value}, {pointer}, align {alignment or value.type.size}"
        self.append(f"store volatile {stored}, {_UNCACHED}")

    def atomic(
        self, kind: Opcode, type: Type, pointer: Operand, values: list[Operand], scope: str = ""
    ) -> Operand:
        if scope == SYSTEM:
            return self._system_scope(kind, type, pointer, values)
        if type.bits < 32:
            return self._subword(kind, type, pointer, values, scope)
        if type.kind == "f" and kind is not ops.ADD:
            return self._float_min_max(kind, pointer, values[0], scope)
        if type.bits == 64 and not self.chip.has_atomic64:
            return self._add_in_halves(kind, pointer, values[0], scope)
        name = _INSTRUCTIONS.get(kind) or "SU"[type.kind == "u"] + kind.name.title()
        name = "AtomicFAddEXT" if type.kind == "f" else f"Atomic{name}"
        orders = [_RELAXED] * (2 if kind is ops.COMPARE_EXCHANGE else 1)
        result = ir.VOID if kind is ops.STORE else type
        operands: list[Operand | int] = [pointer, _SCOPES[scope], *orders, *reversed(values)]
        old = self.instruction(name, result, *operands, pointee=type)
        return values[0] if kind is ops.STORE else old

    def _system_scope(
        self, kind: Opcode, type: Type, pointer: Operand, values: list[Operand]
    ) -> Operand:
        """A GPU may lack atomics on host memory, but an aligned access doesn't tear."""
        if kind is ops.STORE:
            self.store_for_host(values[0], pointer)
            self.fence(SYSTEM)
            return values[0]
        assert kind is ops.LOAD
        self.fence(SYSTEM)
        return self._load_uncached(type, pointer)

    def _subword(
        self, kind: Opcode, type: Type, pointer: Operand, values: list[Operand], scope: str
    ) -> Operand:
        byte = self.op(ops.AND, self.convert("ptrtoint", pointer, I64), 3)
        word = self.offset(pointer, self.op(ops.SUB, 0, byte))
        shift = self.op(ops.MUL, self.cast(byte, U32), 8)

        def element(bits: Operand) -> Operand:
            return self.cast(self.op(ops.SHR, bits, shift), type)

        def replaced(bits: Operand) -> Operand:
            old = element(bits)
            change = self.op(ops.XOR, old, self.updated(kind, old, values))
            wide = self.cast(self.cast(change, ir.NUMBERS["u", type.bits]), U32)
            return self.op(ops.XOR, bits, self.op(ops.SHL, wide, shift))

        if kind is ops.LOAD:
            return element(self.atomic(ops.LOAD, U32, word, [], scope))
        return element(self._cas_loop(U32, word, replaced, scope))

    def _float_min_max(self, kind: Opcode, pointer: Operand, value: Operand, scope: str) -> Operand:
        unsigned = ir.NUMBERS["u", value.type.bits]

        def replaced(bits: Operand) -> Operand:
            new = self.updated(kind, self.convert("bitcast", bits, value.type), [value])
            return self.convert("bitcast", new, unsigned)

        old = self._cas_loop(unsigned, pointer, replaced, scope)
        return self.convert("bitcast", old, value.type)

    def _cas_loop(
        self, type: Type, pointer: Operand, replaced: Callable[[Operand], Operand], scope: str
    ) -> Operand:
        """A compare-and-swap loop. Some lane wins each iteration, so lockstep can't livelock it."""
        seen, again, done = self.alloca(self.module.type(type)), self.label(), self.label()
        self.store(self.atomic(ops.LOAD, type, pointer, [], scope), seen)
        self.start(again)
        old = self.load(type, seen)
        new = replaced(old)
        self.jump_unless(self.op(ops.NE, old, new), done)
        found = self.atomic(ops.COMPARE_EXCHANGE, type, pointer, [old, new], scope)
        self.store(found, seen)
        self.branch(self.op(ops.EQ, found, old), done, again)
        self.start(done)
        return old

    def _add_in_halves(self, kind: Opcode, pointer: Operand, value: Operand, scope: str) -> Operand:
        """Count failures with 32-bit atomics. The total is right once all have finished."""
        assert kind is ops.ADD
        step = self.cast(value, U32)
        low = self.atomic(ops.ADD, U32, pointer, [step], scope)
        carry = self.cast(self.op(ops.LT, self.op(ops.ADD, low, step), low), I32)
        high = self.atomic(ops.ADD, I32, self.offset(pointer, 4), [carry], scope)
        whole = self.op(ops.OR, self.op(ops.SHL, self.cast(high, I64), 32), self.cast(low, I64))
        return self.cast(whole, value.type)
