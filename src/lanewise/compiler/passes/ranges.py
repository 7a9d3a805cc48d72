"""Finds each integer's range, and drops the wraps, checks and floors that it makes needless.

    for k 0 n 1                     for k 0 n 1
      i = wrap k n            ->      load p k
      check (below i n)
      load p i

Branches and checks teach it facts, which hold for the code that they guard.
"""

from __future__ import annotations

from typing import TypeAlias

from lanewise.compiler import ir
from lanewise.compiler.folding import constant
from lanewise.compiler.ir import BOOL, Body, Const, Op, Value, Variable
from lanewise.compiler.passes import intervals
from lanewise.compiler.passes.intervals import Interval, union
from lanewise.compiler.passes.simplify import simplify

_Fact: TypeAlias = Value | tuple[Value, Value]
"""A value, whose interval is known, or a pair, of which the first is known to be the less."""

_TRUE, _FALSE, _EITHER = (1, 1), (0, 0), (0, 1)
_DEPTH = 8
"""How far to look into a condition for facts."""


def use_ranges(kernel: ir.Kernel) -> None:
    analysis = Analysis()
    analysis.body(kernel.body)
    for op, natural in analysis.natural.items():
        if natural:
            op.attr = NATURAL
    simplify(kernel, analysis.replacements)


NATURAL = "natural"
"""Marks a `floordiv` or a `mod` whose operands are not negative."""


