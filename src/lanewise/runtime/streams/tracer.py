"""A stream's part in a trace.

Each command goes to the driver between two timed events. They are read once the stream is known to
have passed them, so tracing adds no wait, and holds no more entries than the stream has commands.
"""

from __future__ import annotations

import heapq
import itertools
import math
import threading
import time
from collections import Counter, deque
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from lanewise import _native
from lanewise._locks import RLock
from lanewise._native import Command, Kind, Member
from lanewise.drivers.protocol import Event
from lanewise.errors import Error
from lanewise.runtime.base import process
from lanewise.runtime.base.deadlines import Deadline
from lanewise.runtime.base.scope import Submission
from lanewise.runtime.streams.clocks import Clock, Reading
from lanewise.runtime.streams.events import SLICE, SyncPoint
from lanewise.runtime.trace import recording
from lanewise.runtime.trace.file import Row, TraceFile

if TYPE_CHECKING:
    from lanewise.runtime.streams.timeline import StreamImpl

BATCH = 64
"""The entries between two looks for finished ones."""
GAP = 1e-8
"""The seconds between two spans that touch, lest rounding make them overlap."""
SHORTEST_HOLD = 10e-6
"""A shorter one is only the step from one slice to the next, and would bury those that matter."""

_unnamed = itertools.count(1)
_serials = itertools.count()


class Entry:
    """A command, a wait or a call whose times aren't known yet."""

    events: tuple[Event, Event] | None = None
    reading: Reading | None = None
    times: tuple[float, float] | None = None
    """For one that runs on the host."""

    def __init__(self, track: Track, category: str, name: str, details: dict[str, Any]) -> None:
        self._track, self.row, self.files = track, track.row, recording.recording
        self.category, self.name, self.details = category, name, details
        self.queued = time.monotonic()

    def timed(self, command: Command) -> Command:
        """The same command, between two events."""
        take = self._track.devctx.timing_events.take
        self.reading = self._track.clock.reading()
        self.events = opening, closing = take(), take()
        self.queued = time.monotonic()
        return command.timed(opening.handle, closing.handle)

    def timing(self, step: Callable[[SyncPoint], object]) -> Callable[[SyncPoint], None]:
        """The same step, on the host's clock. A wait began when it was queued."""

        def timed(before: SyncPoint) -> None:
            start = self.queued
            if self.category == "call":
                before.wait()
                start = time.monotonic()
            try:
                step(before)
            finally:
                self.times = start, time.monotonic()

        return timed

    def place_behind(self, number: int) -> None:
        """For one that has no number of its own."""
        self._track.add(self, number + 0.5)


