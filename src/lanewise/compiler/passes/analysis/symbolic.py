"""Symbolic evaluation: each integer as a polynomial in the values that aren't sums or products.

    a = mul i n; b = add a j; c = load p; d = sub b c    ->    d is i * n + j - c

Such a value is a symbol, and has an id. The launch's arguments come first, then a work-item's
position, and then operations in program order. So no value depends on a symbol with a higher id.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable

from lanewise.compiler import ir
from lanewise.compiler.ir import Const, Op, Value, ops
from lanewise.compiler.passes.analysis.affine import factors_of
from lanewise.compiler.passes.analysis.polynomials import Polynomial, number, plus, product
from lanewise.compiler.passes.analysis.uniformity import LAUNCH_INPUTS

_LEVEL = 2**26
_LEVELS = {ops.GROUP_ID: -3, ops.SUBGROUP_ID: -2} | dict.fromkeys(LAUNCH_INPUTS, -4)
FIRST_POSITION = -3 * _LEVEL
"""The symbols below this id are the launch's arguments."""

_TERMS, _DEGREE, _COEFFICIENT = 8, 4, 2**62
_RING = frozenset({ops.ADD, ops.SUB, ops.NEG, ops.MUL, ops.SHL, ops.CAST})


class Symbols:
    def __init__(self, resolve: Callable[[Value], Value]) -> None:
        self._resolve = resolve
        self._ids: dict[Hashable, int] = {}
        self.values: dict[int, Value] = {}
        self._exact: dict[Value, Polynomial] = {}
        self._modular: dict[Value, Polynomial] = {}
        """For what may have wrapped around, a polynomial that is congruent to it."""

    def id_of(self, value: Value | ir.Statement) -> int:
        """Ids are given on first request, so statements must be asked about in program order."""
        key: Hashable = value
        first = 0
        if isinstance(value, ir.Input):
            key, first = (value.code, value.attr, value.type), _LEVELS.get(value.code, -1) * _LEVEL
        if (symbol := self._ids.get(key)) is None:
            symbol = self._ids[key] = first + len(self._ids)
            if isinstance(value, Value):
                self.values[symbol] = value
        return symbol

    def canonical(self, value: Value) -> Value:
        """One object for all the equal inputs."""
        return self.values[self.id_of(value)]

    def is_compound(self, value: Value) -> bool:
        """Whether it is more than a constant or a symbol, whose interval would tell all."""
        return self._resolve(value) in self._exact

    def exact(self, value: Value) -> Polynomial:
        value = self._resolve(value)
        if isinstance(value, Const):
            return number(int(value.value))
        known = self._exact.get(value)
        return {(self.id_of(value),): 1} if known is None else known

    def modular(self, value: Value) -> tuple[Polynomial, int] | None:
        """For a value that may have wrapped: a polynomial that equals it if from 0 to a limit."""
        value = self._resolve(value)
        if value not in self._modular and value.code is ops.CAST:
            value = self._resolve(value.args[0]) if value in self._exact else value
        known = self._modular.get(value)
        return None if known is None else (known, value.type.bounds[1])

    def define(self, op: Op, wraps: bool) -> None:
        """`wraps` says that the result may not be the mathematical one."""
        self.id_of(op)
        self._exact.pop(op, None)
        self._modular.pop(op, None)
        if op.code not in _RING or not op.type.is_integer or op.args[0].type.kind not in "biu":
            return
        args = [
            (wraps and arg.type.bits >= op.type.bits and self._modular.get(self._resolve(arg)))
            or self.exact(arg)
            for arg in op.args
        ]
        polynomial = _combined(op, args)
        if polynomial is not None and _is_small(polynomial):
            (self._modular if wraps else self._exact)[op] = polynomial


def _combined(op: Op, args: list[Polynomial]) -> Polynomial | None:
    if op.code is ops.MUL:
        return product(*args)
    if op.code is ops.SHL and not (0 <= args[1].get((), 0) < op.type.bits):
        return None
    if not (factors := (1,) if op.code is ops.CAST else factors_of(op)):
        return None
    polynomial: Polynomial = {}
    for operand, factor in zip(args, factors, strict=True):
        polynomial = plus(polynomial, operand, factor) if factor else polynomial
    return polynomial


def _is_small(polynomial: Polynomial) -> bool:
    return len(polynomial) <= _TERMS and all(
        len(monomial) <= _DEGREE and abs(coefficient) <= _COEFFICIENT
        for monomial, coefficient in polynomial.items()
    )
