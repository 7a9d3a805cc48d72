"""Places a kernel's first test for a cancel as late as is safe, so its load overlaps the others.

It comes before anything that outlives the group or takes long. It also comes before any address,
branch or check that depends on loaded data, which is garbage if an earlier launch was stopped.
"""

from __future__ import annotations

from functools import reduce

from lanewise.compiler import ir
from lanewise.compiler.ir import Body, Statement, Value, ops
from lanewise.compiler.passes.gpu.stopping.builder import StopBuilder

_POLLING, _ASKING = 64, 512
"""The test reads a cache that nothing refreshes. So one group in so many also polls, and one in so
many may ask the host."""
_SPREAD = 1, 67, 331
"""Odd weights for a group's ids, so that a grid of any shape has its share of those groups."""

_MOST_WORK = 256
"""What a work-item may compute before the test."""

_HARMLESS = {ops.IF, ops.BLOCK, ops.EXIT, ops.CHECK, ops.LOAD, ops.STORE}


def test_at_entry(b: StopBuilder, polls: bool) -> None:
    with b.inside([]) as start:
        cached = b.op(ops.IS_CANCELLED, ir.BOOL, *b.words)
    if _Entry(b, cached, polls).place(b.unit.body):
        b.unit.body[:0] = start


class _Entry:
    def __init__(self, b: StopBuilder, cached: Value, polls: bool) -> None:
        self._b, self._cached, self._polls = b, cached, polls
        self._loaded: set[Value | Statement | ir.Variable] = set()
        self._work = 0

    def place(self, body: Body) -> bool:
        """Says whether anything in the body needs the test."""
        b = self._b
        for at, statement in enumerate(body):
            work = self._work
            if all(map(self._may_precede, ir.walk([statement]))):
                continue
            is_last = not b.collectives and all(s.code is ops.EXIT for s in body[at + 1 :])
            self._work = work
            if is_last and statement.bodies and self._may_precede(statement):
                for inner in statement.bodies:
                    self._work = work
                    self.place(inner)
                return True
            with b.inside([]) as test:
                if b.collectives:
                    b.stop_together_if(self._is_cancelled(), ops.BARRIER in b.collectives)
                else:
                    b.stop_if(self._is_cancelled(), *self._needed_by(body[at:]))
            body[at : at + (statement.code is ops.BARRIER)] = test
            return True
        return False

    def _may_precede(self, statement: Statement) -> bool:
        code, loaded = statement.code, self._loaded
        self._work += code.cost if code.is_pure else 0
        if self._work > _MOST_WORK:
            return False
        if code is ops.LOAD or (code is ops.GET and statement.variable in loaded):
            loaded.add(statement)
        if code in _HARMLESS:
            is_global_store = code is ops.STORE and statement.args[0].type is ir.GLOBAL
            deciding = statement.args[: 2 if code in ops.ACCESSES else 1]
            return not is_global_store and loaded.isdisjoint(deciding)
        if not loaded.isdisjoint(statement.args):
            loaded.add(statement.variable if code.effect is ops.ASSIGNS else statement)
        return code.is_pure or code is ops.GET or code.effect is ops.ASSIGNS

    def _needed_by(self, rest: Body) -> list[Value]:
        """The values that come from loads before the test, and are used after it."""
        later: dict[ir.Node, None] = dict.fromkeys(ir.walk(rest))
        used = dict.fromkeys(arg for statement in later for arg in statement.args)
        return [value for value in used if value in self._loaded and value not in later]

    def _is_cancelled(self) -> Value:
        b = self._b
        if not self._polls:
            return self._cached
        axes = range(min(b.unit.rank or 3, 3))
        ids = [b.cast(ir.Input(ops.GROUP_ID, ir.I64, axis), ir.I32) for axis in axes]
        seen, number = b.variable(self._cached), reduce(b.add, map(b.mul, ids, _SPREAD))
        # Not the first or the usual last group, for which the whole launch would wait.
        with b.when(b.eq(b.and_(number, _POLLING - 1), _POLLING // 2)):
            b.set(seen, b.poll(b.eq(b.and_(number, _ASKING - 1), _POLLING // 2)))
        return b.get(seen)
