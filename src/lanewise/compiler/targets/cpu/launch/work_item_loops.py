"""The work-item loops, which go through a chunk of a launch one vector at a time.

A chunk is a range of units: groups, or under `over` work-items. A vector normally stays within one
row, so that its lanes differ only along axis 0. Subgroups are runs of consecutive work-items, so a
kernel that uses them is *flat*: its vectors go across rows.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial

from lanewise.compiler import ir
from lanewise.compiler.code import Source
from lanewise.compiler.ir import I64, ops
from lanewise.compiler.ir.ops import Opcode
from lanewise.compiler.targets.cpu.lanes.affine import Affine, at
from lanewise.compiler.targets.cpu.lanes.vectors import VectorWriter
from lanewise.compiler.targets.cpu.launch.parameters import LaunchWords
from lanewise.compiler.targets.cpu.launch.scratch import ScratchLayout
from lanewise.compiler.targets.emitters.writer import Operand


class WorkItemLoops:
    def __init__(
        self, f: VectorWriter, kernel: ir.Kernel, words: LaunchWords, layout: ScratchLayout
    ) -> None:
        self._f = f
        self._rank = kernel.rank
        self._words = words
        self._layout = layout
        self.is_flat = _uses_subgroups(kernel)
        self.ids: dict[tuple[Opcode, int], tuple[Affine, Operand | None]] = {}
        """The current vector's ids, by opcode and axis, in the form that `Values` takes."""
        self.unit: Operand
        """The current group's number, or that of the first work-item in this piece of a row."""
        self.item: Callable[[], Operand]
        """Emits the offset of the current vector's first work-item from `unit`."""
        self._row_length: Operand

    def chunk(self, begin: Operand, end: Operand) -> AbstractContextManager[None]:
        """Build a loop over the groups, or the pieces of rows, that lie in a range of units."""
        return self._groups(begin, end) if self._rank is None else self._rows(begin, end)

    @contextmanager
    def _groups(self, begin: Operand, end: Operand) -> Iterator[None]:
        with self._f.counted_loop(begin, end, 1) as self.unit:
            ids = self._delinearise(self.unit, self._words.sizes(Source.GROUPS))
            for axis, index in enumerate(ids):
                self.ids[ops.GROUP_ID, axis] = Affine(index), None
            yield

    @contextmanager
    def _rows(self, begin: Operand, end: Operand) -> Iterator[None]:
        f, extents = self._f, self._box()
        counter = f.alloca("i64")
        f.store(begin, counter)
        with self._box_loop(self._delinearise(begin, extents), extents, 0) as (ids, done):
            self.unit = f.load(I64, counter)
            in_row = f.op(ops.SUB, extents[0], ids[0])
            self._row_length = f.op(ops.MIN, in_row, f.op(ops.SUB, end, self.unit))
            for axis, index in enumerate(ids):
                start = self._words.get(Source.START, axis=axis)
                self.ids[ops.INDEX, axis] = Affine(f.op(ops.ADD, index, start)), None
            yield
            f.store(following := f.op(ops.ADD, self.unit, self._row_length), counter)
            f.jump_unless(f.op(ops.LT, following, end), done)

    @contextmanager
    def vectors(self) -> Iterator[Operand]:
        """Build a loop over the current vectors. Gives how many work-items the row has left."""
        f, ids = self._f, self.ids
        if self._rank is not None:
            start = ids[ops.INDEX, 0][0].base
            with self._vector_loop(self._row_length) as (item, count):
                ids[ops.INDEX, 0] = Affine(f.op(ops.ADD, start, item), 1), None
                yield count
            return
        sizes = self._words.sizes(Source.GROUP_SIZE)
        cursor = self._layout.first_frame()
        with self._across_rows(sizes) if self.is_flat else self._by_rows(sizes) as count:
            self._layout.next_frame(cursor)
            yield count

    @contextmanager
    def _by_rows(self, sizes: list[Operand]) -> Iterator[Operand]:
        f = self._f
        with self._box_loop([f.constant(I64, 0)] * 3, sizes, f.lanes) as ((x, y, z), _):
            for axis, affine in enumerate((Affine(x, 1), Affine(y), Affine(z))):
                self.ids[ops.LOCAL_ID, axis] = affine, None
            self.item = lambda: f.op(
                ops.ADD, x, f.op(ops.MUL, sizes[0], f.op(ops.ADD, y, f.op(ops.MUL, sizes[1], z)))
            )
            yield f.op(ops.SUB, sizes[0], x)

    @contextmanager
    def _box_loop(
        self, start: list[Operand], sizes: list[Operand], step: int
    ) -> Iterator[tuple[list[Operand], str]]:
        """Loop over a box, by `step` along axis 0, or by rows. Gives the ids and the exit's label.

        It is one loop for all axes, as LLVM's time grows with the square of the number of loops.
        """
        f, top, again, end = self._f, self._f.label(), self._f.label(), self._f.label()
        slots = [f.alloca("i64") for _ in sizes]
        for slot, index in zip(slots, start, strict=True):
            f.store(index, slot)
        f.start(top)
        ids = [f.load(I64, slot) for slot in slots]
        yield ids, end
        for slot, index, size, by in zip(slots, ids, sizes, (step, 1, 1), strict=False):
            if by:
                f.store(following := f.op(ops.ADD, index, by), slot)
                f.jump_unless(f.op(ops.LE, size, following), again)
            f.store(f.constant(I64, 0), slot)
        f.jump(end)
        f.start(again)
        f.jump(top)
        f.start(end)

    @contextmanager
    def _across_rows(self, sizes: list[Operand]) -> Iterator[Operand]:
        rows = self._f.op(ops.MUL, sizes[1], sizes[2])
        with self._vector_loop(self._f.op(ops.MUL, rows, sizes[0])) as (item, count):
            self._flat_ids(item, sizes, rows)
            yield count

    def _flat_ids(self, item: Operand, sizes: list[Operand], rows: Operand) -> None:
        f = self._f
        firsts = self._delinearise(item, sizes)
        in_one_row = f.op(ops.LE, f.op(ops.ADD, firsts[0], f.lanes), sizes[0])
        valid = f.op(ops.OR, in_one_row, f.op(ops.EQ, rows, 1))
        flat = f.op(ops.ADD, f.cast(item, ir.U32), f.iota(ir.U32))

        def across_rows(axis: int) -> Operand:
            return f.cast(self._delinearise(flat, sizes)[axis], I64)

        for axis, first in enumerate(firsts):
            affine = Affine(first, int(axis == 0), valid)
            along = partial(at, f, affine, f.iota(I64))
            vector = f.if_else(valid, along, partial(across_rows, axis), likely=True)
            self.ids[ops.LOCAL_ID, axis] = affine, vector
        self.ids[ops.LANE, f.lanes] = Affine(f.constant(I64, 0), 1), None
        self.ids[ops.SUBGROUP_ID, f.lanes] = Affine(f.op(ops.QUOT, item, f.lanes)), None

    @contextmanager
    def _vector_loop(self, length: Operand) -> Iterator[tuple[Operand, Operand]]:
        """Loop over `length` work-items by vectors. Gives the first item, and how many are left."""
        f = self._f
        with f.counted_loop(f.constant(I64, 0), length, f.lanes) as first:
            self.item = lambda: first
            yield first, f.op(ops.SUB, length, first)

    def _delinearise(self, number: Operand, sizes: list[Operand]) -> list[Operand]:
        """Split a linear number into an id for each axis, with axis 0 fastest."""
        f, ids = self._f, []
        unsigned = ir.NUMBERS["u", number.type.bits]
        rest = f.cast(number, unsigned)
        for size in sizes[:-1]:
            ids.append(f.op(ops.REM, rest, f.cast(size, unsigned)))
            rest = f.op(ops.QUOT, rest, f.cast(size, unsigned))
        return [f.cast(index, number.type) for index in (*ids, rest)]

    def _box(self) -> list[Operand]:
        axes = range(max(min(self._rank or 0, 3), 1))
        get = self._words.get
        bounds = [(get(Source.STOP, axis=axis), get(Source.START, axis=axis)) for axis in axes]
        return [self._f.op(ops.SUB, *pair) for pair in bounds]

    def position(self, unit: Operand, item: Operand) -> list[Operand]:
        """A work-item's position, for a report."""
        f, words = self._f, self._words
        if self._rank is not None:
            offsets = enumerate(self._delinearise(f.op(ops.ADD, unit, item), self._box()))
            found = [f.op(ops.ADD, x, words.get(Source.START, axis=axis)) for axis, x in offsets]
            return [*found, *[f.constant(I64, 0)] * (3 - len(found))]
        sizes = words.sizes(Source.GROUP_SIZE)
        group_ids = self._delinearise(unit, words.sizes(Source.GROUPS))
        axes = zip(group_ids, sizes, self._delinearise(item, sizes), strict=True)
        return [f.op(ops.ADD, f.op(ops.MUL, group, size), local) for group, size, local in axes]


def _uses_subgroups(kernel: ir.Kernel) -> bool:
    nodes = (node for statement in ir.walk(kernel.body) for node in (statement, *statement.args))
    return not {ops.LANE, ops.SUBGROUP_ID, *ops.SUBGROUP}.isdisjoint(node.code for node in nodes)
