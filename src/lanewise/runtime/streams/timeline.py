"""A driver's stream and its numbered commands: the one way in to a device.

`submit`, in C++, gives each launch, copy and fill the stream's next number, and notes the bytes
that it reads and writes. What is rare comes back here: waiting for another stream, a full queue,
and all that is traced.

`_submitted` is the latest number, and `_finished` the latest that the device is known to have
passed. `_completed` is the same, but stays behind a failure until that has been raised. At `_limit`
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
from lanewise.runtime.streams.events import SLICE, Mark
from lanewise.runtime.streams.failures import ReportingStream
from lanewise.runtime.trace import recording

if TYPE_CHECKING:
    from lanewise.runtime.contexts.device_context import Site
    from lanewise.runtime.handles.stream import Stream
    from lanewise.runtime.streams.tracer import Track

NOTHING = Command.batch([])
"""Takes a number, so that waits for the stream cover what was queued without one."""


class NativeStream(ReportingStream):
    """A default, a borrowed or a cached stream. It may serve one `Stream` after another."""

    def __init__(self, site: Site, handle: int, borrowed: bool) -> None:
        self.device, self.driver, self.handle = site.device, site.driver, handle
        recording.check_environment()
        super().__init__(site, site.driver.queue(handle))
        self._borrowed = borrowed
        self.exposed = borrowed
        """Whether others have the handle, and may queue work that has no number."""
        self.public: Callable[[], Stream | None] = lambda: None
        self._captured: list[object] = []
        """What other libraries' graphs use. Nobody tells us when those are gone."""
        self._marks: deque[Mark] = deque()
        """The first that was recorded after each command, as far as those may not have finished."""
        self._marked = 0
        """The number of the last of those."""
        self._flushed = 0
        """The last command whose printf is known to have been written out."""
        self._checkpoint: Mark | None = None
        self._outside: Mark | None = None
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
        ring, borrowed = self._ring, self._borrowed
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

    def is_idle(self) -> bool:
        """Whether all numbered work has finished. This doesn't wait."""
        self._poll()
        return self._completed == self._submitted and not self._backlog.serving

    def _poll(self) -> None:
        """Learn how far the device has come, with no wait."""
        if self._member:
            self._backlog.sweep()
            self._retire(self._backlog.finished)
        if self._completed < self._finished:  # Ctrl-C may have come as a failure was taken
            self._retire(self._finished)
        if self._finished == self._submitted or self._queue.lost:
            return
        number = None if self._borrowed else self._locked(self._number_if_finished)
        if number is not None:
            return self._retire(number)
        self._locked(self._drop_reached_marks)
        if not self._marks and not self._borrowed:
            self._mark_after(self._submitted)  # for the next look

    def _number_if_finished(self) -> int | None:
        return self._submitted if not self._backlog.holds and self._queue.wait(seconds=0) else None

    def _synchronize(self, deadline: Deadline = NEVER) -> None:
        number = self._drain(deadline)
        if self._has_failure:
            self._raise_failure(up_to=number)

    def _drain(self, deadline: Deadline = NEVER) -> int:
        """Wait for all the work so far, but leave a failure for whoever it concerns."""
        scope.forbid("waiting")
        if deadline is not NEVER:
            self._poll()  # a new event takes a moment to be reached, even after finished work
        self._wait_for(number := self._submitted, deadline)
        return number

    def _await_outside(self, deadline: Deadline) -> None:
        """Wait for the work that others have queued too. A repeated wait queues no more events."""
        scope.forbid("waiting")
        if deadline is not NEVER and self._number_if_finished() is not None:
            return
        if self._outside is not None:
            self._outside.reach(deadline)
        self._outside = mark = self._record()
        mark.reach(deadline)

    def _wait_for(self, number: int, deadline: Deadline = NEVER) -> None:
        """Wait for a command. A short look at the queue comes first, as that needs no event."""
        if self._queue.lost == FAULTED:
            self.driver.check()
        try:
            is_over = number <= self._finished or (
                number > self._marked and self._finish(deadline.left())
            )
            if not is_over and (mark := self._mark_after(number)):
                mark.reach(deadline)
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
            self._flushed < self._finished == self._submitted
            and self.driver in process.printing.values()
            and not (self.site is None or self._borrowed or self._queue.lost)
            and not (self._backlog.suspended or self.driver.is_capturing(self.handle))
        ):
            self._record()._wait(deadlines.after(SLICE))

    def _record(self, timing: bool = False, behind: int = 0) -> Mark:
        """A point at the end, or right `behind` a command if those after it are held."""
        pool = self.site.timing_events if timing else self.site.events
        mark = Mark(self, pool.take(), pool)

        def record() -> None:
            mark.ticket = self._mark(Command(Kind.RECORD, [mark.event.handle]), mark, None, behind)
            is_early = mark.ticket is not None and behind > 0
            mark.number = behind if is_early else self._submitted
            while self._marks and self._marks[0].number <= self._finished:
                self._marks.popleft()
            if mark.number > max(self._marked, self._finished):
                self._marks.append(mark)
                self._marked = mark.number
            elif is_early:
                insort_left(self._marks, mark, key=attrgetter("number"))

        self._locked(record)
        return mark

    def _mark_after(self, number: int) -> Mark | None:
        """The earliest point that is known after a command, or else the stream's end.

        It needs no later command that is held. There is none for a command that has finished.
        """

        def find() -> Mark | None:
            if number <= self._finished:
                return None
            if self._queue.lost:
                self._queue.wait(seconds=0)  # raises the reason
            place = bisect_left(self._marks, number, key=attrgetter("number"))
            mark = self._marks[place] if place < len(self._marks) else None
            is_near = mark and (mark.number == number or mark.is_sent)
            return mark if is_near else self._record(behind=number)

        return self._locked(find)

    def _follow(self, other: NativeStream, number: int) -> None:
        """Make later work wait for a command of another stream."""
        if mark := other._mark_after(number):
            self._follow_mark(mark)

    def _follow_mark(self, mark: Mark) -> None:
        """Make later work wait for a mark: on the device, or else, between vendors, on a thread."""
        if mark.stream is self or mark.reached or (site := mark.stream.site) is None:
            return
        needed = mark, site.context._anchor()  # or the event could be reused or destroyed first

        wait, entry = Command(Kind.WAIT, [mark.event.handle]), None
        if recording.recording and not (self._borrowed and self.driver.is_capturing(self.handle)):
            entry = self._traced().entry("wait", "wait", on=mark.stream._traced().row.title)

        def enqueue() -> None:
            self._mark(entry.timed(wait) if entry else wait, needed, mark.ticket)
            if entry:
                entry.place_behind(self._submitted)

        def on_the_device() -> bool:
            # A driver's wait for an event that it hasn't been given waits for nothing.
            if can := mark.is_sent or self._backlog.is_scheduled or backlog.set_aside(self):
                enqueue()
            return can

        if not self.driver.is_kin(mark.stream.driver):
            if not mark.wait(0):
                backlog.hold(self, lambda _: (mark.wait(), needed), mark, entry)
        elif not self._locked(on_the_device):
            mark.await_sent()
            self._locked(enqueue)
        self._set_followed(mark.stream, mark.number)

    def _divert(
        self,
        command: Command,
        reads: Sequence[View],
        writes: Sequence[View],
        owner: Any,
        keep: object,
    ) -> bool:
        """C++ offers a command here before it gets a number. Says whether it has been taken."""
        if (diversion := scope.get().diversion) is not None:
            diversion.take(self, Submission(command, reads, writes, owner, keep))
        elif self._borrowed and self.driver.is_capturing(self.handle):
            foreign_capture.enqueue(self, Submission(command, reads, writes, owner, keep))
        elif recording.recording and (owner or command.kind is not Kind.BATCH):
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
            self._record()
            self._drop_reached_marks()

        self._locked(watch)

    def _drop_reached_marks(self) -> None:
        while self._marks and (self._marks[0].number <= self._finished or self._marks[0].wait(0)):
            self._marks.popleft()

    def _make_room(self) -> None:
        """Wait for the older half of the commands in flight, while the device works on the newer.

        Those of a held stream don't fill the driver's queue, only the ring of states.
        """
        if self.site is None:
            raise error_of(Error, RuntimeError, "the stream's context has been closed")
        checkpoint = self._checkpoint
        if self._aside:
            self._wait_for(self._submitted + self._stride - SLOTS)
        elif checkpoint:
            checkpoint.wait()

        def advance() -> None:
            if self._checkpoint is checkpoint and self._submitted >= self._limit:
                self._checkpoint = self._record(behind=self._submitted)
                self._limit = min(self._completed + SLOTS, self._submitted + self._stride)

        self._locked(advance)
        self._raise_failure()


def wait_for(streams: Sequence[NativeStream], deadline: Deadline) -> None:
    """Wait for the work so far on all of them, before raising the failure of any."""
    scope.forbid("waiting")
    ends = [(stream, stream._submitted) for stream in streams]
    if deadline is not NEVER:
        for stream in streams:
            stream._poll()
    for stream, number in ends[1:]:
        stream._mark_after(number)  # now, as it may be given more work while we wait for the first
    for stream, number in ends:
        stream._wait_for(number, deadline)
    for stream, number in ends:
        stream._raise_failure(up_to=number)
