"""Loop versioning: one test before an innermost loop picks a copy that has no bounds checks.

    for k a b 1                     if (and (le 0 a) (le b n))
      i = wrap k n                    for k a b 1: load p k
      check (below i n)       ->    else
      load p i                        for k a b 1: i = wrap k n; check (below i n); load p i

On a GPU a check in a loop costs more than its comparison: it keeps the loads on both sides of it
from being in flight together. What runs when the test fails is the loop as it was, so it does the
same work before it fails, and reports the same index.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial, reduce
from typing import Any

from lanewise.compiler import ir
from lanewise.compiler.ir import I64, Body, Op, Statement, Value, ops
from lanewise.compiler.ir.builder import TRUE, Builder, integer, rewrite
from lanewise.compiler.ir.ops import Opcode
from lanewise.compiler.passes.analysis import obligations
from lanewise.compiler.passes.analysis.intervals import fits
from lanewise.compiler.passes.analysis.polynomials import Polynomial, number, plus, strongest
from lanewise.compiler.passes.analysis.value_ranges import RangeAnalysis
from lanewise.compiler.passes.cleanup.cloning import clone
from lanewise.compiler.passes.cleanup.dead_code import remove_dead_code
from lanewise.compiler.passes.cleanup.simplify import simplify

_LARGEST = 400
"""The most statements in a loop that is worth compiling twice."""


def version_loops(kernel: ir.Kernel) -> None:
    tests = {loop: found for loop in _innermost(kernel.body) if (found := _tests(loop))}
    if not tests:
        return
    preconditions = _Preconditions(kernel, tests)
    preconditions.visit_body(kernel.body)
    replacements: dict[Value, Value] = {}

    def version(b: Builder, loop: Statement) -> None:
        if isinstance(loop, ir.For | ir.Loop) and (proved := preconditions.proved.get(loop)):
            copies: dict[Any, Any] = {}
            unchecked = clone([loop], copies)
            loop.is_cold = bool(conditions := preconditions.conditions[loop])
            for op in proved:
                replacements[copies[op]] = copies[op].args[0] if op.code is ops.WRAP else TRUE
            holds = reduce(b.and_, map(partial(preconditions.test, b), conditions), TRUE)
            loop = ir.If(holds, unchecked, [loop])
        b.body.append(loop)

    rewrite(kernel.body, version)
    if replacements:
        simplify(kernel, replacements)
        remove_dead_code(kernel)


def _innermost(body: Body) -> Iterator[Statement]:
    for statement in body:
        if loops := [loop for inner in statement.bodies for loop in _innermost(inner)]:
            yield from loops
        elif isinstance(statement, ir.For | ir.Loop):
            yield statement


def _tests(loop: Statement) -> set[Op]:
    """The tests to hoist. None in a convergent loop, as work-items may take different copies."""
    inside = list(ir.walk([loop]))
    if len(inside) > _LARGEST or any(each.code.is_convergent for each in inside):
        return set()
    return obligations.checked_in(loop.bodies[0])


class _Preconditions(RangeAnalysis):
    """Finds, for each test that it can, conditions on the values from before its loop.

    It learns nothing from them, as the analysis covers both copies.
    """

    def __init__(self, kernel: ir.Kernel, tests: dict[Statement, set[Op]]) -> None:
        super().__init__(kernel)
        self.proved: dict[Statement, dict[Op, list[Polynomial]]] = {}
        self.conditions: dict[Statement, list[Polynomial]] = {}
        """The conditions that are tested before each loop."""
        self._tests = tests
        self._loop: Statement | None = None

    def visit_loop(self, loop: Statement) -> None:
        super().visit_loop(loop)
        needed = strongest(each for found in self.proved[loop].values() for each in found)
        limits = [limit for condition in needed for limit in self._limits(condition)]
        self.conditions[loop] = strongest(needed + limits)

    def visit_iteration(self, loop: Statement) -> None:
        self.symbols.id_of(loop)
        self._loop = loop if loop in self._tests else None
        self.proved[loop] = {}
        super().visit_iteration(loop)
        self._loop = None

    def visit_operation(self, op: Op) -> None:
        super().visit_operation(op)
        if self._loop and op in self._tests[self._loop]:
            found = obligations.conditions_for(self, op, obligations.STEPS, self._accepts)
            if found is not None:
                self.proved[self._loop][op] = found

    def _accepts(self, condition: Polynomial) -> bool:
        assert self._loop
        values = (self.symbols.values[symbol] for term in condition for symbol in term)
        return (
            max(condition)[0] < self.symbols.id_of(self._loop)
            and all(value.type is not ir.U64 for value in values)
            and _weight(condition) < 2**40
            and abs(condition.get((), 0)) <= 2 * obligations.SAFE_MAGNITUDE
        )

    def _limits(self, condition: Polynomial) -> Iterator[Polynomial]:
        """Further conditions, under which evaluating this one doesn't overflow."""
        if all(fits(self.inequalities.extremes(side), I64) for side in _sides(condition)[1:]):
            return
        bits = 62 - _weight(condition).bit_length()
        for term in filter(None, condition):
            most = 1 << bits // len(term)
            for symbol in term:
                low, high = self.interval(self.symbols.values[symbol])
                if low < -most:
                    yield plus(number(most), {(symbol,): 1})
                if high > most:
                    yield plus(number(most), {(symbol,): -1})

    def test(self, b: Builder, condition: Polynomial) -> Value:
        """Build `condition >= 0`."""

        def value(side: Polynomial) -> Value:
            total: Value = integer(0)
            for term, factor in side.items():
                factors = [b.cast(self.symbols.values[symbol], I64) for symbol in term]
                total = b.add(total, reduce(b.mul, [*factors, integer(factor)]))
            return total

        opcode, less, more = _sides(condition)
        return b.binary(opcode, value(less), value(more))


def _weight(condition: Polynomial) -> int:
    return sum(abs(factor) for term, factor in condition.items() if term)


def _sides(condition: Polynomial) -> tuple[Opcode, Polynomial, Polynomial]:
    """As a comparison of two sums, which tells later passes more than a difference would."""
    less = {term: -factor for term, factor in condition.items() if term and factor < 0}
    more = {term: factor for term, factor in condition.items() if term and factor > 0}
    constant = condition.get((), 0)
    if constant == -1:
        return ops.LT, less, more
    if less:
        return ops.LE, less, plus(more, number(constant))
    return ops.LE, number(-constant), more
