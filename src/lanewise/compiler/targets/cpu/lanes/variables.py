"""Keeps the IR's variables in allocas, and in spill slots from one region to the next."""

from __future__ import annotations

from lanewise.compiler import ir
from lanewise.compiler.ir import ops
from lanewise.compiler.passes.analysis.uniformity import Uniformity
from lanewise.compiler.targets.cpu.lanes.affine import Affine
from lanewise.compiler.targets.cpu.lanes.values import Values
from lanewise.compiler.targets.cpu.lanes.vectors import VectorWriter
from lanewise.compiler.targets.emitters.writer import Operand


class VariableSlots:
    def __init__(self, f: VectorWriter, uniformity: Uniformity, values: Values) -> None:
        self._f = f
        self._uniformity = uniformity
        self._values = values
        self._slots: dict[ir.Variable, Operand] = {}

    def size(self, variable: ir.Variable) -> int:
        type, lanes = self._layout(variable)
        return type.size * max(lanes, 1)

    def raw(self, variable: ir.Variable, address: Operand) -> Operand:
        type, lanes = self._layout(variable)
        return self._f.load(type, address, lanes, 1)

    def restore(self, variable: ir.Variable, spill_slot: Operand) -> None:
        self._f.store(self.raw(variable, spill_slot), self._slot(variable))

    def save(self, variable: ir.Variable, spill_slot: Operand) -> None:
        self._f.store(self.raw(variable, self._slot(variable)), spill_slot, 1)

    def declare(self, variable: ir.Variable) -> None:
        type, lanes = self._layout(variable)
        self._f.store(self._f.module.operand(type, "zeroinitializer", lanes), self._slot(variable))

    def get(self, variable: ir.Variable) -> Affine | Operand:
        raw, step = self.raw(variable, self._slot(variable)), self._uniformity.step(variable)
        if step is not None:
            return Affine(raw, step)
        return self._f.from_mask(raw) if variable.type is ir.BOOL else raw

    def set(self, op: ir.Op) -> None:
        f, values, variable, (value,) = self._f, self._values, op.variable, op.args
        slot, is_partial = self._slot(variable), op in self._uniformity.partial
        if self._uniformity.step(variable) is not None:
            new = values.base(value)
        elif variable.type is ir.BOOL:
            new = values.mask(value)
            if is_partial:
                old = self.raw(variable, slot)
                new = f.op(ops.XOR, old, f.op(ops.AND, f.op(ops.XOR, old, new), f.mask))
        else:
            new = values.vector(value)
            new = f.blend(new, self.raw(variable, slot)) if is_partial else new
        f.store(new, slot)

    def _layout(self, variable: ir.Variable) -> tuple[ir.Type, int]:
        """An affine variable is stored as its base, and a varying bool as a mask."""
        f = self._f
        if self._uniformity.step(variable) is not None:
            return variable.type, 0
        return (f.mask_type, 0) if variable.type is ir.BOOL else (variable.type, f.lanes)

    def _slot(self, variable: ir.Variable) -> Operand:
        if variable not in self._slots:
            self._slots[variable] = self._f.alloca(self._f.module.type(*self._layout(variable)))
        return self._slots[variable]
