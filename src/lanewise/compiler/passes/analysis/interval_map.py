"""The intervals that the analysis finds, kept for a pass that changes the kernel afterwards."""

from __future__ import annotations

from lanewise.compiler import ir
from lanewise.compiler.ir import Op, Statement, Value
from lanewise.compiler.passes.analysis.intervals import Interval
from lanewise.compiler.passes.analysis.value_ranges import RangeAnalysis


class IntervalMap(RangeAnalysis):
    def __init__(self, kernel: ir.Kernel) -> None:
        super().__init__(kernel)
        self.operands: dict[Statement, list[Interval]] = {}
        """The intervals of the integers among them, at that place."""
        self.results: dict[Value, Interval] = {}
        self.body(kernel.body)

    def _note(self, statement: Statement) -> None:
        integers = [arg for arg in statement.args if arg.type.is_integer]
        self.operands[statement] = list(map(self.interval, integers))

    def operation(self, op: Op) -> None:
        self._note(op)
        super().operation(op)
        if op.type.is_integer:
            self.results[op] = self.interval(op)

    def count(self, loop: ir.For) -> None:
        self._note(loop)
        super().count(loop)
