"""Proof obligations: what must not be negative for a wrap to be a no-op, or a comparison true."""

from __future__ import annotations

from collections.abc import Iterator

from lanewise.compiler import ir
from lanewise.compiler.ir import Op, Value, ops
from lanewise.compiler.passes.analysis.inequalities import Accepts
from lanewise.compiler.passes.analysis.polynomials import Polynomial, minus, number, plus, product
from lanewise.compiler.passes.analysis.value_ranges import RangeAnalysis

STEPS = 24
"""The effort for a proof that removes a check or a wrap."""

_COMPARISONS = {ops.BELOW, ops.LT, ops.LE, ops.NE, ops.ADD_FITS, ops.SUB_FITS, ops.MUL_FITS}

SAFE_MAGNITUDE = 2**61
"""An overflow test is first proved by this bound, so that testing a condition can't overflow."""


def is_provable(op: Op) -> bool:
    if op.code is ops.EQ:  # as where shapes must match; other equalities are seldom always true
        return all(isinstance(x, ir.Const | ir.Input) and x.type is ir.I64 for x in op.args)
    return op.code is ops.WRAP or (op.code in _COMPARISONS and op.args[0].type.is_integer)


def checked_in(body: ir.Body) -> set[Op]:
    """The wraps, and the comparisons that make a check fail if they are false."""
    found = set(ir.operations(body, ops.WRAP))
    pending = [check.args[0] for check in ir.operations(body, ops.CHECK)]
    while pending:
        if isinstance(test := pending.pop(), Op) and test not in found:
            found.add(test)
            pending += test.args if test.code is ops.AND else ()
    return set(filter(is_provable, found))


def conditions_for(
    analysis: RangeAnalysis, op: Op, steps: int, accepts: Accepts | None
) -> list[Polynomial] | None:
    """Polynomials that `accepts` took. If none is negative, `op` is true, or a no-op."""
    for goals in _alternatives(analysis, op):
        if (conditions := analysis.inequalities.prove(goals, steps, accepts)) is not None:
            return conditions
    return None


def _alternatives(analysis: RangeAnalysis, op: Op) -> Iterator[list[Polynomial]]:
    a, b = map(analysis.symbols.exact, op.args)
    if op.code is ops.WRAP:
        yield [a]
        yield from _if_wrapped(analysis, op.args[0], b)
    elif op.code in ops.FITS:
        sign = 1 if op.code is ops.ADD_FITS else -1
        result = product(a, b) if op.code is ops.MUL_FITS else plus(a, b, sign)
        least, greatest = op.args[0].type.bounds
        low, high = analysis.inequalities.extremes(result)
        above = [minus(result, number(max(least, -SAFE_MAGNITUDE)))] if low < least else []
        yield [*above, *([minus(number(SAFE_MAGNITUDE), result)] if high > greatest else [])]
        yield [minus(result, number(least)), minus(number(greatest), result)]
    elif op.code is ops.BELOW:
        index = analysis.resolve(op.args[0])
        is_wrapped = index.code is ops.WRAP and index.args[1] is op.args[1]
        if is_wrapped:
            index = index.args[0]
        a = analysis.symbols.exact(index)
        yield [minus(b, a, 1), a]
        yield from _if_wrapped(analysis, index, b)
        if is_wrapped:
            yield [minus(b, a, 1), plus(a, b)]
    elif op.code is ops.EQ:
        yield [minus(b, a), minus(a, b)]
    else:
        yield [minus(b, a, int(op.code is not ops.LE))]
        if op.code is ops.NE:
            yield [minus(a, b, 1)]


def _if_wrapped(
    analysis: RangeAnalysis, index: Value, size: Polynomial
) -> Iterator[list[Polynomial]]:
    """A sum that might wrap around is right if it would be in range in unbounded integers."""
    if modular := analysis.symbols.modular(index):
        polynomial, greatest = modular
        goals = [minus(size, polynomial, 1), polynomial]
        if analysis.inequalities.extremes(size)[1] > greatest:
            goals.append(minus(number(greatest), polynomial))
        yield goals
