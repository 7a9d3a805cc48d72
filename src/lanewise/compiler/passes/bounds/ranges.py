"""Bounds-check elimination: drops the wraps, checks and floors that value ranges make needless.

    for k 0 n 1                     for k 0 n 1
      i = wrap k n            ->      load p k
      check (below i n)
      load p i

`CheckElimination` can also drop them on conditions, which `assumptions` has the host test.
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
    CheckElimination(kernel).apply()


class CheckElimination(RangeAnalysis):
    def __init__(self, kernel: ir.Kernel) -> None:
        super().__init__(kernel)
        self._accepts: Accepts | None = None
        self._tests = obligations.checked_in(kernel.body)
        self._non_negative: dict[Op, bool] = {}
        self._cast_sources: dict[Op, ir.Value] = {}
        """For each cast to float32 by way of a float64, what it can be cast from instead."""
        self._conditions: dict[Op, list[Polynomial]] = {}

    def apply(self, accepts: Accepts | None = None) -> list[Polynomial]:
        """Rewrite the kernel. Gives the conditions that it now relies on, which `accepts` took."""
        self._accepts = accepts
        self.visit_body(self.kernel.body)
        for op, holds in self._non_negative.items():
            if holds:
                op.attr = ir.Flag.NON_NEGATIVE
        for op, source in self._cast_sources.items():
            op.args = (source,)
        simplify(self.kernel, self.replacements)
        return [condition for found in self._conditions.values() for condition in found]

    def visit_operation(self, op: Op) -> None:
        super().visit_operation(op)
        if op.code in (ops.FLOORDIV, ops.MOD):
            self._non_negative[op] = all(self.interval(arg)[0] >= 0 for arg in op.args)
        elif op.code is ops.CAST and op.type is ir.F32:
            self._skip_float64(op, op.args[0])
        elif obligations.is_provable(op):
            self._conditions.pop(op, None)
            if op not in self.replacements:
                self._try_to_prove(op)

    def _skip_float64(self, op: Op, source: ir.Value) -> None:
        """Cast an integer straight to float32 if it is exact in float64, so isn't rounded twice."""
        if source.code is ops.CAST and source.args[0].type.is_integer:
            magnitude = max(map(abs, self.interval(source.args[0])))
            is_exact = source.type is ir.F64 and magnitude <= 2**53
            self._cast_sources[op] = source.args[0] if is_exact else source

    def _try_to_prove(self, op: Op) -> None:
        effort = (obligations.STEPS, self._accepts) if op in self._tests else (_BRANCH_STEPS, None)
        conditions = obligations.conditions_for(self, op, *effort)
        if conditions is None:
            return
        self._conditions[op] = conditions
        a, b = op.args
        if op.code is ops.WRAP:
            self.refine(a, 0, self.interval(a)[1])
        elif op.code is ops.BELOW:
            self.refine(a, 0, self.interval(b)[1] - 1)
        elif op.code in ops.FITS:
            self.refine(op, 1, 1)
        self.replacements[op] = self.resolve(a) if op.code is ops.WRAP else TRUE
