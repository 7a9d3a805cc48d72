"""Value-range analysis: abstract interpretation with intervals and polynomial inequalities.

It visits the kernel in program order. Branches, loops and checks add facts, which hold in the code
that they dominate. A pass subclasses it, and queries it from the `visit_` methods.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from typing import TypeAlias

from lanewise.compiler import ir
from lanewise.compiler.ir import BOOL, Body, Const, Op, Value, Variable, ops
from lanewise.compiler.ir.folding import constant, identity
from lanewise.compiler.passes.analysis import intervals
from lanewise.compiler.passes.analysis.inequalities import Inequalities
from lanewise.compiler.passes.analysis.intervals import Interval, union
from lanewise.compiler.passes.analysis.polynomials import Polynomial, minus
from lanewise.compiler.passes.analysis.symbolic import Symbols

_Checkpoint: TypeAlias = tuple[int, int]

_DEPTH = 8
"""How far to look into a condition for facts."""

_STEPS = 8
"""The effort for a proof that a variable stays on one side of its first value."""


class RangeAnalysis:
    def __init__(self, kernel: ir.Kernel) -> None:
        self.kernel = kernel
        self.facts: dict[Value, Interval] = {}
        self._undo: list[tuple[Value, Interval | None]] = []
        self.symbols = Symbols(self.resolve)
        self.inequalities = Inequalities(self)
        self.replacements: dict[Value, Value] = {}
        self.variables: dict[Variable, Interval] = {}
        self._starts: dict[Variable, tuple[Value, set[bool]]] = {}
        """Each variable's first value, with True while it stays at or above that, False below."""
        self._overflow_tests: dict[Hashable, Op] = {}
        """The latest overflow test of each opcode and operands."""
        self._read: set[Variable] = set()
        self._changed = False

    def resolve(self, value: Value) -> Value:
        return self.replacements.get(value, value)

    def interval(self, value: Value) -> Interval:
        value = self.replacements.get(value, value)
        if isinstance(value, Op):
            return self.facts.get(value) or value.type.bounds
        if isinstance(value, Const):
            return int(value.value), int(value.value)
        assert isinstance(value, ir.Input)
        known = self.facts.get(self.symbols.canonical(value))
        return known or intervals.of_input(value, self.kernel.assumed_ranges)

    def _learn(self, value: Value, interval: Interval) -> None:
        self._undo.append((value, self.facts.get(value)))
        self.facts[value] = interval

    def _checkpoint(self) -> _Checkpoint:
        return len(self._undo), len(self.inequalities.learnt)

    def _roll_back(self, checkpoint: _Checkpoint) -> tuple[dict[Value, Interval], list[Polynomial]]:
        """Undo what was learnt since `checkpoint`, and return it."""
        learnt: dict[Value, Interval] = {}
        while len(self._undo) > checkpoint[0]:
            value, before = self._undo.pop()
            learnt.setdefault(value, self.facts[value])
            if before is None:
                del self.facts[value]
            else:
                self.facts[value] = before
        return learnt, self.inequalities.forget(checkpoint[1])

    def refine(self, value: Value, low: int, high: int) -> None:
        before = self.interval(value)
        low, high = max(low, before[0]), min(high, before[1])
        if low <= high and (low, high) != before:  # an empty interval means unreachable code
            self._learn(self.symbols.canonical(self.resolve(value)), (low, high))

    def assume_order(self, a: Value, b: Value, gap: int) -> None:
        """Learn that `a + gap <= b`."""
        fact = minus(self.symbols.exact(b), self.symbols.exact(a), gap)
        if len(fact) - (() in fact) > 1 or any(map(self.symbols.is_compound, (a, b))):
            self.inequalities.learn(fact)
        a_low, b_high = self.interval(a)[0], self.interval(b)[1]
        self.refine(a, a_low, b_high - gap)
        self.refine(b, a_low + gap, b_high)

    @contextmanager
    def assuming(self, condition: Value, holds: bool) -> Iterator[None]:
        checkpoint = self._checkpoint()
        self.assume(condition, holds)
        yield
        self._roll_back(checkpoint)

    def assume(self, condition: Value, holds: bool, depth: int = _DEPTH) -> None:
        if self.interval(condition) != (0, 1):
            return
        self.refine(condition, holds, holds)
        if len(condition.args) != 2 or not depth:
            return
        opcode, (a, b) = condition.code, condition.args
        if opcode == (ops.AND if holds else ops.OR):
            self.assume(a, holds, depth - 1)
            self.assume(b, holds, depth - 1)
        elif opcode is ops.XOR and isinstance(b, Const):
            self.assume(a, holds != b.value, depth - 1)
        elif not a.type.is_integer:
            return
        elif opcode in (ops.LT, ops.LE):
            self.assume_order(*((a, b) if holds else (b, a)), gap=int((opcode is ops.LT) == holds))
        elif opcode is ops.BELOW and holds:
            self.assume_order(Const(a.type, 0), a, 0)
            self.assume_order(a, b, 1)
            a = self.resolve(a)
            if a.code is ops.WRAP and a.args[1] is b:
                self.assume_order(a.args[0], b, 1)
                self.refine(a.args[0], -self.interval(b)[1], self.interval(b)[1])
        elif opcode == (ops.EQ if holds else ops.NE):
            self.assume_order(a, b, 0)
            self.assume_order(b, a, 0)
        elif opcode in (ops.EQ, ops.NE) and self.interval(b) == (self.interval(a)[0],) * 2:
            self.assume_order(b, a, 1)

    def visit_body(self, body: Body) -> None:
        declared: Variable | None = None
        for statement in body:
            if isinstance(statement, Op):
                if statement.code is ops.SET and statement.variable is declared:
                    self._note_start(statement.variable, statement.args[0])
                self.visit_operation(statement)
            elif isinstance(statement, ir.If):
                self.visit_branch(statement)
            elif isinstance(statement, ir.Block):
                self._scoped(statement.bodies[0])
            else:
                self.visit_loop(statement)
            declared = statement.variable if statement.code is ops.DECLARE else None

    def _scoped(self, body: Body) -> None:
        checkpoint = self._checkpoint()
        self.visit_body(body)
        self._roll_back(checkpoint)

    def visit_branch(self, branch: ir.If) -> None:
        arriving = []
        for body, holds in zip(branch.bodies, (True, False), strict=True):
            checkpoint = self._checkpoint()
            self.assume(branch.args[0], holds)
            self.visit_body(body)
            learnt = self._roll_back(checkpoint)
            if not (body and ir.jumps(body[-1])):
                arriving.append(learnt)
        for value, interval in arriving[0][0].items() if arriving else ():
            if value in arriving[-1][0]:
                self._learn(value, union(interval, arriving[-1][0][value]))
        for fact in arriving[0][1] if len(arriving) == 1 else ():
            self.inequalities.record(fact)

    def visit_loop(self, loop: ir.Statement) -> None:
        """Iterate to a fixed point, where no interval that was read has grown."""
        ever_changed = self._changed
        while True:
            self._changed = False
            checkpoint = self._checkpoint()
            self.visit_iteration(loop)
            self._roll_back(checkpoint)
            if not self._changed:
                break
            ever_changed = True
        self._changed = ever_changed
        if isinstance(loop, ir.For):
            self._scoped(loop.bodies[1])

    def visit_iteration(self, loop: ir.Statement) -> None:
        if isinstance(loop, ir.For):
            self.visit_counter(loop)
        self.visit_body(loop.bodies[0])

    def visit_counter(self, loop: ir.For) -> None:
        start, stop, step = map(self.interval, loop.args)
        least, greatest = loop.index.type.bounds
        loop.direction = 1 if step[0] >= 0 else -1 if step[1] <= 0 else 0
        may_rise_over = step[1] > 1 and stop[1] - 1 + step[1] > greatest
        loop.may_overflow = may_rise_over or (step[0] < -1 and stop[0] + 1 + step[0] < least)
        distance, stride = (stop[1] - start[0], step[0])
        if loop.direction < 0:
            distance, stride = start[1] - stop[0], -step[1]
        loop.is_non_negative = loop.direction > 0 and start[0] >= 0
        loop.most_trips = max(-(-distance // stride), 0) if stride > 0 else None
        self.symbols.id_of(loop.index)
        self.refine(loop.index, min(start[0], stop[0]), max(start[1], stop[1]))
        if indices := loop.indices:
            self.refine(loop.index, *sorted((indices[0], indices[-1])))
        elif loop.direction > 0:
            self.assume_order(loop.args[0], loop.index, 0)
            self.assume_order(loop.index, loop.args[1], 1)
        elif loop.direction < 0:
            self.assume_order(loop.index, loop.args[0], 0)
            self.assume_order(loop.args[1], loop.index, 1)

    def visit_operation(self, op: Op) -> None:
        if op.code is ops.CHECK:
            self.assume(op.args[0], True)
        elif op.code is ops.SET and op.variable.type.kind in "biu":
            self._assign(op.variable, op.args[0])
        elif op.type.kind in "biu":
            self.replacements.pop(op, None)
            known = self._result(op)
            self.symbols.define(op, wraps=known is None)
            low, high = interval = known or op.type.bounds
            if low == high and (op.code.is_pure or op.code is ops.GET):
                self.replacements[op] = constant(op.type, low)
            elif op.code is ops.WRAP and self.interval(op.args[0])[0] >= 0:
                self.replacements[op] = self.resolve(op.args[0])
            elif interval != op.type.bounds:
                self._learn(op, interval)
            if op.code is ops.GET and op.variable in self._starts:
                start, sides = self._starts[op.variable]
                for above in sorted(sides):
                    self.inequalities.record(self._distance(op, start, above))

    def _note_start(self, variable: Variable, value: Value) -> None:
        """`value` is older than the variable, which is declared just before it is set."""
        if variable.type.is_integer and not isinstance(value, Const):
            self._starts.setdefault(variable, (value, {True, False}))

    def _distance(self, value: Value, start: Value, above: bool) -> Polynomial:
        pair = self.symbols.exact(value), self.symbols.exact(start)
        return minus(*pair) if above else minus(*pair[::-1])

    def _assign(self, variable: Variable, value: Value) -> None:
        interval = self.interval(value)
        before = self.variables.get(variable, interval)
        after = union(before, interval)
        if after != before and variable in self._read:
            after = intervals.widened(before, after, variable.type)
            self._changed = True
        self.variables[variable] = after
        start, sides = self._starts.get(variable, (value, set()))
        for above in sorted(sides):
            if self.inequalities.prove([self._distance(value, start, above)], _STEPS) is None:
                sides.remove(above)
                self._changed |= variable in self._read

    def _result(self, op: Op) -> Interval | None:
        if op.code is ops.GET:
            self._read.add(op.variable)
            return self.variables.get(op.variable)
        if not op.code.is_pure or any(arg.type.kind not in "biu" for arg in op.args):
            return None
        args = list(map(self.interval, op.args))
        if op.code in ops.FITS:
            self._overflow_tests[ops.FITS[op.code], *map(identity, op.args)] = op
            result = intervals.unwrapped(ops.FITS[op.code], 64, args)
            return int(bool(result and intervals.fits(result, op.args[0].type))), 1
        if op.type is BOOL and len(args) == 2:
            return intervals.of_predicate(op.code, *args)
        known = intervals.of_operation(op, args) or self._if_tested(op, args)
        most = op.code is ops.MUL and intervals.of_global_size(op, self.kernel.assumed_ranges)
        return (min(known[0], most), min(known[1], most)) if known and most else known

    def _if_tested(self, op: Op, args: list[Interval]) -> Interval | None:
        """The result of an operation whose overflow test is known to hold here."""
        test = self._overflow_tests.get((op.code, *map(identity, op.args)))
        if test is None or self.facts.get(test) != (1, 1):
            return None
        least, greatest = op.type.bounds
        low, high = intervals.unwrapped(op.code, op.type.bits, args) or (least, greatest)
        return min(max(low, least), greatest), max(min(high, greatest), least)
