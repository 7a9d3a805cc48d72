"""Makes the CPU's kernel leave its chunk soon after its launch is cancelled.

    loop                            loop
      ...                     ->      loop, for a strip of its iterations: ...
                                      return_if_cancelled

A poll is a load from the cache and a branch, so an outer loop has one in each iteration. The whole
group ends with the chunk, so nothing waits at a barrier, and the queue marks the launch.
"""

from __future__ import annotations

from lanewise.compiler import ir
from lanewise.compiler.code import Parameter, Source
from lanewise.compiler.ir import Op, Statement, ops
from lanewise.compiler.ir.builder import Builder, rewrite
from lanewise.compiler.passes.analysis.costs import Costs
from lanewise.compiler.passes.analysis.counted_loops import counting
from lanewise.compiler.passes.analysis.uniformity import LAUNCH_INPUTS, Step, Uniformity
from lanewise.compiler.passes.bounds.strip_mining import strip_mine

_HEAVY = 512
"""The queue tests between chunks, which is often enough for work-items that cost less."""


def make_stoppable(kernel: ir.Kernel) -> None:
    if kernel.is_critical:
        return
    costs = Costs(kernel)
    for function in kernel.functions:
        if function in costs.long:
            _insert_polls(function, costs, function.argument(ir.GLOBAL), function.argument(ir.I64))
    if costs.has_polls or costs.kernel > _HEAVY:
        cancel = ir.Input(ops.PARAMETER, ir.GLOBAL, Parameter(Source.CANCEL))
        number = ir.Input(ops.PARAMETER, ir.I64, Parameter(Source.NUMBER))
        _insert_polls(kernel, costs, cancel, number)


def _insert_polls(unit: ir.Kernel, costs: Costs, *words: ir.Value) -> None:
    uniform = _uniformly_counted(unit, costs)

    def poll() -> Op:
        return Op(ops.RETURN_IF_CANCELLED, ir.VOID, words)

    def rule(b: Builder, statement: Statement) -> None:
        b.body.append(poll() if statement.code is ops.SAFEPOINT else statement)
        if isinstance(statement, ir.Loop) and statement in costs.long:
            if any(ir.operations([statement], ops.BARRIER)):
                statement.bodies[0].insert(0, poll())  # where it is in no work-item loop
                return
            if statement not in costs.outer:
                strip_mine(statement, costs.strip_power(statement), statement in uniform)
            statement.bodies[0].append(poll())
        elif statement.code is ops.CALL and statement.callee in costs.long:
            statement.args += words
            b.body.append(poll())  # the results are garbage if the callee returned early

    rewrite(unit.body, rule)
    if isinstance(unit, ir.Function) or costs.kernel > _HEAVY:
        unit.body.insert(0, poll())


def _uniformly_counted(unit: ir.Kernel, costs: Costs) -> set[ir.Loop]:
    """The long loops whose first test is of a counter, and the same in all lanes."""

    def step(value: Op | ir.Input, steps: list[Step]) -> Step:
        return 0 if value.code in (*LAUNCH_INPUTS, ops.GROUP_ID) else None

    loops = [s for s in ir.walk(unit.body) if isinstance(s, ir.Loop) and s in costs.long]
    tests = {loop: found.test for loop in loops if (found := counting(loop))}
    if not tests:
        return set()
    uniformity = Uniformity(unit, step)
    return {loop for loop in tests if uniformity.step(*tests[loop].args) == 0}
