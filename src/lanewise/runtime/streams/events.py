"""Points in a stream, and the driver's events that stand for them."""

from __future__ import annotations

import gc
import time
from collections.abc import Generator
from typing import TYPE_CHECKING, Any

from lanewise._native import Ticket
from lanewise.drivers import protocol
from lanewise.errors import Error, error_of
from lanewise.runtime.base import deadlines, process, scope
from lanewise.runtime.base.deadlines import NEVER, NOW, Deadline
from lanewise.runtime.base.finalisers import Finaliser
from lanewise.runtime.streams import awaiting
from lanewise.runtime.trace import recording

if TYPE_CHECKING:
    from lanewise.runtime.contexts.device import Device
    from lanewise.runtime.streams.timeline import StreamImpl

SLICE = 0.05
"""The seconds between two looks for a Ctrl-C that another thread received."""


class EventPool:
    """A wait that is queued means the last record before it, so an event is reused with no wait."""

    def __init__(self, driver: protocol.Driver, timing: bool) -> None:
        self._driver = driver
        self._timing = timing
        self.made: list[protocol.Event] = []
        self.idle: list[protocol.Event] = []

    def take(self) -> protocol.Event:
        try:
            return self.idle.pop()
        except IndexError:
            self.made.append(event := self._driver.create_event(self._timing))
            return event


class SyncPoint:
    """The point after a stream's command of that `number`."""

    __slots__ = "_finaliser", "_stall", "event", "number", "reached", "stream", "ticket"

    def __init__(self, stream: StreamImpl, event: protocol.Event, pool: EventPool) -> None:
        self.stream, self.event = stream, event
        self._finaliser = Finaliser(pool.idle.append, event)
        self.number = 0
        self.reached = False
        self.ticket: Ticket | None = None
        """Where the stream was held: tells whether the driver has the event."""
        self._stall: tuple[float, float] | None = None

    @property
    def is_sent(self) -> bool:
        return self.ticket is None or self.ticket.is_sent

    def await_sent(self, deadline: Deadline = NEVER) -> None:
        while self.ticket is not None and not self.stream.lost and deadline is not NOW:
            self.look_for_stall()
            left = deadline.left()
            if not left or self.ticket.wait(left if 0 < left < SLICE else SLICE):
                return

    def look_for_stall(self) -> None:
        """Tell whoever waits for it, if only a suspended stream's `resume()` can end that.

        To drop that stream would too, but a cycle may be keeping it, and a thread that waits never
        sets the collector off. So this does, each time that the stall has lasted twice as long.
        """
        if not self.ticket or not (inner := self.ticket.stalled_by()):
            return
        now = time.monotonic()
        since, due = self._stall = self._stall or (now, now + SLICE)
        if now >= due:
            self._stall = since, now + (now - since)
            gc.collect()
        if stream := inner.public():
            stream._warn_of_wait()

    def wait(self, seconds: float = -1) -> bool:
        """Wait for at most `seconds`, unless that is -1, and say whether the point is reached."""
        if not seconds:
            return self._wait(NOW)
        scope.forbid("waiting")
        return self._wait(NEVER if seconds < 0 else deadlines.after(seconds))

    def reach(self, deadline: Deadline) -> None:
        scope.forbid("waiting")
        if not self._wait(deadline):
            raise deadline.missed(self.stream.device)

    def _wait(self, deadline: Deadline) -> bool:
        if self.reached:
            return True
        if recording.recording and deadline is not NOW:
            return self.stream._traced().watch(self._await, deadline)
        return self._await(deadline)

    def _await(self, deadline: Deadline) -> bool:
        stream = self.stream
        try:
            self.await_sent(deadline)
            if not (
                (self.is_sent or stream.lost)
                and stream._queue.wait(self.event.handle, deadline.left())
            ):
                return False
        except process.INTERRUPTS:
            process.abandon_work()
            raise
        if process.printing and stream.driver in process.printing.values():
            stream.driver.flush_output(self.event)
            stream._flushed = max(stream._flushed, self.number)
        if self.ticket is not None:
            stream._backlog.sweep()
        stream._retire(self.number)
        self.reached = True
        return True


class Event:
    """A point in a stream's work, from `stream.record()`."""

    _mark: SyncPoint
    _timing: bool
    _keep_alive: object

    def __init__(self, *args: object, **kwargs: object) -> None:
        raise error_of(Error, TypeError, "an Event comes from stream.record()")

    @classmethod
    def _of(cls, point: SyncPoint, timing: bool) -> Event:
        event = object.__new__(cls)
        event._mark, event._timing = point, timing
        event._keep_alive = point.stream.devctx.keep_alive()
        return event

    def __repr__(self) -> str:
        return f"<lanewise.Event on {self.device}>"

    def __reduce__(self) -> tuple[object, ...]:
        raise error_of(Error, TypeError, "an Event can't be copied or pickled")

    @property
    def device(self) -> Device:
        """Its stream's device."""
        return self._mark.stream.device

    @property
    def done(self) -> bool:
        """Whether the work before it has finished. This doesn't wait, nor raise a failure."""
        return self._mark.wait(0) or self._is_behind_finished_work()

    def _is_behind_finished_work(self) -> bool:
        """If another thread has seen that work end, a wait for the stream ignores this event."""
        stream = self._mark.stream
        return not stream.exposed and self._mark.number <= stream.finished

    def synchronize(self, timeout: float | None = None) -> None:
        """Wait for the work before it, and raise that work's failure if there was one.

        After `timeout` seconds this raises `TimeoutError`, and the work goes on.
        """
        deadline = deadlines.after(timeout)
        if deadline.seconds or not self._is_behind_finished_work():
            self._mark.reach(deadline)
        self._mark.stream.raise_failure(up_to=self._mark.number)

    def __await__(self) -> Generator[Any, None, None]:
        """As `synchronize()`, but the event loop's other tasks run meanwhile."""
        scope.forbid("waiting")
        yield from awaiting.reach(self._mark).__await__()
        self._mark.stream.raise_failure(up_to=self._mark.number)

    def seconds_since(self, start: Event) -> float:
        """Wait for both events, and give the time between them by the device's clock."""
        if not isinstance(start, Event):
            raise error_of(Error, TypeError, f"seconds_since takes an Event, not {start!r}")
        for which, event in (("start", start), ("end", self)):
            if not event._timing:
                message = f"the {which} event has no time: record it with timing=True"
                raise error_of(Error, ValueError, message)
        driver = self._mark.stream.driver
        if start._mark.stream.driver is not driver:
            message = (
                f"the events have no clock in common: they are on {start.device} and {self.device}"
            )
            raise error_of(Error, ValueError, message)
        start.synchronize()
        self.synchronize()
        return driver.seconds_between(start._mark.event, self._mark.event)
