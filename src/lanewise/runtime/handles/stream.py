"""`Stream`: the user's handle on a native stream, which goes back to a cache when it is dropped."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Generator
from typing import TYPE_CHECKING, Any, NoReturn, Self

from lanewise.errors import Error, error_of
from lanewise.runtime.base import callbacks, deadlines, process, scope, user_numbers
from lanewise.runtime.base.finalisers import Finaliser
from lanewise.runtime.contexts.context import devctx_of
from lanewise.runtime.streams import awaiting, backlog
from lanewise.runtime.streams.events import Event, SyncPoint
from lanewise.runtime.streams.timeline import NOTHING, StreamImpl
from lanewise.runtime.trace import recording

if TYPE_CHECKING:
    from lanewise.runtime.contexts.device import Device
    from lanewise.runtime.contexts.device_context import DeviceContext
    from lanewise.runtime.trace.file import Row

MAX_PRIORITY = 100
"""Drivers have far fewer levels, so priorities beyond this, either way, share native streams."""
_IN_CALL = scope.Refusing(
    "in a function that was given to stream.call, as the stream is waiting for it"
)


class Stream:
    """Runs work on one device, in order. `with stream:` makes it that device's current stream.

    A higher `priority` is more urgent.
    """

    _is_made = False
    """Whether a user made it. Other ones only stand for a default or a borrowed stream."""
    _row: Row | None = None

    def __init__(
        self, device: Device | str | None = None, priority: int = 0, name: str | None = None
    ) -> None:
        self._open(devctx_of(device), priority, name)

    def _open(self, devctx: DeviceContext, priority: int, name: str | None) -> None:
        if name is not None and not isinstance(name, str):
            raise error_of(Error, TypeError, f"a stream's name is a str, not {name!r}")
        priority = user_numbers.priority(priority)
        level = max(-MAX_PRIORITY, min(priority, MAX_PRIORITY))
        devctx.require_open()
        self._adopt(devctx.take_stream(level), priority, name)
        self._finaliser = Finaliser(devctx.idle_streams[level].append, self._impl)
        self._is_made = True

    def _adopt(self, inner: StreamImpl, priority: int, name: str | None) -> None:
        self._impl, self._devctx, self._priority, self._name = inner, inner.devctx, priority, name
        self._keep_alive = inner.devctx.keep_alive()
        inner.public = weakref.ref(self)

    @classmethod
    def from_native(cls, handle: Any, device: Device | str | None = None) -> Stream:
        """Borrow another library's stream: its handle, or an object with `__cuda_stream__`."""
        owner = handle
        if protocol := getattr(handle, "__cuda_stream__", None):
            handle = protocol()[1]
        if not 0 <= (handle := user_numbers.integer(handle, "a native stream")) < 2**64:
            raise error_of(Error, ValueError, f"{handle} is no native stream's handle")
        devctx = devctx_of(device)
        devctx.require_open()
        inner = devctx.borrow_stream(handle)
        if not inner.borrowed:
            return wrap_stream(inner)
        stream = wrap_stream(inner)
        vars(stream).setdefault("_owner", owner)  # which may destroy the stream when it is dropped
        return stream

    def __repr__(self) -> str:
        name = "" if self._name is None else f" {self._name!r}"
        return f"<lanewise.Stream{name} on {self.device}>"

    def __reduce__(self) -> NoReturn:
        raise error_of(Error, TypeError, "a Stream can't be copied or pickled")

    def __enter__(self) -> Self:
        scope.enter(streams=scope.get().streams | {self._devctx: (self._impl, self)})
        return self

    def __exit__(self, *exception: object) -> None:
        scope.leave()

    def __cuda_stream__(self) -> tuple[int, int]:
        if self._impl.driver.dlpack_stream is None:
            raise error_of(Error, TypeError, f"a stream on {self.device} is no CUDA stream")
        return 0, self.native

    @property
    def device(self) -> Device:
        """Where its work runs."""
        return self._impl.device

    @property
    def priority(self) -> int:
        """A higher one is more urgent."""
        return self._priority

    @property
    def name(self) -> str | None:
        """What it was given, if anything."""
        return self._name

    @property
    def native(self) -> int:
        """The driver's handle. This first waits until the driver has all the work so far."""
        inner = self._impl
        inner.exposed = True
        if inner._aside:
            scope.forbid("waiting")
            inner.record().await_sent()
        inner._queue.expose()
        return inner.handle

    @property
    def done(self) -> bool:
        """Whether all the work so far has finished. This doesn't wait, nor raise a failure."""
        inner = self._impl
        if inner._backlog.holds:
            return inner.finished == inner.submitted
        # It takes no lock until it knows, as the lock's holder may be waiting for the device.
        if not inner._queue.wait(seconds=0):
            return False
        inner._poll()  # lets go of what the work used
        return True

    def synchronize(self, timeout: float | None = None) -> None:
        """Wait for all the work so far, and raise a failure if there was one.

        After `timeout` seconds this raises `TimeoutError`, and the work goes on.
        """
        deadline = deadlines.after(timeout)
        if self._impl.exposed:
            self._impl._await_outside(deadline)
        self._impl.synchronize(deadline)
        if process.queued and timeout is None:  # a driver's releases may wait
            process.run_queued(patient=False)

    def __await__(self) -> Generator[Any, None, None]:
        """As `synchronize()`, but the event loop's other tasks run meanwhile."""
        scope.forbid("waiting")
        inner = self._impl
        number = inner.submitted
        if point := inner.record() if inner.exposed else inner.point_after(number):
            yield from awaiting.reach(point).__await__()
        inner.wait_for(number)
        inner.raise_failure(up_to=number)

    def record(self, timing: bool = False) -> Event:
        """An event that is done when the work so far is. `timing` lets it tell the time."""
        self._prepare("recording an event")
        self._impl.submit(NOTHING)
        return Event._of(self._impl.record(bool(timing)), bool(timing))

    def wait(self, other: Event | Stream) -> None:
        """Make later work wait for an event, or for another stream's work so far. This returns."""
        if not isinstance(other, Event | Stream):
            message = f"a stream waits for an Event or a Stream, not {other!r}"
            raise error_of(Error, TypeError, message)
        self._prepare("waiting")
        point = other._mark if isinstance(other, Event) else other._impl.record()
        self._impl.follow(point)
        self._impl.submit(NOTHING)

    def call(self, function: Callable[[], object]) -> None:
        """Call `function()` on another thread, after the work so far and before any later work.

        It may neither queue work nor wait. If it raises, so does the stream's next wait.
        """
        given, function = function, callbacks.plain(function, "stream.call")
        self._prepare("stream.call")
        inner = self._impl

        def step(before: SyncPoint) -> None:
            before.wait()
            scope.change(interceptor=_IN_CALL)
            try:
                function()
            except BaseException as error:
                inner._note_error(before.number, error)

        # A full queue may raise, which is too late once the step is queued. It takes two places.
        while inner._limit - inner.submitted < 2:
            inner.submit(NOTHING)
        entry = (
            inner._traced().entry("call", callbacks.name(given)) if recording.recording else None
        )
        backlog.hold(inner, step, None, entry)
        inner.submit(NOTHING)

    def _prepare(self, what: str) -> None:
        scope.forbid(what)
        self._devctx.require_open()


def wrap_stream(inner: StreamImpl) -> Stream:
    if (stream := inner.public()) is None:
        stream = object.__new__(Stream)
        stream._adopt(inner, 0, None)
    return stream


def default_stream(device: Device | str | None = None) -> Stream:
    """The calling thread's own stream on a device, in the current context."""
    return wrap_stream(devctx_of(device).default_stream())


def current_stream(device: Device | str | None = None) -> Stream:
    """The stream of the innermost `with stream:` for that device, or else the default one."""
    return wrap_stream(devctx_of(device).current_stream())
