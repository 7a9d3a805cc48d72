"""Proves that no program can tell that an array crossed a join by value.

After such a join, the copy and the original are *twins*: in Python they are one array. A write to
one leaves the other stale. Reading a stale array is an error, and so is leaving an argument stale.
This is a forward dataflow analysis of the IR, on whole arrays.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable
from typing import NamedTuple, TypeAlias

from lanewise.compiler import ir
from lanewise.compiler.frontend.core import Context, SourceError
from lanewise.compiler.frontend.core.values import Array
from lanewise.compiler.frontend.scalars import memory
from lanewise.compiler.frontend.scalars.small_arrays import Storage
from lanewise.compiler.ir import ops
from lanewise.compiler.source.locations import Location

Facts: TypeAlias = frozenset[tuple[Hashable, Hashable]]
"""Pairs of twins, in both orders. A stale array is paired with `_STALE`."""

_STALE = "stale"
_READS, _WRITES = (ops.ARRAY_LOAD, ops.ARRAY_ATOMIC), (ops.ARRAY_STORE, ops.ARRAY_ATOMIC)
_FIX = "Make it a copy on every path, as in v = x[i].copy(), or assign into it, as in v[:] = w."


class _IfOverlapping(NamedTuple):
    """An array that is paired with this is stale if these two arguments overlap."""

    written: int
    viewed: int


class Copy(NamedTuple):
    source: Array
    target: Array
    location: Location | None


class Copies:
    def __init__(self) -> None:
        self.made: dict[ir.Node, Copy] = {}
        """By an operation that follows the copy."""
        self.accesses: set[ir.Node] = set()
        """The statements that do the copying."""
        self.assignments: dict[ir.Node, Copy] = {}
        """The program's own assignments of one array to another, by their stores."""


def check(cx: Context) -> None:
    if not cx.state(Copies).made:
        return
    try:
        (analysis := _Analysis(cx)).body(cx.kernel.body, frozenset())
    except SourceError:
        cx.needs_retry |= not cx.inferred.joins_by_reference
        cx.inferred.joins_by_reference = True
        raise
    cx.kernel.assumes_no_alias |= cx.no_alias and bool(analysis.apart)
    location = cx.b.location
    with cx.b.inside([]) as checks:
        for overlap in () if cx.no_alias else analysis.apart:
            cx.b.location = analysis.apart[overlap]
            ok = memory.are_disjoint(cx.b, *[cx.arguments[leaf] for leaf in overlap])
            problem = "this reads a view that a branch or a loop chose, and two arguments overlap"
            cx.check(ok, NotImplementedError, f"{problem}. {_FIX}", always=True)
    cx.kernel.body[:0], cx.b.location = checks, location


def _arrays(space: ir.Type, leaves: frozenset[int]) -> frozenset[Hashable]:
    return leaves or frozenset({space})


def _is_private(array: Hashable) -> bool:
    return isinstance(array, int) and array < 0


def _is_fixed(value: ir.Value) -> bool:
    """Whether it is the same throughout a work-item's run."""
    if not isinstance(value, ir.Op):
        return value.code is not ops.ARGUMENT
    return value.code.is_pure and bool(value.args) and all(map(_is_fixed, value.args))


def _without_marks(twins: Iterable[Hashable]) -> set[Hashable]:
    return {twin for twin in twins if twin is not _STALE and not isinstance(twin, _IfOverlapping)}


