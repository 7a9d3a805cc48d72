"""Emits the IR's statements for one vector of work-items."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import Protocol

from lanewise._contract import CANCEL_HOST
from lanewise.compiler import ir
from lanewise.compiler.ir import Body, Op, ops
from lanewise.compiler.passes.analysis.uniformity import Step, Uniformity
from lanewise.compiler.targets.cpu.control.fast_path import FastPath
from lanewise.compiler.targets.cpu.control.masking import Masking
from lanewise.compiler.targets.cpu.lanes import fake_uses, subgroups
from lanewise.compiler.targets.cpu.lanes.affine import Affine, step_of
from lanewise.compiler.targets.cpu.lanes.values import Values
from lanewise.compiler.targets.cpu.lanes.variables import VariableSlots
from lanewise.compiler.targets.cpu.lanes.vectors import VectorWriter
from lanewise.compiler.targets.cpu.memory.accesses import VectorAccess
from lanewise.compiler.targets.cpu.memory.privatised_atomics import PrivatisedAtomics
from lanewise.compiler.targets.emitters.writer import TRUE, Operand

_UNROLLED = 400
"""The most statements that the fast path unrolls a loop to."""


class Launch(Protocol):
    """What the statements need from the entry function."""

    kernel: ir.Kernel
    privatised: PrivatisedAtomics

    def fail(self, site: Operand, count: int) -> Operand:
        """Record that the active lanes failed. Gives the address for the first's `count` values."""


