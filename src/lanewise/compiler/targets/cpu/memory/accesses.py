"""Loads, stores and atomics of a vector of work-items.

The usual case, with all lanes on and their elements side by side, is one instruction behind a
scalar test. The rest is out of line. In private memory, the lanes' copies of each element lie side
by side.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from lanewise.compiler import ir
from lanewise.compiler.ir import VOID, ops
from lanewise.compiler.targets.cpu.lanes import subgroups
from lanewise.compiler.targets.cpu.lanes.affine import Line
from lanewise.compiler.targets.cpu.lanes.values import Values
from lanewise.compiler.targets.cpu.lanes.vectors import Vectors
from lanewise.compiler.targets.cpu.memory.gather_scatter import Scattered
from lanewise.compiler.targets.cpu.memory.privatised_atomics import Tally
from lanewise.compiler.targets.emitters.instructions import suffix
from lanewise.compiler.targets.emitters.writer import FALSE, Operand, Result


class Setting(NamedTuple):
    """What is around an access."""

    is_divergent: bool
    """Whether it is usual there for some lanes to be idle."""
    in_loop: bool
    in_attempt: bool


class Access:
    """One load, store or atomic."""

    def __init__(self, f: Vectors, values: Values, op: ir.Op, setting: Setting) -> None:
        self.setting = setting
        self.f = f
        self.values = values
        self.op = op
        self.type = op.args[2].type if op.code is ops.STORE else op.type
        self.is_private = op.args[0].type is ir.PRIVATE

    def scattered(self) -> Scattered:
        return Scattered.of(self.f, self.values, self.op, self.type)

    def line(self) -> Line | None:
        """The addresses' line, with its step in bytes."""
        f = self.f
        pointer, offset = map(self.values.line, self.op.args[:2])
        if not (pointer and offset) or (self.is_private and offset.step != 0):
            return None
        holds = f.all(pointer.holds, offset.holds)
        if self.is_private:
            first = f.offset(pointer.first, f.op(ops.MUL, offset.first, f.lanes))
            return Line(first, self.type.size, holds)
        return Line(f.offset(pointer.first, offset.first), offset.step, holds)

    def load(self) -> Operand:
        f, type, line = self.f, self.type, self.line()

        def anywhere() -> Operand:
            return self.scattered().load_by_call()

        if line is None:
            is_hot = self.setting.in_loop or self.setting.in_attempt
            return self.scattered().load() if is_hot else f.aside(anywhere)
        if line.is_uniform:
            return f.load(type, line.first, alignment=1)

        def evenly(step: int | Operand) -> Operand:
            if step == type.size:
                return f.load(type, line.first, f.lanes, 1)
            if step == 0:
                return f.wide(f.load(type, line.first, alignment=1))
            return f.gathered([f.load(type, place, alignment=1) for place in _places(f, line)])

        def masked() -> Operand:
            rest = f.constant(ir.I32, 1), f.flags(), f.wide(f.constant(type, 0))
            name = f"llvm.masked.load.{suffix(type, f.lanes)}.p0"
            return f.call(name, type, line.first, *rest, lanes=f.lanes)

        return self._along(line, evenly, masked, anywhere)

    def store(self) -> None:
        f, type, stored, line = self.f, self.type, self.op.args[2], self.line()
        if line and line.is_uniform:
            f.store(self.values.in_lane(stored, f.first_lane(f.mask)), line.first, 1)
            return
        vector = self.values.vector(stored)

        def anywhere() -> None:
            self.scattered().each([vector], lambda place, x: f.store(x, place, 1))

        if line is None or line.step == 0:
            self._bulky(anywhere)
            return

        def evenly(step: int | Operand) -> None:
            if self.is_private:
                f.store(f.blend(vector, f.load(type, line.first, f.lanes, 1)), line.first, 1)
            elif step == type.size:
                f.store(vector, line.first, 1)
            else:
                for lane, place in enumerate(_places(f, line)):
                    f.store(f.extract(vector, lane), place, 1)

        def masked() -> None:
            rest = line.first, f.constant(ir.I32, 1), f.flags()
            f.call(f"llvm.masked.store.{suffix(type, f.lanes)}.p0", VOID, vector, *rest)

        self._along(line, evenly, masked, anywhere)

    def _bulky(self, build: Callable[[], Result]) -> Result:
        """Code that isn't rare. Only a small kernel has attempts, so there it has room in line."""
        return build() if self.setting.in_attempt else self.f.aside(build)

    def _along(
        self,
        line: Line,
        evenly: Callable[[int | Operand], Result],
        masked: Callable[[], Result],
        anywhere: Callable[[], Result],
    ) -> Result:
        """Choose a way to make the access: for all lanes, side by side, or in any place."""
        f, size, step = self.f, self.type.size, line.step
        if self.is_private or step == 0:
            return f.either(
                line.holds, lambda: evenly(step), lambda: f.aside(anywhere), likely=True
            )
        is_known = isinstance(step, int)
        adjacent = f.constant(ir.BOOL, step == size) if is_known else f.op(ops.EQ, step, size)
        can_mask = f.all(line.holds, adjacent if f.instructions.masks(self.type.bits) else FALSE)

        def all_lanes() -> Operand:
            return f.all(line.holds, f.op(ops.EQ, f.mask, -1))

        def strided() -> Result:
            return f.either(FALSE if is_known else all_lanes(), lambda: evenly(step), anywhere)

        def unusual() -> Result:
            if self.setting.is_divergent:
                return f.either(can_mask, masked, lambda: f.aside(strided))
            return f.aside(lambda: f.either(can_mask, masked, strided))

        def either_way() -> Result:
            return f.either(adjacent, lambda: evenly(size), lambda: evenly(step))

        if self.setting.in_attempt and not is_known:
            return f.either(all_lanes(), either_way, unusual, likely=True)
        usual = all_lanes() if is_known else f.all(all_lanes(), adjacent)
        return f.either(usual, lambda: evenly(step if is_known else size), unusual, likely=True)

    def atomic(self, is_used: bool, tally: Tally | None) -> Operand | None:
        """Gives the old values, if they are used."""
        f, operation, line = self.f, self.op.access.operation, self.line()
        assert operation
        given = list(map(self.values.vector, self.op.args[2:]))
        # One thread runs a whole group, so only global memory needs a lock.
        apply = f.atomic if self.op.args[0].type is ir.GLOBAL else f.unshared_atomic

        def single(pointer: Operand, *operands: Operand) -> Operand | None:
            old = apply(operation, self.type, pointer, list(operands))
            return old if is_used else None

        if line and line.is_uniform and not is_used:
            if self.setting.in_loop:
                tally = None  # it may count a long loop's turns, for the host to watch
            if operation is ops.ADD or (operation in (ops.MIN, ops.MAX) and self.type.is_integer):
                place = line.first
                total = subgroups.combined(f, subgroups.REDUCTIONS[operation], given[0])
                if not tally:
                    return single(place, total)
                tally.take(f.constant(ir.I64, 1), lambda update: update(place, total))
                return None

        def each_lane() -> Operand | None:
            places = self.scattered()
            if not tally:
                return places.each(given, single)
            tally.take(f.active_count(), lambda update: places.each(given, update))
            return None

        return self._bulky(each_lane)


def _places(f: Vectors, line: Line) -> list[Operand]:
    places = [line.first]
    while len(places) < f.lanes:
        places.append(f.offset(places[-1], line.step))
    return places
