"""A driver's events: a pool of them, and a clock that puts their times on the host's."""

from __future__ import annotations

import math
import time
from collections.abc import Callable

from lanewise._native import Command, Kind, Lock, Queue
from lanewise.drivers.protocol import Driver, Event
from lanewise.runtime.base.finalisers import Finaliser

DRIFT = 1e-4
"""The most by which two clocks' speeds are taken to differ."""
INTERVAL = 0.1
"""The seconds between two calibrations."""
TIMEOUT = 0.002
"""How long a calibration may wait. Streams can share a hardware queue, so it may be held up."""
LATENCY = 10e-6
"""An idle stream reaches an event this soon, however late the host learns of that."""


class EventPool:
    """A queued wait refers to the event's last record before it, so an event is reused at once."""

    def __init__(self, driver: Driver, timing: bool) -> None:
        self.driver, self._timing = driver, timing
        self.made: list[Event] = []
        self.idle: list[Event] = []

    def take(self) -> Event:
        try:
            return self.idle.pop()
        except IndexError:
            self.made.append(event := self.driver.create_event(self._timing))
            return event


class Calibration:
    """An event, and when it was reached by `time.monotonic()`, give or take `error`."""

    def __init__(self, event: Event, home: list[Event], seconds: float, error: float) -> None:
        self.event, self.seconds, self.error = event, seconds, error
        self._finaliser = Finaliser(home.append, event)


class Clock:
    """Calibrates a device's clock against the host's, so that one trace can show both."""

    def __init__(self, events: EventPool, queue: Callable[[], Queue]) -> None:
        self._events, self._queue, self._busy = events, queue, Lock()
        origin = events.driver.clock_origin()
        self._best = None if origin is None else Calibration(origin, [], 0, 0)
        self._due = -math.inf if origin is None else math.inf

    def calibration(self) -> Calibration | None:
        """The best one for work that is queued now, if the device has ever answered in time."""
        if time.monotonic() >= self._due and not self._busy.locked():
            with self._busy, self._events.driver.relaxed_capture():
                for _ in range(1 if self._best else 3):  # the first calls are slow
                    self._calibrate(self._queue())
                self._due = time.monotonic() + INTERVAL
        return self._best

    def _calibrate(self, queue: Queue) -> None:
        if not queue.wait(seconds=0):
            return
        event, start, old = self._events.take(), time.monotonic(), self._best
        queue.enqueue(Command(Kind.RECORD, [event.handle]))
        is_reached = queue.wait(event.handle, TIMEOUT)
        error = (time.monotonic() - start) / 2
        new = Calibration(event, self._events.idle, start + min(error, LATENCY), error)
        if is_reached and (old is None or error < old.error + DRIFT * (start - old.seconds)):
            self._best = new
