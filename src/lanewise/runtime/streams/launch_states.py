"""Launch states and reports: where a kernel says that it has failed, or has stopped early.

A state is a count of failed work-items, and the address of the launch's report, which is in host
memory. A launch that doesn't fail writes to neither, so neither needs to be prepared before it or
copied after it.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import accumulate, groupby
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lanewise._contract import (
    CANCEL_BYTES,
    CANCEL_HOST,
    REPORT_WORDS,
    SLOT_WORDS,
    SLOTS,
    STATE_BYTES,
    STATE_COUNT,
    STATE_REPORT,
)
from lanewise._native import Command, Kind, Lock
from lanewise.runtime.base.layout import bytes_at
from lanewise.runtime.base.process import bookkeeping
from lanewise.runtime.base.scope import Submission
from lanewise.runtime.streams.owner import StreamOwner

_HEADER_BYTES = 256
"""The cancel words have a cache line to themselves, as every kernel reads them."""


@dataclass(eq=False)
class Report:
    """A report that has been taken from its place."""

    words: list[int]
    count: int | None = None
    """The work-items that failed. `States.settle` fetches it."""
    last_suspect: float = math.inf
    """In a graph, the last replay that may have failed unreported, before the state was reset."""


class States:
    """Consecutive states, which the host reaches through `mirror`, each with a report."""

    def __init__(
        self, devctx: StreamOwner, address: int, mirror: int, reports: int, starts: Sequence[int]
    ) -> None:
        """`starts` has each report's first word, and then the end of the last."""
        self._devctx, self._shift, self._starts = devctx, mirror - address, starts
        self.address, self.reports_address, count = address, reports, len(starts) - 1
        self.reports = _words(reports, 8 * starts[-1])
        self.reports[:] = 0
        self._states = _words(mirror, count * STATE_BYTES).reshape(count, -1)
        self._states[:, STATE_COUNT] = 0
        first_words = (
            np.arange(0, starts[-1], starts.step) if isinstance(starts, range) else starts[:-1]
        )
        self._states[:, STATE_REPORT] = reports + 8 * np.asarray(first_words)
        self.dirty: dict[int, Report] = {}
        """By their places, the taken reports whose states are still set."""
        self._settling = Lock()
        self.last_begun: Callable[[], int] = int
        """For a graph, gives the last command of its stream that may have begun."""

    def state(self, place: int) -> tuple[int, int]:
        """The addresses of a state and of its report."""
        return self.address + place * STATE_BYTES, self.reports_address + 8 * self._starts[place]

    def outcome(self, place: int) -> int:
        """A report's word 0."""
        return int(self.reports[self._starts[place]])

    def take(self, place: int, words: int) -> Report | None:
        """Empty a report, if it is filled. This calls no driver. The caller holds `bookkeeping`."""
        report = self.reports[self._starts[place] :][:words]
        if not report[0]:
            return None
        taken = self.dirty[place] = Report(report.tolist())
        report[:] = 0
        return taken

    def settle(self) -> None:
        """Fetch the counts of the taken reports, and reset their states."""
        with self._settling:
            with bookkeeping:
                places = sorted(self.dirty)
            for _, group in groupby(enumerate(places), lambda pair: pair[1] - pair[0]):
                run = [place for _, place in group]
                address, size = self.state(run[0])[0], len(run) * STATE_BYTES
                self._copy(address + self._shift, address, size)
                counts = self._states[run, STATE_COUNT].tolist()
                self._states[run, STATE_COUNT] = 0
                with bookkeeping:  # from the reset on, a graph's replay may fill the report anew
                    reports = list(map(self.dirty.pop, run))
                    for report, count in zip(reports, counts, strict=True):
                        report.count = count
                self._copy(address, address + self._shift, size)
                for report in reports:
                    report.last_suspect = self.last_begun()

    def _copy(self, destination: int, source: int, size: int) -> None:
        if self._shift:
            self._devctx.copy_now(destination, source, size)


class Ring(States):
    """A stream's cancel words, and the states that its commands take in turn."""

    def __init__(self, devctx: StreamOwner) -> None:
        count = SLOTS + REPORT_WORDS // SLOT_WORDS  # a long report may go past the last slot
        size, starts = (
            _HEADER_BYTES + count * STATE_BYTES,
            range(0, (count + 1) * SLOT_WORDS, SLOT_WORDS),
        )
        with ExitStack() as undo:
            self._words = devctx.allocate_unpooled(size, "device")
            undo.callback(devctx.driver.free, self._words, "device")
            self._host = devctx.allocate_unpooled(size + 8 * starts[-1], "host", polled=True)
            undo.callback(devctx.driver.free, self._host, "host")
            address, mirror = self._words + _HEADER_BYTES, self._host + _HEADER_BYTES
            super().__init__(devctx, address, mirror, self._host + size, starts)
            (words := _words(self._host, CANCEL_BYTES))[:] = 0
            words[CANCEL_HOST] = self._host
            self._copy(self._words, self._host, size)
            self._free = undo.pop_all().close
        self.addresses = address, self.reports_address, self._words, self._host
        self._is_sending = False

    def send_cancel(self) -> None:
        """Start a copy of the host's cancel word to the device, where kernels look first."""
        if self._devctx.on_host:
            return self._copy(self._words, self._host, 8)
        self._is_sending = True
        with self._devctx.driver.relaxed_capture():
            self._devctx.internal_queue().enqueue(Command(Kind.COPY, [self._words, self._host, 8]))

    def close(self) -> None:
        try:
            self.settle()
            if self._is_sending:
                self._devctx.internal_queue().wait()
        finally:
            self._free()


class Table(States):
    """The states of the commands that a graph repeats on a stream.

    They are in host memory, unless the device has no atomics there.
    """

    def __init__(self, devctx: StreamOwner, submissions: Sequence[Submission]) -> None:
        self.owners: list[Any] = [each.owner for each in submissions]
        starts = [0, *accumulate(each.command.slots * SLOT_WORDS for each in submissions)]
        size = len(submissions) * STATE_BYTES
        self._mirror = self._storage = devctx.allocate_idle(size + 8 * starts[-1], staging=True)
        if "host_atomics" not in devctx.device.features:
            self._storage = devctx.allocate_idle(size, staging=False)
        address, mirror = self._storage.block.address, self._mirror.block.address
        super().__init__(devctx, address, mirror, mirror + size, starts)
        self._copy(address, mirror, size)
        self.submissions: Sequence[Submission] = ()
        """Set for a graph of our own."""
        self.suspects: dict[int, tuple[Report, Any]] = {}
        """By their places, the latest reports that a later replay may share, with their causes."""

    def take_all(self) -> dict[int, Report]:
        places = np.flatnonzero(self.reports[self._starts[:-1]]).tolist()
        sizes = ((k, self._starts[k + 1] - self._starts[k]) for k in places)
        return {k: report for k, size in sizes if (report := self.take(k, size))}


def _words(address: int, size: int) -> NDArray[np.uint64]:
    return bytes_at(address, size).view(np.uint64)
