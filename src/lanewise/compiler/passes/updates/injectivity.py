"""Proves that offsets are injective in the work-item's position, by delinearising them.

An offset is a sum of subscripts, which may differ between work-items, times strides, which don't.
In `row * i + 4 * j`, the subscripts are `i` and `j`. If all the terms below a stride stay smaller
than it, as `4 * j + 4 <= row` says, equal offsets have equal subscripts above it. If those
determine each part of the position, equal offsets come from one work-item.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Hashable, Iterator
from functools import partial, reduce
from typing import NamedTuple

from lanewise.compiler import ir
from lanewise.compiler.ir import I64, Const, Op, Value, ops
from lanewise.compiler.passes.analysis import polynomials
from lanewise.compiler.passes.analysis.polynomials import Polynomial, minus, number, plus, product
from lanewise.compiler.passes.bounds.assumptions import Assumptions, word_of
from lanewise.compiler.passes.updates.writes import Writes
from lanewise.compiler.signature import Words

_STEPS = 200
_GUESS = 1000
"""For a value that isn't known until the kernel runs. It only orders the strides."""


class _Term(NamedTuple):
    subscript: Hashable
    stride: Polynomial
    value: Polynomial
    """The subscript times the stride."""


class _Offset(NamedTuple):
    write: Op
    polynomial: Polynomial
    size: int


