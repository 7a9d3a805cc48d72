"""Makes every work-item reach every collective, whatever it has done before.

A work-item that has returned, failed or taken another branch goes on with `active` false. Control
flow around a collective becomes the same for all: it is the *spine*. The rest lies in regions,
which only active work-items enter.

    if i >= n: exit root            region: if active: active = False if i >= n else store s i
    store s i                 ->    barrier
    barrier                         region: if active: load s j
    load s j

A branch on a varying condition runs both sides in turn. A loop that work-items leave one by one
goes on for as long as a vote finds one active.

It runs once for a group's barriers and then, on a GPU, once more for subgroup operations.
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

_IDLE_ROUNDS = 255
"""A loop with uniform bounds votes only once in so many rounds, in case all have failed."""


@dataclass(frozen=True)
class Scope:
    """The work-items that must stay together."""

    collectives: frozenset[Opcode]
    varying: tuple[Opcode, ...]
    """The inputs that differ between them."""
    vote: Callable[[Builder, Variable], Value]
    emit: Callable[[Cutter, Op, bool], Value]
    """Emits a collective on the spine. The flag says whether some may be waiting elsewhere."""

    def step(self, value: Op | ir.Input, steps: list[Step]) -> Step:
        # A load is never uniform here, as a work-item that isn't active must not make it.
        if isinstance(value, Op):
            return 0 if value.code is ops.VOTE else None
        return None if value.code in self.varying else 0


def keep_together(kernel: ir.Kernel, scope: Scope) -> None:
    spine: set[Statement] = set()
    if _find_collectives(kernel.body, scope.collectives, spine):
        spine.add(kernel.root)
        _find_exits(kernel.body, spine)
        Cutter(kernel, scope, spine).run()


def _find_collectives(body: Body, codes: frozenset[Opcode], spine: set[Statement]) -> bool:
    found = False
    for statement in body:
        inside = [_find_collectives(inner, codes, spine) for inner in statement.bodies]
        if any(inside) or (isinstance(statement, Op) and statement.code in codes):
            spine.add(statement)
            found = True
    return found


def _find_exits(body: Body, spine: set[Statement]) -> bool:
    """Add the branches that leave a block of the spine: if uniform, they can do so for all."""
    found = False
    for statement in body:
        if isinstance(statement, Op):
            found |= statement.code is ops.EXIT and statement.block in spine
        elif statement in spine or isinstance(statement, ir.If):
            inside = [_find_exits(inner, spine) for inner in statement.bodies]
            if any(inside):
                spine.add(statement)
                found = True
    return found


class Cutter:
    def __init__(self, kernel: ir.Kernel, scope: Scope, spine: set[Statement]) -> None:
        self.kernel = kernel
        self.scope = scope
        self.spine = spine
        apart = {s for s in ir.walk(kernel.body) if s.bodies and s not in spine}
        self.uniformity = Uniformity(kernel, scope.step, apart, trust_define=False)
        self.builder = Builder([])
        self.regions = Regions(self.builder, kernel.root)
        self.has_waits = any(
            self.parts_ways(s) and any(ir.operations([s], *scope.collectives)) for s in spine
        )
        """Whether some work-items may go past a collective that others reach."""

    def parts_ways(self, statement: Statement) -> bool:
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
        """`waiting` says whether work-items that are idle here may become active again."""
        regions = self.regions
        for statement in body:
            if self.is_uniform(statement):
                regions.hoist(statement)
            elif statement.code is ops.EXIT:
                if statement in self.uniformity.partial:
                    regions.add(statement)
                else:
                    regions.close()
                    self.builder.body.append(statement)
            elif statement not in self.spine:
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
        if not isinstance(statement, Op):
            return False
        if statement.code in (ops.DECLARE, ops.SET, ops.DEFINE):
            return self.uniformity.step(statement.variable) == 0
        computes = statement.code.is_pure or statement.code is ops.GET
        return computes and self.uniformity.step(statement) == 0

    def nested(self, body: Body, waiting: bool) -> Body:
        with self.builder.inside([]) as out:
            self.body(body, waiting)
        return out

    def branch(self, branch: ir.If, waiting: bool) -> None:
        regions, active = self.regions, self.regions.active
        if not self.parts_ways(branch):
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
        # The side with no collective goes first: those who return there never hold the others up.
        swapped = not holds[1]
        if swapped:
            first, second = second, first
        others = regions.flag(FALSE)
        regions.divert(branch.args[0], others, when=swapped)
        self.body(first, waiting=True)
        with regions.for_all() as b:
            done, next_up = b.get(active), b.get(others)
            b.set(active, next_up)
            b.set(others, done)
        self.body(second, waiting=True)
        regions.rejoin(others)

    def block(self, block: ir.Block, waiting: bool) -> None:
        self.regions.close()
        divergent = self.parts_ways(block)
        if divergent:
            self.regions.waiting[block] = self.regions.flag(FALSE)
        block.bodies = (self.nested(block.bodies[0], waiting or divergent),)
        self.builder.body.append(block)
        if divergent:
            self.regions.rejoin(self.regions.waiting[block])

    def loop(self, loop: ir.Loop, waiting: bool) -> None:
        b, active, body = self.builder, self.regions.active, loop.bodies[0]
        self.regions.close()
        exits = ir.operations(body, ops.EXIT)
        returns = any(
            op.block is self.kernel.root and op in self.uniformity.partial for op in exits
        )
        may_idle = self.regions.may_idle or any(ir.operations(body, ops.CHECK))
        with b.block() as over:
            rounds = b.variable(ir.Const(ir.U32, 0))
            with b.inside([]) as out:
                if any(ir.operations(body, ops.VOTE)):
                    pass  # the whole group goes round together, by an earlier run of this pass
                elif waiting or returns:
                    with b.when(b.invert(self.scope.vote(b, active))):
                        b.exit(over)
                elif may_idle and (loop.indices is None or loop.indices[_IDLE_ROUNDS:]):
                    count = b.get(rounds)
                    b.set(rounds, b.add(count, 1))
                    with b.when(b.eq(b.and_(count, _IDLE_ROUNDS), _IDLE_ROUNDS)):  # noqa: SIM117
                        with b.when(b.invert(self.scope.vote(b, active))):
                            b.exit(self.kernel.root)
                self.body(body, waiting)
            b.body.append(ir.Loop(out, loop.indices))
