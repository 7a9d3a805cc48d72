"""Proves that a polynomial isn't negative from known inequalities, as Fourier-Motzkin would.

It eliminates the leading term by one of its bounds, again and again, until intervals decide what is
left. With `i <= rows - 1` and `j <= n - 1`:

    size - 1 - i * n - j    ->    size - n - i * n    ->    size - rows * n

A caller that can test what is left at run time, or before the launch, may accept it as a condition.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple, Protocol, TypeAlias

from lanewise.compiler import ir
from lanewise.compiler.code import Parameter, Source
from lanewise.compiler.ir import I64, Const, Op, Value, ops
from lanewise.compiler.passes.analysis import polynomials
from lanewise.compiler.passes.analysis.intervals import Interval
from lanewise.compiler.passes.analysis.polynomials import Polynomial, minus, number, plus, product
from lanewise.compiler.passes.analysis.symbolic import Symbols

Accepts: TypeAlias = Callable[[Polynomial], bool]

_OLDEST, _LATEST = 2, 3
"""How many of the facts that bound one term are tried, so that a long kernel takes linear time."""

_PLAUSIBLE = 2**16
"""A condition that takes a symbol at its extreme is accepted only if that is at most this."""

_ONE = number(1)
_COUNTS = {ops.LOCAL_ID: ops.GROUP_SIZE, ops.GROUP_ID: ops.NUM_GROUPS}


class ProgramPoint(Protocol):
    """What holds at the program point of a proof."""

    kernel: ir.Kernel
    symbols: Symbols

    def interval(self, value: Value) -> Interval: ...
    def assuming(self, condition: Value, holds: bool) -> AbstractContextManager[None]: ...


class _Bound(NamedTuple):
    fact: Polynomial
    scale: Polynomial = _ONE
    """The magnitude of the bounded term's coefficient in the fact, which is positive."""
    given: tuple[Value, bool] | None = None
    """A condition that is known in this case."""


class _Rule(NamedTuple):
    """A case split: if none of `needs` is negative, then one of `cases` holds."""

    cases: tuple[_Bound, ...]
    needs: tuple[Polynomial, ...] = ()


