"""Sync points, and the host's waits for a stream.

A command is known by its stream and its number, so an event is recorded only when one is needed.
A wait for a command ends at the earliest sync point after it, so each is kept until it is passed.
"""

from __future__ import annotations

import gc
import time
from abc import abstractmethod
from bisect import bisect_left, insort_left
from collections import deque
from collections.abc import Callable
from operator import attrgetter
from typing import Any

from lanewise._native import FAULTED, Command, HeldRecord, Kind, ScheduledStream, interruptible
from lanewise.runtime.base import deadlines, process, scope
from lanewise.runtime.base.deadlines import NEVER, NOW, Deadline
from lanewise.runtime.base.finalisers import Finaliser
from lanewise.runtime.base.process import warn
from lanewise.runtime.streams.events import EventPool
from lanewise.runtime.streams.owner import StreamOwner
from lanewise.runtime.streams.reports import ReportingStream
from lanewise.runtime.trace import recording

POLL_SECONDS = 0.05
"""The longest sleep in a wait for a held command, between two checks for signals and stalls."""

INTERRUPTS = KeyboardInterrupt, SystemExit
"""What a signal's handler raises to stop the program. It cancels the work of a wait."""

_number = attrgetter("number")


class SyncPoint:
    """The point after a stream's command of that `number`, with a driver's event for it."""

    __slots__ = "_finaliser", "_stall", "event", "held", "number", "reached", "stream"

    def __init__(self, stream: WaitableStream, pool: EventPool) -> None:
        self.stream, self.event, self.number, self.reached = stream, pool.take(), 0, False
        self._finaliser = Finaliser(pool.idle.append, self.event)
        self.held: HeldRecord | None = None
        """Set if the event's record went to the stream's backlog."""
        self._stall: tuple[float, float] | None = None

    @property
    def is_sent(self) -> bool:
        """Whether the driver has the record. Until then, nothing may wait for the event."""
        return self.held is None or self.held.is_sent

    def poll(self) -> bool:
        """Whether the point is reached. This doesn't wait."""
        return self.reached or self._wait(NOW)

    def wait(self, deadline: Deadline = NEVER, is_for_all: bool = False) -> None:
        """Ctrl-C cancels the work before the point, and if `is_for_all` the stream's rest too."""
        scope.forbid("waiting")
        try:
            is_reached = self._try_wait(deadline)
        except INTERRUPTS:
            self.stream.interrupt(self.stream.submitted if is_for_all else self.number)
            raise
        if not is_reached:
            self.stream.note_timeout(self.number)
            raise deadline.missed(self.stream.device)

    def await_sent(self, deadline: Deadline = NEVER) -> None:
        while self.held is not None and not self.stream.lost and deadline is not NOW:
            self.check_for_stall()
            left = deadline.left()
            if not left or interruptible(
                self.held.wait, left if 0 < left < POLL_SECONDS else POLL_SECONDS
            ):
                return

    def check_for_stall(self) -> None:
        """Warn if only a suspended stream's `resume()` can end a wait for this point.

        Dropping that stream would too, but a cycle may be keeping it, and a thread that waits never
        triggers the collector. So this collects, each time that the stall has lasted twice as long.
        """
        if not self.held or not (suspended := self.held.stalled_by()):
            return
        now = time.monotonic()
        since, due = self._stall = self._stall or (now, now + POLL_SECONDS)
        if now >= due:
            self._stall = since, now + (now - since)
            gc.collect()
        suspended._warn_of_stall()

    def _try_wait(self, deadline: Deadline) -> bool:
        if recording.recording and not self.reached:
            return self.stream._trace_wait(self._wait, deadline)
        return self.reached or self._wait(deadline)

    def _wait(self, deadline: Deadline) -> bool:
        stream, handle = self.stream, self.event.handle
        if self.held is not None:
            self.await_sent(deadline)
            if not (self.held.is_sent or stream.lost):
                return False
        wait = stream._queue.wait
        if not (
            wait(handle, 0) if deadline is NOW else interruptible(wait, handle, deadline.left())
        ):
            return False
        if process.printing and stream.driver in process.printing.values():
            stream.driver.flush_output(self.event)
            stream._flushed = max(stream._flushed, self.number)
        if self.held is not None:
            stream._backlog.drop_garbage()
        stream._retire(self.number)
        self.reached = True
        return True


