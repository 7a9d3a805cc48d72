"""Uniformity analysis: how each value differs between work-items, and where control diverges.

A value's *step* is what each work-item adds to its neighbour's: 0 if it is uniform, 1 if it is
consecutive, and `None` if it varies in no known way. Only the work-items that compute it count.

A `set` or an `exit` is *partial* if work-items that don't run it will reconverge within the
variable's scope, or the block that it leaves. So a loop's counter stays uniform as work-items drop
out of the loop, and only the copy that outlives the loop varies.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Container
from typing import TypeAlias

from lanewise.compiler import ir
from lanewise.compiler.ir import Body, Op, Statement, Value, Variable, ops
from lanewise.compiler.passes.analysis.affine import factors_of

Step: TypeAlias = int | None

LARGEST_STEP = 2**31
LAUNCH_INPUTS = ops.PARAMETER, ops.NUM_GROUPS, ops.GROUP_SIZE
LOCAL_INPUTS = ops.LOCAL_ID, ops.LANE, ops.SUBGROUP_ID
"""The inputs that are uniform in a launch, and those that vary within a group."""


class Uniformity:
    """`source` gives the steps of inputs and of impure operations, from their operands' steps.

    Control counts as divergent inside each statement of `opaque`, whatever its conditions.
    """

    def __init__(
        self,
        kernel: ir.Kernel,
        source: Callable[[Op | ir.Input, list[Step]], Step],
        opaque: Container[Statement] = (),
        *,
        trust_define: bool = True,
    ) -> None:
        self._source = source
        self._opaque = opaque
        self._trust_define = trust_define
        self._steps: dict[Value | Variable, Step] = {}
        self._depths: dict[Variable | ir.Block, int] = {kernel.root: 0}
        self._changes = 0
        self.partial: set[Op] = set()
        self.divergent: set[ir.Block] = set()
        """The blocks that work-items may leave at different times."""
        # A region's variable may be read before it is seen to vary.
        self._to_fixed_point(kernel.body, 0)

    def step(self, value: Value | Variable) -> Step:
        if isinstance(value, ir.Input):
            return self._source(value, [])
        return self._steps.get(value, 0)

    def _body(self, body: Body, depth: int) -> None:
        """`depth` counts the reconvergence points of the work-items that are inactive here."""
        for statement in body:
            if isinstance(statement, Op):
                self._operation(statement, depth)
                continue
            inner = depth + (statement in self._opaque)
            if isinstance(statement, ir.If):
                for side in statement.bodies:
                    self._body(side, inner + (self.step(statement.args[0]) != 0))
            elif isinstance(statement, ir.Block):
                self._block(statement, inner)
            elif isinstance(statement, ir.Region):
                self._depths.update(dict.fromkeys(statement.live_out, depth))
                self._body(statement.bodies[0], inner)
            elif isinstance(statement, ir.For):
                start, stop, step = map(self.step, statement.args)
                self._steps[statement.index] = start if step == 0 else None
                self._body(statement.bodies[1], inner + ((start, stop, step) != (0, 0, 0)))
                self._to_fixed_point(statement.bodies[0], inner)
            else:
                self._to_fixed_point(statement.bodies[0], inner)

    def _to_fixed_point(self, body: Body, depth: int) -> None:
        changes = -1
        while changes != self._changes:
            changes = self._changes
            self._body(body, depth)

    def _block(self, block: ir.Block, depth: int) -> None:
        while True:
            divergent = block in self.divergent
            self._depths[block] = depth + divergent
            self._body(block.bodies[0], depth + divergent)
            if divergent == (block in self.divergent):
                return

    def _operation(self, op: Op, depth: int) -> None:
        if op.code is ops.DECLARE:
            self._depths[op.variable] = depth
        elif op.code in (ops.SET, ops.DEFINE):
            trusted = op.code is ops.DEFINE and self._trust_define
            if depth > self._depths[op.variable] and not trusted:
                self.partial.add(op)
            step = None if op in self.partial else self.step(op.args[0])
            if self._steps.setdefault(op.variable, step) not in (step, None):
                self._steps[op.variable] = None
                self._changes += 1
        elif block := ir.target_of(op):
            if depth > self._depths[block] or op.code is ops.CHECK:
                self.partial.add(op)
                self.divergent.add(block)
        elif op.code is ops.GET:
            self._steps[op] = self.step(op.variable)
        elif op.type is not ir.VOID:
            steps = list(map(self.step, op.args))
            self._steps[op] = _derive(op, steps) if op.code.is_pure else self._source(op, steps)


def _derive(op: Op, steps: list[Step]) -> Step:
    known = [step for step in steps if step is not None]
    if len(known) < len(steps):
        return None
    if not any(known):
        return 0
    step = linear_step(op, known)
    return None if step is None or abs(step) >= min(LARGEST_STEP, 1 << op.type.bits - 1) else step


def linear_step(op: Op, steps: list[int]) -> Step:
    """The step of a result that is linear in its operands, modulo its width."""
    factors = factors_of(op)
    return sum(map(operator.mul, factors, steps)) if factors else None
