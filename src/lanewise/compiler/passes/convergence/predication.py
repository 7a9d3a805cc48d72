"""Predication around convergent operations, so that every work-item reaches every collective.

A work-item that has returned, failed or taken another branch goes on with `active` false. Control
flow that contains a collective becomes *convergent*: all work-items run it alike. The rest of the
code lies in regions, which only active work-items enter.

    if c: exit root                 region: if active: (active = False if c else store s i)
    store s i                 ->    barrier
    barrier                         region: if active: load s j
    load s j

A divergent branch is linearised: both sides run, one after the other. A divergent loop goes on for
as long as a vote finds a work-item active.

The pass runs once for a group's barriers and then, on a GPU, once more for subgroup operations.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from lanewise.compiler import ir
from lanewise.compiler.ir import Body, Op, Statement, Value, Variable, ops
from lanewise.compiler.ir.builder import FALSE, Builder
from lanewise.compiler.ir.ops import Opcode
from lanewise.compiler.passes.analysis.uniformity import Step, Uniformity
from lanewise.compiler.passes.convergence.regions import Regions

_VOTE_PERIOD = 255
"""A loop with uniform bounds votes only once in so many iterations, in case all have failed."""


@dataclass(frozen=True)
class ExecutionScope:
    """The work-items that must reach a collective together: a group or a subgroup."""

    collectives: frozenset[Opcode]
    varying: tuple[Opcode, ...]
    """The inputs that differ between them."""
    vote: Callable[[Builder, Variable], Value]
    emit: Callable[[Predicator, Op, bool], Value]
    """Emits a collective. The bool says whether some work-items may be waiting elsewhere."""

    def step(self, value: Op | ir.Input, steps: list[Step]) -> Step:
        # A load is never uniform here, as a work-item that isn't active must not make it.
        if isinstance(value, Op):
            is_own_vote = value.code is ops.SUBGROUP_VOTE and value.code in self.collectives
            return 0 if value.code is ops.VOTE or is_own_vote else None
        return None if value.code in self.varying else 0


def predicate(kernel: ir.Kernel, scope: ExecutionScope) -> None:
    convergent: set[Statement] = set()
    if _find_collectives(kernel.body, scope.collectives, convergent):
        convergent.add(kernel.root)
        _find_exits(kernel.body, convergent)
        Predicator(kernel, scope, convergent).run()


def _find_collectives(body: Body, codes: frozenset[Opcode], convergent: set[Statement]) -> bool:
    found = False
    for statement in body:
        inside = [_find_collectives(inner, codes, convergent) for inner in statement.bodies]
        if any(inside) or statement.code in codes:
            convergent.add(statement)
            found = True
    return found


def _find_exits(body: Body, convergent: set[Statement]) -> bool:
    """Add the branches that leave a convergent block: if uniform, they can do so for all."""
    found = False
    for statement in body:
        if isinstance(statement, Op):
            found |= statement.code is ops.EXIT and statement.block in convergent
        elif statement in convergent or isinstance(statement, ir.If):
            inside = [_find_exits(inner, convergent) for inner in statement.bodies]
            if any(inside):
                convergent.add(statement)
                found = True
    return found


class Predicator:
    def __init__(
        self, kernel: ir.Kernel, scope: ExecutionScope, convergent: set[Statement]
    ) -> None:
        self.kernel = kernel
        self.scope = scope
        self.convergent = convergent
        opaque = {s for s in ir.walk(kernel.body) if s.bodies and s not in convergent}
        self.uniformity = Uniformity(kernel, scope.step, opaque, trust_define=False)
        self.builder = Builder([])
        self.regions = Regions(self.builder, kernel.root)
        self.may_skip_collectives = any(
            self.diverges(s) and any(ir.operations([s], *scope.collectives)) for s in convergent
        )
        """Whether some work-items may go past a collective that others reach."""

    def diverges(self, statement: Statement) -> bool:
        if isinstance(statement, ir.If):
            return self.uniformity.step(statement.args[0]) != 0
        return statement in self.uniformity.divergent and statement is not self.kernel.root

    def run(self) -> None:
        for op in ir.operations(self.kernel.body, ops.SET):
            if op not in self.uniformity.partial:
                op.code = ops.DEFINE
        self.body(self.kernel.body, waiting=False)
        self.kernel.body[:] = self.builder.body

    def body(self, body: Body, waiting: bool) -> None:
        """`waiting` says whether work-items that are inactive here may become active again."""
        regions = self.regions
        for statement in body:
            is_poll = statement.code is ops.RETURN_IF_CANCELLED
            if self.is_uniform(statement) or (is_poll and not regions.is_open):
                regions.hoist(statement)
            elif statement.code is ops.EXIT:
                if statement in self.uniformity.partial:
                    regions.add(statement)
                else:
                    regions.close()
                    self.builder.body.append(statement)
            elif statement not in self.convergent:
                regions.add(statement)
            elif isinstance(statement, Op):
                regions.rename(statement, self.scope.emit(self, statement, waiting))
            elif isinstance(statement, ir.If):
                self.branch(statement, waiting)
            elif isinstance(statement, ir.Block):
                self.block(statement, waiting)
            else:
                assert isinstance(statement, ir.Loop)
                self.loop(statement, waiting)
        regions.close()

    def is_uniform(self, statement: Statement) -> bool:
        if statement.code.effect is ops.ASSIGNS:
            return self.uniformity.step(statement.variable) == 0
        computes = statement.code.is_pure or statement.code is ops.GET
        return computes and isinstance(statement, Op) and self.uniformity.step(statement) == 0

    def nested(self, body: Body, waiting: bool) -> Body:
        with self.builder.inside([]) as out:
            self.body(body, waiting)
        return out

    def branch(self, branch: ir.If, waiting: bool) -> None:
        regions, active = self.regions, self.regions.active
        if not self.diverges(branch):
            regions.close()
            (condition,) = regions.operands(branch)
            then, otherwise = (self.nested(body, waiting) for body in branch.bodies)
            self.builder.body.append(ir.If(condition, then, otherwise))
            return
        first, second = branch.bodies
        holds = [any(ir.operations(body, *self.scope.collectives)) for body in branch.bodies]
        if not any(holds):
            regions.add(branch)
            return
        # The side with no collective goes first: those that return there never hold the others up.
        swapped = not holds[1]
        if swapped:
            first, second = second, first
        others = regions.new_mask(FALSE)
        regions.deactivate(branch.args[0], others, when=swapped)
        self.body(first, waiting=True)
        with regions.unpredicated() as b:
            done, next_up = b.get(active), b.get(others)
            b.set(active, next_up)
            b.set(others, done)
        self.body(second, waiting=True)
        regions.reconverge(others)

    def block(self, block: ir.Block, waiting: bool) -> None:
        self.regions.close()
        divergent = self.diverges(block)
        if divergent:
            self.regions.waiting[block] = self.regions.new_mask(FALSE)
        block.bodies = (self.nested(block.bodies[0], waiting or divergent),)
        self.builder.body.append(block)
        if divergent:
            self.regions.reconverge(self.regions.waiting[block])

    def exit_if_all_inactive(self, block: ir.Block) -> None:
        b = self.builder
        with b.when(b.invert(self.scope.vote(b, self.regions.active))):
            b.exit(block)

    def loop(self, loop: ir.Loop, waiting: bool) -> None:
        b, body = self.builder, loop.bodies[0]
        self.regions.close()
        exits = self.uniformity.partial.intersection(ir.operations(body, ops.EXIT))
        returns = any(op.block is self.kernel.root for op in exits)
        checks = ir.operations(body, ops.CHECK)
        may_be_inactive = self.regions.may_be_inactive or not all(map(ir.is_stop, checks))
        with b.block() as over:
            iterations = b.variable(ir.Const(ir.U32, 0))
            with b.inside([]) as out:
                if any(ir.operations(body, ops.VOTE)):
                    pass  # the whole group iterates together, by an earlier run of this pass
                elif waiting or returns:
                    self.exit_if_all_inactive(over)
                elif may_be_inactive and (loop.indices is None or loop.indices[_VOTE_PERIOD:]):
                    count = b.get(iterations)
                    b.set(iterations, b.add(count, 1))
                    with b.when(b.eq(b.and_(count, _VOTE_PERIOD), _VOTE_PERIOD)):
                        self.exit_if_all_inactive(self.kernel.root)
                self.body(body, waiting)
            b.body.append(ir.Loop(out, loop.indices))
