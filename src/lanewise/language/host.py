"""`@host_function`: a Python function that a running kernel may call."""

from collections.abc import Callable
from functools import wraps
from typing import Any, ParamSpec, TypeVar
from weakref import WeakKeyDictionary

from lanewise.errors import CompileError, error_of

P = ParamSpec("P")
R = TypeVar("R")

ORIGINALS: WeakKeyDictionary[Callable[..., Any], Callable[..., Any]] = WeakKeyDictionary()
"""Maps each host function to the function that was decorated."""


def host_function(function: Callable[P, R], /) -> Callable[P, R]:
    """Let kernels call a function, which runs in Python while the work-item waits.

    Its parameters and its result are annotated with number types, enums, or tuples of those. It
    runs on one thread of Lanewise's, and may neither queue work nor wait for any.
    """
    if not callable(function) or isinstance(function, type):
        message = f"@host_function takes a function, not {function!r}"
        raise error_of(CompileError, TypeError, message)

    @wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        return function(*args, **kwargs)

    ORIGINALS[call] = function
    return call
