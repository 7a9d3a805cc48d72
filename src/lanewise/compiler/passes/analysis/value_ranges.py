"""Goes through a kernel in order, and knows at each place what holds for its integers.

It keeps an interval for each value, and relations between values. Branches, loops and checks teach
it facts, which hold for the code that they guard.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from typing import TypeAlias

from lanewise.compiler import ir
from lanewise.compiler.ir import BOOL, Body, Const, Op, Value, Variable, ops
from lanewise.compiler.ir.folding import constant, identity
from lanewise.compiler.passes.analysis import intervals
from lanewise.compiler.passes.analysis.inequalities import Relations
from lanewise.compiler.passes.analysis.intervals import Interval, union
from lanewise.compiler.passes.analysis.polynomials import Polynomial, minus
from lanewise.compiler.passes.analysis.symbolic import Symbols

_Mark: TypeAlias = tuple[int, int]

_DEPTH = 8
"""How far to look into a condition for facts."""

_STEPS = 8
"""The effort for a proof that a variable stays on one side of its first value."""


class RangeAnalysis:
    def __init__(self, kernel: ir.Kernel) -> None:
        self.rank = kernel.rank
        self._presumed = kernel.assumed_ranges
        self.facts: dict[Value, Interval] = {}
        self._undo: list[tuple[Value, Interval | None]] = []
        self.forms = Symbols(self.same)
        self.relations = Relations(self)
        self.replacements: dict[Value, Value] = {}
        self.variables: dict[Variable, Interval] = {}
        self._starts: dict[Variable, tuple[Value, set[bool]]] = {}
        """A loop's variable's first value, and whether it stays at or above it, or below."""
        self._overflow_tests: dict[Hashable, Op] = {}
        """The latest for each operation and its operands."""
        self._read: set[Variable] = set()
        self._changed = False

    def same(self, value: Value) -> Value:
        return self.replacements.get(value, value)

    def interval(self, value: Value) -> Interval:
        value = self.same(value)
        if isinstance(value, Const):
            return int(value.value), int(value.value)
        if isinstance(value, ir.Input):
            value = self.forms.unknowns[self.forms.rank(value)]
            assert isinstance(value, ir.Input)
            return self.facts.get(value) or intervals.of_input(value, self._presumed)
        return self.facts.get(value) or value.type.bounds

    def _learn(self, value: Value, interval: Interval) -> None:
        self._undo.append((value, self.facts.get(value)))
        self.facts[value] = interval

    def _mark(self) -> _Mark:
        return len(self._undo), len(self.relations.learnt)

    def _forget(self, mark: _Mark) -> tuple[dict[Value, Interval], list[Polynomial]]:
        """Undo what was learnt since `mark`, and return it."""
        learnt: dict[Value, Interval] = {}
        while len(self._undo) > mark[0]:
            value, before = self._undo.pop()
            learnt.setdefault(value, self.facts[value])
            if before is None:
                del self.facts[value]
            else:
                self.facts[value] = before
        return learnt, self.relations.forget(mark[1])

    def narrow(self, value: Value, low: int, high: int) -> None:
        before = self.interval(value)
        low, high = max(low, before[0]), min(high, before[1])
        if low <= high and (low, high) != before:  # an empty one is on a path that is never taken
            self._learn(self.forms.unknowns[self.forms.rank(self.same(value))], (low, high))

    def order(self, a: Value, b: Value, gap: int) -> None:
        """Learn that `a + gap <= b`."""
        fact = minus(self.forms.exact(b), self.forms.exact(a), gap)
        if len(fact) - (() in fact) > 1 or not self._are_plain(a, b):
            self.relations.learn(fact)
        a_low, b_high = self.interval(a)[0], self.interval(b)[1]
        self.narrow(a, a_low, b_high - gap)
        self.narrow(b, a_low + gap, b_high)

    def _are_plain(self, *values: Value) -> bool:
        """Whether each is a constant or an unknown, so that its interval tells all."""
        return not any(self.forms.is_compound(self.same(value)) for value in values)

    @contextmanager
    def supposing(self, condition: Value, holds: bool) -> Iterator[None]:
        mark = self._mark()
        self.assume(condition, holds)
        yield
        self._forget(mark)

    def assume(self, condition: Value, holds: bool, depth: int = _DEPTH) -> None:
        if self.interval(condition) != (0, 1):
            return
        self.narrow(condition, holds, holds)
        if not isinstance(condition, Op) or len(condition.args) != 2 or not depth:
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
            self.order(*((a, b) if holds else (b, a)), gap=int((opcode is ops.LT) == holds))
        elif opcode is ops.BELOW and holds:
            self.order(Const(a.type, 0), a, 0)
            self.order(a, b, 1)
            a = self.same(a)
            if a.code is ops.WRAP and a.args[1] is b:
                self.order(a.args[0], b, 1)
                self.narrow(a.args[0], -self.interval(b)[1], self.interval(b)[1])
        elif opcode == (ops.EQ if holds else ops.NE):
            self.order(a, b, 0)
            self.order(b, a, 0)
        elif opcode in (ops.EQ, ops.NE) and self.interval(b) == (self.interval(a)[0],) * 2:
            self.order(b, a, 1)

    def body(self, body: Body) -> None:
        previous: ir.Statement | None = None
        for statement in body:
            if isinstance(statement, Op):
                if isinstance(previous, Op) and _is_first_value(previous, statement):
                    self._start(statement.variable, statement.args[0])
                self.operation(statement)
            elif isinstance(statement, ir.If):
                self._branch(statement)
            elif isinstance(statement, ir.Block):
                self._scoped(statement.bodies[0])
            else:
                self.loop(statement)
            previous = statement

    def _scoped(self, body: Body) -> None:
        mark = self._mark()
        self.body(body)
        self._forget(mark)

    def _branch(self, branch: ir.If) -> None:
        arriving = []
        for body, holds in zip(branch.bodies, (True, False), strict=True):
            mark = self._mark()
            self.assume(branch.args[0], holds)
            self.body(body)
            learnt = self._forget(mark)
            if not (body and ir.jumps(body[-1])):
                arriving.append(learnt)
        for value, interval in arriving[0][0].items() if arriving else ():
            if value in arriving[-1][0]:
                self._learn(value, union(interval, arriving[-1][0][value]))
        for fact in arriving[0][1] if len(arriving) == 1 else ():
            self.relations.record(fact)

    def loop(self, loop: ir.Statement) -> None:
        """Go round until no variable that was read has grown."""
        ever = self._changed
        while True:
            self._changed = False
            mark = self._mark()
            self.turn(loop)
            self._forget(mark)
            if not self._changed:
                break
            ever = True
        self._changed = ever
        if isinstance(loop, ir.For):
            self._scoped(loop.bodies[1])

    def turn(self, loop: ir.Statement) -> None:
        if isinstance(loop, ir.For):
            self.count(loop)
        self.body(loop.bodies[0])

    def count(self, loop: ir.For) -> None:
        start, stop, step = map(self.interval, loop.args)
        least, greatest = loop.index.type.bounds
        loop.direction = 1 if step[0] >= 0 else -1 if step[1] <= 0 else 0
        loop.may_overflow = (step[1] > 1 and stop[1] - 1 + step[1] > greatest) or (
            step[0] < -1 and stop[0] + 1 + step[0] < least
        )
        self.forms.rank(loop.index)
        self.narrow(loop.index, min(start[0], stop[0]), max(start[1], stop[1]))
        if turns := loop.indices:
            self.narrow(loop.index, *sorted((turns[0], turns[-1])))
        elif loop.direction > 0:
            self.order(loop.args[0], loop.index, 0)
            self.order(loop.index, loop.args[1], 1)
        elif loop.direction < 0:
            self.order(loop.index, loop.args[0], 0)
            self.order(loop.args[1], loop.index, 1)

    def operation(self, op: Op) -> None:
        if op.code is ops.CHECK:
            self.assume(op.args[0], True)
        elif op.code is ops.SET and op.variable.type.kind in "biu":
            self._assign(op.variable, op.args[0])
        elif op.type.kind in "biu":
            self.replacements.pop(op, None)
            known = self._result(op)
            self.forms.define(op, wraps=known is None)
            low, high = interval = known or op.type.bounds
            if low == high and (op.code.is_pure or op.code is ops.GET):
                self.replacements[op] = constant(op.type, low)
            elif op.code is ops.WRAP and self.interval(op.args[0])[0] >= 0:
                self.replacements[op] = self.same(op.args[0])
            elif interval != op.type.bounds:
                self._learn(op, interval)
            if op.code is ops.GET and op.variable in self._starts:
                start, sides = self._starts[op.variable]
                for above in sorted(sides):
                    self.relations.record(self._beyond(op, start, above))

    def _start(self, variable: Variable, value: Value) -> None:
        if variable.type.is_integer and not isinstance(value, Const):
            self._starts.setdefault(variable, (value, {True, False}))

    def _beyond(self, value: Value, start: Value, above: bool) -> Polynomial:
        pair = self.forms.exact(value), self.forms.exact(start)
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
            if self.relations.prove(self._beyond(value, start, above), _STEPS) is None:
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
            return intervals.of_truth(op.code, *args)
        known = intervals.of_operation(op, args) or self._tested(op, args)
        if known and op.code is ops.MUL and (most := intervals.of_position(op, self._presumed)):
            return min(known[0], most), min(known[1], most)
        return known

    def _tested(self, op: Op, args: list[Interval]) -> Interval | None:
        """The result of an operation whose overflow test is known to hold here."""
        test = self._overflow_tests.get((op.code, *map(identity, op.args)))
        if test is None or self.facts.get(test) != (1, 1):
            return None
        least, greatest = op.type.bounds
        low, high = intervals.unwrapped(op.code, op.type.bits, args) or (least, greatest)
        return min(max(low, least), greatest), max(min(high, greatest), least)


def _is_first_value(previous: Op, op: Op) -> bool:
    """Whether it sets a variable to a value that is older than the variable."""
    return previous.code is ops.DECLARE and op.code is ops.SET and op.variable is previous.variable
