"""Int64s that are affine in the index, so that they differ by a constant from lane to lane.

    a = mul row stride; b = add i 1; c = mul b 4; d = add a c    ->    d is 4 * index + 4 + a

Unlike the polynomials of `analysis/symbolic.py`, these prove no bounds. So they may wrap around,
and a product of two values is an opaque term, which the coarsened code has computed already.
"""

from __future__ import annotations

from functools import reduce

from lanewise.compiler.ir import I64, Const, Op, Value
from lanewise.compiler.passes.analysis.affine import factors_of

_TERMS = 12


class AffineOffset:
    """`step * index + constant + sum(coefficient * term)`, modulo 2**64.

    `index` is along the launch's axis 0, and no term depends on it.
    """

    def __init__(self, step: int, constant: int, terms: dict[Value, int]) -> None:
        self.step, self.constant = I64.wrap(step), I64.wrap(constant)
        self.terms = {term: wrapped for term, n in terms.items() if (wrapped := I64.wrap(n))}

    @staticmethod
    def of(value: Value) -> AffineOffset:
        """A value that doesn't depend on the index, as an opaque term."""
        return (
            AffineOffset(0, value.value, {})
            if isinstance(value, Const)
            else AffineOffset(0, 0, {value: 1})
        )

    @property
    def base(self) -> tuple[int, frozenset[tuple[Value, int]]]:
        """A key that is equal for offsets that differ by a constant."""
        return self.step, frozenset(self.terms.items())

    def times(self, factor: int) -> AffineOffset:
        terms = {term: factor * n for term, n in self.terms.items()}
        return AffineOffset(factor * self.step, factor * self.constant, terms)

    def plus(self, other: AffineOffset) -> AffineOffset:
        terms = self.terms | {term: self.terms.get(term, 0) + n for term, n in other.terms.items()}
        return AffineOffset(self.step + other.step, self.constant + other.constant, terms)


def combined(op: Op, affines: list[AffineOffset]) -> AffineOffset | None:
    """An int64 operation's result, if it is linear in its affine operands."""
    if not (factors := factors_of(op)):
        return None
    affine = reduce(AffineOffset.plus, map(AffineOffset.times, affines, factors))
    return affine if len(affine.terms) <= _TERMS else None
