"""Records a stream's commands in a trace.

Each command goes to the driver between two timed events. They are read once the stream is known to
have passed them, so tracing adds no wait, and holds no more spans than the stream has commands.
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
from typing import Any

from lanewise import _native
from lanewise._native import Command, Kind, ScheduledStream, interruptible
from lanewise.drivers.protocol import Event
from lanewise.errors import Error
from lanewise.runtime.base import process
from lanewise.runtime.base.deadlines import Deadline
from lanewise.runtime.base.scope import Submission
from lanewise.runtime.streams.cancelling import CancellableStream
from lanewise.runtime.streams.events import Calibration, Clock
from lanewise.runtime.streams.sync_points import POLL_SECONDS, SyncPoint
from lanewise.runtime.trace import recording
from lanewise.runtime.trace.file import TraceFile, Track

COLLECT_EVERY = 64
"""The new spans between two checks for finished ones."""
EPSILON = 1e-8
"""The seconds between two spans that touch, lest rounding make them overlap."""
SHORTEST_HOLD = 10e-6
"""A shorter hold is only the gap from one slice to the next, and would bury those that matter."""

_unnamed = itertools.count(1)
_serials = itertools.count()


class Span:
    """A command, a wait or a host callback whose times aren't known yet."""

    events: tuple[Event, Event] | None = None
    calibration: Calibration | None = None
    times: tuple[float, float] | None = None
    """For a span that runs on the host."""

    def __init__(
        self, tracer: StreamTracer, category: str, name: str, details: dict[str, Any]
    ) -> None:
        self._tracer, self.track, self.files = tracer, tracer.track, recording.recording
        self.category, self.name, self.details = category, name, details
        self.queued = time.monotonic()

    def timed(self, command: Command) -> Command:
        """The command, between two timed events."""
        take = self._tracer.devctx.timing_events.take
        self.calibration = self._tracer.devctx.clock.calibration()
        self.events = opening, closing = take(), take()
        self.queued = time.monotonic()
        return command.timed(opening.handle, closing.handle)

    def timing(self, callback: Callable[[SyncPoint], object]) -> Callable[[SyncPoint], None]:
        """The callback, timed by the host's clock. A wait's span starts when it was queued."""

        def timed(before: SyncPoint) -> None:
            start = self.queued
            if self.category == "call":
                before.wait()
                start = time.monotonic()
            try:
                callback(before)
            finally:
                self.times = start, time.monotonic()

        return timed

    def queue_after(self, number: int) -> None:
        """Queue a span that has no command number of its own."""
        self._tracer.add(self, number + 0.5)


