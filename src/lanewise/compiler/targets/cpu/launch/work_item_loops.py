"""The loops that go through a share of a launch, vector by vector, and where each vector is.

A share is a range of units: of groups, or under `over` of work-items. A vector stays within one
row, so that only its place along axis 0 differs between its lanes. A kernel that uses subgroups
needs runs of consecutive work-items, so its vectors go across rows, and it is called flat.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial

from lanewise.compiler import ir
from lanewise.compiler.code import Source
from lanewise.compiler.ir import I64, ops
from lanewise.compiler.ir.ops import Opcode
from lanewise.compiler.targets.cpu.lanes import affine
from lanewise.compiler.targets.cpu.lanes.affine import Line
from lanewise.compiler.targets.cpu.lanes.vectors import Vectors
from lanewise.compiler.targets.cpu.launch.parameters import Words
from lanewise.compiler.targets.cpu.launch.scratch import Layout
from lanewise.compiler.targets.emitters.writer import Operand


class Sweep:
    def __init__(self, f: Vectors, kernel: ir.Kernel, words: Words, layout: Layout) -> None:
        self._f = f
        self._rank = kernel.rank
        self._words = words
        self._layout = layout
        self.is_flat = _uses_subgroups(kernel)
        self.places: dict[tuple[Opcode, int], tuple[Line, Operand | None]] = {}
        """The current vector's inputs, by name and axis, as `Values` takes them."""
        self.unit: Operand
        """The current group's number, or that of the first work-item in this piece of a row."""
        self.item: Callable[[], Operand]
        """Works out the number, from that unit, of the current vector's first work-item."""
        self._row_length: Operand

    def share(self, begin: Operand, end: Operand) -> AbstractContextManager[None]:
        """Build a loop over the groups, or the pieces of rows, that lie in a range of units."""
        return self._groups(begin, end) if self._rank is None else self._rows(begin, end)

    @contextmanager
    def _groups(self, begin: Operand, end: Operand) -> Iterator[None]:
        with self._f.counting(begin, end, 1) as self.unit:
            for axis, place in enumerate(self._split(self.unit, self._words.sizes(Source.GROUPS))):
                self.places[ops.GROUP_ID, axis] = Line(place), None
            yield

    @contextmanager
    def _rows(self, begin: Operand, end: Operand) -> Iterator[None]:
        f, extents = self._f, self._box()
        counter = f.slot("i64")
        f.store(begin, counter)
        with self._odometer(self._split(begin, extents), extents, 0) as (places, done):
            self.unit = f.load(I64, counter)
            in_row = f.op(ops.SUB, extents[0], places[0])
            self._row_length = f.op(ops.MIN, in_row, f.op(ops.SUB, end, self.unit))
            for axis, place in enumerate(places):
                start = self._words.get(Source.START, axis=axis)
                self.places[ops.INDEX, axis] = Line(f.op(ops.ADD, place, start)), None
            yield
            f.store(following := f.op(ops.ADD, self.unit, self._row_length), counter)
            f.jump_unless(f.op(ops.LT, following, end), done)

    @contextmanager
    def vectors(self) -> Iterator[Operand]:
        """Build a loop over the current vectors. Gives how many work-items the row has left."""
        f, places = self._f, self.places
        if self._rank is not None:
            start = places[ops.INDEX, 0][0].first
            with self._along(self._row_length) as (item, count):
                places[ops.INDEX, 0] = Line(f.op(ops.ADD, start, item), 1), None
                yield count
            return
        sizes = self._words.sizes(Source.GROUP_SIZE)
        cursor = self._layout.first_block()
        with self._across_rows(sizes) if self.is_flat else self._by_rows(sizes) as count:
            self._layout.next_block(cursor)
            yield count

    @contextmanager
    def _by_rows(self, sizes: list[Operand]) -> Iterator[Operand]:
        f = self._f
        with self._odometer([f.constant(I64, 0)] * 3, sizes, f.lanes) as ((x, y, z), _):
            for axis, line in enumerate((Line(x, 1), Line(y), Line(z))):
                self.places[ops.LOCAL_ID, axis] = line, None
            self.item = lambda: f.op(
                ops.ADD, x, f.op(ops.MUL, sizes[0], f.op(ops.ADD, y, f.op(ops.MUL, sizes[1], z)))
            )
            yield f.op(ops.SUB, sizes[0], x)

    @contextmanager
    def _odometer(
        self, start: list[Operand], sizes: list[Operand], step: int
    ) -> Iterator[tuple[list[Operand], str]]:
        """Loop over a box, by `step` along axis 0, or by rows. Gives the place, and the way out.

        It is one loop for all axes, as LLVM's time grows with the square of the number of loops.
        """
        f, top, again, end = self._f, self._f.label(), self._f.label(), self._f.label()
        slots = [f.slot("i64") for _ in sizes]
        for slot, place in zip(slots, start, strict=True):
            f.store(place, slot)
        f.start(top)
        places = [f.load(I64, slot) for slot in slots]
        yield places, end
        for slot, place, size, by in zip(slots, places, sizes, (step, 1, 1), strict=False):
            if by:
                f.store(following := f.op(ops.ADD, place, by), slot)
                f.jump_unless(f.op(ops.LE, size, following), again)
            f.store(f.constant(I64, 0), slot)
        f.jump(end)
        f.start(again)
        f.jump(top)
        f.start(end)

    @contextmanager
    def _across_rows(self, sizes: list[Operand]) -> Iterator[Operand]:
        rows = self._f.op(ops.MUL, sizes[1], sizes[2])
        with self._along(self._f.op(ops.MUL, rows, sizes[0])) as (item, count):
            self._place_flat(item, sizes, rows)
            yield count

    def _place_flat(self, item: Operand, sizes: list[Operand], rows: Operand) -> None:
        f = self._f
        firsts = self._split(item, sizes)
        in_one_row = f.op(ops.LE, f.op(ops.ADD, firsts[0], f.lanes), sizes[0])
        holds = f.op(ops.OR, in_one_row, f.op(ops.EQ, rows, 1))
        flat = f.op(ops.ADD, f.cast(item, ir.U32), f.iota(ir.U32))

        def across_rows(axis: int) -> Operand:
            return f.cast(self._split(flat, sizes)[axis], I64)

        for axis, first in enumerate(firsts):
            line = Line(first, int(axis == 0), holds)
            along = partial(affine.at, f, line, f.iota(I64))
            vector = f.either(holds, along, partial(across_rows, axis), likely=True)
            self.places[ops.LOCAL_ID, axis] = line, vector
        self.places[ops.LANE, f.lanes] = Line(f.constant(I64, 0), 1), None
        self.places[ops.SUBGROUP_ID, f.lanes] = Line(f.op(ops.QUOT, item, f.lanes)), None

    @contextmanager
    def _along(self, length: Operand) -> Iterator[tuple[Operand, Operand]]:
        """Loop over the vectors that cover `length` work-items. Gives the first, and those left."""
        f = self._f
        with f.counting(f.constant(I64, 0), length, f.lanes) as first:
            self.item = lambda: first
            yield first, f.op(ops.SUB, length, first)

    def _split(self, number: Operand, sizes: list[Operand]) -> list[Operand]:
        """A number as a place along each axis, with axis 0 fastest."""
        f, places = self._f, []
        unsigned = ir.NUMBERS["u", number.type.bits]
        rest = f.cast(number, unsigned)
        for size in sizes[:-1]:
            places.append(f.op(ops.REM, rest, f.cast(size, unsigned)))
            rest = f.op(ops.QUOT, rest, f.cast(size, unsigned))
        return [f.cast(place, number.type) for place in (*places, rest)]

    def _box(self) -> list[Operand]:
        axes = range(max(min(self._rank or 0, 3), 1))
        get = self._words.get
        bounds = [(get(Source.STOP, axis=axis), get(Source.START, axis=axis)) for axis in axes]
        return [self._f.op(ops.SUB, *pair) for pair in bounds]

    def position(self, unit: Operand, item: Operand) -> list[Operand]:
        """A work-item's position, for a report."""
        f, words = self._f, self._words
        if self._rank is not None:
            offsets = enumerate(self._split(f.op(ops.ADD, unit, item), self._box()))
            found = [f.op(ops.ADD, x, words.get(Source.START, axis=axis)) for axis, x in offsets]
            return [*found, *[f.constant(I64, 0)] * (3 - len(found))]
        sizes = words.sizes(Source.GROUP_SIZE)
        group_ids = self._split(unit, words.sizes(Source.GROUPS))
        axes = zip(group_ids, sizes, self._split(item, sizes), strict=True)
        return [f.op(ops.ADD, f.op(ops.MUL, group, size), local) for group, size, local in axes]


def _uses_subgroups(kernel: ir.Kernel) -> bool:
    nodes = (node for statement in ir.walk(kernel.body) for node in (statement, *statement.args))
    return not {ops.LANE, ops.SUBGROUP_ID, *ops.SUBGROUP}.isdisjoint(node.code for node in nodes)