@dataclass(eq=False)
class StatementEmitter:
    """Emits a helper's body. `RegionEmitter` adds what a kernel's body needs."""

    f: VectorWriter
    root: ir.Block
    uniformity: Uniformity
    values: Values
    launch: Launch

    def __post_init__(self) -> None:
        statements = list(ir.walk(self.root.bodies[0]))
        self.masking = Masking(self.f, self.uniformity, self.values, self.body)
        self.variables = VariableSlots(self.f, self.uniformity, self.values)
        self._used = {arg for statement in statements for arg in statement.args}
        self._fake_uses = fake_uses.needed(statements)
        self._results: dict[ir.Value, list[Operand]] = {}
        self.loop_depth = 0
        self.fast_path: FastPath | None = None
        self.on_cancel = ""
        """The label to which a poll jumps, if there is one. The function must return from there."""
        self._cancel_word: Operand | None = None

    def run(self) -> None:
        self.masking.run(self.root)

    def body(self, body: Body) -> None:
        for statement in body:
            self.statement(statement)

    def statement(self, statement: ir.Statement) -> None:
        if isinstance(statement, Op):
            self.operation(statement)
        elif isinstance(statement, ir.If):
            self.masking.branch(statement)
        elif isinstance(statement, ir.Block):
            self.masking.block(statement)
        else:
            assert isinstance(statement, ir.Loop)
            self._loop(statement)

    def _loop(self, loop: ir.Loop) -> None:
        """Each unrolled copy keeps its exit test, so any count is correct. LLVM folds the tests."""
        f, copies = self.f, 1
        if self.fast_path:
            self.fast_path.before_loop(loop)
            inside = list(ir.walk(loop.bodies[0]))
            is_short = loop.indices and not loop.indices[_UNROLLED // len(inside) :]
            if is_short and not any(isinstance(s, ir.Loop) for s in inside):
                copies = len(loop.indices or ()) + 1
        f.start(top := f.label())
        self.loop_depth += 1
        for _ in range(copies):
            self.body(loop.bodies[0])
        self.loop_depth -= 1
        f.jump(top)

    def all_true(self, condition: ir.Value) -> Operand:
        """Whether a condition is true in all active lanes."""
        f = self.f
        return f.op(ops.EQ, f.op(ops.AND, f.mask, self.values.mask(condition)), f.mask)

    def _check(self, op: Op) -> None:
        f, values, (ok, *reported) = self.f, self.values, op.args
        affine = values.affine(ok)
        passed = f.all(affine.valid, affine.base) if affine else self.all_true(ok)
        if self.fast_path and self.fast_path.can_restart:
            if affine and affine.valid != TRUE:
                by_lanes = partial(f.outline, lambda: self.all_true(ok))
                passed = f.if_else(passed, lambda: TRUE, by_lanes, likely=True)
            self.fast_path.require(passed)
            return
        # As a run-time value, the site doesn't stop the outlined functions from merging.
        site = f.op(ops.ADD, f.constant(ir.I64, op.failure.site), 0)

        def passing() -> Operand:
            before = f.mask
            lanes = f.op(ops.AND, before, f.to_mask(values.scalar_or_vector(ok)))
            with f.if_then(f.op(ops.NE, lanes, before)):
                f.mask = f.op(ops.XOR, before, lanes)
                report, lane = self.launch.fail(site, len(reported)), f.first_lane(f.mask)
                for k, value in enumerate(reported):
                    f.store(f.to_word(values.in_lane(value, lane)), f.offset(report, 8 * k))
            return lanes

        f.branch(passed, onwards := f.label(), failed := f.label(), likely=True)
        f.start(failed)
        self.masking.keep(f.outline(passing), op.failure.block)
        f.start(onwards)

    def _call(self, op: Op) -> list[Operand]:
        """Call a helper, specialised for which of its arguments are uniform or consecutive."""
        f, values = self.f, self.values
        steps = [step if step in (0, 1) else None for step in map(self.uniformity.step, op.args)]
        given = [
            values.vector(arg) if step is None else values.base(arg)
            for arg, step in zip(op.args, steps, strict=True)
        ]
        results = [f.module.operand(type, "", f.lanes) for type in op.callee.results]
        number = self.launch.kernel.functions.index(op.callee)
        name = f"helper.{number}.{''.join('v' if step is None else str(step) for step in steps)}"
        if name not in f.module.items:
            with f.function(name, f.module.struct_type(results), [*given, f.mask]) as (g, own):
                g.mask = own[-1]
                self._helper(g, op.callee, own, steps)
        return f.call_struct(name, results, *given, f.mask)

    def _helper(
        self, g: VectorWriter, callee: ir.Function, arguments: list[Operand], steps: list[Step]
    ) -> None:
        def step(value: Op | ir.Input, operands: list[Step]) -> Step:
            return steps[value.number] if isinstance(value, ir.Input) else step_of(value, operands)

        def argument(value: ir.Input) -> tuple[Affine | None, Operand | None]:
            operand, step = arguments[value.number], steps[value.number]
            return (None, operand) if step is None else (Affine(operand, step), None)

        uniformity, values = Uniformity(callee, step), Values(g, argument)
        emitter = StatementEmitter(g, callee.root, uniformity, values, self.launch)
        emitter.run()
        if emitter.on_cancel:
            g.start(emitter.on_cancel)
            g.return_struct([g.module.operand(type, "undef", g.lanes) for type in callee.results])

    def _return_if_cancelled(self, words: Operand, number: Operand) -> None:
        f = self.f
        if not self._cancel_word:
            with f.in_prologue():  # the host's own copy is never behind
                self._cancel_word = f.load(ir.GLOBAL, f.offset(words, 8 * CANCEL_HOST))
            self.on_cancel = f.label()
        # LLVM folds a volatile load into the comparison, but not an atomic one.
        up_to = f.emit(ir.I64, 0, f"load volatile i64, {self._cancel_word}, align 8")
        f.jump_unless(f.op(ops.LT, up_to, number), self.on_cancel, likely=True)

    def _access(self, op: Op) -> VectorAccess:
        where = self.masking.is_divergent, self.loop_depth > 0, self.fast_path is not None
        return VectorAccess(self.f, self.values, op, *where)

    def operation(self, op: Op) -> None:
        f, values, fast_path = self.f, self.values, self.fast_path
        if fast_path:
            fast_path.before_operation(op)
        match op.code:
            case ops.DECLARE:
                self.variables.declare(op.variable)
            case ops.GET:
                values.define(op, self.variables.get(op.variable))
            case ops.SET | ops.DEFINE:
                self.variables.set(op)
            case ops.LOAD:
                values.define(op, self._access(op).load())
            case ops.STORE:
                self._access(op).store()
            case ops.ATOMIC:
                accumulators = self.launch.privatised.by_op.get(op)
                if (old := self._access(op).atomic(op in self._used, accumulators)) is not None:
                    values.define(op, old)
            case ops.EXIT:
                self.masking.exit(op)
            case ops.CHECK:
                self._check(op)
            case ops.CALL:
                self._results[op] = self._call(op)
            case ops.RESULT:
                values.define(op, self._results[op.args[0]][op.number])
            case ops.RETURN:
                f.return_struct(list(map(values.vector, op.args)))
            case opcode if opcode in ops.SUBGROUP:
                values.define(op, subgroups.operation(f, values, op))
            case ops.RETURN_IF_CANCELLED:
                self._return_if_cancelled(*map(values.base, op.args))
            case ops.FENCE:
                f.append("fence seq_cst")
            case ops.PAUSE:
                f.pause(values.in_lane(op.args[0], f.first_lane(f.mask)))
            case ops.BACK_OFF:
                pass  # threads are few, and a lane mostly loses to another lane
            case ops.BARRIER:
                pass  # the previous region has run for the whole group
            case opcode if opcode in ops.MATH and self.uniformity.step(op) is None:
                # Even if the fast path finds it uniform, as libm and libmvec round differently.
                values.define(op, f.operation(op, list(map(values.vector, op.args))))
            case _:
                values.compute(op, fast_path.assume if fast_path else None)
        if op.code.is_pure and not values.affine(op):
            if fast_path:
                fast_path.add_cost(op)
            if op in self._fake_uses:
                fake_uses.emit(f, values.vector(op))