class _Analysis:
    def __init__(self, cx: Context) -> None:
        self._cx, self._copies, self._made = cx, cx.state(Copies), cx.state(Storage).made
        self._exits: defaultdict[ir.Node, list[Facts]] = defaultdict(list)
        self.apart: dict[_IfOverlapping, Location | None] = {}
        """The arguments that must not overlap, with a read that relies on that."""
        self._at_top: dict[ir.Node, Facts] = {}
        self._written = {x for a in cx.written for x in _arrays(a.pointer.type, a.leaves)}

    def body(self, body: ir.Body, facts: Facts) -> Facts:
        """The facts at its end. There are none if that isn't reached."""
        for statement in body:
            if statement not in self._copies.accesses:
                facts = self._statement(statement, facts)
        return facts

    def _statement(self, statement: ir.Statement, facts: Facts) -> Facts:
        code, bodies = statement.code, statement.bodies
        if copy := self._copies.made.get(statement):
            return self._copied(copy, facts)
        if statement in self._made:
            return frozenset(pair for pair in facts if self._made[statement] not in pair)
        if code is ops.EXIT:
            self._exits[statement.block].append(facts)
            return frozenset()
        if code is ops.IF:
            return self.body(bodies[0], facts) | self.body(bodies[1], facts)
        if code is ops.BLOCK or code is ops.CALL:
            block = statement.callee.root if code is ops.CALL else statement
            return self.body(block.bodies[0], facts).union(*self._exits.pop(block, ()))
        if isinstance(statement, ir.Repetition):
            top = facts | self._at_top.get(statement, facts)
            while not (end := self.body(bodies[0], top)) <= top:
                top |= end
            self._at_top[statement] = top
            return self.body(bodies[1], top) if code is ops.FOR else frozenset()
        if code is ops.BARRIER:  # other work-items' writes show from here on
            return facts | {
                (b, _STALE) for a, b in facts if a in self._written and not _is_private(a)
            }
        return self._accessed(statement, facts) if facts and code in (*_READS, *_WRITES) else facts

    def _copied(self, copy: Copy, facts: Facts) -> Facts:
        sources, (target,) = (
            _arrays(copy.source.pointer.type, copy.source.leaves),
            copy.target.leaves,
        )
        twins = (sources | {b for a, b in facts if a in sources}) - {target}
        kept = frozenset(pair for pair in facts if target not in pair)
        return kept | {(target, b) for b in twins} | {(a, target) for a in _without_marks(twins)}

    def _is_from(self, copy: Array, view: Array) -> bool:
        """Whether `copy` is a twin of that very view, wherever it is a twin of the view's array."""
        pending, seen = [copy], set[int]()
        while pending:
            array = pending.pop()
            is_it = memory.is_same_view(array, view) and all(map(_is_fixed, array.split()))
            if array.leaves & view.leaves and not is_it:
                return False
            copies = [x for x in self._copies.made.values() if x.target.leaves <= array.leaves]
            if not all(memory.is_same_view(x.target, array) for x in copies):
                return False
            pending += [x.source for x in copies if not x.target.leaves <= seen]
            seen |= array.leaves
        return view.pointer.type is ir.GLOBAL and bool(view.leaves)

    def _accessed(self, op: ir.Statement, facts: Facts) -> Facts:
        cx, space = self._cx, ir.pointer_of(op).type
        arrays = _arrays(space, op.access.leaves)
        twins = {b for a, b in facts if a in arrays}
        if op.code in _READS and _STALE in twins:
            cx.b.location = op.location
            problem = "this reads an array that a branch or a loop chose, and that has been written"
            raise SourceError(NotImplementedError, f"{problem} under another name since", _FIX)
        if op.code in _READS:
            self.apart |= {x: op.location for x in twins if isinstance(x, _IfOverlapping)}
        if op.code not in _WRITES:
            return facts
        if not all(map(_is_private, twins := _without_marks(twins))):
            cx.b.location = op.location
            problem = "this writes an array that is a view on one path, and a new array on another"
            raise SourceError(NotImplementedError, problem, _FIX)
        if (back := self._copies.assignments.get(op)) and self._is_from(back.source, back.target):
            twins -= back.source.leaves  # as in `x[i] = v`, which changes nothing where v is x[i]
        written = [leaf for leaf in op.access.leaves if leaf in cx.arguments]
        viewed = [
            (a, b) for a, b in facts if isinstance(a, int) and a in cx.arguments.keys() - arrays
        ]
        maybe = {(twin, _IfOverlapping(leaf, other)) for leaf in written for other, twin in viewed}
        return facts | maybe | {(twin, _STALE) for twin in twins}