class Analysis:
    def __init__(self) -> None:
        self.facts: dict[_Fact, Interval] = {}
        self.undo: list[tuple[_Fact, Interval | None]] = []
        self.variables: dict[Variable, Interval] = {}
        self.read: set[Variable] = set()
        self.changed = False
        self.replacements: dict[Value, Value] = {}
        self.natural: dict[Op, bool] = {}

    def same(self, value: Value) -> Value:
        return self.replacements.get(value, value)

    def interval(self, value: Value) -> Interval:
        value = self.same(value)
        if isinstance(value, Const):
            return int(value.value), int(value.value)
        if known := self.facts.get(value):
            return known
        return intervals.of_input(value) if isinstance(value, ir.Input) else value.type.bounds

    def learn(self, fact: _Fact, interval: Interval) -> None:
        self.undo.append((fact, self.facts.get(fact)))
        self.facts[fact] = interval

    def forget(self, mark: int) -> dict[_Fact, Interval]:
        """Undo what was learnt since `mark`, and return it."""
        learnt: dict[_Fact, Interval] = {}
        while len(self.undo) > mark:
            fact, before = self.undo.pop()
            learnt.setdefault(fact, self.facts[fact])
            if before is None:
                del self.facts[fact]
            else:
                self.facts[fact] = before
        return learnt

    def narrow(self, value: Value, low: int, high: int) -> None:
        before = self.interval(value)
        low, high = max(low, before[0]), min(high, before[1])
        if low <= high and (low, high) != before:  # an empty one is on a path that is never taken
            self.learn(self.same(value), (low, high))

    def order(self, a: Value, b: Value, gap: int) -> None:
        """Learn that `a + gap <= b`."""
        a_low, b_high = self.interval(a)[0], self.interval(b)[1]
        self.narrow(a, a_low, b_high - gap)
        self.narrow(b, a_low + gap, b_high)
        if gap:
            self.learn((self.same(a), self.same(b)), _TRUE)

    def assume(self, condition: Value, holds: bool, depth: int = _DEPTH) -> None:
        self.narrow(condition, holds, holds)
        if not isinstance(condition, Op) or len(condition.args) != 2 or not depth:
            return
        name, (a, b) = condition.name, condition.args
        if name == ("and" if holds else "or"):
            self.assume(a, holds, depth - 1)
            self.assume(b, holds, depth - 1)
        elif name == "xor" and isinstance(b, Const):
            self.assume(a, holds != b.value, depth - 1)
        elif not a.type.is_integer:
            return
        elif name in ("lt", "le"):
            self.order(*((a, b) if holds else (b, a)), gap=int((name == "lt") == holds))
        elif name == "below" and holds:
            self.narrow(a, 0, self.interval(a)[1])
            self.order(a, b, 1)
        elif name == ("eq" if holds else "ne"):
            self.narrow(a, *self.interval(b))
        elif name in ("eq", "ne") and self.interval(b) == (self.interval(a)[0],) * 2:
            self.narrow(a, self.interval(a)[0] + 1, self.interval(a)[1])

    def body(self, body: Body) -> None:
        for statement in body:
            if isinstance(statement, Op):
                self.operation(statement)
            elif isinstance(statement, ir.If):
                self.branch(statement)
            elif isinstance(statement, ir.Block):
                self.scoped(statement.bodies[0])
            else:
                self.loop(statement)

    def scoped(self, body: Body) -> None:
        mark = len(self.undo)
        self.body(body)
        self.forget(mark)

    def branch(self, branch: ir.If) -> None:
        arriving = []
        for body, holds in zip(branch.bodies, (True, False), strict=True):
            mark = len(self.undo)
            self.assume(branch.args[0], holds)
            self.body(body)
            learnt = self.forget(mark)
            if not (body and ir.jumps(body[-1])):
                arriving.append(learnt)
        for fact, interval in arriving[0].items() if arriving else ():
            if fact in arriving[-1]:
                self.learn(fact, union(interval, arriving[-1][fact]))

    def loop(self, loop: ir.Statement) -> None:
        """Go round until no variable that was read has grown."""
        ever = self.changed
        while True:
            self.changed = False
            mark = len(self.undo)
            if isinstance(loop, ir.For):
                self.count(loop)
            self.body(loop.bodies[0])
            self.forget(mark)
            if not self.changed:
                break
            ever = True
        self.changed = ever
        if isinstance(loop, ir.For):
            self.scoped(loop.bodies[1])

    def count(self, loop: ir.For) -> None:
        start, stop, step = map(self.interval, loop.args)
        least, greatest = ir.I64.bounds
        loop.direction = 1 if step[0] >= 0 else -1 if step[1] <= 0 else 0
        loop.may_overflow = (step[1] > 1 and stop[1] - 1 + step[1] > greatest) or (
            step[0] < -1 and stop[0] + 1 + step[0] < least
        )
        if loop.direction > 0:
            self.narrow(loop.index, start[0], greatest)
            self.order(loop.index, loop.args[1], 1)
        elif loop.direction < 0:
            self.narrow(loop.index, stop[0] + 1, start[1])

    def operation(self, op: Op) -> None:
        if op.name == "check":
            self.assume(op.args[0], True)
        elif op.name == "set" and op.attr.type.kind in "biu":
            self.assign(op.attr, self.interval(op.args[0]))
        elif op.type.kind in "biu":
            self.replacements.pop(op, None)
            low, high = interval = self.result(op)
            if low == high and (op.is_pure or op.name == "get"):
                self.replacements[op] = constant(op.type, low)
            elif op.name == "wrap" and self.interval(op.args[0])[0] >= 0:
                self.replacements[op] = self.same(op.args[0])
            elif interval != op.type.bounds:
                self.learn(op, interval)
            if op.name == "mod" and self.interval(op.args[1])[0] > 0:
                self.order(op, op.args[1], 1)

    def assign(self, variable: Variable, interval: Interval) -> None:
        before = self.variables.get(variable, interval)
        low, high = union(before, interval)
        if (low, high) != before and variable in self.read:
            # Jump to a bound, or a counter would take a round for each of its values.
            least, greatest = variable.type.bounds
            low = before[0] if low == before[0] else 0 if low >= 0 else least
            high = before[1] if high == before[1] else greatest
            self.changed = True
        self.variables[variable] = low, high

    def result(self, op: Op) -> Interval:
        if op.name == "get":
            self.read.add(op.attr)
            return self.variables.get(op.attr, op.type.bounds)
        if not op.is_pure or any(arg.type.kind not in "biu" for arg in op.args):
            return op.type.bounds
        args = list(map(self.interval, op.args))
        if op.name in ("floordiv", "mod"):
            self.natural[op] = args[0][0] >= 0 and args[1][0] >= 0
        if op.type is BOOL and len(args) == 2:
            return self.truth(op, *args)
        return intervals.of_operation(op, args)

    def truth(self, op: Op, a: Interval, b: Interval) -> Interval:
        if op.name in ("and", "or"):
            pick = min if op.name == "and" else max
            return pick(a[0], b[0]), pick(a[1], b[1])
        less = a[1] < b[0] or (self.same(op.args[0]), self.same(op.args[1])) in self.facts
        if op.name in ("eq", "ne", "xor"):
            if less or b[1] < a[0]:
                return _FALSE if op.name == "eq" else _TRUE
            return _EITHER
        if op.name == "le":
            return _TRUE if less or a[1] <= b[0] else _FALSE if a[0] > b[1] else _EITHER
        if less and (op.name == "lt" or a[0] >= 0):
            return _TRUE
        return _FALSE if a[0] >= b[1] else _EITHER