class Track:
    """The entries of one native stream, until they are written. Any thread may add or collect."""

    def __init__(self, stream: StreamImpl) -> None:
        self._stream, self.devctx, self._device = stream, stream.devctx, str(stream.device)
        self.clock = self.devctx.clock = self.devctx.clock or Clock(self.devctx)
        self._new: deque[tuple[float, int, Entry]] = deque()
        """With each one's place: a command's number, or a half more for what comes behind it."""
        self._pending: list[tuple[float, int, Entry]] = []
        """The same as a heap, since threads add theirs in any order. `_collecting` guards it."""
        self._place = self._end = 0.0
        """Of the latest that was written."""
        self._row: Row | None = None
        """That of its latest user."""
        self._holds: tuple[Member, Row] | None = None
        self._collecting = RLock()

    @property
    def row(self) -> Row:
        """A native stream serves one `Stream` after another, and each has its own."""
        stream, public = self._stream, self._stream.public()
        if public is not None and public._is_made:
            if public._row is None:
                public._row = Row(public.name or f"stream {next(_unnamed)} on {self._device}")
            self._row = public._row
        elif stream in _native.thread_streams():
            title = f"default stream of {threading.current_thread().name} on {self._device}"
            if self._row is None or self._row.title != title:
                self._row = Row(title)
        elif self._row is None:
            kind = f"borrowed stream {stream.handle:#x}" if stream.borrowed else "other stream"
            self._row = Row(f"{kind} on {self._device}")
        return self._row

    def entry(self, category: str, name: str, **details: Any) -> Entry:
        if len(self._new) >= BATCH:
            self.collect()
        entry = Entry(self, category, name, details)
        member = self._stream._member
        if member and (self._holds is None or self._holds[0] is not member):
            self._write_holds()
            self._holds = member, Row(f"{entry.row.title} (held)")
        return entry

    def submit(self, submission: Submission) -> None:
        command, reads, writes, owner, keep = submission
        category, name, details = _describe(submission)
        entry = self.entry(category, name, **details)
        try:
            number = self._stream.submit(entry.timed(command), reads, writes, keep, owner)
        except Exception:  # an earlier launch's failure, and this one doesn't run
            self.devctx.timing_events.idle.extend(entry.events or ())
            raise
        self.add(entry, number)

    def watch(self, wait: Callable[[Deadline], bool], deadline: Deadline) -> bool:
        """Run a wait of the host for this stream."""
        start = time.monotonic()
        try:
            return wait(deadline)
        finally:
            if threading.current_thread().name != "lanewise":  # ours wait on a stream's behalf
                recording.note("synchronize", "synchronize", start, on=self.row.title)
            self.save()

    def save(self) -> None:
        self.collect()
        recording.save()

    def add(self, entry: Entry, place: float) -> None:
        self._new.append((place, next(_serials), entry))

    def collect(self) -> None:
        """Write the entries that the stream is known to have passed."""
        with self._collecting:
            pending, finished = self._pending, self._stream.finished
            while self._new:
                heapq.heappush(pending, self._new.popleft())
            if pending and pending[0][0] <= finished and not self._stream.lost:
                # A driver's error is for the stream's own calls to meet.
                with suppress(Error), self.devctx.driver.relaxed_capture():
                    while pending and pending[0][0] <= finished:
                        place, _, entry = heapq.heappop(pending)
                        self._write(place, entry)
            self._write_holds()

    def await_work(self, file: TraceFile) -> None:
        """Wait for a trace's entries, unless they need a suspended stream or Ctrl-C left them."""
        keep_alive = (
            self.devctx.keep_alive()
        )  # or another thread could destroy the stream meanwhile
        if not (places := [place for place, entry in self._left() if file in entry.files]):
            return
        if keep_alive is None:  # the context's release waits for the work, and closes this
            return process.run_queued(patient=True)
        stream = self._stream
        try:
            if not process.is_abandoned(stream):
                self._await(min(math.ceil(max(places)), stream.submitted))
        except Error as error:
            if not stream.lost:  # or else every later call raises it anyway
                stream._note_error(stream.finished - 1, error)

    def _await(self, number: int) -> None:
        stream = self._stream
        if (point := stream.point_after(number)) is None:
            return
        while point.ticket and not (stream.lost or point.ticket.wait(SLICE)):
            if point.ticket.stalled_by():
                return stream._poll()
        point.wait()

    def conclude(self, file: TraceFile) -> None:
        """Show when each entry was queued that has no times yet."""
        if member := self._stream._member:
            member.figures()  # which brings its holds up to now
        with self._collecting:
            for _, entry in self._left():
                if file in entry.files:
                    entry.files = tuple(each for each in entry.files if each is not file)
                    details = {"device": self._device, "unfinished": True}
                    file.add(entry.row, entry.category, entry.name, entry.queued, None, details)

    def close(self) -> None:
        """The stream's events are about to be destroyed."""
        with self._collecting:
            self.collect()
            self._pending.clear()

    def _left(self) -> list[tuple[float, Entry]]:
        with self._collecting:
            self.collect()
            return [(place, entry) for place, _, entry in sorted(self._pending)]

    def _write(self, place: float, entry: Entry) -> None:
        # The two clocks agree only so well, but nothing starts before its call or its forerunner.
        earliest = max(entry.queued, self._end + GAP if place >= self._place else 0)
        if entry.events:
            start, end = self._read_events(entry.events, entry.reading, earliest)
        elif entry.times:
            start, end = (max(seconds, earliest) for seconds in entry.times)
        else:  # a step that never ran
            return
        self._place, self._end = max(self._place, place), max(self._end, end)
        delay = round((start - entry.queued) * 1e6, 3)
        details = entry.details | {"device": self._device, "queued_us": delay}
        for file in entry.files:
            file.add(entry.row, entry.category, entry.name, start, end, details)

    def _read_events(
        self, events: tuple[Event, Event], reading: Reading | None, earliest: float
    ) -> tuple[float, float]:
        """Their times on the host's clock. They go back to their pool."""
        between = self.devctx.driver.seconds_between
        start = earliest
        if reading:
            start = max(start, reading.seconds + between(reading.event, events[0]))
        end = start + max(between(*events), 0)
        self.devctx.timing_events.idle.extend(events)
        return start, end

    def _write_holds(self) -> None:
        if self._holds is None:
            return
        member, row = self._holds
        for start, end in member.take_holds():
            for file in recording.unfinished:
                since = max(start, file.started)
                if end - since >= SHORTEST_HOLD:
                    file.add(row, "held", "held", since, end - GAP, {"device": self._device})


def _describe(submission: Submission) -> tuple[str, str, dict[str, Any]]:
    """Its category, its name and its details."""
    command = submission.command
    match command.kind:
        case Kind.LAUNCH:
            return "launch", submission.owner.name, {}
        case Kind.COPY:
            return "copy", "copy", {"bytes": command.words[2]}
        case Kind.FILL:
            return "fill", "fill", {"bytes": math.prod(command.words[2:])}
    replay: Any = submission.keep
    counts = Counter(_describe(each)[1] for each in replay._submissions)
    return "graph", "graph", {"commands": ", ".join(f"{n} x {name}" for name, n in counts.items())}
