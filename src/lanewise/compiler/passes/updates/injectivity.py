"""Proves that two work-items never write at one offset, by reading their positions back from it.

An offset is a sum of *digits*, each of which may differ between work-items, times a *place* that
doesn't. In `stride * i + 4 * j`, the digits are `i` and `j`. Where all below a place stays
smaller than it, as `4 * j + 4 <= stride` says, equal offsets have equal digits above it. If that
pins down each part of the position, equal offsets come from one work-item.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Hashable, Iterator
from functools import partial, reduce
from typing import NamedTuple

from lanewise.compiler import ir
from lanewise.compiler.ir import I64, Const, Op, Value, ops
from lanewise.compiler.passes.analysis.polynomials import (
    Monomial,
    Polynomial,
    divides,
    minus,
    number,
    plus,
    product,
)
from lanewise.compiler.passes.bounds.assumptions import Assumptions, word_of
from lanewise.compiler.passes.updates.writes import Writes
from lanewise.compiler.signature import Words

_STEPS = 200
_GUESS = 1000
"""For a value that isn't known until the kernel runs. It only orders the places."""


class _Term(NamedTuple):
    digit: Hashable
    place: Polynomial
    value: Polynomial
    """The digit times the place."""


class _Offset(NamedTuple):
    write: Op
    form: Polynomial
    size: int