class Inequalities:
    def __init__(self, analysis: ProgramPoint) -> None:
        self._analysis = analysis
        self._facts = defaultdict[tuple[polynomials.Monomial, bool], list[Polynomial]](list)
        """By the leading term, and whether they bound it from below."""
        self.learnt: list[Polynomial] = []
        self._steps = 0

    def learn(self, fact: Polynomial) -> None:
        """Add `fact >= 0`, and what follows by transitivity: `a <= b` and `b < c` give `a < c`."""
        if not (leading := max(fact, default=())):
            return
        for cases, needs in list(self._rules(leading, fact[leading] < 0)):
            if len(cases) == 1 and not needs:
                other, scale, _ = cases[0]
                self.record(plus(product(scale, fact), other, abs(fact[leading])))
        self.record(fact)

    def record(self, fact: Polynomial) -> None:
        if leading := max(fact, default=()):
            self._facts[leading, fact[leading] > 0].append(fact)
            self.learnt.append(fact)

    def forget(self, checkpoint: int) -> list[Polynomial]:
        """Undo what was learnt since `checkpoint`, and return it."""
        dropped = self.learnt[checkpoint:]
        del self.learnt[checkpoint:]
        for fact in dropped:
            leading = max(fact)
            self._facts[leading, fact[leading] > 0].pop()
        return dropped

    def extremes(self, polynomial: Polynomial) -> Interval:
        interval, values = self._analysis.interval, self._analysis.symbols.values
        return polynomials.extremes(polynomial, lambda symbol: interval(values[symbol]))

    def prove(
        self, goals: Iterable[Polynomial], steps: int, accepts: Accepts | None = None
    ) -> list[Polynomial] | None:
        """The conditions under which no goal is negative, or `None` if no proof is found."""
        conditions: list[Polynomial] = []
        for goal in goals:
            for allowed in dict.fromkeys((None, accepts)):
                self._steps = steps
                if (found := self._reduce(goal, allowed)) is not None:
                    conditions += found
                    break
            else:
                return None
        return conditions

    def _reduce(self, goal: Polynomial, accepts: Accepts | None) -> list[Polynomial] | None:
        low, high = self.extremes(goal)
        if low >= 0:
            return []
        if high < 0 or self._steps <= 0:
            return None
        if accepts and accepts(goal):
            return [goal]
        self._steps -= 1
        leading = max(goal)
        for term in dict.fromkeys((leading, leading[:1])):
            others: Polynomial = {leading[len(term) :]: 1}
            low, high = self.extremes(others)
            if low < 0 < high:
                continue
            sign = 1 if low >= 0 else -1
            from_below = (goal[leading] > 0) == (sign > 0)
            factor = plus({}, others, sign * abs(goal[leading]))
            for rule in self._rules(term, from_below):
                if (conditions := self._apply(goal, factor, rule, accepts)) is not None:
                    return conditions
            if len(term) == 1:
                end = self.extremes({term: 1})[not from_below]
                fact = plus({}, minus({term: 1}, number(end)), 1 if from_below else -1)
                rest = minus(goal, product(factor, fact))
                return self._reduce(rest, accepts if abs(end) <= _PLAUSIBLE else None)
        return None

    def _apply(
        self, goal: Polynomial, factor: Polynomial, rule: _Rule, accepts: Accepts | None
    ) -> list[Polynomial] | None:
        conditions: list[Polynomial] = []
        pending: list[tuple[Polynomial, tuple[Value, bool] | None]] = []
        for fact, scale, given in rule.cases:
            # Integers that are above -1 aren't negative.
            scaled = goal if scale == _ONE else minus(product(scale, plus(goal, _ONE)), _ONE)
            pending.append((minus(scaled, product(factor, fact)), given))
        for rest, given in (*pending, *((need, None) for need in rule.needs)):
            with self._analysis.assuming(*given) if given else nullcontext():
                found = self._reduce(rest, accepts)
            if found is None:
                return None
            conditions += found
        return conditions

    def _rules(self, term: polynomials.Monomial, from_below: bool) -> Iterator[_Rule]:
        facts = self._facts.get((term, from_below), [])
        for fact in reversed(facts[:_OLDEST] + facts[max(_OLDEST, len(facts) - _LATEST) :]):
            yield _Rule((_Bound(fact, number(abs(fact[term]))),))
        if len(term) == 1:
            value = self._analysis.symbols.values[term[0]]
            if isinstance(value, Op) and value.type.is_integer:
                yield from self._by_definition(value, {term: 1}, from_below)
            elif isinstance(value, ir.Input) and not from_below and (count := self._count(value)):
                yield _Rule((_Bound(minus(count, {term: 1}, 1)),))

    def _count(self, position: ir.Input) -> Polynomial | None:
        """The number of values that a position takes in the launch."""
        exact, rank = self._analysis.symbols.exact, self._analysis.kernel.rank
        if position.code in _COUNTS:
            return exact(ir.Input(_COUNTS[position.code], I64, position.axis))
        if position.code is not ops.INDEX or not rank:
            return None
        count = _ONE
        for axis in axes_of_index(position.axis, rank):
            extent = ir.Input(ops.PARAMETER, I64, Parameter(Source.EXTENT, axis=axis))
            count = product(count, exact(extent))
        return count

    def _by_definition(self, op: Op, result: Polynomial, from_below: bool) -> Iterator[_Rule]:
        def bounded_by(other: Polynomial, gap: int = 0) -> _Bound:
            return _Bound(minus(result, other, gap) if from_below else minus(other, result, gap))

        opcode, exact = op.code, self._analysis.symbols.exact
        if opcode is ops.SELECT:
            condition, *sides = op.args
            cases = zip(map(bounded_by, map(exact, sides)), (True, False), strict=True)
            yield _Rule(tuple(case._replace(given=(condition, holds)) for case, holds in cases))
        if opcode not in (ops.MIN, ops.MAX, ops.AND, ops.MOD, ops.FLOORDIV, ops.SHR):
            return
        a, b = map(exact, op.args)
        if opcode is ops.SHR:
            count = op.args[1]
            if not isinstance(count, Const) or not 0 <= count.value < op.type.bits:
                return
            opcode, b = ops.FLOORDIV, number(1 << count.value)
        needs = () if list(b) == [()] and b[()] > 0 else (minus(b, _ONE),)
        if opcode == (ops.MIN if from_below else ops.MAX):
            yield _Rule((bounded_by(a), bounded_by(b)))
        elif opcode in (ops.MIN, ops.MAX):
            yield from (_Rule((bounded_by(side),)) for side in (b, a))
        elif opcode is ops.AND:
            for side in (b, a):
                yield _Rule((bounded_by({} if from_below else side),), (side,))
        elif opcode is ops.MOD:
            yield _Rule((bounded_by({}) if from_below else bounded_by(b, 1),), needs)
        else:
            left = minus(a, product(b, result))
            yield _Rule((_Bound(minus(b, left, 1) if from_below else left, b),), needs)


def axes_of_index(axis: int, rank: int) -> range:
    """The axes of `over`'s shape that one axis of the launch covers."""
    return range(rank - 2) if axis == 2 else range(rank - 1 - axis, rank - axis)