class StreamTracer:
    """The spans of one stream, until they are written. Any thread may add or collect."""

    def __init__(self, stream: CancellableStream) -> None:
        self.devctx = devctx = stream.devctx
        self._stream, self._device = stream, str(stream.device)
        devctx.clock = devctx.clock or Clock(devctx.timing_events, devctx.internal_queue)
        self._new: deque[tuple[float, int, Span]] = deque()
        """With each span's position: a command's number, or 0.5 more for what comes behind it."""
        self._pending: list[tuple[float, int, Span]] = []
        """`_new` as a heap, since threads add theirs in any order. `_collecting` guards it."""
        self._position = self._end = 0.0
        """The position and the end of the latest span written."""
        self._track: Track | None = None
        self._user: object = None
        """The latest `Stream` that had a track of its own, weakly."""
        self._holds: tuple[ScheduledStream, Track] | None = None
        self._collecting = _native.Lock()

    @property
    def track(self) -> Track:
        """A `StreamImpl` serves one `Stream` after another, and each has its own track."""
        stream, user = self._stream, self._stream.user()
        if user is not None and stream.is_users_own:
            if self._track is None or self._user is not stream.user:
                title = user.name or f"stream {next(_unnamed)} on {self._device}"
                self._track, self._user = Track(title), stream.user
        elif stream in _native.thread_streams():
            title = f"default stream of {threading.current_thread().name} on {self._device}"
            if self._track is None or self._track.title != title:
                self._track = Track(title)
        elif self._track is None:
            kind = f"borrowed stream {stream.handle:#x}" if stream.borrowed else "other stream"
            self._track = Track(f"{kind} on {self._device}")
        return self._track

    def span(self, category: str, name: str, **details: Any) -> Span:
        if len(self._new) >= COLLECT_EVERY:
            self.collect()
        span = Span(self, category, name, details)
        scheduled = self._stream.scheduled
        if scheduled and (self._holds is None or self._holds[0] is not scheduled):
            self._write_holds()
            self._holds = scheduled, Track(f"{span.track.title} (held)")
        return span

    def submit(self, submission: Submission) -> None:
        category, name, details = _describe(submission)
        span = self.span(category, name, **details)
        try:
            number = self._stream.submit(span.timed(submission.command), *submission[1:])
        except Exception:  # an earlier launch's failure, and this one doesn't run
            self.devctx.timing_events.idle.extend(span.events or ())
            raise
        self.add(span, number)

    def time_wait(self, wait: Callable[[Deadline], bool], deadline: Deadline) -> bool:
        """Run a wait of the host for this stream."""
        start = time.monotonic()
        try:
            return wait(deadline)
        finally:
            if threading.current_thread().name != process.THREAD_NAME:  # ours wait for a stream
                recording.note("synchronize", "synchronize", start, on=self.track.title)
            self.save()

    def save(self) -> None:
        self.collect()
        recording.save()

    def add(self, span: Span, position: float) -> None:
        self._new.append((position, next(_serials), span))

    def collect(self) -> None:
        """Write the spans that the stream is known to have passed."""
        with self._collecting:
            pending, finished = self._pending, self._stream.finished
            while self._new:
                heapq.heappush(pending, self._new.popleft())
            if pending and pending[0][0] <= finished and not self._stream.lost:
                # A driver's error is for the stream's own calls to meet.
                with suppress(Error), self.devctx.driver.relaxed_capture():
                    while pending and pending[0][0] <= finished:
                        position, _, span = heapq.heappop(pending)
                        self._write(position, span)
            self._write_holds()

    def wait_for_spans(self, file: TraceFile) -> bool:
        """Wait for a trace's spans, unless they are cancelled or need a suspended stream.

        Returns false if the context is due for release, which waits for them instead.
        """
        keep_alive = self.devctx.keep_alive()  # or another thread could destroy the stream
        stream = self._stream
        positions = [at for at, span in self._unwritten() if file in span.files]
        try:
            if positions and keep_alive and not stream.is_abandoned():
                self._wait_for(min(math.ceil(max(positions)), stream.submitted))
        except Error as error:
            if not stream.lost:  # or else every later call raises it anyway
                stream.add_error(stream.finished, error)
        return keep_alive is not None or not positions

    def _wait_for(self, number: int) -> None:
        if (point := self._stream.point_after(number)) is None:
            return
        while point.held and not (
            self._stream.lost or interruptible(point.held.wait, POLL_SECONDS)
        ):
            if point.held.stalled_by():
                return self._stream.poll()
        point.wait()

    def write_unfinished(self, file: TraceFile) -> None:
        """Write each span that has no times yet as the moment at which it was queued."""
        if scheduled := self._stream.scheduled:
            scheduled.stats()  # which brings its holds up to now
        with self._collecting:
            for _, span in self._unwritten():
                if file in span.files:
                    span.files = tuple(each for each in span.files if each is not file)
                    details = {"device": self._device, "unfinished": True}
                    file.add(span.track, span.category, span.name, span.queued, None, details)

    def close(self) -> None:
        """The stream's events are about to be destroyed."""
        with self._collecting:
            self.collect()
            self._pending.clear()

    def _unwritten(self) -> list[tuple[float, Span]]:
        with self._collecting:
            self.collect()
            return [(position, span) for position, _, span in sorted(self._pending)]

    def _write(self, position: float, span: Span) -> None:
        # The two clocks agree only so well, but nothing starts before its call or its predecessor.
        earliest = max(span.queued, self._end + EPSILON if position >= self._position else 0)
        if span.events:
            start, end = self._read_events(span.events, span.calibration, earliest)
        elif span.times:
            start, end = (max(seconds, earliest) for seconds in span.times)
        else:  # a callback that never ran
            return
        self._position, self._end = max(self._position, position), max(self._end, end)
        delay = round((start - span.queued) * 1e6, 3)
        details = span.details | {"device": self._device, "queued_us": delay}
        for file in span.files:
            file.add(span.track, span.category, span.name, start, end, details)

    def _read_events(
        self, events: tuple[Event, Event], calibration: Calibration | None, earliest: float
    ) -> tuple[float, float]:
        """The events' times on the host's clock. The events go back to their pool."""
        between = self.devctx.driver.seconds_between
        start = earliest
        if calibration:
            start = max(start, calibration.seconds + between(calibration.event, events[0]))
        end = start + max(between(*events), 0)
        self.devctx.timing_events.idle.extend(events)
        return start, end

    def _write_holds(self) -> None:
        if self._holds is None:
            return
        scheduled, track = self._holds
        for start, end in scheduled.take_holds():
            for file in recording.unfinished:
                since = max(start, file.started)
                if end - since >= SHORTEST_HOLD:
                    file.add(track, "held", "held", since, end - EPSILON, {"device": self._device})


def _describe(submission: Submission) -> tuple[str, str, dict[str, Any]]:
    """The category, the name and the details of a command's span."""
    command = submission.command
    match command.kind:
        case Kind.LAUNCH:
            return "launch", submission.owner.name, {}
        case Kind.COPY:
            return "copy", "copy", {"bytes": command.words[2]}
        case Kind.FILL:
            return "fill", "fill", {"bytes": math.prod(command.words[2:])}
    replay: Any = submission.keep
    counts = Counter(_describe(each)[1] for each in replay.submissions)
    return "graph", "graph", {"commands": ", ".join(f"{n} x {name}" for name, n in counts.items())}
