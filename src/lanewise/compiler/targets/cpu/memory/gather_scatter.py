"""Gathers and scatters: accesses whose addresses have no known pattern."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import reduce

from lanewise.compiler import ir
from lanewise.compiler.ir import I32, I64, Op, ops
from lanewise.compiler.targets.cpu.lanes.values import Values
from lanewise.compiler.targets.cpu.lanes.vectors import VectorWriter
from lanewise.compiler.targets.emitters.instructions import suffix
from lanewise.compiler.targets.emitters.writer import Operand, Result

_TERMS = 16


@dataclass(frozen=True)
class LaneAddresses:
    """Each lane's address: `elements` has pointers, or int32 indices for `base + index * scale`."""

    f: VectorWriter
    type: ir.Type
    elements: Operand
    base: Operand | None = None
    scale: int = 0

    @classmethod
    def of(cls, f: VectorWriter, values: Values, op: Op, type: ir.Type) -> LaneAddresses:
        pointer = values.scalar_or_vector(op.args[0])
        if op.args[0].type is ir.PRIVATE:
            offset = f.op(ops.MUL, values.scalar_or_vector(op.args[1]), f.lanes)
            return cls(f, type, f.offset(pointer, f.op(ops.ADD, offset, f.iota(I64, type.size))))
        if not pointer.lanes and (found := _split(values, op.args[1])):
            uniform, index, scale = found
            base = reduce(f.offset, map(values.base, uniform), pointer)
            return cls(f, type, f.cast(values.vector(index), I32), base, scale)
        return cls(f, type, f.broadcast(f.offset(pointer, values.scalar_or_vector(op.args[1]))))

    def load(self) -> Operand:
        f, type = self.f, self.type
        if f.instructions.register_bits == 512 and type.bits >= 32:
            name = f"llvm.masked.gather.{suffix(type, f.lanes)}.{suffix(ir.GLOBAL, f.lanes)}"
            rest = f.constant(I32, 1), f.mask_vector(), f.broadcast(f.constant(type, 0))
            return f.call(name, type, self._pointer(self.elements), *rest, lanes=f.lanes)

        # Inactive lanes load from an active lane's address, which saves a branch for each.
        def filled() -> Operand:
            return f.blend(self.elements, f.extract(self.elements, f.first_lane(f.mask)))

        elements = f.if_else(f.op(ops.EQ, f.mask, -1), lambda: self.elements, filled)
        pointers = map(self._pointer, f.lanes_of(elements))
        return f.build_vector([f.load(type, pointer, alignment=1) for pointer in pointers])

    def load_by_call(self) -> Operand:
        """`load`, as a call of one shared function, since most loads have it as their cold path."""
        f = self.f
        given = [f.mask, self.elements, *filter(None, [self.base])]
        name = f"gather.{suffix(self.type, f.lanes)}.{self.scale}"
        if name not in f.module.items:
            with f.function(name, f.module.type(self.type, f.lanes), given) as (g, own):
                g.mask = own[0]
                inside = replace(self, f=g, elements=own[1], base=self.base and own[2])
                g.terminate(f"ret {inside.load()}")
        return f.call(name, self.type, *given, lanes=f.lanes)

    def each(self, vectors: list[Operand], build: Callable[..., Result]) -> Result:
        """`build` gets each active lane's pointer, and its element of each vector."""
        return self.f.for_each_lane(
            [self.elements, *vectors], lambda element, *rest: build(self._pointer(element), *rest)
        )

    def _pointer(self, element: Operand) -> Operand:
        if self.base is None:
            return element
        instruction = f"getelementptr [{self.scale} x i8], {self.base}, {element}"
        return self.f.emit(self.base.type, element.lanes, instruction)


def _split(values: Values, offset: ir.Value) -> tuple[list[ir.Value], ir.Value, int] | None:
    """Split an offset into uniform terms, an index that fits an int32, and its constant scale."""
    uniform, others, pending = [], [], [offset]
    while pending:
        term = pending.pop()
        if (affine := values.affine(term)) and affine.is_uniform:
            uniform.append(term)
        elif term.code is ops.ADD and len(uniform + pending) < _TERMS:
            pending += term.args
        else:
            others.append(term)
    match others:
        case [Op(code=ops.MUL, args=(Op(code=ops.CAST, args=(index,)), ir.Const(value=scale)))]:
            pass
        case [Op(code=ops.CAST, args=(index,))]:
            scale = 1
        case _:
            return None
    fits = index.type is I32 or (index.type.is_integer and index.type.bits < 32)
    return (uniform, index, scale) if fits and 0 < scale < 2**31 else None
