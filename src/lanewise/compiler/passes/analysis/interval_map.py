"""The results of value-range analysis, kept for a pass that rewrites the kernel afterwards."""

from __future__ import annotations

from lanewise.compiler import ir
from lanewise.compiler.ir import Op, Statement, Value
from lanewise.compiler.passes.analysis.intervals import Interval
from lanewise.compiler.passes.analysis.value_ranges import RangeAnalysis


class IntervalMap(RangeAnalysis):
    def __init__(self, kernel: ir.Kernel) -> None:
        super().__init__(kernel)
        self.operands: dict[ir.Node, list[Interval]] = {}
        """The intervals of each statement's integer operands, at that statement."""
        self.results: dict[Value, Interval] = {}
        self.visit_body(kernel.body)

    def _record(self, statement: Statement) -> None:
        integers = [arg for arg in statement.args if arg.type.is_integer]
        self.operands[statement] = list(map(self.interval, integers))

    def visit_operation(self, op: Op) -> None:
        self._record(op)
        super().visit_operation(op)
        if op.type.is_integer:
            self.results[op] = self.interval(op)

    def visit_counter(self, loop: ir.For) -> None:
        self._record(loop)
        super().visit_counter(loop)
