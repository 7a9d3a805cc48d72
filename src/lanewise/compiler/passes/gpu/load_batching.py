"""Runtime unrolling of an innermost loop by four, with the loads hoisted ahead of all the rest.

    for k a b 1                     loop, while k + 3 < b
      j = load p k                    j0 = load p k; ...; j3 = load p (k + 3)
      check (below j n)       ->      if not (below j0 n and ... and below j3 n): exit
      x = load q j                    x0 = load q j0; ...; x3 = load q j3
      ...                             ...; k += 4
                                    for k k b 1: the original body, as the remainder loop

A GPU's thread then waits once for four loads, which no later compiler may move across a check or a
branch. A batch with a bad index has had no effect yet, and the remainder loop reports the failure.
"""

from __future__ import annotations

from functools import reduce
from typing import Any

from lanewise.compiler import ir
from lanewise.compiler.ir import Op, Statement, Value, ops
from lanewise.compiler.ir.builder import Builder, rewrite
from lanewise.compiler.passes.analysis.interval_map import IntervalMap
from lanewise.compiler.passes.analysis.intervals import Interval
from lanewise.compiler.passes.cleanup.cloning import clone

_FACTOR = 4
_LARGEST, _LOADS = 100, 8
"""The most work and the most loads in one iteration. More need too many registers."""

_FARTHEST = 2**60
"""With bounds and steps up to this, a few steps more can't overflow."""

_UNMOVABLE = frozenset({ops.CALL, ops.FENCE, ops.PAUSE, *ops.COLLECTIVES})


def batch_loads(kernel: ir.Kernel, is_checked: bool) -> None:
    """Without `is_checked`, only an `assert` may keep the next iteration's index in range."""
    counted = (s for s in ir.walk(kernel.body) if isinstance(s, ir.For))
    candidates = (loop for loop in counted if _is_candidate(loop, is_checked))
    loops = {loop: phases for loop in candidates if (phases := _phases(kernel, loop))}
    if not loops:
        return
    ranges = IntervalMap(kernel)

    def batch(b: Builder, statement: ir.Statement) -> None:
        if isinstance(statement, ir.For) and statement in loops:
            _batch(b, statement, loops[statement], ranges.operands[statement])
        b.body.append(statement)

    rewrite(kernel.body, batch)


def _is_candidate(loop: ir.For, is_checked: bool) -> bool:
    """Whether the loop is small and simple, with no early exit but its checks."""
    inside = list(ir.walk(loop.bodies[0]))
    body = [op for op in inside if isinstance(op, Op)]
    work = sum(op.code.cost for op in body)
    return (
        work <= _LARGEST
        and not loop.is_cold
        and (loop.indices is None or len(loop.indices[: 2 * _FACTOR]) == 2 * _FACTOR)
        and not any(isinstance(statement, ir.For | ir.Loop) for statement in inside)
        and not any(op.code in _UNMOVABLE for op in body)
        and (is_checked or not any(op.code is ops.CHECK for op in body))
        and all(op.block in inside for op in body if op.code is ops.EXIT)
        and sum(op.code is ops.LOAD for op in body) <= _LOADS
    )


def _phases(kernel: ir.Kernel, loop: ir.For) -> list[list[Op]]:
    """The loads and checks that depend on no earlier iteration, with all that they need, in order.

    Each phase but the last ends in a check, which the later ones may rely on.
    """
    body = loop.bodies[0]
    writes = {op.args[0].type for op in ir.operations(body, ops.STORE, ops.ATOMIC)}
    staying: set[Value | Statement] = set()
    hoisted: list[Op] = []
    for statement in body:
        if isinstance(statement, Op) and staying.isdisjoint(_needs(statement)):
            code = statement.code
            if code.is_pure or code is ops.CHECK or _is_unclobbered_load(kernel, statement, writes):
                hoisted.append(statement)
                continue
        if any(ir.operations([statement], ops.CHECK)):
            break
        staying.add(statement)

    needed: set[Value] = set()
    phases: list[list[Op]] = [[]]
    for op in reversed(hoisted):
        if op.code is ops.CHECK:
            phases.insert(0, [])
        if op in needed or not op.code.is_pure:
            needed.update(_needs(op))
            phases[0].insert(0, op)
    has_loads = any(op.code is ops.LOAD and op.args[0].type is ir.GLOBAL for op in hoisted)
    return phases if has_loads else []


def _needs(op: Op) -> tuple[Value, ...]:
    """A batch never reports a failure, so it has no use for a check's values."""
    return op.args[:1] if op.code is ops.CHECK else op.args


def _is_unclobbered_load(kernel: ir.Kernel, load: Op, writes: set[ir.Type]) -> bool:
    """Whether it is a load that no write in the loop may alias."""
    if load.code is not ops.LOAD:
        return False
    leaves = load.access.leaves
    is_read_only = bool(leaves) and all(kernel.no_alias.get(leaf) is False for leaf in leaves)
    return load.args[0].type not in writes or is_read_only


def _batch(b: Builder, loop: ir.For, phases: list[list[Op]], bounds: list[Interval]) -> None:
    """Build the loop over batches, and make `loop` start where that ends."""
    (start, stop, step), (starts, stops, steps) = loop.args, bounds
    is_up = loop.direction > 0
    ends = (starts[0], stops[1]) if is_up else (starts[1], stops[0])
    if not loop.direction or max(map(abs, (*ends, *steps))) > _FARTHEST:
        return
    moved = {op for phase in phases for op in phase}
    limit = b.sub(b.binary(ops.MAX if is_up else ops.MIN, stop, ends[0]), b.mul(step, _FACTOR - 1))
    counter = b.variable(start)
    with b.block() as batches, b.looping() as batched:
        batched.direction, batched.is_critical = loop.direction, loop.is_critical
        batched.is_non_negative = loop.is_non_negative
        batched.most_trips = loop.most_trips and loop.most_trips // _FACTOR
        first = b.get(counter)
        with b.when(b.le(limit, first) if is_up else b.le(first, limit)):
            b.exit(batches)
        indices = [b.add(first, b.mul(step, k)) for k in range(_FACTOR)]
        iterations: list[dict[Any, Any]] = [{loop.index: index} for index in indices]
        for phase in phases:
            for copies in iterations:
                b.body += clone([op for op in phase if op.code is not ops.CHECK], copies)
            if phase and phase[-1].code is ops.CHECK:
                test = phase[-1].args[0]
                tests = (copies.get(test, test) for copies in iterations)
                with b.when(b.invert(reduce(b.and_, tests))):
                    b.exit(batches)
        for copies in iterations:
            b.body += clone([each for each in loop.bodies[0] if each not in moved], copies)
        b.set(counter, b.add(first, b.mul(step, _FACTOR)))
    loop.args = b.get(counter), stop, step
    loop.is_cold, loop.most_left = True, _FACTOR
