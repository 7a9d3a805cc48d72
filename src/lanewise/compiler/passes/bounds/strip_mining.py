"""Strip mining: cuts a loop into strips, so that the work between them is out of the hot loop.

    loop                                loop
      i = get v                           end = the lesser of n and (get v) + 1024
      if not (lt i n): done               block strip: loop
      body; set v (add i 1)       ->        i = get v
                                            if not (lt i end): (if lt i n: exit strip); done
                                            body; set v (add i 1)
                                          between two strips

A loop that doesn't count gets a counter, whose test joins its own first one. Each strip but the
last has exactly as many iterations, so work-items that were in step stay so.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

from lanewise.compiler import ir
from lanewise.compiler.ir import Body, Value, ops
from lanewise.compiler.ir.builder import Builder
from lanewise.compiler.passes.analysis.counted_loops import Counting, counting, first_test
from lanewise.compiler.passes.cleanup.cloning import clone

Trips: TypeAlias = Callable[[Builder], Value]
"""Builds, inside a strip, the number of its iterations so far, or up to twice that."""


class Strip(NamedTuple):
    block: ir.Block
    trips: Trips


def strip_mine(loop: ir.Loop, power: int, joins_test: bool = True) -> Strip:
    """Make `loop` one over strips of `2**power` iterations. Its body then ends with the strip.

    Without `joins_test` its own test stays as it is, so all work-items end a strip together.
    """
    b, inner = Builder([]), ir.Loop(loop.bodies[0])
    strip, inner.is_cold = ir.Block([inner]), loop.is_cold
    if joins_test and (counted := counting(loop)):
        trips = _by_own_counter(b, loop, strip, counted, power)
    else:
        test = first_test(loop) if joins_test else None
        trips = _by_new_counter(b, inner.bodies[0], test, strip, power)
    loop.bodies, loop.indices = ([*b.body, strip],), None
    return Strip(strip, trips)


def _by_own_counter(
    b: Builder, loop: ir.Loop, strip: ir.Block, counted: Counting, power: int
) -> Trips:
    test, path, counter, bound, step, is_up = counted
    body, type, unsigned = loop.bodies[0], counter.type, ir.NUMBERS["u", counter.type.bits]

    def is_before(b: Builder, value: Value, end: Value) -> Value:
        return b.lt(value, end) if is_up else b.lt(end, value)

    def distance(b: Builder, to: Value) -> Value:
        return b.cast(b.sub(to, first) if is_up else b.sub(first, to), unsigned)

    def trips(b: Builder) -> Value:
        log = b.sub(unsigned.bits - 1, b.unary(ops.LEADING_ZEROS, stride))
        return b.shr(distance(b, counter), log)

    first, stop, step = (_recomputed(b, body, value) for value in (counter, bound, step))
    step = b.cast(b.cast(step, ir.NUMBERS["u" if is_up else "i", step.type.bits]), type)
    stride = b.cast(step if is_up else b.unary(ops.NEG, step), unsigned)
    if isinstance(stride, ir.Const) and stride.value << power <= type.bounds[1]:
        span, nearer = stride.value << power, ops.MIN if is_up else ops.MAX
        span, limit = span if is_up else -span, type.bounds[is_up]
        end = b.binary(nearer, b.add(b.binary(nearer, first, limit - span), span), stop)
    else:
        # In unsigned numbers, and with the shift on this side, nothing overflows.
        is_long = b.le(stride, b.shr(b.sub(distance(b, stop), 1), power))
        is_long = b.and_(is_before(b, first, stop), is_long)
        end = b.select(is_long, b.add(first, b.shl(step, power)), stop)

    head, old, new = Builder([]), bound, end
    for op in reversed(path):
        old, new = op, head.op(op.code, op.type, *[new if arg is old else arg for arg in op.args])
    leaving = Builder([])
    is_over = is_before(leaving, counter, stop)
    if any(op.code in (ops.AND, ops.OR) for op in path):  # the test may fail for another reason
        is_over = leaving.and_(is_over, leaving.eq(counter, end))
    with leaving.when(is_over):
        leaving.exit(strip)
    _change(body, test, head, new, leaving)
    return trips


def _by_new_counter(
    b: Builder, body: Body, test: ir.If | None, strip: ir.Block, power: int
) -> Trips:
    counter, head, leaving = b.variable(ir.Const(ir.I32, 1 << power)), Builder([]), Builder([])
    body.insert(0, left := ir.Op(ops.GET, ir.I32, (), counter))
    with leaving.when(is_over := head.eq(left, 0)):
        leaving.exit(strip)
    if not test:
        body[1:1] = head.body + leaving.body
    elif test.bodies[0]:
        _change(body, test, head, head.or_(test.args[0], is_over), leaving)
    else:
        _change(body, test, head, head.and_(test.args[0], head.invert(is_over)), leaving)
    with b.inside(body):
        b.set(counter, b.sub(left, 1))
    return lambda b: b.sub(1 << power, left)


def _change(body: Body, test: ir.If, head: Builder, condition: Value, leaving: Builder) -> None:
    """Give a loop's test a new condition, and more to do first on its way out."""
    at = body.index(test)
    body[at:at], test.args = head.body, (condition,)
    (test.bodies[0] or test.bodies[1])[:0] = leaving.body


def _recomputed(b: Builder, body: Body, value: Value) -> Value:
    """Compute ahead of `body` what it would compute first."""
    needed: set[ir.Node] = {value}
    for statement in reversed(body):
        if statement in needed:
            needed.update(statement.args)
    copies: dict[Any, Any] = {}
    b.body += clone([statement for statement in body if statement in needed], copies)
    copy: Value = copies.get(value, value)
    return copy
