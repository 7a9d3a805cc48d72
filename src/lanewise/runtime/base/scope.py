"""What is current for a thread or an asyncio task. It is one value, so a launch reads it once."""

from __future__ import annotations

from collections.abc import Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Protocol

from lanewise import _native
from lanewise.errors import Error, error_of

if TYPE_CHECKING:
    from lanewise.runtime.contexts.context import Context
    from lanewise.runtime.contexts.device import Device
    from lanewise.runtime.contexts.device_context import DeviceContext
    from lanewise.runtime.handles.stream import Stream
    from lanewise.runtime.streams.timeline import StreamImpl


class Submission(NamedTuple):
    """A command on its way to a stream."""

    command: _native.Command
    reads: Sequence[_native.View]
    writes: Sequence[_native.View]
    owner: Any
    """What a launch's code belongs to."""
    keep: object
    """What owns the ordinary host memory that it uses, if it uses any."""


class Interceptor(Protocol):
    """Takes the commands in place of the streams. Nothing may wait meanwhile."""

    where: str
    """Ends the message that something isn't allowed."""
    holds_device: bool
    """Whether a kernel is waiting for the thread."""

    def take(self, stream: StreamImpl, submission: Submission) -> None: ...


@dataclass
class Refusing:
    """The interceptor of a user's function that a stream is waiting for. It takes nothing."""

    where: str
    holds_device: bool = False

    def take(self, stream: StreamImpl, submission: Submission) -> None:
        forbid("queueing work")


class Scope(NamedTuple):
    """C++ reads the first three. `None` stands for the default."""

    devctx: DeviceContext | Literal[False] | None
    """Follows from `context` and `device`. It is `False` where they have none."""
    streams: dict[DeviceContext, tuple[StreamImpl, Stream]]
    interceptor: Interceptor | None = None
    context: Context | None = None
    device: Device | None = None
    outer: tuple[dict[str, Any], ...] = ()
    """For each `with` block, what its end restores."""


_DEFAULTS = Scope(None, {})
_variable = ContextVar("lanewise.scope", default=_DEFAULTS)
_native.set_scope_variable(_variable)
get = _variable.get


def change(**fields: Any) -> None:
    scope = get()._replace(**fields)
    if "device" in fields or "context" in fields:
        from lanewise.runtime.contexts.context import DEFAULT  # which lies above this module

        devctx = (
            (scope.context or DEFAULT)._impl.find_devctx(scope.device) if scope.device else None
        )
        scope = scope._replace(devctx=devctx or (False if scope.device else None))
    _variable.set(scope)


def enter(**fields: Any) -> None:
    """Change some fields, until the matching `leave`."""
    scope = get()
    change(outer=(*scope.outer, {name: getattr(scope, name) for name in fields}), **fields)


def leave() -> None:
    *outer, fields = get().outer
    change(outer=tuple(outer), **fields)


def forbid(what: str) -> None:
    """Refuse what can be neither captured, nor done by a function that a stream is waiting for."""
    if (interceptor := get().interceptor) is not None:
        raise error_of(Error, RuntimeError, f"{what} isn't allowed {interceptor.where}")


def forbid_in_host_function(what: str) -> None:
    """Refuse what may wait for a running kernel, in a driver or behind a thread that is in one."""
    if (interceptor := get().interceptor) is not None and interceptor.holds_device:
        forbid(what)