class Prover:
    def __init__(self, writes: Writes, words: Words, premises: Assumptions | None) -> None:
        self._known, self._forms = writes, writes.forms
        self._words = words
        self._premises = premises
        self._accepts = partial(premises.accepts, self._forms) if premises is not None else None
        self._answers: dict[tuple[Op, ...], bool] = {}
        self._writes: tuple[Op, ...] = ()
        self._conditions: list[Polynomial] = []

    def is_exclusive(self, update: Op) -> bool:
        if not (writes := self._known.beside(update)):
            return False
        if writes not in self._answers:
            self._writes = writes
            self._answers[writes] = self._separates(False) or self._separates(True)
        return self._answers[writes]

    def _separates(self, expands: bool) -> bool:
        """With `expands`, a loop's counter is its start and a number of steps."""
        self._conditions = []
        offsets = list(map(self._offset, self._writes))
        equal = self._equal_digits(offsets, expands)
        done: set[Value] = set()
        while wholes := [
            x for x in (*self._dividends(equal), *self._narrow(equal)) if x not in done
        ]:
            done.add(whole := wholes[0])
            form = self._unwrapped(whole) or self._forms.exact(whole)
            equal |= self._equal_digits([_Offset(w, form, 1) for w in self._writes], expands)
        if not all(self._is_pinned(position, equal) for position in self._positions(equal)):
            return False
        if self._premises is not None:
            self._premises.add(self._forms, self._conditions)
        return True

    def _offset(self, write: Op) -> _Offset:
        """An address is right modulo 2**64, so its arithmetic may wrap on the way."""
        modular = self._forms.modular(write.args[1])
        is_long = modular and modular[1] >= I64.bounds[1]
        form = modular[0] if modular and is_long else self._forms.exact(write.args[1])
        last = write.args[-1]
        size = last.value if write.code is ops.IS_EXCLUSIVE and isinstance(last, Const) else None
        return _Offset(write, form, size or last.type.size)

    def _positions(self, equal: set[Value]) -> Iterator[ir.Input]:
        if rank := self._known.rank:
            yield from (ir.Input(ops.INDEX, I64, axis) for axis in range(min(rank, 3)))
            return
        names = {value.code for value in equal if isinstance(value, ir.Input)}
        wanted = [] if {ops.LANE, ops.SUBGROUP_ID} <= names else [ops.LOCAL_ID]
        wanted += [ops.GROUP_ID] if self._writes[0].args[0].type is ir.GLOBAL else []
        yield from (ir.Input(opcode, I64, axis) for opcode in wanted for axis in range(3))

    def _is_pinned(self, position: ir.Input, equal: set[Value]) -> bool:
        """Whether it is the same for two work-items that write at one offset."""
        if self._forms.unknowns[self._forms.rank(position)] in equal:
            return True
        if position.code is not ops.INDEX and position.axis:  # most launches have one axis
            count = ops.GROUP_SIZE if position.code is ops.LOCAL_ID else ops.NUM_GROUPS
            is_single = minus(number(1), self._forms.exact(ir.Input(count, I64, position.axis)))
            if self._accepts and self._accepts(is_single):
                self._conditions.append(is_single)
                return True
        ends: set[int] = set()
        for write in self._writes:
            self._known.go_to(write)
            ends.update(self._known.interval(position))
        return len(ends) == 1

    def _narrow(self, equal: set[Value]) -> list[Value]:
        """The results that may have wrapped, such as `i * n + j` with an int32 `n`."""
        return sorted(filter(self._forms.modular, equal), key=self._forms.rank)

    def _unwrapped(self, value: Value) -> Polynomial | None:
        if not (modular := self._forms.modular(value)):
            return None
        form, limit = modular
        conditions = []
        for write in self._writes:
            self._known.go_to(write)
            if (found := self._prove(form, minus(number(limit), form))) is None:
                return None
            conditions += found
        self._conditions += conditions
        return form

    def _dividends(self, equal: set[Value]) -> Iterator[Value]:
        """The values whose quotient and remainder are both equal."""
        parts: defaultdict[Hashable, set[bool]] = defaultdict(set)
        for op in equal:
            if isinstance(op, Op) and (divisor := self._divisor(op)):
                key = op.args[0], tuple(sorted(divisor.items()))
                parts[key].add(op.code in (ops.MOD, ops.AND))
                if len(parts[key]) == 2:
                    yield op.args[0]

    def _divisor(self, op: Op) -> Polynomial | None:
        if op.code in (ops.FLOORDIV, ops.MOD):
            divisor = self._forms.exact(op.args[1])
            return divisor if self._is_fixed(divisor) else None
        if op.code in (ops.SHR, ops.AND) and isinstance(known := op.args[1], Const):
            power = 1 << known.value % op.type.bits if op.code is ops.SHR else known.value + 1
            return number(power) if power > 0 and power.bit_count() == 1 else None
        return None

    def _equal_digits(self, offsets: list[_Offset], expands: bool) -> set[Value]:
        rows = self._rows(offsets, expands)
        if not rows:
            return set()
        shared = [
            t for t in rows[0] if all(t in row for row in rows) and isinstance(t.digit, Value)
        ]
        least = min((self._size(term.place) for term in shared), default=math.inf)
        places = {self._size(term.place): term.place for row in rows for term in row}
        cuts = sorted((size for size in places if size >= least), reverse=True)
        holds = self._cuts_that_hold(offsets, rows, {size: places[size] for size in cuts})
        equal: set[Value] = set()
        above = math.inf
        for size in filter(holds.__contains__, cuts):
            between = [t for row in rows for t in row if size <= self._size(t.place) < above]
            if all(divides(places[size], term.place) for term in between):
                above, first = size, between[0]
                self._conditions += holds[size]
                if first in shared and len(between) == len(rows) and isinstance(first.digit, Value):
                    equal.add(first.digit)
        return equal

    def _cuts_that_hold(
        self, offsets: list[_Offset], rows: list[list[_Term]], places: dict[int, Polynomial]
    ) -> dict[int, list[Polynomial]]:
        """By size, the places that all below them stays short of, with the conditions for that."""
        held: dict[int, list[Polynomial]] = {}
        width = max(offset.size for offset in offsets)
        for direction in (1, -1):
            found: dict[int, list[Polynomial]] = {size: [] for size in places if size not in held}
            for offset, row in zip(offsets, rows, strict=True) if found else ():
                self._go_to(offset)
                for size in list(found):
                    lower = [term.value for term in row if self._size(term.place) < size]
                    below = plus({}, reduce(plus, lower, {}), direction)
                    room = plus({}, places[size], 1 if self._estimate(places[size]) > 0 else -1)
                    if (needs := self._prove(below, minus(room, below, width))) is None:
                        del found[size]
                    else:
                        found[size] += needs
            held |= found
        return held

    def _go_to(self, offset: _Offset) -> None:
        """A bound on a product needs its factors' signs, so a negative stride is presumed so."""
        self._known.go_to(offset.write)
        for rank in {rank for term in offset.form for rank in term}:
            value, is_negative = self._forms.unknowns[rank], minus({}, {(rank,): 1})
            if self._estimate({(rank,): 1}) < 0 and self._accepts and self._accepts(is_negative):
                self._conditions.append(is_negative)
                self._known.narrow(value, self._known.interval(value)[0], 0)

    def _prove(self, *goals: Polynomial) -> list[Polynomial] | None:
        conditions = []
        for goal in goals:
            if (found := self._known.relations.prove(goal, _STEPS, self._accepts)) is None:
                return None
            conditions += found
        return conditions

    def _rows(self, offsets: list[_Offset], expands: bool) -> list[list[_Term]]:
        """Each offset's terms. What all work-items share counts as it exceeds the least such."""
        bases, rows = [], []
        for offset in offsets:
            if expands:
                self._go_to(offset)
            base, terms = self._terms(offset.form, expands)
            bases.append(base)
            rows.append(terms)
        least = min(bases, key=self._estimate)
        extras = [minus(base, least) for base in bases]
        units: defaultdict[Monomial, int] = defaultdict(int)
        for monomial, factor in (term for extra in extras for term in extra.items()):
            units[monomial] = math.gcd(units[monomial], factor)
        for row, extra in zip(rows, extras, strict=True):
            row += [_Term(None, {m: units[m]}, {m: factor}) for m, factor in extra.items()]
        return rows

    def _terms(self, form: Polynomial, expands: bool) -> tuple[Polynomial, list[_Term]]:
        terms: list[_Term] = []
        while True:
            places: defaultdict[Monomial, Polynomial] = defaultdict(dict)
            for monomial, factor in form.items():
                digit = tuple(rank for rank in monomial if not self._is_common(rank))
                places[digit][tuple(filter(self._is_common, monomial))] = factor
            singles = sorted((digit for digit in places if len(digit) == 1), reverse=True)
            for digit in singles if expands else ():
                if (start := self._start(digit[0], places[digit], terms)) is not None:
                    form = plus(form, product(places[digit], minus(start, {digit: 1})))
                    break
            else:
                break
        base = places.pop((), {})
        for digit, place in places.items():
            opcode = self._forms.unknowns[digit[0]] if len(digit) == 1 else digit
            terms.append(_Term(opcode, place, product(place, {digit: 1})))
        return base, terms

    def _start(self, rank: int, place: Polynomial, terms: list[_Term]) -> Polynomial | None:
        """What to put for a digit: a counter's start, whose steps join `terms`, or a slice's."""
        value = self._forms.unknowns[rank]
        if (found := self._known.progression(value)) and found[1] and self._is_fixed(found[1]):
            start, step = found
            if all(other < rank for term in start for other in term):
                steps = product(place, minus({(rank,): 1}, start))
                terms.append(_Term(None, product(place, step), steps))
                return start
        if value.code in (ops.MIN, ops.MAX):
            given, limit = map(self._forms.exact, value.args)
            slack = minus(limit, given) if value.code is ops.MIN else minus(given, limit)
            if (conditions := self._prove(slack)) is not None:
                self._conditions += conditions
                return given
        return None

    def _is_common(self, rank: int) -> bool:
        return self._known.is_common(self._forms.unknowns[rank], self._writes)

    def _is_fixed(self, form: Polynomial) -> bool:
        return all(self._is_common(rank) for term in form for rank in term)

    def _size(self, place: Polynomial) -> int:
        return abs(self._estimate(place))

    def _estimate(self, form: Polynomial) -> int:
        """Its value in the launch at hand."""

        def of_unknown(rank: int) -> int:
            word = word_of(self._forms.unknowns[rank])
            known = self._words(word) if word else None
            return _GUESS if known is None else known

        return sum(factor * math.prod(map(of_unknown, term)) for term, factor in form.items())
