"""`Stream` and `Event`. A dropped `Stream` leaves its driver's stream for the next."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Generator
from typing import Any, Self

from lanewise._native import critical_section
from lanewise.errors import Error, error_of
from lanewise.runtime.base import checks, deadlines, process, scope
from lanewise.runtime.base.finalisers import Uncopyable
from lanewise.runtime.contexts.context import devctx_of
from lanewise.runtime.contexts.device import Device
from lanewise.runtime.contexts.device_context import DeviceContext
from lanewise.runtime.streams import awaiting, cancelling, registry
from lanewise.runtime.streams.stream_impl import NOTHING, StreamImpl
from lanewise.runtime.streams.sync_points import SyncPoint

MAX_PRIORITY = 100
"""Drivers have far fewer levels, so priorities beyond this, either way, share drivers' streams."""


class Event(Uncopyable):
    """A point in a stream's work, from `stream.record()`."""

    _impl: SyncPoint
    _timing: bool
    _keep_alive: object

    def __init__(self, *args: object, **kwargs: object) -> None:
        raise error_of(Error, TypeError, "an Event comes from stream.record()")

    def __repr__(self) -> str:
        return f"<lanewise.Event on {self.device}>"

    @property
    def device(self) -> Device:
        """Its stream's device."""
        device: Device = self._impl.stream.device
        return device

    @property
    def done(self) -> bool:
        """Whether the work before it has finished. This doesn't wait, nor raise a failure."""
        return self._impl.poll() or self._is_behind_finished_work()

    def _is_behind_finished_work(self) -> bool:
        """If another thread has seen that work end, a wait for the stream ignores this event."""
        stream = self._impl.stream
        return not stream.exposed and self._impl.number <= stream.finished

    def synchronize(self, timeout: float | None = None) -> None:
        """Wait for the work before it, and raise that work's failure if there was one.

        After `timeout` seconds this raises `TimeoutError`, and the work goes on.
        """
        deadline = deadlines.after(timeout)
        if deadline.seconds or not self._is_behind_finished_work():
            self._impl.wait(deadline)
        self._impl.stream.raise_failure(up_to=self._impl.number)

    def __await__(self) -> Generator[Any, None, None]:
        """As `synchronize()`, but the event loop's other tasks run meanwhile."""
        scope.forbid("waiting")
        yield from awaiting.reach(self._impl).__await__()
        self._impl.stream.raise_failure(up_to=self._impl.number)

    def seconds_since(self, start: Event) -> float:
        """Wait for both events, and give the time between them by the device's clock."""
        if not isinstance(start, Event):
            raise error_of(Error, TypeError, f"seconds_since takes an Event, not {start!r}")
        for which, event in (("start", start), ("end", self)):
            if not event._timing:
                message = f"the {which} event has no time: record it with timing=True"
                raise error_of(Error, ValueError, message)
        driver = self._impl.stream.driver
        if start._impl.stream.driver is not driver:
            message = (
                f"the events have no clock in common: they are on {start.device} and {self.device}"
            )
            raise error_of(Error, ValueError, message)
        start.synchronize()
        self.synchronize()
        return driver.seconds_between(start._impl.event, self._impl.event)


