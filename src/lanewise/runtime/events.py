"""Points in a stream, and the driver's events that stand for them."""

from __future__ import annotations

import threading
from typing import TYPE_CHECKING

from lanewise.drivers import protocol
from lanewise.errors import Error, refusal
from lanewise.runtime import process, scope

if TYPE_CHECKING:
    from lanewise.runtime.device import Device
    from lanewise.runtime.native_stream import NativeStream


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


class Mark:
    """The point after a stream's command of that `number`."""

    __slots__ = "_home", "anchor", "event", "number", "reached", "sent", "stream"

    def __init__(self, stream: NativeStream, event: protocol.Event, pool: EventPool) -> None:
        self.stream, self.event, self._home = stream, event, pool.idle
        self.number = 0
        self.reached = False
        self.sent: threading.Event | None = None
        """Where the stream was held: set once the driver has the event."""
        self.anchor: object = None

    def __del__(self) -> None:
        self._home.append(self.event)

    @property
    def is_sent(self) -> bool:
        return self.sent is None or self.sent.is_set()

    def note_sent(self) -> None:
        assert self.sent is not None
        self.sent.set()

    def await_sent(self) -> None:
        if self.sent is not None and not self.stream._queue.lost:
            self.sent.wait()

    def wait(self, seconds: float = -1) -> bool:
        """Wait with no limit, or for 0 seconds, and say whether the point has been reached."""
        try:
            if seconds:
                scope.forbid("waiting")
                self.await_sent()
            queue = self.stream._queue
            if (
                not self.reached
                and (self.is_sent or queue.lost)
                and queue.wait(self.event.handle, seconds)
            ):
                self.reached = True
        except process.INTERRUPTS:
            process.abandon_work()
            raise
        if self.reached:
            self.stream._retire(self.number)
        return self.reached


class Event:
    """A point in a stream's work, from `stream.record()`."""

    _mark: Mark
    _timing: bool

    def __init__(self) -> None:
        raise refusal(Error, TypeError, "an Event comes from stream.record()")

    @classmethod
    def _of(cls, mark: Mark, timing: bool) -> Event:
        event = object.__new__(cls)
        event._mark, event._timing = mark, timing
        return event

    def __repr__(self) -> str:
        return f"<lanewise.Event on {self.device}>"

    def __reduce__(self) -> tuple[object, ...]:
        raise refusal(Error, TypeError, "an Event can't be copied or pickled")

    @property
    def device(self) -> Device:
        return self._mark.stream.device

    @property
    def done(self) -> bool:
        """Whether the work before it has finished. This doesn't wait, nor raise a failure."""
        return self._mark.wait(0)

    def synchronize(self) -> None:
        """Wait for the work before it, and raise that work's failure if there was one."""
        self._mark.wait()
        self._mark.stream._raise_failure(up_to=self._mark.number)

    def seconds_since(self, start: Event) -> float:
        """Wait for both events, and give the time between them by the device's clock."""
        if not isinstance(start, Event):
            raise refusal(Error, TypeError, f"seconds_since takes an Event, not {start!r}")
        for which, event in (("start", start), ("end", self)):
            if not event._timing:
                message = f"the {which} event has no time: record it with timing=True"
                raise refusal(Error, ValueError, message)
        driver = self._mark.stream.driver
        if start._mark.stream.driver is not driver:
            message = (
                f"the events have no clock in common: they are on {start.device} and {self.device}"
            )
            raise refusal(Error, ValueError, message)
        start.synchronize()
        self.synchronize()
        return driver.seconds_between(start._mark.event, self._mark.event)
