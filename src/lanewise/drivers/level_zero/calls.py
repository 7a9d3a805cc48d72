"""Calls to the loader that raise when they fail, and what ends a device for this process."""

from __future__ import annotations

import os
from collections.abc import Callable
from ctypes import c_uint32
from typing import Any, NoReturn

from lanewise import _native
from lanewise.drivers.level_zero.binding import (
    SIGNATURES,
    SINCE,
    Binding,
    Result,
    Tagged,
    describe,
)
from lanewise.drivers.protocol import forked_error
from lanewise.errors import DriverError, OutOfMemoryError

FATAL = Result.DEVICE_LOST, Result.DEVICE_REQUIRES_RESET
NO_ROOM = Result.OUT_OF_HOST_MEMORY, Result.OUT_OF_DEVICE_MEMORY


class Calls:
    """`subject` is what the errors name, and `version` that of its driver's API."""

    def __init__(self, api: Binding, subject: str, version: tuple[int, int] = (1, 0)) -> None:
        self.api, self.subject, self.version = api, subject, version
        self.on_fault: list[Callable[[], None]] = []
        self._process = os.getpid()
        self._fault: str | None = None

    def __call__(self, name: str, *arguments: Any) -> None:
        self.require(name, self.status(name, *arguments))

    def has(self, name: str) -> bool:
        """Whether both the loader and the driver have a function. Either may be the older."""
        return name in self.api and self.version >= SINCE.get(name, (1, 0))

    def status(self, name: str, *arguments: Any) -> int:
        self.check()
        return int(self.api[name](*arguments))

    def require(self, action: str, status: int) -> None:
        if status:
            self.complain(action, status)

    def struct(self, name: str, *arguments: Any, **fields: int) -> Any:
        """Call a function that fills in its last parameter."""
        answer = SIGNATURES[name][-1]._type_(**fields)
        self(name, *arguments, answer)
        return answer

    def get(self, name: str, *arguments: Any) -> int:
        """As `struct`, for a handle or a number."""
        return int(self.struct(name, *arguments).value or 0)

    def each(self, name: str, *arguments: Any, after: tuple[Any, ...] = ()) -> list[Any]:
        """Call a function once for a count, and again for that many items."""
        count, kind = c_uint32(), SIGNATURES[name][len(arguments) + 1]._type_
        self(name, *arguments, count, None, *after)
        if not count.value:
            return []
        items = (kind * count.value)()
        if issubclass(kind, Tagged):
            for item in items:
                item.stype = kind.TYPE
        self(name, *arguments, count, items, *after)
        return list(items[: count.value])

    @property
    def usable(self) -> bool:
        return self._fault is None and self._process == os.getpid()

    def check(self) -> None:
        if not self.usable:
            self.complain("a call", _native.FAULTED if self._fault else _native.FORKED)

    def complain(self, action: str, status: int) -> NoReturn:
        if status == _native.FORKED:
            raise forked_error("Level Zero had started")
        if status == _native.EXHAUSTED:
            status = Result.OUT_OF_HOST_MEMORY
        message = f"{action} failed on {self.subject}: {describe(status)}"
        if status in FATAL and self._fault is None:
            self._fault = message
            for notify in list(self.on_fault):
                notify()
        if self._fault is not None:
            raise DriverError(
                f"{self._fault}. This process can't use the GPU again. If a kernel has "
                "checks=False, run it with checks to find the fault. Linux also resets an Intel "
                "GPU on which one kernel runs for many seconds."
            )
        raise (OutOfMemoryError if status in NO_ROOM else DriverError)(message)