class Stream(Uncopyable):
    """Runs work on one device, in order. `with stream:` makes it that device's current stream.

    A higher `priority` is more urgent.
    """

    def __init__(
        self, device: Device | str | None = None, priority: int = 0, name: str | None = None
    ) -> None:
        self._open(devctx_of(device), priority, name)

    def _open(self, devctx: DeviceContext, priority: int, name: str | None) -> None:
        if name is not None and not isinstance(name, str):
            raise error_of(Error, TypeError, f"a stream's name is a str, not {name!r}")
        priority = checks.priority(priority)
        level = max(-MAX_PRIORITY, min(priority, MAX_PRIORITY))
        devctx.require_open()
        with critical_section:
            self._adopt(devctx.take_stream(level), priority, name, is_users_own=True)
            self._finalisers = devctx.idle_streams.finalisers(self._impl, level)
        if process.pending_releases:
            registry.run_pending_releases(may_wait=False)

    def _adopt(self, impl: StreamImpl, priority: int, name: str | None, is_users_own: bool) -> None:
        self._impl, self._priority, self._name = impl, priority, name
        self._devctx: DeviceContext = impl.devctx
        self._keep_alive = self._devctx.keep_alive()
        impl.user, impl.is_users_own = weakref.ref(self), is_users_own

    @classmethod
    def from_native(cls, handle: Any, device: Device | str | None = None) -> Stream:
        """Borrow another library's stream: its handle, or an object with `__cuda_stream__`."""
        owner = handle
        if protocol := getattr(handle, "__cuda_stream__", None):
            handle = protocol()[1]
        if not 0 <= (handle := checks.integer(handle, "a native stream")) < 2**64:
            raise error_of(Error, ValueError, f"{handle} is no native stream's handle")
        devctx = devctx_of(device)
        devctx.require_open()
        stream = wrap_stream(devctx.borrow_stream(handle))
        if stream._impl.borrowed:  # the owner may destroy the stream when it is dropped
            vars(stream).setdefault("_owner", owner)
        return stream

    def __repr__(self) -> str:
        name = "" if self._name is None else f" {self._name!r}"
        return f"<lanewise.Stream{name} on {self.device}>"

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
        return self._devctx.device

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
        return self._impl.expose()

    @property
    def done(self) -> bool:
        """Whether all the work so far has finished. This doesn't wait, nor raise a failure."""
        return self._impl.is_done()

    def synchronize(self, timeout: float | None = None) -> None:
        """Wait for all the work so far, and raise a failure if there was one.

        After `timeout` seconds this raises `TimeoutError`, and the work goes on.
        """
        self._impl.synchronize(deadlines.after(timeout), self._impl.exposed)
        if process.pending_releases and timeout is None:  # a driver's releases may wait
            registry.run_pending_releases(may_wait=False)

    def __await__(self) -> Generator[Any, None, None]:
        """As `synchronize()`, but the event loop's other tasks run meanwhile."""
        scope.forbid("waiting")
        impl, number = self._impl, self._impl.submitted
        if point := impl.record() if impl.exposed else impl.point_after(number):
            yield from awaiting.reach(point).__await__()
        impl.wait_for(number)
        impl.raise_failure(up_to=number)

    def record(self, timing: bool = False) -> Event:
        """An event that is done when the work so far is. `timing` lets it tell the time."""
        self._prepare("recording an event")
        self._impl.submit(NOTHING)
        event = object.__new__(Event)
        event._timing, event._keep_alive = bool(timing), self._keep_alive
        event._impl = self._impl.record(event._timing)
        return event

    def wait(self, other: Event | Stream) -> None:
        """Make later work wait for an event, or for another stream's work so far. This returns."""
        if not isinstance(other, Event | Stream):
            message = f"a stream waits for an Event or a Stream, not {other!r}"
            raise error_of(Error, TypeError, message)
        self._prepare("waiting")
        point = other._impl if isinstance(other, Event) else other._impl.record()
        self._impl.follow(point, numbered=True)

    def call(self, function: Callable[[], object]) -> None:
        """Call `function()` on another thread, after the work so far and before any later work.

        It may neither queue work nor wait. If it raises, so does the caller's next wait.
        """
        callback = checks.callback(function, "stream.call")
        self._prepare("stream.call")
        self._impl.call(callback, checks.name_of(function))

    def cancel(self) -> None:
        """Drop the queued work, and stop the running kernel. The stream then takes new work.

        What that work would have written raises `CancelledError`, as after a failure.
        """
        cancelling.cancel({self._impl: self._impl.submitted}, "stream.cancel()")

    def _prepare(self, what: str) -> None:
        scope.forbid(what)
        self._devctx.require_open()


def wrap_stream(impl: StreamImpl) -> Stream:
    """The `Stream` that stands for it, which is made if there is none."""
    stream: Stream | None = impl.user()
    if stream is None:
        stream = object.__new__(Stream)
        stream._adopt(impl, 0, None, is_users_own=False)
    return stream


def default_stream(device: Device | str | None = None) -> Stream:
    """The calling thread's own stream on a device, in the current context."""
    return wrap_stream(devctx_of(device).default_stream())


def current_stream(device: Device | str | None = None) -> Stream:
    """The stream of the innermost `with stream:` for that device, or else the default one."""
    return wrap_stream(devctx_of(device).current_stream())
