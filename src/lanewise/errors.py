"""The errors that Lanewise raises when it refuses something."""

from __future__ import annotations

from collections.abc import Callable, MutableSequence
from functools import cache, wraps
from typing import Any, TypeVar, cast


class Error(Exception):
    """The base of every refusal. Each is also the built-in error that fits, such as `TypeError`."""

    __module__ = "lanewise"


class CompileError(Error):
    """A kernel can't be compiled. The message shows the line at fault."""

    __module__ = "lanewise"


class LaunchError(Error):
    """A launch was refused before anything ran."""

    __module__ = "lanewise"


class DriverError(Error, RuntimeError):
    """A vendor's driver is missing, or one of its calls failed."""

    __module__ = "lanewise"


class OutOfMemoryError(Error, MemoryError):
    """A device or the host has too little memory left."""

    __module__ = "lanewise"


E = TypeVar("E", bound=Error)
C = TypeVar("C", bound=type)


def error_of(kind: type[E], builtin: type[Exception], message: str) -> E:
    """Make an error that is both a `kind` and a `builtin`, and prints under `kind`'s name."""
    kinds: tuple[Any, Any] = kind, builtin
    return cast("E", _both(*kinds)(message))


def made_by_us(advice: str) -> Callable[[C], C]:
    """Mark a public class with a private constructor. A call that doesn't fit it gets `advice`."""

    def mark(kind: Any) -> Any:
        construct = kind.__init__

        @wraps(construct)
        def checked(self: object, /, *args: object, **kwargs: object) -> None:
            try:
                construct(self, *args, **kwargs)
            except TypeError as error:
                if error.__traceback__ and error.__traceback__.tb_next:  # it fitted, and ran
                    raise
                raise error_of(Error, TypeError, advice) from None

        kind.__init__ = checked
        return kind

    return mark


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
