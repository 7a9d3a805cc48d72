"""Writes a kernel's statements for all the lanes of a coarsened thread at once.

No lane ever fails here. Where one would, or where lanes would diverge at a boundary, the thread
falls back to the kernel's scalar body. So each such test must come before the first store, and
those that need no memory are made together in the prologue.
"""

from __future__ import annotations

from collections.abc import Hashable
from functools import reduce
from typing import NamedTuple

from lanewise.compiler import ir
from lanewise.compiler.code import Source
from lanewise.compiler.ir import BOOL, I64, Body, Const, Op, Value, Variable, ops
from lanewise.compiler.ir.builder import TRUE, integer
from lanewise.compiler.passes.gpu.coarsening.alignment import parameter_of
from lanewise.compiler.passes.gpu.coarsening.lanes import Lanes
from lanewise.compiler.passes.gpu.coarsening.offsets import AffineOffset, combined
from lanewise.compiler.passes.gpu.coarsening.vector_accesses import VectorAccesses, element_of


class Unvectorisable(Exception):
    """The kernel does something that lanes can't do together, or not quickly."""


class _Side(NamedTuple):
    """One side of a divergent branch. All lanes run both sides, under a mask."""

    mask: list[Value]
    stores: dict[Hashable, tuple[Op, list[Value]]]


