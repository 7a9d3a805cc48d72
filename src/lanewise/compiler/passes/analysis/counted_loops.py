"""Recognises the lowered loops that count towards a bound: `for` loops, and some `while` loops."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from lanewise.compiler import ir
from lanewise.compiler.ir import Const, Op, Value, ops
from lanewise.compiler.ir.folding import constant

_COUNTERS = ir.I32, ir.U32, ir.I64, ir.U64


class Counting(NamedTuple):
    """A loop whose first branch leaves it unless `counter` is before `bound`.

    Each iteration adds `step` to the counter, which doesn't wrap around. The bound and the step are
    the same in all iterations, though the loop may compute them.
    """

    test: ir.If
    path: tuple[Value, ...]
    """The operations from the branch's condition down to the comparison."""
    counter: Value
    bound: Value
    step: Value
    is_up: bool


def counting(loop: ir.Loop) -> Counting | None:
    for test, path, less, more in _conditions_to_go_on(loop):
        for counter, bound, direction in (less, more, 1), (more, less, -1):
            following = _following(loop, counter)
            step = following and _step(following, counter)
            if not following or not step or not _is_invariant(loop, bound, step):
                continue
            # Unless a `for` vouches for it, only a step of 1 is sure not to jump over the bound.
            is_plain = counter.code is ops.GET and counter.type is following.type
            is_unit = is_plain and isinstance(step, Const) and step.value == direction
            if is_unit or loop.direction == direction:
                return Counting(test, path, counter, bound, step, direction > 0)
    return None


def most_trips(loop: ir.Loop) -> int | None:
    """A bound on the iterations, if one is known. It knows `while n > 0: ...; n //= 2` too."""
    if loop.most_trips is not None:
        return loop.most_trips
    for _, _, least, value in _conditions_to_go_on(loop):
        if isinstance(least, Const) and least.value >= 0 and value.code is ops.GET:
            following = _following(loop, value)
            if following and following.code is ops.SHR and following.args[0] is value:
                count = following.args[1]
                if isinstance(count, Const) and 0 < count.value < value.type.bits:
                    return value.type.bits
    return None


def first_test(loop: ir.Loop) -> ir.If | None:
    """A branch that no effect precedes, and whose only side leaves the loop."""
    test = next((s for s in loop.bodies[0] if not (s.code.is_pure or s.code is ops.GET)), None)
    if not isinstance(test, ir.If) or all(test.bodies):
        return None
    leaving = test.bodies[0] or test.bodies[1]
    return test if leaving and ir.jumps(leaving[-1]) else None


def _conditions_to_go_on(loop: ir.Loop) -> Iterator[tuple[ir.If, tuple[Value, ...], Value, Value]]:
    """Each `a < b` that must hold for the loop to get past its first test."""
    if not (test := first_test(loop)):
        return
    pending: list[tuple[tuple[Value, ...], bool]] = [(test.args, not test.bodies[0])]
    while pending:
        path, holds = pending.pop()
        code, args = path[-1].code, path[-1].args
        if code is ops.XOR and isinstance(args[1], Const) and args[1].value:
            pending.append(((*path, args[0]), not holds))
        elif code is (ops.AND if holds else ops.OR):
            pending += [((*path, arg), holds) for arg in args]
        elif code is (ops.LT if holds else ops.LE) and args[0].type in _COUNTERS:
            yield test, path, args[not holds], args[holds]


def _following(loop: ir.Loop, counter: Value) -> Value | None:
    """The counter's next value, if each iteration reads its variable and then sets it once."""
    read, body = _without_casts(counter), loop.bodies[0]
    if read.code is not ops.GET or not isinstance(read, Op) or read not in body:
        return None
    sets = [op for op in ir.operations(body, ops.SET) if op.variable is read.variable]
    return sets[0].args[0] if len(sets) == 1 and sets[0] in body else None


def _step(following: Value, counter: Value) -> Value | None:
    total = _without_casts(following)
    if total.code not in (ops.ADD, ops.SUB):
        return None
    old, step = total.args
    if _without_casts(old) is not _without_casts(counter):
        return None
    if total.code is ops.ADD:
        return step
    signed = ir.NUMBERS["i", step.type.bits]  # an unsigned counter may count down too
    return constant(signed, -step.value) if isinstance(step, Const) else None


def _without_casts(value: Value) -> Value:
    while value.code is ops.CAST and value.type.is_integer and value.args[0].type.is_integer:
        value = value.args[0]
    return value


def _is_invariant(loop: ir.Loop, *values: Value) -> bool:
    variant: set[ir.Node] = set()
    for statement in loop.bodies[0]:
        if not statement.code.is_pure or not variant.isdisjoint(statement.args):
            variant.add(statement)
    return variant.isdisjoint(values)
