"""Interval analysis of Python's ints, during translation.

The ranges choose between `INT` and `WIDE`, and remove most overflow tests before the passes run.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from typing import NamedTuple

from lanewise.compiler import ir
from lanewise.compiler.frontend.core.dtypes import WIDE
from lanewise.compiler.frontend.core.host_numbers import is_within, needs_constant
from lanewise.compiler.frontend.core.numbers import Number, integer
from lanewise.compiler.frontend.core.varying import expression_of
from lanewise.compiler.ir import ops
from lanewise.compiler.ir.folding import identity
from lanewise.compiler.passes.analysis import intervals

_DEPTH = 3


class IntRange(NamedTuple):
    low: int
    high: int
    is_bits: bool = False
    """Whether it derives only from masks, unsigned integers and constants, as a hash does.

    Only such an int may grow into a uint64. Indices and sizes are faster as int64.
    """

    def within(self, other: IntRange) -> bool:
        return other.low <= self.low and self.high <= other.high

    def clamped(self, limits: IntRange) -> IntRange:
        low, high = (min(max(end, limits.low), limits.high) for end in (self.low, self.high))
        return IntRange(low, high, self.is_bits)

    def coarse(self) -> IntRange | None:
        """The range, widened to one of a few, for a loop's next iteration or a function."""
        if self.low < 0 or self.high > ANY.high or not self.is_bits:
            return None
        return IntRange(0, min(end for end in (0, 2**32 - 1, 2**64 - 1) if end >= self.high), True)


INT64 = IntRange(*ir.I64.bounds)
ANY = IntRange(INT64.low, 2**64 - 1)
"""The range of a Python int in a kernel."""


_CLASSES = (0, 2**32 - 1), (INT64.low, -1), (2**32, INT64.high), (2**63, ANY.high)
"""A varying int has other code in each of these, as a constant's range selects its arithmetic."""


def _of_varying(number: Number) -> IntRange:
    for ends in _CLASSES:
        if is_within(number, *ends):
            return IntRange(*ends, True)
    needs_constant(number)


def union(ranges: Iterable[IntRange]) -> IntRange:
    lows, highs, are_bits = zip(*ranges, strict=True)
    return IntRange(min(lows), max(highs), all(are_bits))


def exact_range(code: ops.Opcode, x: IntRange, y: IntRange) -> IntRange:
    """The range of an operation's result in unbounded arithmetic."""
    is_bits = x.is_bits and (y.is_bits or code in (ops.SHL, ops.SHR))
    if code in (ops.SHL, ops.SHR):
        y = y.clamped(IntRange(0, 65))
    if code is ops.MOD:
        return IntRange(min(y.low + 1, 0), max(y.high - 1, 0), y.is_bits)
    if found := intervals.unwrapped(code, 128, [x[:2], y[:2]]):
        return IntRange(*found, is_bits or code is ops.AND)
    if code is ops.FLOORDIV:
        most = max(x.high, -x.low)
        return IntRange(-most, most if y.low < 0 else max(x.high, 0))
    # The bits from here up are copies of the sign.
    bits = max(max(end, ~end).bit_length() for end in (*x[:2], *y[:2]))
    sign_bits = bits if code is ops.XOR else (~min(x.low, y.low)).bit_length()
    return IntRange(-(2**sign_bits), 2**bits - 1)


class IntRanges:
    def __init__(self) -> None:
        self.known: dict[ir.Value | ir.Variable, IntRange] = {}
        self._wide: dict[Hashable, IntRange] = {}
        """The ranges of `WIDE` ints, keyed by both parts, as the low bits alone have another."""
        self.exponents: dict[ir.Value, ir.Value] = {}
        """The exponent of each `1 << n` that may overflow."""

    def note(self, number: Number, bounds: IntRange) -> None:
        if number.type == WIDE:
            self._wide[tuple(map(identity, number.parts))] = bounds
        elif isinstance(number.value, ir.Op):
            self.known[number.value] = bounds

    def of(self, number: Number) -> IntRange:
        if number.type != WIDE:
            return self.of_part(number.value)
        is_natural = self.of_part(number.parts[1]).high == 0
        known = self._wide.get(tuple(map(identity, number.parts)))
        return known or IntRange(0 if is_natural else ANY.low, ANY.high, True)

    def of_part(self, value: ir.Value, depth: int = _DEPTH) -> IntRange:
        if isinstance(value, ir.Const):
            return IntRange(int(value.value), int(value.value), True)
        if value.type is ir.I64 and expression_of(value):
            return _of_varying(integer(value))
        whole = IntRange(*value.type.bounds, is_bits=value.type.kind in "bu")
        if known := self.known.get(value):
            return known.clamped(whole)
        if isinstance(value, ir.Input):
            return IntRange(*intervals.of_input(value, {}), whole.is_bits)
        assert isinstance(value, ir.Op)
        if value.code is ops.GET:
            return self.known.get(value.variable, whole).clamped(whole)
        is_arithmetic = value.code.is_pure and all(arg.type.kind in "biu" for arg in value.args)
        if not (depth and is_arithmetic and value.type is ir.I64):
            return whole
        args = [self.of_part(arg, depth - 1) for arg in value.args]
        found = intervals.of_operation(value, [arg[:2] for arg in args])
        return IntRange(*found, value.code is ops.CAST and args[0].is_bits) if found else whole