class Vectoriser:
    """`root` and `done` are those of an `ir.Coarsened`."""

    def __init__(self, kernel: ir.Kernel, width: int, skew: int) -> None:
        self.root, self.done = ir.Block([]), ir.Block([])
        self._lanes = Lanes(width)
        self._prologue, self._b = self._lanes.prologue, self._lanes.body
        self._blocks: dict[ir.Statement, ir.Block] = {kernel.root: self.done}
        self._boundaries: set[Value] = set()
        """The conditions that are affine in the index, and so change only a few times in a row."""
        self._loaded: set[Hashable] = set()
        """The elements that all lanes have loaded on every path to here."""
        self._tests: list[Value] = []
        self._path: Value = TRUE
        """The path condition here, as far as the prologue can compute it."""
        self._side: _Side | None = None
        self._has_stored = False
        self.accesses = VectorAccesses(self._lanes, skew)
        self.has_boundaries = False
        self.cost = self.gathers = 0
        """The work of one lane, and its loads that aren't adjacent to the next lane's."""

        self._body(kernel.body)
        with self._prologue.when(reduce(self._prologue.and_, self._tests, TRUE)):
            self._prologue.body += self._b.body
            self._prologue.exit(self.done)
        self.root.bodies[0].extend(self._prologue.body)

    def _require(self, conditions: list[Value]) -> None:
        """Fall back unless these hold. Doing so without need is slow, but never wrong."""
        lanes = self._lanes
        if self._side and not all(map(self._is_hoistable, conditions)):
            conditions = lanes.each(ops.OR, BOOL, lanes.invert(self._side.mask), conditions)
        holds = lanes.all(conditions)
        if self._is_hoistable(holds):
            self._tests.append(self._prologue.or_(self._prologue.invert(self._path), holds))
        elif not isinstance(holds, Const) or not holds.value:
            if self._has_stored:
                raise Unvectorisable
            with self._b.when(lanes.invert([holds])[0]):
                self._b.exit(self.root)

    def _is_hoistable(self, condition: Value) -> bool:
        """A constant isn't: a `raise` in a rare branch would make every thread fall back."""
        return condition not in self._lanes.in_body and not isinstance(condition, Const)

    def _body(self, body: Body) -> None:
        for statement in body:
            if isinstance(statement, Op):
                if any(map(self._lanes.varies, statement.args)):
                    self.cost += statement.code.cost
                self._operation(statement)
            elif isinstance(statement, ir.If):
                self._branch(statement)
            elif self._side:
                raise Unvectorisable
            else:
                loaded = set(self._loaded)
                with self._b.block() as self._blocks[statement]:
                    self._body(statement.bodies[0])
                self._loaded = loaded

    def _branch(self, branch: ir.If) -> None:
        lanes, condition = self._lanes, branch.args[0]
        first, *others = lanes.of(condition)
        if self._side or (others and condition not in self._boundaries):
            self._if_convert(branch, [first, *others])
            return
        if others:
            self.has_boundaries = True
            self._require(lanes.each(ops.EQ, BOOL, [first], others))
        path, loaded, stored = self._path, self._loaded, self._has_stored
        copy, ever = ir.If(first, [], []), stored
        conditions = first, *lanes.invert([first])
        for body, new, taken in zip(branch.bodies, copy.bodies, conditions, strict=True):
            self._path = path if taken in lanes.in_body else self._prologue.and_(path, taken)
            self._loaded, self._has_stored = set(loaded), stored
            with self._b.inside(new):
                self._body(body)
            ever |= self._has_stored
        self._b.body.append(copy)
        self._path, self._loaded, self._has_stored = path, loaded, ever

    def _if_convert(self, branch: ir.If, condition: list[Value]) -> None:
        """Neither side may load a new element, and both must store to the same elements."""
        lanes, outer, sides = self._lanes, self._side, []
        if outer and outer.stores:
            raise Unvectorisable
        for body, mask in zip(branch.bodies, (condition, lanes.invert(condition)), strict=True):
            self._side = _Side(lanes.each(ops.AND, BOOL, outer.mask, mask) if outer else mask, {})
            self._body(body)
            sides.append(self._side.stores)
        self._side = outer
        then, otherwise = sides
        if list(then) != list(otherwise):
            raise Unvectorisable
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
            raise Unvectorisable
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
        affines = [affine for arg in op.args if (affine := lanes.affine(arg))]
        is_linear = len(affines) == len(args)
        if op.code is ops.WRAP and is_linear and _rarely_negative(affines[0]):
            self.has_boundaries = True
            self._require(lanes.each(ops.LE, BOOL, [integer(0)], args[0]))
            lanes.values[op], lanes.affines[op] = args[0], affines[0]
            return
        has_stride = op.code is ops.MUL and any(map(_is_stride, op.args))
        if has_stride and any(affine.step for affine in affines):
            raise Unvectorisable  # the lanes' elements lie far apart
        lanes.values[op] = lanes.each(op.code, op.type, *args, attr=op.attr)
        if is_linear and op.type is I64 and (affine := combined(op, affines)):
            lanes.affines[op] = affine
        is_of_boundaries = all(arg in self._boundaries or not lanes.varies(arg) for arg in op.args)
        if op.type is BOOL and (is_linear or is_of_boundaries):
            self._boundaries.add(op)

    def _load(self, op: Op, pointer: list[Value], offset: list[Value]) -> None:
        lanes, affine = self._lanes, self.accesses.affine_offset(op)
        element = element_of(op, affine) if affine else (*pointer, *offset, op.type)
        is_new = element not in self._loaded
        if self._side and (self._side.stores or is_new):
            raise Unvectorisable
        self._loaded.add(element)
        if affine and (offsets := self.accesses.lane_offsets(op, affine)):
            loads = [self._b.op(ops.LOAD, op.type, *pointer, at, attr=attr) for at, attr in offsets]
            lanes.values[op] = [loads[k % lanes.width] for k in range(lanes.count)]
            lanes.in_body.update(loads)
        else:
            lanes.values[op] = lanes.each(ops.LOAD, op.type, pointer, offset, attr=op.attr)
            self.gathers += is_new and lanes.varies(op)

    def _store(self, op: Op, values: list[Value]) -> None:
        affine = self.accesses.affine_offset(op)
        if not affine or affine.step < 0:
            raise Unvectorisable
        if self._side:
            if (element := element_of(op, affine)) in self._side.stores:
                raise Unvectorisable
            self._side.stores[element] = op, values
            return
        if not (offsets := self.accesses.lane_offsets(op, affine)):
            raise Unvectorisable
        self._has_stored = True
        for k, (at, access) in enumerate(offsets):
            self._b.effect(ops.STORE, op.args[0], at, values[k % len(values)], attr=access)


def _rarely_negative(index: AffineOffset) -> bool:
    return index.step > 0 and index.constant > -64 and all(n > 0 for n in index.terms.values())


def _is_stride(value: Value) -> bool:
    word = parameter_of(value)
    return word is not None and word.source is Source.STRIDE
