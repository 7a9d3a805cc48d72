"""What has to be proved for a wrap to be needless, or for a comparison to be true."""

from __future__ import annotations

from collections.abc import Iterator

from lanewise.compiler import ir
from lanewise.compiler.ir import Op, Value, ops
from lanewise.compiler.passes.analysis.inequalities import Accepts
from lanewise.compiler.passes.analysis.polynomials import Polynomial, minus, number, plus, product
from lanewise.compiler.passes.analysis.value_ranges import RangeAnalysis

STEPS = 24
"""The effort for a proof that spares a check or a wrap."""

_COMPARISONS = frozenset(
    {ops.BELOW, ops.LT, ops.LE, ops.NE, ops.ADD_FITS, ops.SUB_FITS, ops.MUL_FITS}
)

ROOMY = 2**61
"""An overflow test holds if its result is within this, which leaves room to compute a condition."""


def is_goal(op: Op) -> bool:
    return op.code is ops.WRAP or (op.code in _COMPARISONS and op.args[0].type.is_integer)


def tests_in(body: ir.Body) -> set[Op]:
    """The wraps, and the comparisons that make a check fail if they are false."""
    found = set(ir.operations(body, ops.WRAP))
    pending = [check.args[0] for check in ir.operations(body, ops.CHECK)]
    while pending:
        if isinstance(test := pending.pop(), Op) and test not in found:
            found.add(test)
            pending += test.args if test.code is ops.AND else ()
    return set(filter(is_goal, found))


def conditions_for(
    known: RangeAnalysis, op: Op, steps: int, accepts: Accepts | None
) -> list[Polynomial] | None:
    """Polynomials that `accepts` took. Where none is negative, the goal holds."""
    for goals in _ways(known, op):
        conditions: list[Polynomial] = []
        for goal in goals:
            if (found := known.relations.prove(goal, steps, accepts)) is None:
                break
            conditions += found
        else:
            return conditions
    return None


def _ways(known: RangeAnalysis, op: Op) -> Iterator[list[Polynomial]]:
    a, b = map(known.forms.exact, op.args)
    if op.code is ops.WRAP:
        yield [a]
        yield from _without_overflow(known, op.args[0], b)
    elif op.code in ops.FITS:
        sign = 1 if op.code is ops.ADD_FITS else -1
        result = product(a, b) if op.code is ops.MUL_FITS else plus(a, b, sign)
        least, greatest = op.args[0].type.bounds
        low, high = known.relations.extremes(result)
        above = [minus(result, number(max(least, -ROOMY)))] if low < least else []
        yield [*above, *([minus(number(ROOMY), result)] if high > greatest else [])]
        yield [minus(result, number(least)), minus(number(greatest), result)]
    elif op.code is ops.BELOW:
        index = known.same(op.args[0])
        is_wrapped = index.code is ops.WRAP and index.args[1] is op.args[1]
        if isinstance(index, Op) and is_wrapped:
            index = index.args[0]
        a = known.forms.exact(index)
        yield [minus(b, a, 1), a]
        yield from _without_overflow(known, index, b)
        if is_wrapped:
            yield [minus(b, a, 1), plus(a, b)]
    else:
        yield [minus(b, a, int(op.code is not ops.LE))]
        if op.code is ops.NE:
            yield [minus(a, b, 1)]


def _without_overflow(
    known: RangeAnalysis, index: Value, size: Polynomial
) -> Iterator[list[Polynomial]]:
    """A sum that might wrap around is right if it would be in range with unlimited integers."""
    if modular := known.forms.modular(index):
        form, greatest = modular
        goals = [minus(size, form, 1), form]
        if known.relations.extremes(size)[1] > greatest:
            goals.append(minus(number(greatest), form))
        yield goals
