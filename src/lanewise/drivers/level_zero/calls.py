"""Calls to the loader that raise when they fail."""

from __future__ import annotations

from ctypes import c_char_p, c_uint32
from typing import Any

from lanewise.drivers.faults import CheckedApi, Statuses
from lanewise.drivers.level_zero.binding import (
    SIGNATURES,
    SINCE,
    Binding,
    Result,
    Tagged,
    describe,
    version_of,
)

NO_ROOM = Result.OUT_OF_HOST_MEMORY, Result.OUT_OF_DEVICE_MEMORY
STATUSES = Statuses(
    driver="Level Zero",
    describe=describe,
    no_room=NO_ROOM,
    fatal=(Result.DEVICE_LOST, Result.DEVICE_REQUIRES_RESET),
    advice=(
        "This process can't use the GPU again. If a kernel has checks=False, run it with checks "
        "to find the fault. Linux also resets an Intel GPU on which one kernel runs for many "
        "seconds."
    ),
)

_reasons: dict[int, str] = {}
"""The description that last came with each status."""


class Calls(CheckedApi):
    """`driver` is a `ze_driver_handle_t`, or 0 for the loader's own calls."""

    def __init__(self, api: Binding, name: str, driver: int = 0) -> None:
        super().__init__(name, STATUSES._replace(describe=self._describe))
        self.api, self.driver, self.version = api, driver, (1, 0)
        self.reason = ""
        """The driver's description of the latest failure, for the error that is raised next."""
        if driver:
            self.version = version_of(self.get("zeDriverGetApiVersion", driver))

    def __call__(self, name: str, *arguments: Any) -> None:
        self.require(name, self.status(name, *arguments))

    def has(self, name: str) -> bool:
        """Whether both the loader and the driver have a function. Either may be the older."""
        return name in self.api and self.version >= SINCE.get(name, (1, 0))

    def status(self, name: str, *arguments: Any) -> int:
        self.check()
        if status := int(self.api[name](*arguments)):
            self.note_reason(status)
        return status

    def note_reason(self, status: int, noted: bytes = b"") -> None:
        """Take the description of this thread's failure, or one that a queue has `noted`.

        Most failures of Intel's driver set none, and leave an earlier one in place. So a
        description that came with another status is stale.
        """
        text = c_char_p(noted)
        if not noted and self.usable and self.has("zeDriverGetLastErrorDescription"):
            self.api["zeDriverGetLastErrorDescription"](self.driver, text)
        reason = " ".join((text.value or b"").decode(errors="replace").split())
        if reason and reason not in _reasons.copy().values():
            _reasons[status] = reason
        self.reason = reason

    def _describe(self, status: int) -> str:
        reason, self.reason = self.reason, ""
        is_its_own = reason and _reasons.get(status) == reason
        return f"{describe(status)} ({reason})" if is_its_own else describe(status)

    def require(self, action: str, status: int) -> None:
        if status:
            self.raise_status(action, status)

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
