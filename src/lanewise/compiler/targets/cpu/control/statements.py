"""Writes the IR's statements for one vector of work-items."""

from __future__ import annotations

from typing import Protocol

from lanewise.compiler import ir
from lanewise.compiler.ir import Body, Op, ops
from lanewise.compiler.passes.analysis.uniformity import Uniformity
from lanewise.compiler.targets.cpu.control import functions
from lanewise.compiler.targets.cpu.control.fast_path import Attempt
from lanewise.compiler.targets.cpu.control.masking import Flow
from lanewise.compiler.targets.cpu.lanes import fake_uses, subgroups
from lanewise.compiler.targets.cpu.lanes.values import Values
from lanewise.compiler.targets.cpu.lanes.variables import Variables
from lanewise.compiler.targets.cpu.lanes.vectors import Vectors
from lanewise.compiler.targets.cpu.memory.accesses import Access, Setting
from lanewise.compiler.targets.cpu.memory.privatised_atomics import Tallies
from lanewise.compiler.targets.emitters.writer import TRUE, Operand

_UNROLLED = 400
"""The most statements that an attempt unrolls a loop to."""


class Launch(Protocol):
    """What the statements need of the code around them."""

    kernel: ir.Kernel
    tallies: Tallies

    def fail(self, site: Operand, count: int) -> Operand:
        """Count the active lanes as failed. Gives the place for the first one's `count` values."""


class Control:
    """It is enough for a helper. A kernel has regions too, which `regions.py` adds."""

    def __init__(
        self, f: Vectors, unit: ir.Kernel, uniformity: Uniformity, values: Values, launch: Launch
    ) -> None:
        self.f = f
        self.root = unit.root
        self.uniformity = uniformity
        self.values = values
        self.launch = launch
        statements = list(ir.walk(unit.body))
        self._flow = Flow(f, uniformity, values, self._body)
        self._variables = Variables(f, uniformity, values)
        self._used = {arg for statement in statements for arg in statement.args}
        self._pinned = fake_uses.to_pin(statements)
        self._results: dict[ir.Value, list[Operand]] = {}
        self._loops = 0
        self._attempt: Attempt | None = None

    def run(self) -> None:
        self._flow.run(self.root)

    def _body(self, body: Body) -> None:
        for statement in body:
            self._statement(statement)

    def _statement(self, statement: ir.Statement) -> None:
        if isinstance(statement, Op):
            self._operation(statement)
        elif isinstance(statement, ir.If):
            self._flow.branch(statement)
        elif isinstance(statement, ir.Block):
            self._flow.block(statement)
        else:
            assert isinstance(statement, ir.Loop)
            self._loop(statement)

    def _loop(self, loop: ir.Loop) -> None:
        """Each turn keeps its test, so any number of copies is right. LLVM folds the tests."""
        f, copies = self.f, 1
        if self._attempt:
            self._attempt.enter(loop)
            inside = list(ir.walk(loop.bodies[0]))
            is_short = loop.indices and not loop.indices[_UNROLLED // len(inside) :]
            if is_short and not any(isinstance(s, ir.Loop) for s in inside):
                copies = len(loop.indices or ()) + 1
        f.start(top := f.label())
        self._loops += 1
        for _ in range(copies):
            self._body(loop.bodies[0])
        self._loops -= 1
        f.jump(top)

    def _holds(self, condition: ir.Value) -> Operand:
        """Whether a condition is true in all active lanes."""
        f = self.f
        return f.op(ops.EQ, f.op(ops.AND, f.mask, self.values.mask(condition)), f.mask)

    def _check(self, op: Op) -> None:
        f, values, (ok, *reported) = self.f, self.values, op.args
        line = values.line(ok)
        fine = f.all(line.holds, line.first) if line else self._holds(ok)
        if self._attempt and self._attempt.can_restart:
            if line and line.holds != TRUE:
                fine = f.either(fine, lambda: TRUE, lambda: f.aside(lambda: self._holds(ok)), True)
            self._attempt.require(fine)
            return
        site = f.op(ops.ADD, f.constant(ir.I64, op.failure.site), 0)  # a value tells no code apart

        def passing() -> Operand:
            before = f.mask
            lanes = f.op(ops.AND, before, f.packed(values.narrowest(ok)))
            with f.when(f.op(ops.NE, lanes, before)):
                f.mask = f.op(ops.XOR, before, lanes)
                report, lane = self.launch.fail(site, len(reported)), f.first_lane(f.mask)
                for place, value in enumerate(reported):
                    f.store(f.word(values.in_lane(value, lane)), f.offset(report, 8 * place))
            return lanes

        f.branch(fine, onwards := f.label(), unusual := f.label(), likely=True)
        f.start(unusual)
        self._flow.keep(f.aside(passing), op.failure.block)
        f.start(onwards)

    def _function(
        self, f: Vectors, unit: ir.Function, uniformity: Uniformity, values: Values
    ) -> None:
        Control(f, unit, uniformity, values, self.launch).run()

    def _access(self, op: Op) -> Access:
        setting = Setting(self._flow.is_divergent, self._loops > 0, self._attempt is not None)
        return Access(self.f, self.values, op, setting)

    def _operation(self, op: Op) -> None:
        f, values, attempt = self.f, self.values, self._attempt
        if attempt:
            attempt.meet(op)
        match op.code:
            case ops.DECLARE:
                self._variables.declare(op.variable)
            case ops.GET:
                values.hold(op, self._variables.get(op.variable))
            case ops.SET | ops.DEFINE:
                self._variables.set(op)
            case ops.LOAD:
                values.hold(op, self._access(op).load())
            case ops.STORE:
                self._access(op).store()
            case ops.ATOMIC:
                tally = self.launch.tallies.of(op)
                if (old := self._access(op).atomic(op in self._used, tally)) is not None:
                    values.hold(op, old)
            case ops.EXIT:
                self._flow.exit(op)
            case ops.CHECK:
                self._check(op)
            case ops.CALL:
                number = self.launch.kernel.functions.index(op.callee)
                emit, uniformity = self._function, self.uniformity
                self._results[op] = functions.call(f, uniformity, values, op, number, emit)
            case ops.RESULT:
                values.hold(op, self._results[op.args[0]][op.number])
            case ops.RETURN:
                f.return_several(list(map(values.vector, op.args)))
            case opcode if opcode in ops.SUBGROUP:
                values.hold(op, subgroups.operation(f, values, op))
            case ops.FENCE:
                f.do("fence seq_cst")
            case ops.PAUSE:
                f.pause(values.in_lane(op.args[0], f.first_lane(f.mask)))
            case ops.BACK_OFF:
                pass  # there are few threads, and a lane mostly loses to another lane
            case ops.BARRIER:
                pass  # the regions before it have run for the whole group
            case opcode if opcode in ops.MATH and self.uniformity.step(op) is None:
                # Even where only an attempt finds it uniform: libm rounds unlike libmvec.
                values.hold(op, f.operation(op, list(map(values.vector, op.args))))
            case _:
                values.compute(op, attempt.presume if attempt else None)
        if op.code.is_pure and not values.line(op):
            if attempt:
                attempt.spend(op)
            if op in self._pinned:
                fake_uses.pin(f, values.vector(op))
