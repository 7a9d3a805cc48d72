"""Each integer as a polynomial in the values that aren't sums or products of others.

    a = mul i n; b = add a j; c = load p; d = sub b c    ->    d is i * n + j - c

An unknown's number is its *rank*. The launch's words come first, then a work-item's position, and
then operations in the order in which they run. So no value depends on one of a higher rank.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable

from lanewise.compiler import ir
from lanewise.compiler.ir import Const, Op, Value, ops
from lanewise.compiler.passes.analysis.affine import factors_of
from lanewise.compiler.passes.analysis.polynomials import Polynomial, number, plus, product

_LEVEL = 2**26
_LEVELS = {
    ops.PARAMETER: -4,
    ops.NUM_GROUPS: -4,
    ops.GROUP_SIZE: -4,
    ops.GROUP_ID: -3,
    ops.SUBGROUP_ID: -2,
}
FIRST_POSITION = -3 * _LEVEL
"""The ranks below this are those of the launch's words."""

_TERMS, _DEGREE, _COEFFICIENT = 8, 4, 2**62
_RING = frozenset({ops.ADD, ops.SUB, ops.NEG, ops.MUL, ops.SHL, ops.CAST})


class Symbols:
    def __init__(self, same: Callable[[Value], Value]) -> None:
        self._same = same
        self._ranks: dict[Hashable, int] = {}
        self.unknowns: dict[int, Value] = {}
        self._exact: dict[Value, Polynomial] = {}
        self._modular: dict[Value, Polynomial] = {}
        """For what may have wrapped around, a polynomial with the same bits."""

    def rank(self, value: Value | ir.Statement) -> int:
        """Statements must be asked about in their order."""
        key: Hashable = value
        first = 0
        if isinstance(value, ir.Input):
            key, first = (value.code, value.attr, value.type), _LEVELS.get(value.code, -1) * _LEVEL
        if (rank := self._ranks.get(key)) is None:
            rank = self._ranks[key] = first + len(self._ranks)
            if isinstance(value, Value):
                self.unknowns[rank] = value
        return rank

    def is_compound(self, value: Value) -> bool:
        return value in self._exact

    def exact(self, value: Value) -> Polynomial:
        value = self._same(value)
        if isinstance(value, Const):
            return number(int(value.value))
        known = self._exact.get(value)
        return {(self.rank(value),): 1} if known is None else known

    def modular(self, value: Value) -> tuple[Polynomial, int] | None:
        """For a value that may have wrapped, what it equals wherever that is from 0 to a limit."""
        value = self._same(value)
        if value not in self._modular and value.code is ops.CAST:
            value = self._same(value.args[0]) if value in self._exact else value
        known = self._modular.get(value)
        return None if known is None else (known, value.type.bounds[1])

    def define(self, op: Op, wraps: bool) -> None:
        """`wraps` says that the result may not be the mathematical one."""
        self.rank(op)
        self._exact.pop(op, None)
        self._modular.pop(op, None)
        if op.code not in _RING or not op.type.is_integer or op.args[0].type.kind not in "biu":
            return
        args = [
            (wraps and arg.type.bits >= op.type.bits and self._modular.get(self._same(arg)))
            or self.exact(arg)
            for arg in op.args
        ]
        form = _combined(op, args)
        if form is not None and _is_short(form):
            (self._modular if wraps else self._exact)[op] = form


def _combined(op: Op, args: list[Polynomial]) -> Polynomial | None:
    if op.code is ops.MUL:
        return product(*args)
    if op.code is ops.SHL and not (0 <= args[1].get((), 0) < op.type.bits):
        return None
    if not (factors := (1,) if op.code is ops.CAST else factors_of(op)):
        return None
    form: Polynomial = {}
    for operand, factor in zip(args, factors, strict=True):
        form = plus(form, operand, factor) if factor else form
    return form


def _is_short(form: Polynomial) -> bool:
    return len(form) <= _TERMS and all(
        len(monomial) <= _DEGREE and abs(coefficient) <= _COEFFICIENT
        for monomial, coefficient in form.items()
    )
