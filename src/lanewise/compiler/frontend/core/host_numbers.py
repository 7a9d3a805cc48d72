"""Computes with varying numbers on the host, as the front end does with constants."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any, NoReturn

from lanewise.compiler.frontend.core import dtypes
from lanewise.compiler.frontend.core.numbers import Number
from lanewise.compiler.frontend.core.varying import (
    Expression,
    NeedsConstant,
    Tracker,
    expression_of,
)

_PARTS = operator.attrgetter("real"), operator.attrgetter("imag")


def vary(*values: object) -> bool:
    """Whether they would all be constant numbers, and one of them varies."""
    numbers = [x for x in values if isinstance(x, Number) and (x.varies or x.fixed is not None)]
    return len(numbers) == len(values) and any(x.varies for x in numbers)


def number_of(expression: Expression) -> Number:
    tracker, value = expression.tracker, expression.value
    type = dtypes.WEAK.get(value.__class__) or dtypes.strong(value.dtype)
    is_complex, held = type.dtype.kind == "c", dtypes.register_type(type.dtype)
    parts = [tracker.apply(part, expression) for part in _PARTS] if is_complex else [expression]
    return Number(type, tuple(tracker.input(part, held) for part in parts))


def call(function: Callable[..., Any], *operands: Any) -> Expression:
    """The operands are numbers that `vary`, expressions or plain objects."""
    given = [_operand(x) if isinstance(x, Number) else x for x in operands]
    tracker = next(x.tracker for x in given if isinstance(x, Expression))
    return tracker.require(tracker.apply(function, *given))


def on_host(function: Callable[..., Any], *operands: Any) -> Number:
    return number_of(call(function, *operands))


def holds(function: Callable[..., Any], *operands: Any) -> bool:
    """A test's result. The code is valid only while that stays the same."""
    expression = call(function, *operands)
    return bool(expression.tracker.pin(expression))


def is_within(number: Number, low: int, high: int) -> bool:
    """Whether an integer, which is constant or varies, is in a range."""
    if not number.varies:
        return bool(low <= number.fixed <= high)
    whole = number if number.type == dtypes.INT else call(int, number)
    return holds(operator.contains, range(low, high + 1), whole)


def needs_constant(number: Number) -> NoReturn:
    raise NeedsConstant(filter(None, map(expression_of, number.parts)))


def _operand(number: Number) -> Any:
    kind = number.python_type()
    if not number.varies:
        return kind(number.fixed)
    parts: list[Any] = [expression_of(part) or vars(part)["value"] for part in number.parts]
    tracker: Tracker = next(part.tracker for part in parts if isinstance(part, Expression))
    return tracker.converted(tracker.apply(complex, *parts) if len(parts) == 2 else parts[0], kind)
