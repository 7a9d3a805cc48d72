"""A driver's stream and its numbered commands: the one way in to a device.

`submit`, in C++, gives each launch, copy and fill the stream's next number, and notes the bytes
that it reads and writes. What is rare comes back here: waiting for another stream, a full queue,
and all that is traced.

`submitted` is the latest number, and `finished` the latest that the device is known to have
passed. `retired` is the same, but stays behind a failure until that has been raised. At `_limit`
the queue is full.

A wait for a command ends at the earliest mark after it, so every mark is kept until it is passed.
"""

from __future__ import annotations

import threading
from bisect import bisect_left, insort_left
from collections import deque
from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import TYPE_CHECKING, Any

from lanewise._native import FAULTED, SLOTS, Command, Kind, Member, View
from lanewise.errors import Error, error_of
from lanewise.runtime.base import deadlines, process, scope
from lanewise.runtime.base.deadlines import NEVER, Deadline
from lanewise.runtime.base.scope import Submission
from lanewise.runtime.streams import backlog, foreign_capture
from lanewise.runtime.streams.events import SLICE, SyncPoint
from lanewise.runtime.streams.failures import ReportingStream
from lanewise.runtime.trace import recording

if TYPE_CHECKING:
    from lanewise.runtime.contexts.device_context import DeviceContext
    from lanewise.runtime.handles.stream import Stream
    from lanewise.runtime.streams.tracer import Track

NOTHING = Command.sequence([])
"""Takes a number, so that waits for the stream cover what was queued without one."""


