"""Static costs, which say where a kernel must poll so that it stops soon after a cancel.

A cost is a rough time in additions. A *long* loop or function may cost more than `BUDGET`, and so
has to poll. To the code around it, a long loop costs one iteration, and a long function one call.
"""

from __future__ import annotations

from lanewise.compiler import ir
from lanewise.compiler.ir import Body, Statement, ops
from lanewise.compiler.passes.analysis.counted_loops import most_trips

BUDGET = 2**16
"""What a work-item may spend between two polls."""

_ACCESS, _ATOMIC_ACCESS, _GLOBAL_UPDATE = 16, 64, 1024
"""An update may queue behind those of all other threads, for one address."""


class Costs:
    def __init__(self, kernel: ir.Kernel) -> None:
        self.long: dict[ir.Loop | ir.Function, int] = {}
        """Each with the cost of one iteration, or of one call."""
        self.outer: set[ir.Loop] = set()
        """The long loops that contain other polls."""
        self._calls: dict[ir.Function, int] = {}
        self._polls = 0
        for function in kernel.functions:  # each comes after those that it calls
            polls, cost = self._polls, self._body(function.body, function.is_critical)
            if not function.is_critical and (self._polls > polls or cost > BUDGET):
                self.long[function], cost = min(cost, BUDGET), ops.CALL.cost
            self._calls[function] = cost
        polls = self._polls
        self.kernel = self._body(kernel.body, False)
        self.has_polls = self._polls > polls
        """Whether the kernel's own body has a long loop, a long function's call or a safepoint."""

    def strip_power(self, loop: ir.Loop) -> int:
        """2**this iterations of a long loop are within the budget."""
        return (BUDGET // self.long[loop]).bit_length() - 1

    def _body(self, body: Body, is_critical: bool) -> int:
        return sum([self._statement(statement, is_critical) for statement in body])

    def _statement(self, statement: Statement, is_critical: bool) -> int:
        if isinstance(statement, ir.Loop):
            return self._loop(statement, is_critical or statement.is_critical)
        if statement.bodies:
            return sum([self._body(body, is_critical) for body in statement.bodies])
        if statement.code is ops.CALL:
            self._polls += statement.callee in self.long
            return self._calls[statement.callee]
        self._polls += statement.code is ops.SAFEPOINT
        return _operation(statement)

    def _loop(self, loop: ir.Loop, is_critical: bool) -> int:
        polls, cost = self._polls, max(self._body(loop.bodies[0], is_critical), 1)
        trips = most_trips(loop)
        if self._polls > polls:
            self.outer.add(loop)
        elif trips is not None and trips * cost <= BUDGET:
            return trips * cost
        elif is_critical:
            return BUDGET
        self._polls += 1
        self.long[loop] = min(cost, BUDGET)
        return self.long[loop]


def _operation(op: Statement) -> int:
    if op.code is ops.GET or op.code.effect is ops.ASSIGNS:
        return 0
    if op.code is ops.ATOMIC:
        is_global_update = op.args[0].type is ir.GLOBAL and op.access.operation is not ops.LOAD
        return _GLOBAL_UPDATE if is_global_update else _ATOMIC_ACCESS
    if op.code in ops.ACCESSES and op.args[0].type is ir.GLOBAL:
        return _ACCESS
    if op.code is ops.FENCE:
        return _GLOBAL_UPDATE
    return _ACCESS if op.code.is_convergent else op.code.cost
