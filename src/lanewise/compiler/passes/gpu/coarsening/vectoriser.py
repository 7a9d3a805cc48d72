"""Writes a kernel's statements for all the lanes of a wide thread at once.

No lane ever fails here. Where one would, or where lanes would part at an edge, the thread hands all
of them to the kernel's own body. So each such test must come before the first store, and those that
need no memory are made together at the start.
"""

from __future__ import annotations

from collections.abc import Hashable
from functools import reduce
from typing import NamedTuple

from lanewise.compiler import ir
from lanewise.compiler.code import Source
from lanewise.compiler.ir import BOOL, I64, Body, Const, Op, Value, Variable, ops
from lanewise.compiler.ir.builder import TRUE, integer
from lanewise.compiler.passes.gpu.coarsening.alignment import word_of
from lanewise.compiler.passes.gpu.coarsening.lanes import Lanes
from lanewise.compiler.passes.gpu.coarsening.offsets import Line, combined
from lanewise.compiler.passes.gpu.coarsening.vector_accesses import Neighbours, element_of


class Unfit(Exception):
    """The kernel does something that lanes can't do together, or not quickly."""


class _Side(NamedTuple):
    """One side of a branch that lanes take as their data say. They all run both."""

    mask: list[Value]
    stores: dict[Hashable, tuple[Op, list[Value]]]