class StreamImpl(ReportingStream):
    """A default, a borrowed or a cached stream. It may serve one `Stream` after another."""

    def __init__(self, devctx: DeviceContext, handle: int, borrowed: bool) -> None:
        self.device, self.driver, self.handle = devctx.device, devctx.driver, handle
        recording.check_environment()
        super().__init__(devctx, devctx.driver.queue(handle))
        self.borrowed = borrowed
        self.exposed = borrowed
        """Whether others have the handle, and may queue work that has no number."""
        self.public: Callable[[], Stream | None] = lambda: None
        self._captured: list[object] = []
        """What other libraries' graphs use. Nobody tells us when those are gone."""
        self._marks: deque[SyncPoint] = deque()
        """The first that was recorded after each command, as far as those may not have finished."""
        self._marked = 0
        """The number of the last of those."""
        self._flushed = 0
        """The last command whose printf is known to have been written out."""
        self._checkpoint: SyncPoint | None = None
        self._outside: SyncPoint | None = None
        """The latest that was recorded to wait for work that has no number."""
        self._member: Member | None = None
        """Its latest place in a scheduler."""
        self._parcel_events: list[int] = []
        self._server: threading.Thread | None = None
        """The latest that was started for the backlog."""
        self._abandoned = -1
        """Its last command when a wait was interrupted."""
        self._track: Track | None = None
        process.streams[self] = None

    def close(self) -> None:
        """Its work must have finished. A borrowed handle is left alone."""
        while self._member and not self._member.leave(SLICE):
            pass
        if self._track:
            self._track.close()
        del process.streams[self]
        ring, borrowed = self._ring, self.borrowed
        self._locked(self._close)  # another thread may be recording an event to wait for
        self._marks.clear()
        self._captured.clear()
        self._checkpoint = self._outside = self._track = None
        del self._ring, self._tables
        try:
            ring.close()
        finally:
            if not borrowed:
                self.driver.destroy_stream(self.handle)

    def _unschedule(self) -> None:
        """Resume, and become an ordinary stream after the work so far. This doesn't wait."""
        if self._member:
            self._member.leave(0)

    @property
    def lost(self) -> int:
        return self._queue.lost

    def is_capturing(self) -> bool:
        return self.borrowed and self.driver.is_capturing(self.handle)

    def is_held(self) -> bool:
        return self._aside and (self._backlog.holds or self._backlog.suspended)

    def is_idle(self) -> bool:
        """Whether all numbered work has finished. This doesn't wait."""
        self._poll()
        return self.retired == self.submitted and not self._backlog.serving

    def _poll(self) -> None:
        """Learn how far the device has come, with no wait."""
        if self._member:
            self._backlog.sweep()
            self._retire(self._backlog.finished)
        if self.retired < self.finished:  # Ctrl-C may have come as a failure was taken
            self._retire(self.finished)
        if self.finished == self.submitted or self.lost:
            return
        number = None if self.borrowed else self._locked(self._number_if_finished)
        if number is not None:
            return self._retire(number)
        self._locked(self._drop_reached_marks)
        if not self._marks and not self.borrowed:
            self.point_after(self.submitted)  # for the next look

    def _number_if_finished(self) -> int | None:
        return self.submitted if not self._backlog.holds and self._queue.wait(seconds=0) else None

    def synchronize(self, deadline: Deadline = NEVER) -> None:
        number = self.drain(deadline)
        if self.has_failure:
            self.raise_failure(up_to=number)

    def drain(self, deadline: Deadline = NEVER) -> int:
        """Wait for all the work so far, but leave a failure for whoever it concerns."""
        scope.forbid("waiting")
        if deadline is not NEVER:
            self._poll()  # a new event takes a moment to be reached, even after finished work
        self.wait_for(number := self.submitted, deadline)
        return number

    def _await_outside(self, deadline: Deadline) -> None:
        """Wait for the work that others have queued too. A repeated wait queues no more events."""
        scope.forbid("waiting")
        if deadline is not NEVER and self._number_if_finished() is not None:
            return
        if self._outside is not None:
            self._outside.reach(deadline)
        self._outside = point = self.record()
        point.reach(deadline)

    def wait_for(self, number: int, deadline: Deadline = NEVER) -> None:
        """Wait for a command. A short look at the queue comes first, as that needs no event."""
        if self.lost == FAULTED:
            self.driver.check()
        try:
            is_over = number <= self.finished or (
                number > self._marked and self._finish(deadline.left())
            )
            if not is_over and (point := self.point_after(number)):
                point.reach(deadline)
        except process.INTERRUPTS:
            process.abandon_work()
            raise
        if process.printing:
            self._flush_output()

    def _flush_output(self) -> None:
        """Reaching a mark writes out what kernels printed, but work may be seen to end without one.

        The wait is short, as others may have queued more by now.
        """
        if (
            self._flushed < self.finished == self.submitted
            and self.driver in process.printing.values()
            and not (self.devctx is None or self.borrowed or self.lost)
            and not (self._backlog.suspended or self.driver.is_capturing(self.handle))
        ):
            self.record()._wait(deadlines.after(SLICE))

    def record(self, timing: bool = False, behind: int = 0) -> SyncPoint:
        """A point at the end, or right `behind` a command if those after it are held."""
        pool = self.devctx.timing_events if timing else self.devctx.events
        point = SyncPoint(self, pool.take(), pool)

        def record() -> None:
            point.ticket = self._mark(
                Command(Kind.RECORD, [point.event.handle]), point, None, behind
            )
            is_early = point.ticket is not None and behind > 0
            point.number = behind if is_early else self.submitted
            while self._marks and self._marks[0].number <= self.finished:
                self._marks.popleft()
            if point.number > max(self._marked, self.finished):
                self._marks.append(point)
                self._marked = point.number
            elif is_early:
                insort_left(self._marks, point, key=attrgetter("number"))

        self._locked(record)
        return point

    def point_after(self, number: int) -> SyncPoint | None:
        """The earliest point that is known after a command, or else the stream's end.

        It needs no later command that is held. There is none for a command that has finished.
        """

        def find() -> SyncPoint | None:
            if number <= self.finished:
                return None
            if self.lost:
                self._queue.wait(seconds=0)  # raises the reason
            place = bisect_left(self._marks, number, key=attrgetter("number"))
            point = self._marks[place] if place < len(self._marks) else None
            is_near = point and (point.number == number or point.is_sent)
            return point if is_near else self.record(behind=number)

        return self._locked(find)

    def _follow(self, other: StreamImpl, number: int) -> None:
        """Make later work wait for a command of another stream."""
        if point := other.point_after(number):
            self.follow(point)

    def follow(self, point: SyncPoint) -> None:
        """Make later work wait for a mark: on the device, or else, between vendors, on a thread."""
        if point.stream is self or point.reached or (devctx := point.stream.devctx) is None:
            return
        needed = point, devctx.keep_alive()  # or the event could be reused or destroyed first

        wait, entry = Command(Kind.WAIT, [point.event.handle]), None
        if recording.recording and not (self.is_capturing()):
            entry = self._traced().entry("wait", "wait", on=point.stream._traced().row.title)

        def enqueue() -> None:
            self._mark(entry.timed(wait) if entry else wait, needed, point.ticket)
            if entry:
                entry.place_behind(self.submitted)

        def on_the_device() -> bool:
            # A driver's wait for an event that it hasn't been given waits for nothing.
            if can := point.is_sent or self._backlog.is_scheduled or backlog.set_aside(self):
                enqueue()
            return can

        if not self.driver.is_compatible(point.stream.driver):
            if not point.wait(0):
                backlog.hold(self, lambda _: (point.wait(), needed), point, entry)
        elif not self._locked(on_the_device):
            point.await_sent()
            self._locked(enqueue)
        self._set_followed(point.stream, point.number)

    def intercept(
        self,
        command: Command,
        reads: Sequence[View],
        writes: Sequence[View],
        owner: Any,
        keep: object,
    ) -> bool:
        """C++ offers a command here before it gets a number. Says whether it has been taken."""
        if (interceptor := scope.get().interceptor) is not None:
            interceptor.take(self, Submission(command, reads, writes, owner, keep))
        elif self.is_capturing():
            foreign_capture.enqueue(self, Submission(command, reads, writes, owner, keep))
        elif recording.recording and (owner or command.kind is not Kind.SEQUENCE):
            self._traced().submit(Submission(command, reads, writes, owner, keep))
        else:
            return False
        return True

    def _traced(self) -> Track:
        if self._track is None:
            from lanewise.runtime.streams.tracer import Track  # which few programs need

            track = Track(self)
            self._track = self._track or track  # another thread may have made one meanwhile
        return self._track

    def _watch(self) -> None:
        """The owner may destroy a borrowed stream at any time, so we only ask about events."""

        def watch() -> None:
            self.record()
            self._drop_reached_marks()

        self._locked(watch)

    def _drop_reached_marks(self) -> None:
        while self._marks and (self._marks[0].number <= self.finished or self._marks[0].wait(0)):
            self._marks.popleft()

    def _make_room(self) -> None:
        """Wait for the older half of the commands in flight, while the device works on the newer.

        Those of a held stream don't fill the driver's queue, only the ring of states.
        """
        if self.devctx is None:
            raise error_of(Error, RuntimeError, "the stream's context has been closed")
        checkpoint = self._checkpoint
        if self._aside:
            self.wait_for(self.submitted + self._stride - SLOTS)
        elif checkpoint:
            checkpoint.wait()

        def advance() -> None:
            if self._checkpoint is checkpoint and self.submitted >= self._limit:
                self._checkpoint = self.record(behind=self.submitted)
                self._limit = min(self.retired + SLOTS, self.submitted + self._stride)

        self._locked(advance)
        self.raise_failure()


def wait_for(streams: Sequence[StreamImpl], deadline: Deadline) -> None:
    """Wait for the work so far on all of them, before raising the failure of any."""
    scope.forbid("waiting")
    ends = [(stream, stream.submitted) for stream in streams]
    if deadline is not NEVER:
        for stream in streams:
            stream._poll()
    for stream, number in ends[1:]:
        stream.point_after(number)  # now, as it may be given more work while we wait for the first
    for stream, number in ends:
        stream.wait_for(number, deadline)
    for stream, number in ends:
        stream.raise_failure(up_to=number)
