"""Induction-variable analysis: drops the overflow tests that a loop's trip count makes needless.

    for k 0 n 1                                 for k 0 n 1                 as n <= 2**30,
      check (add_fits t x)                ->      set t (add t x)           and x has 32 bits
      set t (add t x)

Intervals alone lose such an accumulator, as widening takes it to the limits of its type.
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
"""A bound on any trip count: more iterations would take one work-item months."""

_BOUNDED = 2**61
_SEARCHED = 200
_PROPAGATING = ops.GET, ops.SELECT, ops.ADD, ops.SUB


def eliminate_counter_checks(kernel: ir.Kernel) -> None:
    around = dict(loops.with_loops(kernel.body))
    tests = [op for op in around if op.code in (ops.ADD_FITS, ops.SUB_FITS)]
    if not any(around[op] for op in tests):
        return
    accumulators = _Accumulators(kernel, around)
    signed = [op for op in tests if op.args[0].type is ir.I64]
    if proved := [op for op in signed if accumulators.bound(op) < 2**63]:
        simplify(kernel, dict.fromkeys(proved, TRUE))
        remove_dead_code(kernel)


class _Accumulators:
    def __init__(self, kernel: ir.Kernel, around: dict[Op, Body]) -> None:
        self._ranges = IntervalMap(kernel)
        self._around = around
        self._declared = {op.variable: op for op in around if op.code is ops.DECLARE}
        self._sets = loops.assignments(kernel.body)

    def bound(self, test: Op) -> float:
        """A bound on the tested result's magnitude: the greatest start, plus all steps."""
        start, steps, scopes = 0, {}, []
        pending, seen = [test], {test}
        while pending:
            sources = self._sources(op := pending.pop())
            if op.code is ops.GET:
                scopes.append(self._around[self._declared[op.variable]])
            elif op.code is not ops.SELECT:
                steps[op] = sources.pop(sources[0][1] >= sources[1][1])[1]
            for value, magnitude in sources:
                if magnitude <= _BOUNDED:
                    start = max(start, magnitude)
                elif value.code not in _PROPAGATING or len(seen) > _SEARCHED:
                    return math.inf
                elif value not in seen and isinstance(value, Op):
                    seen.add(value)
                    pending.append(value)
        return start + sum(step * self._executions(op, scopes) for op, step in steps.items())

    def _sources(self, op: Op) -> list[tuple[Value, int]]:
        """The integers that `op` is made from, each with its greatest magnitude."""
        found: list[tuple[Value, int]] = []
        for user in self._sets[op.variable] if op.code is ops.GET else [op]:
            integers = [arg for arg in user.args if arg.type.is_integer]
            magnitudes = [max(map(abs, ends)) for ends in self._ranges.operands[user]]
            found += zip(integers, magnitudes, strict=True)
        return found

    def _executions(self, op: Op, scopes: list[Body]) -> int:
        """How often `op` can run, in loops that don't declare all the accumulator's variables."""
        repeating = [loop for loop in self._around[op] if any(loop not in s for s in scopes)]
        return min(math.prod(map(self._trip_count, repeating)), _MOST_ITERATIONS)

    def _trip_count(self, loop: Statement) -> int:
        if not isinstance(loop, ir.For):
            return _MOST_ITERATIONS
        start, stop, _ = self._ranges.operands[loop]
        return max(stop[1] - start[0], start[1] - stop[0], 0)
