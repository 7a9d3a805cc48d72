"""May-happen-in-parallel analysis of the writes to updated arrays, with the facts at each."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable
from functools import cached_property
from itertools import dropwhile
from typing import NamedTuple

from lanewise.compiler import ir
from lanewise.compiler.ir import Body, Op, Statement, Value, ops
from lanewise.compiler.ir.folding import displaced, same
from lanewise.compiler.passes.analysis import loops
from lanewise.compiler.passes.analysis.intervals import Interval
from lanewise.compiler.passes.analysis.polynomials import Polynomial, minus
from lanewise.compiler.passes.analysis.uniformity import LAUNCH_INPUTS, LOCAL_INPUTS, Uniformity
from lanewise.compiler.passes.analysis.value_ranges import RangeAnalysis

_WRITES = ops.STORE, ops.ATOMIC, ops.IS_EXCLUSIVE


class _Phase(NamedTuple):
    barriers: frozenset[Statement | None]
    """The barriers that may be the last before a write."""
    number: int
    """How many barriers precede the write in the code."""


class Writes(RangeAnalysis):
    def __init__(self, kernel: ir.Kernel, updates: list[Op]) -> None:
        super().__init__(kernel)
        self._kinds = list({_kind(update): update for update in updates}.values())
        self._facts_at: dict[Op, tuple[dict[Value, Interval], list[Polynomial]]] = {}
        self._counters: dict[Value, ir.For] = {}
        self._assigned = loops.assignments(kernel.body)
        self._groups: dict[Hashable, tuple[Op, ...] | None] = {}
        self.visit_body(kernel.body)

    def visit_branch(self, branch: ir.If) -> None:
        if not _is_update(branch):
            super().visit_branch(branch)

    def visit_counter(self, loop: ir.For) -> None:
        super().visit_counter(loop)
        self._counters[loop.index] = loop

    def visit_operation(self, op: Op) -> None:
        super().visit_operation(op)
        is_write = op.code in _WRITES and op.access.operation is not ops.LOAD
        if is_write and any(loops.may_alias(op, update) for update in self._kinds):
            self._facts_at[op] = dict(self.facts), self.inequalities.learnt[:]

    def is_reached(self, update: Op) -> bool:
        """An update isn't reached if it is inside another update's operator."""
        return update in self._facts_at

    def restore(self, write: Op) -> None:
        """Go back to the facts that hold at a write."""
        facts, learnt = self._facts_at[write]
        self.facts, self._undo = dict(facts), []
        self.inequalities.forget(0)
        for fact in learnt:
            self.inequalities.record(fact)

    def concurrent_with(self, update: Op) -> tuple[Op, ...] | None:
        """The writes that may race with an update, itself among them; `None` if unknown."""
        phase = self._phases[update].barriers if update.args[0].type is ir.SHARED else None
        if (key := (_kind(update), phase)) not in self._groups:
            found = [write for write in self._facts_at if loops.may_alias(update, write)]
            found = [w for w in found if not phase or phase & self._phases[w].barriers]
            is_opaque = any(loops.may_alias(update, op) for op in self._opaque)
            self._groups[key] = None if is_opaque else tuple(found)
        return self._groups[key]

    @cached_property
    def _opaque(self) -> list[Op]:
        """The writes whose offsets aren't known here: in functions, and in updates' operators."""
        roots = [unit.root for unit in self.kernel.functions]
        found = list(ir.operations(roots, *_WRITES))
        for branch in ir.walk(self.kernel.body):
            if isinstance(branch, ir.If) and _is_update(branch):
                inside = list(ir.operations(branch.bodies[0], *_WRITES))
                found += [op for op in inside if not _is_part_of(op, branch.args[0])]
        return found

    def induction(self, value: Value) -> tuple[Polynomial, Polynomial] | None:
        """For a loop's counter, its first value and its step."""
        exact = self.symbols.exact
        if loop := self._counters.get(value):
            return exact(loop.args[0]), exact(loop.args[2])
        if value.code is ops.GET and len(self._assigned[value.variable]) == 2:
            first, following = self._assigned[value.variable]
            step = minus(exact(following.args[0]), exact(value))
            factors = {self.symbols.values[symbol] for term in step for symbol in term}
            is_invariant = all(x.serial < first.serial for x in factors - self._launch_invariant)
            if is_invariant and first.serial < value.serial:
                return exact(first.args[0]), step
        return None

    def is_uniform(self, value: Value, writes: tuple[Op, ...]) -> bool:
        """Whether all work-items that may make these writes at once have the same value."""
        is_shared = writes[0].args[0].type is ir.SHARED
        if isinstance(value, ir.Input):
            return value.code in LAUNCH_INPUTS or (is_shared and value.code is ops.GROUP_ID)
        if value in self._launch_invariant:
            return True
        if not is_shared or self._uniformity.step(value) != 0 or value not in self._loops:
            return False
        if (loop := self._loops[value]) is None:
            return True
        # With a barrier in each iteration, and none between the writes, they are in the same one.
        is_one_phase = len({self._phases[write].number for write in writes}) == 1
        return is_one_phase and _has_barrier(loop.bodies[0], writes)

    @cached_property
    def _launch_invariant(self) -> set[Value]:
        """The values that are computed from the launch's arguments alone."""
        found: set[Value] = set()
        for op in ir.walk(self.kernel.body):
            if isinstance(op, Op) and op.code.is_pure:
                others = (arg for arg in op.args if arg.code not in (ops.CONST, *LAUNCH_INPUTS))
                found.update([op] if found.issuperset(others) else ())
        return found

    @cached_property
    def _uniformity(self) -> Uniformity:
        def is_varying(value: Value) -> bool:
            return isinstance(value, Op) or value.code in LOCAL_INPUTS

        return Uniformity(self.kernel, lambda value, _: None if is_varying(value) else 0)

    @cached_property
    def _loops(self) -> dict[Value, Statement | None]:
        """The innermost loop that repeats each value."""
        found = loops.with_loops(self.kernel.body)
        return {op: around[-1] if around else None for op, around in found} | dict(self._counters)

    @cached_property
    def _phases(self) -> dict[Op, _Phase]:
        lasts: defaultdict[Statement, frozenset[Statement | None]] = defaultdict(frozenset)

        def visit(body: Body, last: frozenset[Statement | None]) -> frozenset[Statement | None]:
            for statement in body:
                if isinstance(statement, ir.If):
                    last = frozenset().union(*[visit(side, last) for side in statement.bodies])
                elif isinstance(statement, ir.Block):
                    last = visit(statement.bodies[0], last) | lasts[statement]
                elif not isinstance(statement, Op):
                    while not last <= lasts[statement]:
                        lasts[statement] |= last
                        last = visit(statement.bodies[0], lasts[statement])
                    for done in statement.bodies[1:]:
                        visit(done, lasts[statement])
                    return frozenset()
                elif statement.code is ops.EXIT:
                    lasts[statement.block] |= last
                    return frozenset()
                else:
                    lasts[statement] |= last
                    last = frozenset({statement}) if statement.code is ops.BARRIER else last
            return last

        visit(self.kernel.body, frozenset({None}))
        phases, count = {}, 0
        for op in ir.operations(self.kernel.body, ops.BARRIER, *_WRITES):
            count += op.code is ops.BARRIER
            phases[op] = _Phase(lasts[op], count)
        return phases


def _has_barrier(body: Body, writes: tuple[Op, ...]) -> bool:
    """Whether every iteration that makes one of the writes also passes a barrier."""
    ends = [n for n, op in enumerate(body) if op.code is ops.BARRIER]
    before = body[: ends[0]] if ends else []
    since = list(dropwhile(lambda step: set(ir.walk([step])).isdisjoint(writes), before))
    inside = set(ir.walk(since))
    return bool(ends) and all(op.block in inside for op in ir.operations(since, ops.EXIT))


def _is_update(branch: ir.If) -> bool:
    return branch.args[0].code is ops.IS_EXCLUSIVE


def _is_part_of(write: Op, update: Value) -> bool:
    """Whether a write stores the updated element, or its imaginary part."""
    (base, at), (own_base, start) = (displaced(op.args[1]) for op in (write, update))
    size = displaced(update.args[2])[1]
    return write.args[0] is update.args[0] and same(base, own_base) and 0 <= at - start < size


def _kind(access: Op) -> Hashable:
    return access.args[0].type, loops.arrays_of(access)
