"""Tests once, for the whole launch, the indices whose bounds follow from its sizes.

    for k 0 n 1                     if n <= m
      check (below k m)       ->      for k 0 n 1: load p k
      load p k                      else
                                      for k 0 n 1: check (below k m); load p k

On a GPU a check in a loop costs more than its comparison: it keeps the loads on both sides of it
from being in flight together. The copy that runs when the test fails is the kernel as it was.
"""

from __future__ import annotations

from collections import defaultdict
from functools import reduce
from typing import Any

from lanewise.compiler import ir
from lanewise.compiler.builder import TRUE, Builder, integer
from lanewise.compiler.code import Parameter, Source
from lanewise.compiler.ir import I64, Op, Value
from lanewise.compiler.passes import intervals
from lanewise.compiler.passes.cloning import clone
from lanewise.compiler.passes.dead_code import remove_dead_code
from lanewise.compiler.passes.ranges import Analysis
from lanewise.compiler.passes.simplify import simplify

_LARGEST = 1500
"""The most statements in a kernel that is worth compiling twice."""

_DEPTH = 6
_COUNTS = {"local_id": "group_size", "group_id": "num_groups"}
_PER_LAUNCH = ("parameter", "group_size", "num_groups")


def check_once(kernel: ir.Kernel) -> None:
    statements = list(ir.walk(kernel.body))
    if len(statements) > _LARGEST:
        return
    has_barriers = any(ir.operations(kernel.body, "barrier"))
    loops = [s for s in statements if isinstance(s, ir.For | ir.Loop)]
    checks = ir.operations(kernel.body if has_barriers else loops, "check")
    bounds = _Bounds(kernel.rank, {test for check in checks for test in _tests(check.args[0])})
    bounds.body(kernel.body)
    if not bounds.conditions:
        return
    b = bounds.b
    copies: dict[Any, Any] = {}
    unchecked = clone(kernel.body, copies)
    holds = reduce(b.and_, bounds.conditions.values())
    kernel.body[:] = [*b.body, ir.If(holds, unchecked, kernel.body[:])]
    simplify(kernel, {copies[test]: TRUE for test in bounds.conditions})
    remove_dead_code(kernel)


def _tests(condition: Value) -> list[Op]:
    if not isinstance(condition, Op):
        return []
    if condition.name == "and":
        return [test for arg in condition.args for test in _tests(arg)]
    return [condition] if condition.name == "below" and condition.args[0].type is I64 else []


class _Bounds(Analysis):
    """Builds, for each test that it can, a condition on the launch that makes it true."""

    def __init__(self, rank: int | None, tests: set[Op]) -> None:
        super().__init__()
        self.b = Builder([])
        self.conditions: dict[Op, Value] = {}
        self._rank = rank
        self._tests = tests
        self._above: defaultdict[Value, dict[Value, None]] = defaultdict(dict)
        self._fixed: dict[Value, Value] = {}
        """The operations that are the same for the whole launch, and their copies at its start."""

    def order(self, a: Value, b: Value, gap: int) -> None:
        super().order(a, b, gap)
        self._above[self.same(a)][self.same(b)] = None

    def operation(self, op: Op) -> None:
        super().operation(op)
        args = [found for arg in op.args if (found := self._per_launch(arg))]
        if op.is_pure and op.type.kind in "biu" and len(args) == len(op.args):
            self._fixed[op] = self.b.op(op.name, op.type, *args, attr=op.attr)
        if op in self._tests:
            self.conditions.pop(op, None)
            index, size = op.args[0], self._per_launch(op.args[1])
            if size and self.interval(index)[0] >= 0 and (top := self._greatest(index, _DEPTH)):
                condition = self.b.lt(top, size)
                if not isinstance(condition, ir.Const):
                    self.conditions[op] = condition

    def _per_launch(self, value: Value) -> Value | None:
        is_given = isinstance(value, ir.Input) and value.name in _PER_LAUNCH
        return value if is_given or isinstance(value, ir.Const) else self._fixed.get(value)

    def _greatest(self, value: Value, depth: int) -> Value | None:
        """A bound on an int64 that is the same for the whole launch, and within its interval."""
        b, value = self.b, self.same(value)
        low, high = self.interval(value)
        found = [self._per_launch(value) or self._by_parts(value, depth)]
        for other in self._above[value] if depth else ():
            if (value, other) in self.facts and (top := self._greatest(other, depth - 1)):
                found.append(b.sub(top, 1))
        known = [bound for bound in found if bound]
        if not known and high >= 2**31:
            return None
        least = reduce(lambda x, y: b.binary("min", x, y), [integer(high), *known])
        return b.binary("max", least, low)

    def _by_parts(self, value: Value, depth: int) -> Value | None:
        b = self.b
        if isinstance(value, ir.Input):
            if value.name in _COUNTS:
                return b.sub(ir.Input(_COUNTS[value.name], I64, value.attr), 1)
            if value.name == "index" and self._rank and (self._rank <= 3 or value.attr < 2):
                extent = Parameter(Source.EXTENT, axis=self._rank - 1 - value.attr)
                return b.sub(ir.Input("parameter", I64, extent), 1)
        if not isinstance(value, Op) or value.name not in ("add", "sub", "mul") or not depth:
            return None
        ranges = list(map(self.interval, value.args))
        if intervals.of_operation(value, ranges) == I64.bounds:  # it may wrap around
            return None
        if value.name == "mul" and min(ranges[0][0], ranges[1][0]) < 0:
            return None
        left = self._greatest(value.args[0], depth - 1)
        if value.name == "sub":
            return left and b.sub(left, ranges[1][0])
        right = self._greatest(value.args[1], depth - 1)
        return left and right and b.binary(value.name, left, right)
