"""Loads, stores and atomics of a vector of work-items.

The usual case, with all lanes on and their elements side by side, is one instruction behind a
scalar test. The rest is out of line. In private memory, the lanes' copies of each element lie side
by side.
"""

from __future__ import annotations

from collections.abc import Callable

from lanewise.compiler import ir
from lanewise.compiler.ir import I64, VOID
from lanewise.compiler.targets.cpu import subgroups
from lanewise.compiler.targets.cpu.lines import Line
from lanewise.compiler.targets.cpu.values import Values
from lanewise.compiler.targets.cpu.vectors import Vectors
from lanewise.compiler.targets.instructions import suffix
from lanewise.compiler.targets.writer import FALSE, TRUE, Operand


class Access:
    """One load, store or atomic."""

    def __init__(self, f: Vectors, values: Values, op: ir.Op) -> None:
        self.f = f
        self.values = values
        self.op = op
        self.type = op.args[2].type if op.name == "store" else op.type
        self.is_private = op.args[0].type is ir.PRIVATE

    def pointers(self) -> Operand:
        f = self.f
        pointer, offset = map(self.values.narrowest, self.op.args[:2])
        if self.is_private:
            offset = f.op("add", f.op("mul", offset, f.lanes), f.iota(I64, self.type.size))
        return f.wide(f.offset(pointer, offset))

    def line(self) -> Line | None:
        """The addresses' line, with its step in bytes."""
        f = self.f
        pointer, offset = map(self.values.line, self.op.args[:2])
        if not (pointer and offset) or (self.is_private and offset.step != 0):
            return None
        holds = f.all(pointer.holds, offset.holds)
        if self.is_private:
            first = f.offset(pointer.first, f.op("mul", offset.first, f.lanes))
            return Line(first, self.type.size, holds)
        return Line(f.offset(pointer.first, offset.first), offset.step, holds)

    def load(self, is_hot: bool) -> Operand:
        f, type, line = self.f, self.type, self.line()
        if line and line.is_uniform:
            return f.load(type, line.first, alignment=1)
        if line is None and is_hot:
            return _gather(f, type, self.pointers())

        def anywhere() -> Operand:
            return f.helper("gather", type, [self.pointers()], lambda g, p: _gather(g, type, p))

        return self._along(line, None, anywhere) if line else anywhere()

    def store(self) -> None:
        f, stored, line = self.f, self.op.args[2], self.line()
        if line and line.is_uniform:
            f.store(self.values.in_lane(stored, f.first_lane(f.mask)), line.first, 1)
            return
        vector = self.values.vector(stored)

        def anywhere() -> Operand:
            f.helper("scatter", VOID, [self.pointers(), vector], _scatter)
            return FALSE

        if line and line.step != 0:
            self._along(line, vector, anywhere)
        else:
            anywhere()

    def _along(
        self, line: Line, stored: Operand | None, anywhere: Callable[[], Operand]
    ) -> Operand:
        """Load, or else store and give nothing of use."""
        f, type, (first, step, holds) = self.f, self.type, line

        def whole() -> Operand:
            vector = stored
            if stored and self.is_private:
                vector = f.blend(stored, f.load(type, first, f.lanes, 1))
            return _evenly(f, type, first, step if isinstance(step, int) else type.size, vector)

        def partly() -> Operand:
            if step == type.size and f.instructions.masks(type.bits):
                return _masked(f, type, first, stored)
            args = [first, f.constant(I64, step) if isinstance(step, int) else step]
            if stored:
                f.helper(
                    "store", VOID, [*args, stored], lambda g, *xs: _strided(g, type, *xs) and None
                )
                return FALSE
            return f.helper("load", type, args, lambda g, *xs: _strided(g, type, *xs))

        if self.is_private or step == 0:
            return f.either(holds, whole, anywhere, likely=True)
        adjacent = TRUE if isinstance(step, int) else f.op("eq", step, type.size)
        usual = f.all(holds, adjacent, f.op("eq", f.mask, -1))
        return f.either(usual, whole, lambda: f.either(holds, partly, anywhere), likely=True)

    def atomic(self, is_used: bool) -> Operand:
        f, type, operation = self.f, self.type, self.op.attr.operation
        is_shared = self.op.args[0].type is ir.GLOBAL  # one thread runs a whole group
        given = list(map(self.values.vector, self.op.args[2:]))

        def single(g: Vectors, pointer: Operand, *operands: Operand) -> Operand:
            apply = g.atomic if is_shared else g.unshared_atomic
            return apply(operation, type, pointer, list(operands))

        def one_by_one(g: Vectors, *vectors: Operand) -> Operand | None:
            return g.for_each_lane(type, list(vectors), lambda *xs: single(g, *xs))

        line = self.line()
        if operation == "add" and not is_used and line and line.is_uniform:
            return single(f, line.first, subgroups.combined(f, "sum", given[0]))
        name = f"atomic.{operation}.{type}.{'locked' if is_shared else 'plain'}"
        return f.helper(name, type, [self.pointers(), *given], one_by_one)


