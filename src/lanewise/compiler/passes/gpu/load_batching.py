"""Runs four turns of an innermost loop at a time, with their loads ahead of all the rest.

    for k a b 1                     while k + 3 < b
      j = load p k                    j0 = load p k; ...; j3 = load p (k + 3)
      check (below j n)       ->      if not (below j0 n and ... and below j3 n): break
      x = load q j                    x0 = load q j0; ...; x3 = load q j3
      ...                             ...; k += 4
                                    for k k b 1: the loop as it was

A GPU's thread then waits once for four loads, which no compiler after us may move across a check
or a branch. A batch with a bad index has had no effect yet, and the old loop finds the failure.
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

_TURNS = 4
_LARGEST, _LOADS = 100, 8
"""The most work and the most loads in one turn. More need too many registers."""

_FARTHEST = 2**60
"""With bounds and steps up to this, a few steps more can't overflow."""

_UNMOVABLE = frozenset({ops.CALL, ops.FENCE, ops.PAUSE, *ops.COLLECTIVES})


def batch_loads(kernel: ir.Kernel, is_checked: bool) -> None:
    """Without `is_checked`, an `assert` may be all that keeps the next turn's index in range."""

    fit = (s for s in ir.walk(kernel.body) if isinstance(s, ir.For) and _is_fit(s, is_checked))
    loops = {loop: stages for loop in fit if (stages := _stages(kernel, loop))}
    if not loops:
        return
    survey = IntervalMap(kernel)

    def batch(b: Builder, statement: ir.Statement) -> None:
        if isinstance(statement, ir.For) and statement in loops:
            _batch(b, statement, loops[statement], *survey.operands[statement])
        b.body.append(statement)

    rewrite(kernel.body, batch)


def _is_fit(loop: ir.For, is_checked: bool) -> bool:
    """Whether it is small and plain, and leaves only at its end or by failing."""
    inside = list(ir.walk(loop.bodies[0]))
    body = [op for op in inside if isinstance(op, Op)]
    work = sum(op.code.cost for op in body)
    return (
        work <= _LARGEST
        and not loop.is_cold
        and (loop.indices is None or len(loop.indices[: 2 * _TURNS]) == 2 * _TURNS)
        and not any(isinstance(statement, ir.For | ir.Loop) for statement in inside)
        and not any(
            op.code in _UNMOVABLE or (op.code is ops.CHECK and not is_checked) for op in body
        )
        and all(op.block in inside for op in body if op.code is ops.EXIT)
        and sum(op.code is ops.LOAD for op in body) <= _LOADS
    )


def _stages(kernel: ir.Kernel, loop: ir.For) -> list[list[Op]]:
    """The loads and checks that depend on no earlier turn, with all that they need, in order.

    Each stage but the last ends in a check, which the later ones may rely on.
    """
    body = loop.bodies[0]
    writes = {op.args[0].type for op in ir.operations(body, ops.STORE, ops.ATOMIC)}
    late: set[Value | Statement] = set()
    early: list[Op] = []
    for statement in body:
        if isinstance(statement, Op) and late.isdisjoint(_needs(statement)):
            is_steady = statement.code is ops.LOAD and _is_steady(kernel, statement, writes)
            if statement.code.is_pure or is_steady or statement.code is ops.CHECK:
                early.append(statement)
                continue
        if any(ir.operations([statement], ops.CHECK)):
            break
        late.add(statement)

    needed: set[Value] = set()
    stages: list[list[Op]] = [[]]
    for op in reversed(early):
        if op.code is ops.CHECK:
            stages.insert(0, [])
        if op in needed or not op.code.is_pure:
            needed.update(_needs(op))
            stages[0].insert(0, op)
    return (
        stages if any(op.code is ops.LOAD and op.args[0].type is ir.GLOBAL for op in early) else []
    )


def _needs(op: Op) -> tuple[Value, ...]:
    """A batch never reports a failure, so it has no use for a check's values."""
    return op.args[:1] if op.code is ops.CHECK else op.args


def _is_steady(kernel: ir.Kernel, load: Op, writes: set[ir.Type]) -> bool:
    """Whether nothing in the loop changes what it reads."""
    leaves = load.access.leaves
    is_read_only = bool(leaves) and all(kernel.no_alias.get(leaf) is False for leaf in leaves)
    return load.args[0].type not in writes or is_read_only


def _batch(
    b: Builder,
    loop: ir.For,
    stages: list[list[Op]],
    starts: Interval,
    stops: Interval,
    steps: Interval,
) -> None:
    """Build the loop over batches, and make `loop` start where that ends."""
    start, stop, step = loop.args
    is_up = loop.direction > 0
    ends = (starts[0], stops[1]) if is_up else (starts[1], stops[0])
    if not loop.direction or max(map(abs, (*ends, *steps))) > _FARTHEST:
        return
    moved = {op for stage in stages for op in stage}
    limit = b.sub(b.binary(ops.MAX if is_up else ops.MIN, stop, ends[0]), b.mul(step, _TURNS - 1))
    counter = b.variable(start)
    with b.block() as batches:
        with b.inside([]) as batch:
            first = b.get(counter)
            with b.when(b.le(limit, first) if is_up else b.le(first, limit)):
                b.exit(batches)
            turns: list[dict[Any, Any]] = [
                {loop.index: b.add(first, b.mul(step, turn))} for turn in range(_TURNS)
            ]
            for stage in stages:
                for copies in turns:
                    batch += clone([op for op in stage if op.code is not ops.CHECK], copies)
                if stage and stage[-1].code is ops.CHECK:
                    test = stage[-1].args[0]
                    tests = (copies.get(test, test) for copies in turns)
                    with b.when(b.invert(reduce(b.and_, tests))):
                        b.exit(batches)
            for copies in turns:
                batch += clone([each for each in loop.bodies[0] if each not in moved], copies)
            b.set(counter, b.add(first, b.mul(step, _TURNS)))
        b.body.append(ir.Loop(batch))
    loop.args = b.get(counter), stop, step
    loop.is_cold = True