class WaitableStream(ReportingStream):
    """The layer of `StreamImpl` that follows the device's progress, and waits for it."""

    def __init__(self, devctx: StreamOwner, handle: int, borrowed: bool) -> None:
        super().__init__(devctx, handle)
        self.borrowed = self.exposed = borrowed
        """`exposed`: whether other libraries have the handle, and may queue unnumbered work."""
        self.user: Callable[[], Any] = lambda: None
        """A weak reference to the `Stream` that stands for this one at present."""
        self.is_users_own = False
        """Whether the user created that `Stream`, as opposed to asking for an existing one."""
        self.scheduled: ScheduledStream | None = None
        """The scheduler's side of the stream, from when it was last scheduled."""
        self.timed_out = 0
        """The last command for which a wait has timed out."""
        self._points: deque[SyncPoint] = deque()
        """The first sync point after each command, for the commands that may be unfinished."""
        self._recorded = 0
        """The number of the last of `_points`."""
        self._flushed = 0
        """The last command whose printf is known to have been written out."""
        self._unnumbered: SyncPoint | None = None
        """The latest point that was recorded to wait for other libraries' work."""
        self._warned: object = None

    @abstractmethod
    def _trace_wait(self, wait: Callable[[Deadline], bool], deadline: Deadline) -> bool:
        """Call `wait`, and show that in the trace."""

    @abstractmethod
    def interrupt(self, number: int) -> None:
        """Ctrl-C has ended a wait for a command."""

    def note_timeout(self, number: int) -> None:
        self.timed_out = max(self.timed_out, number)

    @property
    def suspended(self) -> bool:
        return self._backlog.suspended

    @suspended.setter
    def suspended(self, value: bool) -> None:
        self._backlog.suspended = value

    def record(self, timing: bool = False, behind: int = 0) -> SyncPoint:
        """A new sync point at the end, or right `behind` a command if the later ones are held."""
        point = SyncPoint(self, self.devctx.timing_events if timing else self.devctx.events)
        command = Command(Kind.RECORD, [point.event.handle])
        with self._lock:
            point.held = self._enqueue_sync(command, point, None, behind)
            is_early = point.held is not None and behind > 0
            point.number = behind if is_early else self.submitted
            while self._points and self._points[0].number <= self.finished:
                self._points.popleft()
            if point.number > max(self._recorded, self.finished):
                self._points.append(point)
                self._recorded = point.number
            elif is_early:
                insort_left(self._points, point, key=_number)
        return point

    def point_after(self, number: int) -> SyncPoint | None:
        """The earliest sync point after a command, recorded if need be. `None` if it has finished.

        The point never depends on a later command that is held.
        """
        with self._lock:
            if number <= self.finished:
                return None
            if self.lost:
                self._queue.wait(seconds=0)  # raises the reason
            place = bisect_left(self._points, number, key=_number)
            point = self._points[place] if place < len(self._points) else None
            is_near = point and (point.number == number or point.is_sent)
            return point if is_near else self.record(behind=number)

    def poll(self) -> None:
        if self.scheduled:
            self._backlog.drop_garbage()
            self._retire(self._backlog.finished)
        if self.finished == self.submitted or self.lost:
            return
        with self._lock:
            number = None if self.borrowed else self._number_if_finished()
            if number is None:
                self._drop_reached_points()
        if number is not None:
            self._retire(number)  # outside the lock, as it can drop anything
        elif not self._points and not self.borrowed:
            self.point_after(self.submitted)  # for the next poll

    def is_idle(self) -> bool:
        """Poll, and say whether all numbered work has finished."""
        self.poll()
        return self.finished == self.submitted and not self._backlog.has_thread

    def is_done(self) -> bool:
        """`Stream.done`. Unlike `is_idle`, it covers unnumbered work."""
        if self._backlog.holds:
            return self.finished == self.submitted
        # It takes no lock until it knows, as the lock's holder may be waiting for the device.
        if is_done := self._queue.wait(seconds=0):
            self.poll()
        return is_done

    def wait_for(self, number: int, deadline: Deadline = NEVER) -> None:
        """Wait for a command. A short wait for the whole queue, with no event, comes first."""
        if self.lost == FAULTED:
            self.driver.check()
        if number > self.finished:
            scope.forbid("waiting")
        try:
            is_over = number <= self.finished or (
                number > self._recorded and interruptible(self._finish, deadline.left())
            )
            is_over = (
                is_over or not (point := self.point_after(number)) or point._try_wait(deadline)
            )
        except INTERRUPTS:
            self.interrupt(number)
            raise
        if not is_over:
            self.note_timeout(number)
            raise deadline.missed(self.device)
        if process.printing:
            self._flush_output()

    def drain(self, deadline: Deadline = NEVER, unnumbered: bool = False) -> int:
        """Wait for the work so far, and give its last number. A failure is left to be raised."""
        scope.forbid("waiting")
        if unnumbered and (deadline is NEVER or self._number_if_finished() is None):
            if self._unnumbered is not None:  # so that repeated timeouts queue no more events
                self._unnumbered.wait(deadline)
            self._unnumbered = point = self.record()
            point.wait(deadline)
        if deadline is not NEVER:
            self.poll()  # a new event takes a moment to be reached, even after finished work
        self.wait_for(number := self.submitted, deadline)
        return number

    def synchronize(self, deadline: Deadline = NEVER, unnumbered: bool = False) -> None:
        """As `drain`, and raise the failure of that work."""
        number = self.drain(deadline, unnumbered)
        if self.has_failure:
            self.raise_failure(up_to=number)

    def complete(self, number: int, since: int | None = None) -> None:
        """Wait for a command, and raise only a failure that concerns it, or those `since`."""
        self.wait_for(number)
        if self.has_failure:
            self.raise_failure(number, since or number)

    def _number_if_finished(self) -> int | None:
        return self.submitted if not self._backlog.holds and self._queue.wait(seconds=0) else None

    def _drop_reached_points(self) -> None:
        while self._points and (self._points[0].number <= self.finished or self._points[0].poll()):
            self._points.popleft()

    def _flush_output(self) -> None:
        """Reaching a sync point flushes the vendor's printf, but a wait may end without one.

        This waits only briefly, as other threads may have queued more by now.
        """
        if (
            self._flushed < self.finished == self.submitted
            and self.driver in process.printing.values()
            and not (self.devctx is None or self.borrowed or self.lost)
            and not (self.suspended or self.driver.is_capturing(self.handle))
        ):
            self.record()._try_wait(deadlines.after(POLL_SECONDS))

    def _warn_of_stall(self) -> None:
        if (user := self.user()) and process.is_exiting():
            self.suspended = False  # our own exit handler, which would do this, runs later
        elif user and self._warned is not self.user:
            self._warned = self.user
            warn(f"this waits for {user!r}, which is suspended: only its resume() can end that")
