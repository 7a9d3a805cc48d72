"""How an int64 changes from one lane to the next, where that is by a constant.

    a = mul row stride; b = add i 1; c = mul b 4; d = add a c    ->    d is 4 * index + 4 + a

Unlike the polynomials of `passes.forms`, a line proves no bounds. So it may wrap around, and it
takes each product of two values whole, as something that the wide code has computed already.
"""

from __future__ import annotations

from functools import reduce

from lanewise.compiler.ir import I64, Const, Op, Value
from lanewise.compiler.passes.analysis.affine import factors_of

_TERMS = 12


class Line:
    """`step * index + constant + sum(coefficient * term)`, modulo 2**64.

    `index` is that along the launch's axis 0, and no term depends on it.
    """

    def __init__(self, step: int, constant: int, terms: dict[Value, int]) -> None:
        self.step, self.constant = I64.wrap(step), I64.wrap(constant)
        self.terms = {term: wrapped for term, n in terms.items() if (wrapped := I64.wrap(n))}

    @staticmethod
    def of(value: Value) -> Line:
        """A value that doesn't depend on the index, taken whole."""
        return Line(0, value.value, {}) if isinstance(value, Const) else Line(0, 0, {value: 1})

    @property
    def base(self) -> tuple[int, frozenset[tuple[Value, int]]]:
        """What lines have in common that differ by a constant."""
        return self.step, frozenset(self.terms.items())

    def times(self, factor: int) -> Line:
        terms = {term: factor * n for term, n in self.terms.items()}
        return Line(factor * self.step, factor * self.constant, terms)

    def plus(self, other: Line) -> Line:
        terms = self.terms | {term: self.terms.get(term, 0) + n for term, n in other.terms.items()}
        return Line(self.step + other.step, self.constant + other.constant, terms)


def combined(op: Op, lines: list[Line]) -> Line | None:
    """The line of an int64 operation, if it is linear in operands with these."""
    if not (factors := factors_of(op)):
        return None
    line = reduce(Line.plus, map(Line.times, lines, factors))
    return line if len(line.terms) <= _TERMS else None
