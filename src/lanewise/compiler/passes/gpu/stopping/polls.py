"""Puts polls in long loops and functions, about one for each `BUDGET` that a work-item spends.

An innermost loop is strip-mined, and polls between its strips. An outer loop or a function pays its
cost out of the work-item's fuel each time, and polls when that has run out.
"""

from __future__ import annotations

from lanewise.compiler import ir
from lanewise.compiler.ir import Body, Op, Statement, ops
from lanewise.compiler.ir.builder import Builder, rewrite
from lanewise.compiler.passes.analysis.costs import Costs
from lanewise.compiler.passes.analysis.counted_loops import counting
from lanewise.compiler.passes.bounds.strip_mining import Strip, strip_mine
from lanewise.compiler.passes.gpu.stopping.builder import StopBuilder


def insert_polls(b: StopBuilder, costs: Costs) -> None:
    unit = b.unit
    _body(b, costs, unit.body, is_repeated=isinstance(unit, ir.Function))
    if isinstance(unit, ir.Function):
        _function(b, unit, costs.long[unit])


def _function(b: StopBuilder, function: ir.Function, cost: int) -> None:
    body = function.body
    returned = body.pop().args if body[-1].code is ops.RETURN else ()  # or it never returns
    with b.inside(b.prologue):
        results = [b.variable(ir.Const(type, 0)) for type in function.results[:-2]]
    with b.inside(b.work.bodies[0]):
        b.pay(cost)
        b.body += body
        for variable, value in zip(results, returned, strict=False):
            b.set(variable, value)
    with b.inside([b.work]) as whole:
        b.effect(ops.RETURN, *map(b.get, (*results, b.fuel, b.stopped)))
    function.body[:] = b.prologue + whole


def _body(b: StopBuilder, costs: Costs, body: Body, is_repeated: bool) -> None:
    with b.inside([]) as out:
        for statement in body:
            for inner in statement.bodies:
                _body(b, costs, inner, is_repeated or isinstance(statement, ir.Loop))
            if statement.code is ops.SAFEPOINT:
                b.stop_if(b.op(ops.ASK_HOST, ir.BOOL, *b.words))
            elif statement.code is ops.CALL and statement.callee in costs.long:
                _call(b, statement)
            else:
                if isinstance(statement, ir.Loop) and statement in costs.long:
                    _loop(b, costs, statement, is_repeated)
                out.append(statement)
    body[:] = out


def _call(b: StopBuilder, call: Statement) -> None:
    assert isinstance(call, Op)
    call.args = *call.args, *b.words, b.get(b.fuel)
    b.body.append(call)
    *_, (fuel, _), (stopped, _) = enumerate(call.callee.results)
    b.stop_if(b.op(ops.RESULT, ir.BOOL, call, attr=stopped))
    b.set(b.fuel, b.op(ops.RESULT, ir.I32, call, attr=fuel))


def _loop(b: StopBuilder, costs: Costs, loop: ir.Loop, is_repeated: bool) -> None:
    cost = costs.long[loop]
    if loop in costs.outer:
        with b.inside(loop.bodies[0]):
            b.pay(cost)
        return
    collectives = {op.code for op in ir.operations([loop], *ops.COLLECTIVES)}
    restated = _restate_sign(loop)
    strip = strip_mine(loop, costs.strip_power(loop))
    loop.bodies[0][:0] = restated
    if is_repeated:
        _charge_at_exits(b, strip, cost)
    with b.inside(loop.bodies[0]):
        if collectives:
            b.stop_together_if(b.refuel_and_poll(), ops.BARRIER in collectives)
        else:
            b.stop_if(b.refuel_and_poll())


def _restate_sign(loop: ir.Loop) -> Body:
    """Clear the sign bit of a counter that never has it, for the start of each strip.

    LLVM strength-reduces the loop's addresses only if it sees that the counter isn't negative.
    """
    b, counted = Builder([]), loop.is_non_negative and counting(loop)
    if counted and counted.counter.code is ops.GET:
        variable = counted.counter.variable
        b.set(variable, b.and_(b.get(variable), variable.type.bounds[1]))
    return b.body


def _charge_at_exits(b: StopBuilder, strip: Strip, cost: int) -> None:
    """Pay for the last strip, so that many short runs of the loop add up to a poll."""
    own = {b.unit.root, *ir.walk([strip.block])}

    def rule(here: Builder, statement: Statement) -> None:
        if statement.code is ops.EXIT and statement.block not in own:
            with b.inside(here.body):
                b.charge(cost, strip.trips(b))
        here.body.append(statement)

    rewrite(strip.block.bodies[0], rule)
