"""Multivariate polynomials with integer coefficients, over numbered symbols.

A monomial lists its symbols from the highest down, so `max` finds the leading term.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterable
from typing import TypeAlias

from lanewise.compiler.passes.analysis.intervals import Interval

Monomial: TypeAlias = tuple[int, ...]
Polynomial: TypeAlias = dict[Monomial, int]
"""A polynomial has no coefficient of 0, and is immutable."""


def number(value: int) -> Polynomial:
    return {(): value} if value else {}


def plus(a: Polynomial, b: Polynomial, times: int = 1) -> Polynomial:
    total = dict(a)
    for monomial, coefficient in b.items():
        if value := total.pop(monomial, 0) + times * coefficient:
            total[monomial] = value
    return total


def minus(a: Polynomial, b: Polynomial, gap: int = 0) -> Polynomial:
    """`a - b - gap`, which isn't negative where `b + gap <= a`."""
    difference = plus(a, b, -1)
    return plus(difference, {(): gap}, -1) if gap else difference


def product(a: Polynomial, b: Polynomial) -> Polynomial:
    total: Polynomial = {}
    for left, first in a.items():
        for right, second in b.items():
            monomial = tuple(sorted(left + right, reverse=True)) if left else right
            if value := total.pop(monomial, 0) + first * second:
                total[monomial] = value
    return total


def divides(divisor: Polynomial, polynomial: Polynomial) -> bool:
    """Whether long division leaves no remainder."""
    leading = max(divisor)
    for _ in range(len(polynomial) * len(divisor)):
        if not polynomial:
            break
        term = max(polynomial)
        if Counter(leading) - Counter(term) or polynomial[term] % divisor[leading]:
            return False
        rest = tuple(sorted((Counter(term) - Counter(leading)).elements(), reverse=True))
        quotient = {rest: polynomial[term] // divisor[leading]}
        polynomial = minus(polynomial, product(quotient, divisor))
    return not polynomial


def extremes(polynomial: Polynomial, interval: Callable[[int], Interval]) -> Interval:
    """The polynomial's interval, from each symbol's."""
    least = greatest = 0
    for monomial, coefficient in polynomial.items():
        low = high = coefficient
        for symbol in monomial:
            first, last = interval(symbol)
            corners = low * first, low * last, high * first, high * last
            low, high = min(corners), max(corners)
        least, greatest = least + low, greatest + high
    return least, greatest


def strongest(conditions: Iterable[Polynomial]) -> list[Polynomial]:
    """The conditions `p >= 0` in lowest terms, without those that others imply."""
    constants: dict[tuple[tuple[Monomial, int], ...], int] = {}
    for condition in conditions:
        terms = sorted(term for term in condition.items() if term[0])
        divisor = math.gcd(*(coefficient for _, coefficient in terms))
        key = tuple((monomial, coefficient // divisor) for monomial, coefficient in terms)
        constant = condition.get((), 0) // divisor
        constants[key] = min(constant, constants.get(key, constant))
    return [dict(terms) | number(constant) for terms, constant in constants.items()]
