"""What is current for a thread or an asyncio task. It is one value, so a launch reads it once."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, NamedTuple

from lanewise import _native
from lanewise.errors import Error, error_of


class Submission(NamedTuple):
    """The arguments of a stream's `submit`."""

    command: _native.Command
    reads: Sequence[_native.View]
    writes: Sequence[_native.View]
    keep: object
    """The owner of the pageable host memory that the command uses, if it uses any."""
    owner: Any
    """The owner of a launch's code, which explains the launch's failure."""


@dataclass(eq=False)
class Interceptor:
    """Takes commands in place of the streams, as a graph capture does, and forbids waits.

    This base class rejects them. It is current in host callbacks, for which a stream is waiting.
    """

    where: str
    """Ends the message that something isn't allowed."""
    holds_device: bool = False
    """Whether a kernel is waiting for the thread."""

    def take(self, stream: Any, submission: Submission) -> None:
        forbid("queueing work")


class Scope(NamedTuple):
    """`None` stands for the default. C++ reads the first three fields, by name.

    The fields that are typed `Any` hold objects of the layers above.
    """

    devctx: Any
    """Follows from `context` and `device`. It is `False` where they have none."""
    streams: dict[Any, tuple[Any, object]]
    """By device context, the `StreamImpl` of a `with stream:` block, and its `Stream`."""
    interceptor: Interceptor | None = None
    context: Any = None
    device: Any = None
    outer: tuple[dict[str, Any], ...] = ()
    """For each `with` block, what its end restores."""


_DEFAULTS = Scope(None, {})
_variable = ContextVar("lanewise.scope", default=_DEFAULTS)
_native.set_scope_variable(_variable, Scope._fields)
get = _variable.get

find_devctx: Callable[[Scope], object]
"""Computes `Scope.devctx`. The module that defines contexts sets it."""


def change(**fields: Any) -> None:
    scope = get()._replace(**fields)
    if "device" in fields or "context" in fields:
        scope = scope._replace(devctx=find_devctx(scope))  # noqa: F821
    _variable.set(scope)


def enter(**fields: Any) -> None:
    """Change some fields, until the matching `leave`."""
    scope = get()
    change(outer=(*scope.outer, {name: getattr(scope, name) for name in fields}), **fields)


def leave() -> None:
    *outer, fields = get().outer
    change(outer=tuple(outer), **fields)


def forbid(what: str) -> None:
    """Raise for an operation that can be neither captured nor done in a host callback."""
    if (interceptor := get().interceptor) is not None:
        raise error_of(Error, RuntimeError, f"{what} isn't allowed {interceptor.where}")


def forbid_in_host_function(what: str) -> None:
    """Raise for an operation that a driver may block until the calling kernel has ended."""
    if (interceptor := get().interceptor) is not None and interceptor.holds_device:
        forbid(what)
