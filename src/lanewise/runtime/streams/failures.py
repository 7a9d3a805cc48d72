"""The failures of a stream's kernels, host callbacks and held commands. Each is raised once."""

from __future__ import annotations

import threading
from abc import abstractmethod
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

from lanewise import _native
from lanewise._native import SLOTS
from lanewise.errors import Error, take_first
from lanewise.runtime.base.finalisers import WeakSet
from lanewise.runtime.streams.launch_states import Ring, Table, explaining
from lanewise.runtime.streams.owner import StreamOwner


class ReportingStream(_native.Stream):
    """The layer of `StreamImpl` that keeps its failures."""

    def __init__(self, devctx: StreamOwner, handle: int) -> None:
        self.device, self.driver, self.handle = devctx.device, devctx.driver, handle
        queue, self._lock, self._ring = devctx.driver.queue(handle), _native.Lock(), Ring(devctx)
        states, report = self._ring.states.start, self._ring.report_address
        super().__init__(devctx, queue, self._lock, states, report)
        self.cancel_words = self._ring.states.stop
        self._tables: WeakSet[Table] = WeakSet()
        self._errors: deque[tuple[int, BaseException]] = deque()

    @abstractmethod
    def poll(self) -> None:
        """Bring `finished` up to date, and drop what finished work was keeping alive."""

    def make_states(self, owners: Sequence[Any]) -> Table:
        """States for the launches of a graph, which report their failures to this stream."""
        self._tables.add(table := Table(self.devctx, owners, self._ring.report_address))
        return table

    def add_error(self, after: int, error: BaseException) -> None:
        """Have a wait for any command later than `after` raise an error."""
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
            self.poll()
        me = threading.get_ident()
        try:
            explaining.add(me)
            with self._lock:
                explain = self._take_report(min(last, self.finished))
            if explain:
                raise explain()
        finally:
            explaining.discard(me)
        with self._lock:
            errors = self._take_errors(up_to)
        if len(errors) > 1:
            errors[0].add_note(f"{len(errors) - 1} of the calls after it failed too.")
        if errors:
            raise take_first(errors)

    def _take_errors(self, up_to: int | None) -> list[BaseException]:
        self._has_error = False
        taken: list[BaseException] = []
        try:
            self._backlog.raise_error()
        except Error as error:
            taken.append(error)
        while self._errors and (up_to is None or self._errors[0][0] <= up_to):
            taken.append(self._errors.popleft()[1])
        if self._errors:
            self._has_error = True
        return taken

    def _take_report(self, up_to: int) -> Callable[[], BaseException] | None:
        """Clear a launch's failure, and give a function that makes its exception."""
        ring, tables = self._ring, list(self._tables)
        if not (state := int(ring.report[0])):
            return None
        if state in ring.states:
            slot = ring.states.index(state)
            number, owner = self.submitted - (self.submitted - slot) % SLOTS, self._owner(slot)
        else:  # a graph's state doesn't tell which of its replays failed, so the first is blamed
            table = next(table for table in tables if state in table.states)
            pending = range(self.retired + 1, self.submitted + 1)
            number = next((n for n in pending if self._owner(n % SLOTS) is table), 0)
            owner = table.owners[table.states.index(state)]
        if number > up_to:
            return None

        # Launches may be running. The report is freed first, so that a failure whose count comes
        # too late to be taken here fills the report anew. That failure keeps its count.
        report, ring.report[0] = ring.report.tolist(), 0
        counts = {each: n for states in (ring, *tables) for each, n in states.counts().items()}
        counts.pop(int(ring.report[0]), None)
        for states in (ring, *tables):
            states.clear(counts)
        self._retire(self.finished)

        def explain() -> BaseException:
            error: BaseException = owner.explain(report, counts.pop(state, 1))
            if counts:
                error.add_note(f"{len(counts)} of the launches after it failed too.")
            return error

        return explain