class Lockstep:
    """`root` and `done` are those of an `ir.Coarsened`."""

    def __init__(self, kernel: ir.Kernel, width: int, lead: int) -> None:
        self.root, self.done = ir.Block([]), ir.Block([])
        self._lanes = Lanes(width)
        self._head, self._b = self._lanes.head, self._lanes.body
        self._blocks: dict[ir.Statement, ir.Block] = {kernel.root: self.done}
        self._edges: set[Value] = set()
        """The conditions that change only a few times along a row."""
        self._loaded: set[Hashable] = set()
        """The elements that all lanes have loaded on the way here."""
        self._tests: list[Value] = []
        self._path: Value = TRUE
        """What the head can know of whether the thread comes here."""
        self._side: _Side | None = None
        self._has_stored = False
        self.neighbours = Neighbours(self._lanes, lead)
        self.has_edges = False
        self.cost = self.scattered = 0
        """The work of one lane, and its loads that aren't beside the next lane's."""

        self._body(kernel.body)
        with self._head.when(reduce(self._head.and_, self._tests, TRUE)):
            self._head.body += self._b.body
            self._head.exit(self.done)
        self.root.bodies[0].extend(self._head.body)

    def _require(self, conditions: list[Value]) -> None:
        """Hand the lanes over unless these hold. Doing so without need is slow, but never wrong."""
        lanes = self._lanes
        if self._side and not all(map(self._is_for_head, conditions)):
            conditions = lanes.each(ops.OR, BOOL, lanes.invert(self._side.mask), conditions)
        holds = lanes.all(conditions)
        if self._is_for_head(holds):
            self._tests.append(self._head.or_(self._head.invert(self._path), holds))
        elif not isinstance(holds, Const) or not holds.value:
            if self._has_stored:
                raise Unfit
            with self._b.when(lanes.invert([holds])[0]):
                self._b.exit(self.root)

    def _is_for_head(self, condition: Value) -> bool:
        """A constant isn't: a `raise` in a rare branch would hand every thread over."""
        return condition not in self._lanes.late and not isinstance(condition, Const)

    def _body(self, body: Body) -> None:
        for statement in body:
            if isinstance(statement, Op):
                if any(map(self._lanes.varies, statement.args)):
                    self.cost += statement.code.cost
                self._operation(statement)
            elif isinstance(statement, ir.If):
                self._branch(statement)
            elif self._side:
                raise Unfit
            else:
                loaded = set(self._loaded)
                with self._b.block() as self._blocks[statement]:
                    self._body(statement.bodies[0])
                self._loaded = loaded

    def _branch(self, branch: ir.If) -> None:
        lanes, condition = self._lanes, branch.args[0]
        first, *others = lanes.of(condition)
        if self._side or (others and condition not in self._edges):
            self._both_sides(branch, [first, *others])
            return
        if others:
            self.has_edges = True
            self._require(lanes.each(ops.EQ, BOOL, [first], others))
        path, loaded, stored = self._path, self._loaded, self._has_stored
        copy, ever = ir.If(first, [], []), stored
        conditions = first, *lanes.invert([first])
        for body, new, taken in zip(branch.bodies, copy.bodies, conditions, strict=True):
            self._path = path if taken in lanes.late else self._head.and_(path, taken)
            self._loaded, self._has_stored = set(loaded), stored
            with self._b.inside(new):
                self._body(body)
            ever |= self._has_stored
        self._b.body.append(copy)
        self._path, self._loaded, self._has_stored = path, loaded, ever

    def _both_sides(self, branch: ir.If, condition: list[Value]) -> None:
        """Neither may load what hasn't been loaded, and both must store to the same elements."""
        lanes, outer, sides = self._lanes, self._side, []
        if outer and outer.stores:
            raise Unfit
        for body, mask in zip(branch.bodies, (condition, lanes.invert(condition)), strict=True):
            self._side = _Side(lanes.each(ops.AND, BOOL, outer.mask, mask) if outer else mask, {})
            self._body(body)
            sides.append(self._side.stores)
        self._side = outer
        then, otherwise = sides
        if list(then) != list(otherwise):
            raise Unfit
        for (op, chosen), (_, other) in zip(then.values(), otherwise.values(), strict=True):
            self._store(op, lanes.each(ops.SELECT, op.args[2].type, condition, chosen, other))

    def _operation(self, op: Op) -> None:
        args = list(map(self._lanes.of, op.args))
        if op.code.is_pure:
            self._pure(op, args)
        elif op.code is ops.LOAD:
            self._load(op, *args)
        elif op.code is ops.STORE:
            self._store(op, args[2])
        elif self._side and (self._side.stores or op.code is ops.EXIT):
            raise Unfit
        elif op.code is ops.CHECK:
            self._require(args[0])
        elif op.code is ops.EXIT:
            self._b.exit(self._blocks[op.block])
        elif op.code is ops.DECLARE:
            self._lanes.declare(op.variable)
        elif op.code is ops.GET:
            self._lanes.values[op] = self._lanes.get(op.variable)
        else:
            self._set(op.variable, args[0])

    def _set(self, variable: Variable, values: list[Value]) -> None:
        if self._side:
            old = self._lanes.get(variable)
            values = self._lanes.each(ops.SELECT, variable.type, self._side.mask, values, old)
        self._lanes.set(variable, values)

    def _pure(self, op: Op, args: list[list[Value]]) -> None:
        lanes = self._lanes
        lines = [line for arg in op.args if (line := lanes.line(arg))]
        is_linear = len(lines) == len(args)
        if op.code is ops.WRAP and is_linear and _rarely_negative(lines[0]):
            self.has_edges = True
            self._require(lanes.each(ops.LE, BOOL, [integer(0)], args[0]))
            lanes.values[op], lanes.lines[op] = args[0], lines[0]
            return
        if (
            op.code is ops.MUL
            and any(line.step for line in lines)
            and any(map(_is_stride, op.args))
        ):
            raise Unfit  # the lanes' elements lie far apart
        lanes.values[op] = lanes.each(op.code, op.type, *args, attr=op.attr)
        if is_linear and op.type is I64 and (line := combined(op, lines)):
            lanes.lines[op] = line
        is_of_edges = all(arg in self._edges or not lanes.varies(arg) for arg in op.args)
        if op.type is BOOL and (is_linear or is_of_edges):
            self._edges.add(op)

    def _load(self, op: Op, pointer: list[Value], offset: list[Value]) -> None:
        lanes, line = self._lanes, self.neighbours.line_of(op)
        element = element_of(op, line) if line else (*pointer, *offset, op.type)
        is_new = element not in self._loaded
        if self._side and (self._side.stores or is_new):
            raise Unfit
        self._loaded.add(element)
        if line and (places := self.neighbours.places(op, line)):
            loads = [self._b.op(ops.LOAD, op.type, *pointer, at, attr=how) for at, how in places]
            lanes.values[op] = [loads[k % lanes.width] for k in range(lanes.count)]
            lanes.late.update(loads)
        else:
            lanes.values[op] = lanes.each(ops.LOAD, op.type, pointer, offset, attr=op.attr)
            self.scattered += is_new and lanes.varies(op)

    def _store(self, op: Op, values: list[Value]) -> None:
        line = self.neighbours.line_of(op)
        if not line or line.step < 0:
            raise Unfit
        if self._side:
            if (element := element_of(op, line)) in self._side.stores:
                raise Unfit
            self._side.stores[element] = op, values
            return
        if not (places := self.neighbours.places(op, line)):
            raise Unfit
        self._has_stored = True
        for k, (at, how) in enumerate(places):
            self._b.effect(ops.STORE, op.args[0], at, values[k % len(values)], attr=how)


def _rarely_negative(index: Line) -> bool:
    return index.step > 0 and index.constant > -64 and all(n > 0 for n in index.terms.values())


def _is_stride(value: Value) -> bool:
    word = word_of(value)
    return word is not None and word.source is Source.STRIDE
