"""Turns a vendor's status codes into errors, and tracks whether its device is still usable."""

from __future__ import annotations

import os
from collections.abc import Callable, Container
from typing import Any, NamedTuple, NoReturn

from lanewise import _native
from lanewise.drivers.protocol import forked_error
from lanewise.errors import DriverError, OutOfMemoryError


class Statuses(NamedTuple):
    """What a vendor's status codes mean."""

    driver: str
    """The driver's name in error messages."""
    describe: Callable[[int], str]
    no_room: tuple[int, ...]
    """The out-of-memory codes. The first is also used when the host has no memory for a queue."""
    fatal: Container[int]
    advice: str
    """Appended to the message of the first fatal error."""


class CheckedApi:
    """Calls a vendor's library, until a fork or a fault. `name` is what its errors say failed."""

    def __init__(self, name: str, statuses: Statuses) -> None:
        self.name, self._statuses = name, statuses
        self._process = os.getpid()
        self._fault: str | None = None
        self.queues: dict[int, Any] = {}
        """The open C++ queues, which reject all commands after a fault."""

    @property
    def usable(self) -> bool:
        return self._fault is None and self._process == os.getpid()

    def check(self) -> None:
        if not self.usable:
            self.raise_status("a call", _native.FAULTED if self._fault else _native.FORKED)

    def raise_status(self, action: str, status: int) -> NoReturn:
        statuses = self._statuses
        if status == _native.FORKED:
            raise forked_error(f"{statuses.driver} had started")
        if status == _native.EXHAUSTED:
            status = statuses.no_room[0]
        message = f"{action} failed on {self.name}: {statuses.describe(status)}"
        if self._fault is None and self._is_fatal(status):
            self._fault = message
            for queue in list(self.queues.values()):
                queue.lost = _native.FAULTED
        if self._fault is not None:
            raise DriverError(f"{self._fault}. {statuses.advice}")
        raise (OutOfMemoryError if status in statuses.no_room else DriverError)(message)

    def _is_fatal(self, status: int) -> bool:
        return status in self._statuses.fatal
