"""Proves that no program can tell that an array crossed a join by value.

After such a join, the copy and the original are *twins*: in Python they are one array. A write to
one leaves the other stale. Reading a stale array is an error, and so is leaving an argument stale.
This is a forward dataflow analysis of the IR, on whole arrays, but for the parts of an argument
that `footprints.py` can tell apart.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeAlias

from lanewise.compiler import ir
from lanewise.compiler.frontend.core import Context, SourceError
from lanewise.compiler.frontend.core.values import Array
from lanewise.compiler.frontend.flow import footprints
from lanewise.compiler.frontend.scalars import memory
from lanewise.compiler.frontend.scalars.small_arrays import Storage
from lanewise.compiler.ir import ops
from lanewise.compiler.source.locations import Location

Facts: TypeAlias = frozenset[tuple[Hashable, Hashable]]
"""Pairs of twins, in both orders. A stale array is paired with a `_Stale`."""

_READS, _WRITES = (ops.ARRAY_LOAD, ops.ARRAY_ATOMIC), (ops.ARRAY_STORE, ops.ARRAY_ATOMIC)
_FIX = "Make it a copy on every path, as in v = x[i].copy(), or assign into it, as in v[:] = w."


@dataclass(frozen=True)
class _Stale:
    line: int
    """Of the write or the barrier."""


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
        self.loops: dict[ir.Node, Array] = {}
        """The loops that assign long arrays, with their targets."""
        self.names: dict[frozenset[int], str] = {}
        """The variables that hold the copies, by their leaves."""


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
            ok = memory.share_no_byte(cx.b, *[cx.arguments[leaf] for leaf in overlap])
            problem = "this reads a view that a branch or a loop chose, and two arguments overlap"
            cx.check(ok, NotImplementedError, f"{problem}. {_FIX}", always=True)
    cx.kernel.body[:0], cx.b.location = checks, location


def _arrays(space: ir.Type, leaves: frozenset[int]) -> frozenset[Hashable]:
    return leaves or frozenset({space})


def _is_private(array: Hashable) -> bool:
    return isinstance(array, int) and array < 0


def _without_marks(twins: Iterable[Hashable]) -> set[Hashable]:
    return {twin for twin in twins if not isinstance(twin, _Stale | _IfOverlapping)}


def _stale_after(statement: ir.Statement) -> _Stale:
    return _Stale(statement.location.line if statement.location else 0)


class _Analysis:
    def __init__(self, cx: Context) -> None:
        self._cx, self._copies, self._made = cx, cx.state(Copies), cx.state(Storage).made
        self._exits: defaultdict[ir.Node, list[Facts]] = defaultdict(list)
        self.apart: dict[_IfOverlapping, Location | None] = {}
        """The arguments that must not overlap, with a read that relies on that."""
        self._postponed: set[ir.Node] = set()
        self._at_top: dict[ir.Node, Facts] = {}
        self._written = {x for a in cx.written for x in _arrays(a.pointer.type, a.leaves)}

    def body(self, body: ir.Body, facts: Facts) -> Facts:
        """The facts at its end. There are none if that isn't reached."""
        for statement in body:
            if target := self._copies.loops.get(statement):
                facts = self._assigned(statement, target, facts)
            elif statement not in self._copies.accesses and statement not in self._postponed:
                facts = self._statement(statement, facts)
        return facts

    def _assigned(self, loop: ir.Statement, target: Array, facts: Facts) -> Facts:
        """An assignment acts as if it read all of its source first, though its loop alternates."""
        stores = [
            op
            for op in ir.walk([loop])
            if op.code in _WRITES and ir.pointer_of(op) is target.pointer
        ]
        self._postponed.update(stores)
        facts = self._statement(loop, facts)
        for op in stores if facts else ():
            facts = self._accessed(op, facts, target)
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
            stale = _stale_after(statement)
            return facts | {
                (b, stale) for a, b in facts if a in self._written and not _is_private(a)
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
            is_it = memory.is_same_view(array, view) and all(
                map(footprints.is_fixed, array.split())
            )
            if array.leaves & view.leaves and not is_it:
                return False
            copies = [x for x in self._copies.made.values() if x.target.leaves <= array.leaves]
            if not all(memory.is_same_view(x.target, array) for x in copies):
                return False
            pending += [x.source for x in copies if not x.target.leaves <= seen]
            seen |= array.leaves
        return view.pointer.type is ir.GLOBAL and bool(view.leaves)

    def _misses(self, op: ir.Statement, target: Array | None, copy: Hashable) -> bool:
        """Whether a write to an argument misses every view of it that `copy` may come from."""
        pending, seen, views = [copy], {copy}, []
        while pending:
            leaf = pending.pop()
            for source, made, _ in self._copies.made.values():
                if leaf in made.leaves:
                    pending += source.leaves - seen
                    seen |= source.leaves
                    if source.leaves & op.access.leaves:
                        views.append(replace(source, shape=made.shape))
        if not views or ir.pointer_of(op).type is not ir.GLOBAL:
            return False
        written = footprints.of_view(target) if target else footprints.of_write(op)
        return all(
            written and (viewed := footprints.of_view(view)) and viewed.is_apart_from(written)
            for view in views
        )

    def _name(self, op: ir.Statement) -> str:
        name = self._copies.names.get(op.access.leaves)
        return f"`{name}`, an array" if name else "an array"

    def _accessed(self, op: ir.Statement, facts: Facts, target: Array | None = None) -> Facts:
        """`target` is all that the operation writes, if it is in an assignment's loop."""
        cx, space = self._cx, ir.pointer_of(op).type
        arrays = _arrays(space, op.access.leaves)
        twins = {b for a, b in facts if a in arrays}
        if op.code in _READS and (lines := [x.line for x in twins if isinstance(x, _Stale)]):
            cx.b.location = op.location
            problem = (
                f"this reads {self._name(op)} that a branch or a loop chose, and that line "
                f"{min(lines)} may have written under another name since"
            )
            raise SourceError(NotImplementedError, problem, _FIX)
        if op.code in _READS:
            self.apart |= {x: op.location for x in twins if isinstance(x, _IfOverlapping)}
        if op.code not in _WRITES:
            return facts
        if not all(map(_is_private, twins := _without_marks(twins))):
            cx.b.location = op.location
            problem = f"this writes {self._name(op)} that is a view on one path, and a new array"
            raise SourceError(NotImplementedError, f"{problem} on another", _FIX)
        if (back := self._copies.assignments.get(op)) and self._is_from(back.source, back.target):
            twins -= back.source.leaves  # as in `x[i] = v`, which changes nothing where v is x[i]
        stale = _stale_after(op)
        twins = {x for x in twins if (x, stale) not in facts and not self._misses(op, target, x)}
        written = [leaf for leaf in op.access.leaves if leaf in cx.arguments]
        viewed = [
            (a, b) for a, b in facts if isinstance(a, int) and a in cx.arguments.keys() - arrays
        ]
        maybe = {(twin, _IfOverlapping(leaf, other)) for leaf in written for other, twin in viewed}
        return facts | maybe | {(twin, stale) for twin in twins}
