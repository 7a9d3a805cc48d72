"""Drops the overflow tests of totals that can't get far enough.

    set t 0                                     set t 0
    for k 0 n 1                           ->    for k 0 n 1                 as n <= 2**30,
      check (add_fits t x); set t (t + x)         set t (t + x)             and x has 32 bits

Intervals alone lose such a total, as each iteration widens them.
"""

from __future__ import annotations

import math

from lanewise.compiler import ir
from lanewise.compiler.ir import Body, Op, Statement, Value, ops
from lanewise.compiler.ir.builder import TRUE
from lanewise.compiler.passes.analysis import loops
from lanewise.compiler.passes.analysis.interval_map import IntervalMap
from lanewise.compiler.passes.cleanup.dead_code import remove_dead_code
from lanewise.compiler.passes.cleanup.simplify import simplify

_MOST_ITERATIONS = 2**54
"""More would take one work-item months at the least."""

_BOUNDED = 2**61
_SEARCHED = 200


def eliminate_counter_checks(kernel: ir.Kernel) -> None:
    around = dict(loops.with_loops(kernel.body))
    tests = [op for op in around if op.code in (ops.ADD_FITS, ops.SUB_FITS)]
    if not any(around[op] for op in tests):
        return
    totals = _Totals(kernel, around)
    if proved := [op for op in tests if op.args[0].type is ir.I64 and totals.reach(op) < 2**63]:
        simplify(kernel, dict.fromkeys(proved, TRUE))
        remove_dead_code(kernel)


class _Totals:
    def __init__(self, kernel: ir.Kernel, around: dict[Op, Body]) -> None:
        self._survey = IntervalMap(kernel)
        self._around = around
        self._declared = {op.variable: op for op in around if op.code is ops.DECLARE}
        self._sets = loops.assignments(kernel.body)

    def reach(self, test: Op) -> float:
        """The most that the tested result's size can be: a start, and all steps from there."""
        start, steps, homes = 0, {}, []
        pending, seen = [test], {test}
        while pending:
            sources = self._sources(op := pending.pop())
            if op.code is ops.GET:
                homes.append(self._around[self._declared[op.variable]])
            elif op.code is not ops.SELECT:
                steps[op] = sources.pop(sources[0][1] >= sources[1][1])[1]
            for value, size in sources:
                if size <= _BOUNDED:
                    start = max(start, size)
                elif not _passes_on(value) or len(seen) > _SEARCHED:
                    return math.inf
                elif value not in seen and isinstance(value, Op):
                    seen.add(value)
                    pending.append(value)
        return start + sum(size * self._runs(op, homes) for op, size in steps.items())

    def _sources(self, op: Op) -> list[tuple[Value, int]]:
        """The integers that it is made from, each with its greatest size."""
        found: list[tuple[Value, int]] = []
        for user in self._sets[op.variable] if op.code is ops.GET else [op]:
            integers = [arg for arg in user.args if arg.type.is_integer]
            sizes = [max(map(abs, ends)) for ends in self._survey.operands[user]]
            found += zip(integers, sizes, strict=True)
        return found

    def _runs(self, op: Op, homes: list[Body]) -> int:
        """How often it can run, in loops that don't start all the total's variables afresh."""
        repeating = [loop for loop in self._around[op] if not all(loop in home for home in homes)]
        return min(math.prod(map(self._iterations, repeating)), _MOST_ITERATIONS)

    def _iterations(self, loop: Statement) -> int:
        if not isinstance(loop, ir.For):
            return _MOST_ITERATIONS
        start, stop, _ = self._survey.operands[loop]
        return max(stop[1] - start[0], start[1] - stop[0], 0)


def _passes_on(value: Value) -> bool:
    return value.code in (ops.GET, ops.SELECT, ops.ADD, ops.SUB)