class Prover:
    def __init__(self, writes: Writes, words: Words, assumptions: Assumptions | None) -> None:
        self._analysis, self._symbols = writes, writes.symbols
        self._words = words
        self._assumptions = assumptions
        self._accepts = partial(assumptions.accepts, self._symbols) if assumptions else None
        self._answers: dict[tuple[Op, ...], bool] = {}
        self._writes: tuple[Op, ...] = ()
        self._conditions: list[Polynomial] = []

    def is_exclusive(self, update: Op) -> bool:
        if not (writes := self._analysis.concurrent_with(update)):
            return False
        if writes not in self._answers:
            self._writes = writes
            self._answers[writes] = self._is_injective(False) or self._is_injective(True)
        return self._answers[writes]

    def _is_injective(self, expands: bool) -> bool:
        """With `expands`, a loop's counter is its start and a number of steps."""
        self._conditions = []
        offsets = list(map(self._offset, self._writes))
        equal = self._equal_subscripts(offsets, expands)
        done: set[Value] = set()
        while whole := next((x for x in self._compounds(equal) if x not in done), None):
            done.add(whole)
            polynomial = self._unwrapped(whole) or self._symbols.exact(whole)
            parts = [_Offset(write, polynomial, 1) for write in self._writes]
            equal |= self._equal_subscripts(parts, expands)
        if not all(self._is_determined(position, equal) for position in self._positions(equal)):
            return False
        if self._assumptions:
            self._assumptions.add(self._symbols, self._conditions)
        return True

    def _offset(self, write: Op) -> _Offset:
        """An address is right modulo 2**64, so its arithmetic may wrap on the way."""
        modular = self._symbols.modular(write.args[1])
        is_long = modular and modular[1] >= I64.bounds[1]
        polynomial = modular[0] if modular and is_long else self._symbols.exact(write.args[1])
        last = write.args[-1]
        size = last.value if write.code is ops.IS_EXCLUSIVE and isinstance(last, Const) else None
        return _Offset(write, polynomial, size or last.type.size)

    def _positions(self, equal: set[Value]) -> Iterator[ir.Input]:
        if rank := self._analysis.kernel.rank:
            yield from (ir.Input(ops.INDEX, I64, axis) for axis in range(min(rank, 3)))
            return
        names = {value.code for value in equal if isinstance(value, ir.Input)}
        wanted = [] if {ops.LANE, ops.SUBGROUP_ID} <= names else [ops.LOCAL_ID]
        wanted += [ops.GROUP_ID] if self._writes[0].args[0].type is ir.GLOBAL else []
        yield from (ir.Input(code, I64, axis) for code in wanted for axis in range(3))

    def _is_determined(self, position: ir.Input, equal: set[Value]) -> bool:
        """Whether a position is the same for two work-items that write at one offset."""
        if self._symbols.canonical(position) in equal:
            return True
        if position.code is not ops.INDEX and position.axis:  # most launches have one axis
            count = ops.GROUP_SIZE if position.code is ops.LOCAL_ID else ops.NUM_GROUPS
            is_single = minus(number(1), self._symbols.exact(ir.Input(count, I64, position.axis)))
            if self._accepts and self._accepts(is_single):
                self._conditions.append(is_single)
                return True
        ends: set[int] = set()
        for write in self._writes:
            self._analysis.restore(write)
            ends.update(self._analysis.interval(position))
        return len(ends) == 1

    def _unwrapped(self, value: Value) -> Polynomial | None:
        if not (modular := self._symbols.modular(value)):
            return None
        polynomial, limit = modular
        conditions = []
        for write in self._writes:
            self._analysis.restore(write)
            if (found := self._prove(polynomial, minus(number(limit), polynomial))) is None:
                return None
            conditions += found
        self._conditions += conditions
        return polynomial

    def _compounds(self, equal: set[Value]) -> Iterator[Value]:
        """The values that are equal in both work-items, and whose terms may be so too.

        One has an equal quotient and remainder, or may have wrapped, as an int32 `i * n + j` may.
        """
        parts: defaultdict[Hashable, set[bool]] = defaultdict(set)
        for op in equal:
            if isinstance(op, Op) and (divisor := self._divisor(op)):
                key = op.args[0], tuple(sorted(divisor.items()))
                parts[key].add(op.code in (ops.MOD, ops.AND))
                if len(parts[key]) == 2:
                    yield op.args[0]
        yield from sorted(filter(self._symbols.modular, equal), key=self._symbols.id_of)

    def _divisor(self, op: Op) -> Polynomial | None:
        if op.code in (ops.FLOORDIV, ops.MOD):
            divisor = self._symbols.exact(op.args[1])
            return divisor if self._is_all_uniform(divisor) else None
        if op.code in (ops.SHR, ops.AND) and isinstance(known := op.args[1], Const):
            power = 1 << known.value % op.type.bits if op.code is ops.SHR else known.value + 1
            return number(power) if power > 0 and power.bit_count() == 1 else None
        return None

    def _equal_subscripts(self, offsets: list[_Offset], expands: bool) -> set[Value]:
        rows = self._delinearise(offsets, expands)
        if not rows:
            return set()
        named = (term for term in rows[0] if isinstance(term.subscript, Value))
        shared = [term for term in named if all(term in row for row in rows)]
        least = min((self._magnitude(term.stride) for term in shared), default=math.inf)
        strides = {self._magnitude(term.stride): term.stride for row in rows for term in row}
        candidates = sorted((size for size in strides if size >= least), reverse=True)
        holds = self._valid_strides(offsets, rows, {size: strides[size] for size in candidates})
        equal: set[Value] = set()
        above = math.inf
        for size in filter(holds.__contains__, candidates):
            between = [t for row in rows for t in row if size <= self._magnitude(t.stride) < above]
            if all(polynomials.divides(strides[size], term.stride) for term in between):
                above, first = size, between[0]
                self._conditions += holds[size]
                is_alone = first in shared and len(between) == len(rows)
                if is_alone and isinstance(first.subscript, Value):
                    equal.add(first.subscript)
        return equal

    def _valid_strides(
        self, offsets: list[_Offset], rows: list[list[_Term]], strides: dict[int, Polynomial]
    ) -> dict[int, list[Polynomial]]:
        """By magnitude, the strides that exceed all lower terms, with the conditions for that."""
        held: dict[int, list[Polynomial]] = {}
        widest = max(offset.size for offset in offsets)
        for direction in (1, -1):
            found: dict[int, list[Polynomial]] = {size: [] for size in strides if size not in held}
            for offset, row in zip(offsets, rows, strict=True) if found else ():
                self._restore(offset)
                # Going down, a write must stay clear of the widest one that starts a stride lower.
                width = offset.size if direction == 1 else widest
                for size in list(found):
                    lower = [term.value for term in row if self._magnitude(term.stride) < size]
                    below = plus({}, reduce(plus, lower, {}), direction)
                    room = plus({}, strides[size], 1 if self._estimate(strides[size]) > 0 else -1)
                    if (needs := self._prove(below, minus(room, below, width))) is None:
                        del found[size]
                    else:
                        found[size] += needs
            held |= found
        return held

    def _restore(self, offset: _Offset) -> None:
        """A bound on a product needs its factors' signs, so a negative stride is assumed to be."""
        self._analysis.restore(offset.write)
        for symbol in {symbol for term in offset.polynomial for symbol in term}:
            value, is_negative = self._symbols.values[symbol], minus({}, {(symbol,): 1})
            if self._estimate({(symbol,): 1}) < 0 and self._accepts and self._accepts(is_negative):
                self._conditions.append(is_negative)
                self._analysis.refine(value, self._analysis.interval(value)[0], 0)

    def _prove(self, *goals: Polynomial) -> list[Polynomial] | None:
        return self._analysis.inequalities.prove(goals, _STEPS, self._accepts)

    def _delinearise(self, offsets: list[_Offset], expands: bool) -> list[list[_Term]]:
        """Each offset's terms. A uniform part counts as what it adds to the least of them."""
        bases, rows = [], []
        for offset in offsets:
            if expands:
                self._restore(offset)
            base, terms = self._terms(offset.polynomial, expands)
            bases.append(base)
            rows.append(terms)
        least = min(bases, key=self._estimate)
        extras = [minus(base, least) for base in bases]
        units: defaultdict[polynomials.Monomial, int] = defaultdict(int)
        for monomial, factor in (term for extra in extras for term in extra.items()):
            units[monomial] = math.gcd(units[monomial], factor)
        for row, extra in zip(rows, extras, strict=True):
            row += [_Term(None, {m: units[m]}, {m: factor}) for m, factor in extra.items()]
        return rows

    def _terms(self, polynomial: Polynomial, expands: bool) -> tuple[Polynomial, list[_Term]]:
        terms: list[_Term] = []
        while True:
            strides: defaultdict[polynomials.Monomial, Polynomial] = defaultdict(dict)
            for monomial, factor in polynomial.items():
                subscript = tuple(symbol for symbol in monomial if not self._is_uniform(symbol))
                strides[subscript][tuple(filter(self._is_uniform, monomial))] = factor
            singles = sorted((term for term in strides if len(term) == 1), reverse=True)
            for subscript in singles if expands else ():
                if (start := self._start(subscript[0], strides[subscript], terms)) is not None:
                    change = product(strides[subscript], minus(start, {subscript: 1}))
                    polynomial = plus(polynomial, change)
                    break
            else:
                break
        base = strides.pop((), {})
        for subscript, stride in strides.items():
            key = self._symbols.values[subscript[0]] if len(subscript) == 1 else subscript
            terms.append(_Term(key, stride, product(stride, {subscript: 1})))
        return base, terms

    def _start(self, symbol: int, stride: Polynomial, terms: list[_Term]) -> Polynomial | None:
        """What replaces a subscript: a counter's start, whose steps join `terms`, or a slice's."""
        value = self._symbols.values[symbol]
        start, step = self._analysis.induction(value) or ({}, {})
        is_older = all(other < symbol for term in start for other in term)
        if step and self._is_all_uniform(step) and is_older:
            steps = product(stride, minus({(symbol,): 1}, start))
            terms.append(_Term(None, product(stride, step), steps))
            return start
        if value.code in (ops.MIN, ops.MAX):
            given, limit = map(self._symbols.exact, value.args)
            slack = minus(limit, given) if value.code is ops.MIN else minus(given, limit)
            if (conditions := self._prove(slack)) is not None:
                self._conditions += conditions
                return given
        return None

    def _is_uniform(self, symbol: int) -> bool:
        return self._analysis.is_uniform(self._symbols.values[symbol], self._writes)

    def _is_all_uniform(self, polynomial: Polynomial) -> bool:
        return all(self._is_uniform(symbol) for term in polynomial for symbol in term)

    def _magnitude(self, stride: Polynomial) -> int:
        return abs(self._estimate(stride))

    def _estimate(self, polynomial: Polynomial) -> int:
        """The polynomial's value in the current launch."""

        def of_symbol(symbol: int) -> int:
            word = word_of(self._symbols.values[symbol])
            known = self._words(word) if word else None
            return _GUESS if known is None else known

        return sum(factor * math.prod(map(of_symbol, term)) for term, factor in polynomial.items())
