"""A stream's failures: those of its kernels, its calls and its held commands, each raised once."""

from __future__ import annotations

import threading
from abc import abstractmethod
from collections import deque
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple, Protocol

from lanewise import _native
from lanewise._native import SLOTS
from lanewise.errors import Error, take_first
from lanewise.runtime.base.finalisers import WeakSet
from lanewise.runtime.streams.launch_states import Ring, Table, explaining

if TYPE_CHECKING:
    from lanewise.runtime.contexts.device_context import DeviceContext


class Explainer(Protocol):
    """The owner of a launch."""

    def explain(self, report: Sequence[int], count: int) -> BaseException: ...


class Failure(NamedTuple):
    """A launch's report, and how many work-items and later launches failed."""

    owner: Explainer
    report: list[int]
    work_items: int
    later_launches: int

    def exception(self) -> BaseException:
        error = self.owner.explain(self.report, self.work_items)
        if self.later_launches:
            error.add_note(f"{self.later_launches} of the launches after it failed too.")
        return error


class ReportingStream(_native.Stream):
    """The part of a `StreamImpl` that keeps its failures."""

    def __init__(self, devctx: DeviceContext, queue: _native.Queue) -> None:
        self._ring = Ring(devctx)
        super().__init__(devctx, queue, self._ring.address, self._ring.report_address)
        self._tables: WeakSet[Table] = WeakSet()
        self._errors: deque[tuple[int, BaseException]] = deque()

    @abstractmethod
    def _poll(self) -> None:
        """Learn how far the device has come, with no wait."""

    def _note_error(self, after: int, error: BaseException) -> None:
        self._errors.append((after + 1, error))
        self._has_error = True

    def raise_failure(self, up_to: int | None = None) -> None:
        """Raise the first failure, if its command has finished and is no later than `up_to`.

        This never waits for the stream.
        """
        if not self.has_failure:
            return
        last = self.submitted if up_to is None else up_to
        if self._ring.report[0] and self.finished < last:
            self._poll()
        me = threading.get_ident()
        try:
            explaining.add(me)
            if failure := self._locked(lambda: self._take_failure(min(last, self.finished))):
                raise failure.exception()
        finally:
            explaining.discard(me)
        if errors := self._locked(lambda: self._take_errors(up_to)):
            if len(errors) > 1:
                errors[0].add_note(f"{len(errors) - 1} of the calls after it failed too.")
            raise take_first(errors)

    def _take_errors(self, up_to: int | None) -> list[BaseException]:
        self._has_error = False
        taken: list[BaseException] = []
        try:
            self._backlog.raise_fault()
        except Error as error:
            taken.append(error)
        while self._errors and (up_to is None or self._errors[0][0] <= up_to):
            taken.append(self._errors.popleft()[1])
        if self._errors:
            self._has_error = True
        return taken

    def _take_failure(self, up_to: int) -> Failure | None:
        if not (state := int(self._ring.report[0])):
            return None
        tables = list(self._tables)
        if (slot := self._ring.slot_of(state)) is not None:
            number, owner = self.submitted - (self.submitted - slot) % SLOTS, self._owner(slot)
        else:  # a graph's state doesn't tell which of its launches it was, so the first is taken
            table = next(table for table in tables if state in table.states)
            pending = range(self.retired + 1, self.submitted + 1)
            number = next((n for n in pending if self._owner(n % SLOTS) is table), 0)
            owner = table.owner_of(state)
        if number > up_to:
            return None
        report = self._ring.report.tolist()
        counts = self._ring.collect(tables)
        self._retire(self.finished)
        return Failure(owner, report, counts.pop(state, 1), len(counts))
