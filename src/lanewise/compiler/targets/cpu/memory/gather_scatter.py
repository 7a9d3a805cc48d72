"""Accesses whose lanes may go anywhere."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import reduce

from lanewise.compiler import ir
from lanewise.compiler.ir import I32, I64, Op, ops
from lanewise.compiler.targets.cpu.lanes.values import Values
from lanewise.compiler.targets.cpu.lanes.vectors import Vectors
from lanewise.compiler.targets.emitters.instructions import suffix
from lanewise.compiler.targets.emitters.writer import Operand, Result

_TERMS = 16


@dataclass(frozen=True)
class Scattered:
    """Each lane's place: a pointer, or an int32 that counts `scale` bytes from one `base`."""

    f: Vectors
    type: ir.Type
    places: Operand
    base: Operand | None = None
    scale: int = 0

    @classmethod
    def of(cls, f: Vectors, values: Values, op: Op, type: ir.Type) -> Scattered:
        pointer = values.narrowest(op.args[0])
        if op.args[0].type is ir.PRIVATE:
            offset = f.op(ops.MUL, values.narrowest(op.args[1]), f.lanes)
            return cls(f, type, f.offset(pointer, f.op(ops.ADD, offset, f.iota(I64, type.size))))
        if not pointer.lanes and (found := _split(values, op.args[1])):
            uniform, index, scale = found
            base = reduce(f.offset, map(values.first, uniform), pointer)
            return cls(f, type, f.cast(values.vector(index), I32), base, scale)
        return cls(f, type, f.wide(f.offset(pointer, values.narrowest(op.args[1]))))

    def load(self) -> Operand:
        f, type = self.f, self.type
        if f.instructions.register_bits == 512 and type.bits >= 32:
            name = f"llvm.masked.gather.{suffix(type, f.lanes)}.{suffix(ir.GLOBAL, f.lanes)}"
            rest = f.constant(I32, 1), f.flags(), f.wide(f.constant(type, 0))
            return f.call(name, type, self._pointer(self.places), *rest, lanes=f.lanes)

        # Idle lanes read what an active one does, which spares a branch for each.
        def filled() -> Operand:
            return f.blend(self.places, f.extract(self.places, f.first_lane(f.mask)))

        places = f.either(f.op(ops.EQ, f.mask, -1), lambda: self.places, filled)
        return f.gathered([f.load(type, self._pointer(p), alignment=1) for p in f.lanes_of(places)])

    def load_by_call(self) -> Operand:
        """The same, in a function that is written once, as it is the last resort of most loads."""
        f = self.f
        given = [f.mask, self.places, *filter(None, [self.base])]
        name = f"gather.{suffix(self.type, f.lanes)}.{self.scale}"
        if name not in f.module.items:
            g = Vectors(f.module, f.instructions, f.lanes)
            own = list(map(g.like, given))
            g.mask = own[0]
            result = replace(self, f=g, places=own[1], base=self.base and own[2]).load()
            g.terminate(f"ret {result}")
            signature = f"{result.llvm_type} @{name}({', '.join(map(str, own))})"
            g.finish(name, f"internal {signature} nounwind noinline")
        return f.call(name, self.type, *given, lanes=f.lanes)

    def each(self, vectors: list[Operand], build: Callable[..., Result]) -> Result:
        """`build` gets each active lane's pointer, and its element of each vector."""
        return self.f.for_each_lane(
            [self.places, *vectors], lambda place, *rest: build(self._pointer(place), *rest)
        )

    def _pointer(self, place: Operand) -> Operand:
        if self.base is None:
            return place
        instruction = f"getelementptr [{self.scale} x i8], {self.base}, {place}"
        return self.f.emit(self.base.type, place.lanes, instruction)


def _split(values: Values, offset: ir.Value) -> tuple[list[ir.Value], ir.Value, int] | None:
    """An offset as uniform terms, plus an index that fits an int32, times a constant."""
    uniform, others, pending = [], [], [offset]
    while pending:
        term = pending.pop()
        if (line := values.line(term)) and line.is_uniform:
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
