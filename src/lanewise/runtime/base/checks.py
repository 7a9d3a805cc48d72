"""Checks of the numbers and the callbacks that users give to the runtime."""

from __future__ import annotations

import inspect
import math
import operator
from collections.abc import Callable
from functools import partial
from numbers import Real
from typing import Any

from lanewise.errors import Error, error_of

_LAZY = inspect.iscoroutinefunction, inspect.isgeneratorfunction, inspect.isasyncgenfunction


def integer(value: Any, what: str) -> int:
    try:
        return operator.index(value)
    except TypeError:
        raise error_of(Error, TypeError, f"{what} is an int, not {value!r}") from None


def priority(value: Any) -> int:
    return integer(value, "a stream's priority")


def positive(value: Any, what: str) -> float:
    if not isinstance(value, Real):
        raise error_of(Error, TypeError, f"{what} is a number, not {value!r}")
    try:
        number = float(value)
    except OverflowError:
        number = math.inf
    if not 0 < number < math.inf:
        raise error_of(Error, ValueError, f"{what} must be positive and finite, not {number}")
    return number


def callback(function: Callable[[], object], taker: str) -> Callable[[], None]:
    """Reject a coroutine or generator function: now if that shows, or else when it is called."""
    if not callable(function):
        raise error_of(Error, TypeError, f"{taker} takes a function, not {function!r}")
    if any(test(function) for test in _LAZY):
        raise _lazy(function, taker)

    def call() -> None:
        if inspect.iscoroutine(result := function()):
            result.close()
            raise _lazy(function, taker)

    return call


def name_of(function: object) -> str:
    """The function's name in a trace."""
    function = function.func if isinstance(function, partial) else function
    found = getattr(function, "__name__", None)
    return found if isinstance(found, str) else type(function).__name__


def _lazy(function: object, taker: str) -> Error:
    message = (
        f"{taker} takes a plain function, but {function!r} only makes a coroutine or a generator, "
        "which nothing would run. Pass a function that runs it, as with "
        "asyncio.run_coroutine_threadsafe."
    )
    return error_of(Error, TypeError, message)
