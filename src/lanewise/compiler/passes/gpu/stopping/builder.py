"""Builds the tests for a cancel, and what a work-item does when it sees one."""

from __future__ import annotations

from functools import cached_property

from lanewise.compiler import ir
from lanewise.compiler.code import Parameter, Source
from lanewise.compiler.failures import STOP_SITE
from lanewise.compiler.ir import I32, Body, Value, Variable, ops
from lanewise.compiler.ir.builder import FALSE, TRUE, Builder
from lanewise.compiler.ir.folding import constant
from lanewise.compiler.passes.analysis.costs import BUDGET

_TURNS = 8
"""The last of every so many polls may read the host's cancel word, which takes microseconds."""


class StopBuilder(Builder):
    """For one kernel or function.

    A function gets the cancel words and the fuel as more arguments. It gives the fuel back, and
    whether it has stopped.
    """

    def __init__(self, unit: ir.Kernel) -> None:
        super().__init__([])
        self.unit = unit
        self.collectives = {op.code for op in ir.operations(unit.body, *ops.COLLECTIVES)}
        self.prologue: Body = []
        """Declares the variables. It goes ahead of the unit's body."""
        self.work = ir.Block([])
        """In a function, all but its one `return`: LLVM's SPIR-V back end aborts on several."""
        self._fuel_given: Value = constant(I32, BUDGET * _TURNS)
        if isinstance(unit, ir.Function):
            self.words = unit.argument(ir.GLOBAL), unit.argument(ir.I64)
            self._fuel_given = unit.argument(I32)
            unit.results += I32, ir.BOOL
        else:
            cancel = ir.Input(ops.PARAMETER, ir.GLOBAL, Parameter(Source.CANCEL))
            self.words = cancel, ir.Input(ops.PARAMETER, ir.I64, Parameter(Source.NUMBER))

    @cached_property
    def fuel(self) -> Variable:
        """The cost left until the next poll, times `_TURNS`. Its low bits count the polls."""
        with self.inside(self.prologue):
            return self.variable(self._fuel_given)

    @cached_property
    def stopped(self) -> Variable:
        """Whether this work-item has seen the cancel, for the votes or for its caller."""
        with self.inside(self.prologue):
            return self.variable(FALSE)

    def poll(self, may_ask_host: Value) -> Value:
        return self.op(ops.POLL, ir.BOOL, *self.words, may_ask_host)

    def refuel_and_poll(self) -> Value:
        turn = self.and_(self.add(self.get(self.fuel), 1), _TURNS - 1)
        self.set(self.fuel, self.or_(turn, BUDGET * _TURNS))
        return self.poll(self.eq(turn, 0))

    def charge(self, cost: int, times: Value | None = None) -> Value:
        """Gives the fuel that is left."""
        spent = self.mul(self.cast(times, I32), cost * _TURNS) if times else cost * _TURNS
        self.set(self.fuel, left := self.sub(self.get(self.fuel), spent))
        return left

    def pay(self, cost: int) -> None:
        with self.when(self.lt(self.charge(cost), 0)):
            self.stop_if(self.refuel_and_poll())

    def stop_if(self, is_cancelled: Value, *held: Value) -> None:
        """Stop this work-item, whatever the others do. `held` must be computed before the test."""
        unit = self.unit
        with self.when(is_cancelled):
            if isinstance(unit, ir.Function):
                self.set(self.stopped, TRUE)
                self.exit(self.work)
                return
            if held:
                self.effect(ops.HOLD, *self.words, *held)
            self.effect(ops.MARK_STOPPED)
            if self.collectives:
                self.set(self.stopped, TRUE)
                self.effect(ops.CHECK, FALSE, attr=ir.Failure(STOP_SITE, unit.root))
            else:
                self.exit(unit.done if isinstance(unit, ir.Coarsened) else unit.root)

    def vote_in_group(self) -> None:
        """A barrier at which the whole group stops if any work-item has seen the cancel."""
        self.effect(ops.STOPPING_BARRIER, attr=self.stopped)

    def vote_in_subgroup(self) -> None:
        """Stop the subgroup's active lanes if any lane has seen the cancel."""
        is_cancelled = self.op(ops.SUBGROUP_VOTE, ir.BOOL, attr=self.stopped)
        if ops.BARRIER in self.collectives:
            self.stop_if(is_cancelled)
            return
        with self.when(is_cancelled):
            self.effect(ops.MARK_STOPPED)
            self.exit(self.unit.root)

    def stop_together_if(self, is_cancelled: Value, has_barrier: bool) -> None:
        """Stop the group, or else the subgroup. No work-item goes inactive on its own."""
        self.set(self.stopped, self.or_(self.get(self.stopped), is_cancelled))
        self.vote_in_group() if has_barrier else self.vote_in_subgroup()
