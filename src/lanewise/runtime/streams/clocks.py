"""Puts a device's times on the host's clock, so that one timeline can show both."""

from __future__ import annotations

import math
import time
from typing import TYPE_CHECKING

from lanewise._locks import Lock
from lanewise._native import Command, Kind
from lanewise.drivers.protocol import Event
from lanewise.runtime.base.finalisers import Finaliser

if TYPE_CHECKING:
    from lanewise.runtime.contexts.device_context import DeviceContext

DRIFT = 1e-4
"""The most by which two clocks' speeds are taken to differ."""
INTERVAL = 0.1
"""The seconds between two readings."""
PATIENCE = 0.002
"""How long a reading may wait. Streams can share a queue in the device, so it may be held up."""
LATENCY = 10e-6
"""An idle stream reaches an event this soon, however late the host learns of that."""


class Reading:
    """An event, and when it was reached by `time.monotonic()`, give or take `doubt`."""

    def __init__(self, event: Event, home: list[Event], seconds: float, doubt: float) -> None:
        self.event, self.seconds, self.doubt = event, seconds, doubt
        self._finaliser = Finaliser(home.append, event)


class Clock:
    def __init__(self, devctx: DeviceContext) -> None:
        self._devctx = devctx
        origin = devctx.driver.clock_origin()
        self._reading = None if origin is None else Reading(origin, [], 0, 0)
        self._due = -math.inf if origin is None else math.inf
        self._busy = Lock()

    def reading(self) -> Reading | None:
        """The best one for work that is queued now, if the device has ever answered in time."""
        if time.monotonic() >= self._due and not self._busy.locked():
            with self._busy, self._devctx.driver.relaxed_capture():
                for _ in range(1 if self._reading else 3):  # the first calls are slow
                    self._read()
                self._due = time.monotonic() + INTERVAL
        return self._reading

    def _read(self) -> None:
        queue, pool = self._devctx.errand_queue(), self._devctx.timing_events
        if not queue.wait(seconds=0):
            return
        event, start = pool.take(), time.monotonic()
        queue.enqueue(Command(Kind.RECORD, [event.handle]))
        is_reached = queue.wait(event.handle, PATIENCE)
        doubt = (time.monotonic() - start) / 2
        new, old = Reading(event, pool.idle, start + min(doubt, LATENCY), doubt), self._reading
        if is_reached and (old is None or doubt < old.doubt + DRIFT * (start - old.seconds)):
            self._reading = new