def _evenly(
    f: Vectors, type: ir.Type, first: Operand, step: int | Operand, stored: Operand | None
) -> Operand:
    """Access every lane's element, at even distances."""
    if step == type.size:
        if not stored:
            return f.load(type, first, f.lanes, 1)
        f.store(stored, first, 1)
        return FALSE
    if step == 0:
        return f.wide(f.load(type, first, alignment=1))
    places = [first]
    while len(places) < f.lanes:
        places.append(f.offset(places[-1], step))
    if not stored:
        return f.gathered([f.load(type, place, alignment=1) for place in places])
    for lane, place in enumerate(places):
        f.store(f.extract(stored, lane), place, 1)
    return FALSE


def _strided(
    f: Vectors, type: ir.Type, first: Operand, step: Operand, stored: Operand | None = None
) -> Operand:
    def one_by_one() -> Operand:
        pointers = f.offset(first, f.op("mul", f.iota(I64), step))
        if stored:
            _scatter(f, pointers, stored)
            return FALSE
        return f.for_each_lane(type, [pointers], lambda p: f.load(type, p, alignment=1)) or FALSE

    def partly() -> Operand:
        adjacent = f.op("eq", step, type.size) if f.instructions.masks(type.bits) else FALSE
        return f.either(adjacent, lambda: _masked(f, type, first, stored), one_by_one)

    return f.either(f.op("eq", f.mask, -1), lambda: _evenly(f, type, first, step, stored), partly)


def _masked(f: Vectors, type: ir.Type, first: Operand, stored: Operand | None) -> Operand:
    name = f"{suffix(type, f.lanes)}.p0"
    rest = first, f.constant(ir.I32, 1), f.unpacked(f.mask)
    if stored:
        f.call(f"llvm.masked.store.{name}", VOID, stored, *rest)
        return FALSE
    zeros = f.wide(f.constant(type, 0))
    return f.call(f"llvm.masked.load.{name}", type, *rest, zeros, lanes=f.lanes)


def _gather(f: Vectors, type: ir.Type, pointers: Operand) -> Operand:
    """Idle lanes read a table of ours, as a gather with a mask takes a branch for each lane."""
    name = f"llvm.masked.gather.{suffix(type, f.lanes)}.{suffix(pointers.type, f.lanes)}"
    flags = f.unpacked(f.mask)
    if f.instructions.register_bits < 512:
        pointers, flags = f.blend(pointers, f.module.table(bytes(8))), f.wide(TRUE)
    zeros = f.wide(f.constant(type, 0))
    return f.call(name, type, pointers, f.constant(ir.I32, 1), flags, zeros, lanes=f.lanes)


def _scatter(f: Vectors, pointers: Operand, stored: Operand) -> None:
    f.for_each_lane(VOID, [pointers, stored], lambda pointer, value: f.store(value, pointer, 1))
