"""The exceptions that Lanewise raises."""

from __future__ import annotations

from collections.abc import Callable, MutableSequence
from functools import cache, wraps
from typing import Any, TypeVar, cast


class Error(Exception):
    """Lanewise's base exception. Each is also the built-in one that fits, such as `TypeError`."""


class CompileError(Error):
    """A kernel can't be compiled. The message shows the line at fault."""


class LaunchError(Error):
    """A launch is invalid, and nothing of it has run."""


class DriverError(Error, RuntimeError):
    """A vendor's driver is missing, or one of its calls failed."""


class CancelledError(Error, RuntimeError):
    """The work was cancelled, by `stream.cancel()` or by Ctrl-C, so its results are missing."""


class OutOfMemoryError(Error, MemoryError):
    """A device or the host has too little memory left."""


E = TypeVar("E", bound=Error)
C = TypeVar("C", bound=type)


def error_of(kind: type[E], builtin: type[Exception], message: str) -> E:
    """Make an error that is both a `kind` and a `builtin`, and prints under `kind`'s name."""
    kinds: tuple[Any, Any] = kind, builtin
    return cast("E", _both(*kinds)(message))


def private_constructor(advice: str) -> Callable[[C], C]:
    """Decorate a public class that users don't call. A call with wrong arguments gets `advice`."""

    def decorate(kind: Any) -> Any:
        construct = kind.__init__

        @wraps(construct)
        def checked(self: object, /, *args: object, **kwargs: object) -> None:
            try:
                construct(self, *args, **kwargs)
            except TypeError as error:
                if error.__traceback__ and error.__traceback__.tb_next:  # raised inside it
                    raise
                raise error_of(Error, TypeError, advice) from None

        kind.__init__ = checked
        return kind

    return decorate


def take_first(errors: MutableSequence[BaseException]) -> BaseException:
    """Empty the list, and give the error to raise.

    An error that a frame of its own traceback still holds is in a cycle. That would keep every
    caller's variables, arrays among them, until the collector runs.
    """
    first = errors[0]
    errors.clear()
    return first


@cache
def _both(kind: type[Error], builtin: type[Exception]) -> type[Error]:
    if issubclass(kind, builtin):
        return kind

    def reduce(error: Error) -> tuple[Any, ...]:
        return error_of, (kind, builtin, *error.args), error.__dict__

    members = {"__module__": "lanewise", "__doc__": kind.__doc__, "__reduce__": reduce}
    return type(kind.__name__, (kind, builtin), members)
