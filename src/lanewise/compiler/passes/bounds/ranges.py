"""Drops the wraps, checks and floors that the integers' ranges make needless.

for k 0 n 1                     for k 0 n 1
  i = wrap k n            ->      load p k
  check (below i n)
  load p i
"""

from __future__ import annotations

from lanewise.compiler import ir
from lanewise.compiler.ir import Op, ops
from lanewise.compiler.ir.builder import TRUE
from lanewise.compiler.passes.analysis import obligations
from lanewise.compiler.passes.analysis.inequalities import Accepts
from lanewise.compiler.passes.analysis.polynomials import Polynomial
from lanewise.compiler.passes.analysis.value_ranges import RangeAnalysis
from lanewise.compiler.passes.cleanup.simplify import simplify

_BRANCH_STEPS = 2
"""The effort for a comparison that no check depends on. Few of those are always true."""


def eliminate_checks(kernel: ir.Kernel) -> None:
    Ranges(kernel).apply()


class Ranges(RangeAnalysis):
    """`accepts` says which conditions the wraps and the checks may be dropped on."""

    def __init__(self, kernel: ir.Kernel, accepts: Accepts | None = None) -> None:
        super().__init__(kernel)
        self._kernel = kernel
        self._accepts = accepts
        self._tests = obligations.tests_in(kernel.body)
        self._natural: dict[Op, bool] = {}
        self._shortcuts: dict[Op, ir.Value] = {}
        """For each float32 that is made by way of a float64, what it can be made from."""
        self._conditions: dict[Op, list[Polynomial]] = {}

    def apply(self) -> list[Polynomial]:
        """Rewrite the kernel, and give the conditions that it now relies on."""
        self.body(self._kernel.body)
        for op, natural in self._natural.items():
            if natural:
                op.attr = ir.Flag.NON_NEGATIVE
        for op, source in self._shortcuts.items():
            op.args = (source,)
        simplify(self._kernel, self.replacements)
        return [condition for found in self._conditions.values() for condition in found]

    def operation(self, op: Op) -> None:
        super().operation(op)
        if op.code in (ops.FLOORDIV, ops.MOD):
            self._natural[op] = all(self.interval(arg)[0] >= 0 for arg in op.args)
        elif op.code is ops.CAST and op.type is ir.F32:
            self._skip_float64(op, op.args[0])
        elif obligations.is_goal(op):
            self._conditions.pop(op, None)
            if op not in self.replacements:
                self._settle(op)

    def _skip_float64(self, op: Op, wide: ir.Value) -> None:
        """An integer that a float64 holds exactly is rounded once either way."""
        if isinstance(wide, Op) and wide.code is ops.CAST and wide.args[0].type.is_integer:
            is_exact = wide.type is ir.F64 and max(map(abs, self.interval(wide.args[0]))) <= 2**53
            self._shortcuts[op] = wide.args[0] if is_exact else wide

    def _settle(self, op: Op) -> None:
        effort = (obligations.STEPS, self._accepts) if op in self._tests else (_BRANCH_STEPS, None)
        conditions = obligations.conditions_for(self, op, *effort)
        if conditions is None:
            return
        self._conditions[op] = conditions
        a, b = op.args
        if op.code is ops.WRAP:
            self.narrow(a, 0, self.interval(a)[1])
        elif op.code is ops.BELOW:
            self.narrow(a, 0, self.interval(b)[1] - 1)
        elif op.code in ops.FITS:
            self.narrow(op, 1, 1)
        self.replacements[op] = self.same(a) if op.code is ops.WRAP else TRUE
