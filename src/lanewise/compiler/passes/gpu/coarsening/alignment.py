"""Alignment analysis: which of a launch's arguments must be multiples of what.

For `row * stride + 8 * n` to be a multiple of 16, `stride` must be one of 16, and `n` one of 2.
"""

from __future__ import annotations

import math
from typing import TypeAlias

from lanewise.compiler.code import Parameter, Source
from lanewise.compiler.ir import Const, Value, ops

Multiples: TypeAlias = dict[Parameter, int]
"""Words, each with a power of 2 that divides it."""

_DEPTH = 6
_FACTORS = (Source.STRIDE, Source.SHAPE, Source.EXTENT, Source.VALUE)
"""The words that may make a product aligned, the likeliest first."""


def parameter_of(value: Value) -> Parameter | None:
    return value.parameter if value.code is ops.PARAMETER and value.type.bits == 64 else None


def merged(*parts: Multiples | None) -> Multiples | None:
    whole: Multiples = {}
    for part in parts:
        if part is None:
            return None
        whole |= {word: max(n, whole.get(word, 1)) for word, n in part.items()}
    return whole


def aligning(value: Value, multiple: int, times: int = 1, depth: int = _DEPTH) -> Multiples | None:
    """What makes `times * value` a multiple of a power of 2, if any words can."""
    multiple //= math.gcd(multiple, times * value.value if isinstance(value, Const) else times)
    if multiple == 1:
        return {}
    if word := parameter_of(value):
        return {word: multiple} if word.source in (Source.POINTER, *_FACTORS) else None
    if value.code not in (ops.ADD, ops.SUB, ops.MUL) or not depth:
        return None
    a, b = value.args
    if value.code is not ops.MUL:
        return merged(*[aligning(arg, multiple, 1, depth - 1) for arg in (a, b)])
    for factor, other in ((a, b), (b, a)):
        if isinstance(factor, Const):
            return aligning(other, multiple, factor.value, depth - 1)
    choices = (aligning(arg, multiple, 1, depth - 1) for arg in (a, b))
    possible = [choice for choice in choices if choice is not None]
    return min(possible, key=lambda c: sum(_FACTORS.index(w.source) for w in c), default=None)
