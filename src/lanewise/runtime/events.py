"""A device's events, which are reused and never destroyed."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from lanewise.drivers.protocol import Driver, Event


class EventPool:
    def __init__(self, driver: Driver, timing: bool) -> None:
        self._driver = driver
        self._timing = timing
        self._idle: list[Event] = []

    @contextmanager
    def borrow(self) -> Iterator[Event]:
        """A wait that is queued means the last record before it, so the event is free at once."""
        try:
            event = self._idle.pop()
        except IndexError:
            event = self._driver.create_event(self._timing)
        try:
            yield event
        finally:
            self._idle.append(event)
