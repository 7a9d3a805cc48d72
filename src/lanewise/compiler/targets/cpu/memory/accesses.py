"""Chooses how to emit each load, store and atomic: contiguous, strided, masked or scattered.

The usual case, with all lanes active and contiguous elements, is one instruction behind a scalar
test. The other cases are outlined. Private arrays are interleaved by lane, so a uniform index into
one is contiguous.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from lanewise.compiler import ir
from lanewise.compiler.ir import VOID, ops
from lanewise.compiler.targets.cpu.lanes import subgroups
from lanewise.compiler.targets.cpu.lanes.affine import Affine
from lanewise.compiler.targets.cpu.lanes.values import Values
from lanewise.compiler.targets.cpu.lanes.vectors import VectorWriter
from lanewise.compiler.targets.cpu.memory.gather_scatter import LaneAddresses
from lanewise.compiler.targets.cpu.memory.privatised_atomics import Accumulators
from lanewise.compiler.targets.emitters.instructions import suffix
from lanewise.compiler.targets.emitters.writer import FALSE, Operand, Result


@dataclass
class VectorAccess:
    """One load, store or atomic."""

    f: VectorWriter
    values: Values
    op: ir.Op
    is_divergent: bool
    """Whether some lanes are usually inactive there."""
    in_loop: bool
    in_fast_path: bool

    def __post_init__(self) -> None:
        self.type = self.op.args[2].type if self.op.code is ops.STORE else self.op.type
        self.is_private = self.op.args[0].type is ir.PRIVATE

    def lane_addresses(self) -> LaneAddresses:
        return LaneAddresses.of(self.f, self.values, self.op, self.type)

    def affine(self) -> Affine | None:
        """The lanes' addresses as an affine value, with its step in bytes."""
        f = self.f
        pointer, offset = map(self.values.affine, self.op.args[:2])
        if not (pointer and offset) or (self.is_private and offset.step != 0):
            return None
        valid = f.all(pointer.valid, offset.valid)
        if self.is_private:
            first = f.offset(pointer.base, f.op(ops.MUL, offset.base, f.lanes))
            return Affine(first, self.type.size, valid)
        return Affine(f.offset(pointer.base, offset.base), offset.step, valid)

    def load(self) -> Operand:
        f, type, affine = self.f, self.type, self.affine()

        def scattered() -> Operand:
            return self.lane_addresses().load_by_call()

        if affine is None:
            is_hot = self.in_loop or self.in_fast_path
            return self.lane_addresses().load() if is_hot else f.outline(scattered)
        if affine.is_uniform:
            return f.load(type, affine.base, alignment=1)

        def full(step: int | Operand) -> Operand:
            if step == type.size:
                return f.load(type, affine.base, f.lanes, 1)
            if step == 0:
                return f.broadcast(f.load(type, affine.base, alignment=1))
            return f.build_vector([f.load(type, at, alignment=1) for at in _strided(f, affine)])

        def masked() -> Operand:
            rest = f.constant(ir.I32, 1), f.mask_vector(), f.broadcast(f.constant(type, 0))
            name = f"llvm.masked.load.{suffix(type, f.lanes)}.p0"
            return f.call(name, type, affine.base, *rest, lanes=f.lanes)

        return self._choose(affine, full, masked, scattered)

    def store(self) -> None:
        f, type, stored, affine = self.f, self.type, self.op.args[2], self.affine()
        if affine and affine.is_uniform:
            f.store(self.values.in_lane(stored, f.first_lane(f.mask)), affine.base, 1)
            return
        vector = self.values.vector(stored)

        def scattered() -> None:
            self.lane_addresses().each([vector], lambda address, x: f.store(x, address, 1))

        if affine is None or affine.step == 0:
            self._outline_if_large(scattered)
            return

        def full(step: int | Operand) -> None:
            if self.is_private:
                f.store(f.blend(vector, f.load(type, affine.base, f.lanes, 1)), affine.base, 1)
            elif step == type.size:
                f.store(vector, affine.base, 1)
            else:
                for lane, address in enumerate(_strided(f, affine)):
                    f.store(f.extract(vector, lane), address, 1)

        def masked() -> None:
            rest = affine.base, f.constant(ir.I32, 1), f.mask_vector()
            f.call(f"llvm.masked.store.{suffix(type, f.lanes)}.p0", VOID, vector, *rest)

        self._choose(affine, full, masked, scattered)

    def _outline_if_large(self, build: Callable[[], Result]) -> Result:
        """Hot but bulky code. It stays inline in the fast path, which only small kernels have."""
        return build() if self.in_fast_path else self.f.outline(build)

    def _choose(
        self,
        affine: Affine,
        full: Callable[[int | Operand], Result],
        masked: Callable[[], Result],
        scattered: Callable[[], Result],
    ) -> Result:
        """Branch to a full access with a fixed step, a masked one, or a gather or scatter."""
        f, size, step = self.f, self.type.size, affine.step
        if self.is_private or step == 0:
            return f.if_else(
                affine.valid, lambda: full(step), lambda: f.outline(scattered), likely=True
            )
        is_known = isinstance(step, int)
        contiguous = f.constant(ir.BOOL, step == size) if is_known else f.op(ops.EQ, step, size)
        has_masked_access = f.instructions.masks(self.type.bits)
        can_mask = f.all(affine.valid, contiguous if has_masked_access else FALSE)

        def all_lanes() -> Operand:
            return f.all(affine.valid, f.op(ops.EQ, f.mask, -1))

        def strided() -> Result:
            return f.if_else(FALSE if is_known else all_lanes(), lambda: full(step), scattered)

        def cold() -> Result:
            if self.is_divergent:
                return f.if_else(can_mask, masked, lambda: f.outline(strided))
            return f.outline(lambda: f.if_else(can_mask, masked, strided))

        def contiguous_or_strided() -> Result:
            return f.if_else(contiguous, lambda: full(size), lambda: full(step))

        if self.in_fast_path and not is_known:
            return f.if_else(all_lanes(), contiguous_or_strided, cold, likely=True)
        usual = all_lanes() if is_known else f.all(all_lanes(), contiguous)
        return f.if_else(usual, lambda: full(step if is_known else size), cold, likely=True)

    def atomic(self, is_used: bool, accumulators: Accumulators | None) -> Operand | None:
        """Gives the old values, if they are used."""
        f, operation, affine = self.f, self.op.access.operation, self.affine()
        assert operation
        given = list(map(self.values.vector, self.op.args[2:]))
        # One thread runs a whole group, so only global memory needs real atomics.
        apply = f.atomic if self.op.args[0].type is ir.GLOBAL else f.non_atomic

        def single(pointer: Operand, *operands: Operand) -> Operand | None:
            old = apply(operation, self.type, pointer, list(operands))
            return old if is_used else None

        if affine and affine.is_uniform and not is_used:
            if self.in_loop:
                accumulators = None  # the host may be watching it as a long loop's progress
            if operation is ops.ADD or (operation in (ops.MIN, ops.MAX) and self.type.is_integer):
                address = affine.base
                total = subgroups.reduce_lanes(f, subgroups.REDUCTIONS[operation], given[0])
                if not accumulators:
                    return single(address, total)
                accumulators.update(f.constant(ir.I64, 1), lambda update: update(address, total))
                return None

        def each_lane() -> Operand | None:
            addresses = self.lane_addresses()
            if not accumulators:
                return addresses.each(given, single)
            accumulators.update(f.active_count(), lambda update: addresses.each(given, update))
            return None

        return self._outline_if_large(each_lane)


def _strided(f: VectorWriter, affine: Affine) -> list[Operand]:
    addresses = [affine.base]
    while len(addresses) < f.lanes:
        addresses.append(f.offset(addresses[-1], affine.step))
    return addresses
