"""`StreamImpl`: a driver's stream and its numbered commands, which is the only way to a device.

    to queue work      submit, call
    to order streams   record, point_after, follow
    to wait            wait_for, drain, synchronize, complete, raise_failure
    to stop work       interrupt, and `cancelling.cancel` for several streams at once
    to ask             poll, is_idle, is_done, is_held, is_capturing

`submit` is in C++. It takes every launch, copy and fill with the views that it reads and writes,
orders it after conflicting work on other streams, and gives it the stream's next number.
`submitted` is the latest number, and `finished` the latest that the device is known to have passed.
The failures of all commands up to `finished` have reached their data.

Commands behind a host callback, or behind a wait for another stream's held record, are held in the
stream's backlog. So are all commands of a scheduled stream. Never wait for a stream under its lock.
"""

from __future__ import annotations

import contextvars
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from lanewise._native import (
    Command,
    Dispatcher,
    Kind,
    ScheduledStream,
    critical_section,
    interruptible,
)
from lanewise.errors import Error, error_of
from lanewise.runtime.base import callers, process, scope
from lanewise.runtime.base.deadlines import NEVER, Deadline
from lanewise.runtime.base.scope import Submission
from lanewise.runtime.streams.cancelling import CancellableStream, interrupt
from lanewise.runtime.streams.launch_states import Table
from lanewise.runtime.streams.owner import StreamOwner
from lanewise.runtime.streams.reports import open_streams as open_streams
from lanewise.runtime.streams.reports import raise_due
from lanewise.runtime.streams.sync_points import INTERRUPTS, POLL_SECONDS, SyncPoint
from lanewise.runtime.trace import recording

if TYPE_CHECKING:
    from lanewise.runtime.streams.tracer import Span, StreamTracer

NOTHING = Command.sequence([])
"""A command that only takes a number, so that waits cover what was queued without one."""

NEVER_CANCELLED = 2**63 - 1
"""The number of the launches in another library's graph, which can't be given a new one."""

_IN_CALL = scope.Interceptor(
    "in a function that was given to stream.call, as the stream is waiting for it"
)


class StreamImpl(CancellableStream):
    """A default, a borrowed or a pooled stream. It may serve one `Stream` after another."""

    def __init__(self, devctx: StreamOwner, handle: int, borrowed: bool) -> None:
        recording.check_environment()
        super().__init__(devctx, handle, borrowed)
        self.tracer: StreamTracer | None = None
        self._checkpoint: SyncPoint | None = None
        self._batch_events: list[int] = []
        open_streams[self] = None

    def is_capturing(self) -> bool:
        """Whether it is borrowed from a library that is capturing a graph on it."""
        return self.borrowed and self.driver.is_capturing(self.handle)

    def is_held(self) -> bool:
        """Whether a new command would wait in the backlog."""
        return self._uses_backlog and (self._backlog.holds or self.suspended)

    def is_reusable(self) -> bool:
        """Whether another user may have it: it is ordinary and idle, and has no failure."""
        if self.lost or self._uses_backlog or not self.is_idle():
            return False
        if self.has_failure:
            self.review(is_dropped=True)
        return not self.has_failure

    def follow(self, point: SyncPoint, numbered: bool = False) -> None:
        """Make later work wait for a sync point. If `numbered`, waits for this stream do too."""
        devctx = point.stream.devctx
        if point.stream is not self and not point.reached and devctx is not None:
            self._enqueue_wait(point, devctx.keep_alive())
            self._set_followed(point.stream, point.number)
        if numbered:
            self.submit(NOTHING)

    def call(self, function: Callable[[], object], name: str) -> None:
        """Queue a host callback. `name` is for a trace."""

        def callback(before: SyncPoint) -> None:
            before.wait()
            scope.change(interceptor=_IN_CALL)
            try:
                if self.cancelled <= before.number:
                    function()
            except BaseException as error:
                self.add_error(before.number + 1, error, caller)

        # A full queue may raise, which is too late once the callback is queued. It takes 2 entries.
        while min(self._limit - self.submitted, self._ring_room) < 2:
            self.submit(NOTHING)
        caller = callers.current()
        span = self._tracer().span("call", name) if recording.recording else None
        with critical_section:
            self._hold(callback, None, span)
            self.submit(NOTHING)

    def expose(self) -> int:
        """The driver's handle, for another library, once the driver has all the work so far."""
        self.exposed = True
        if self._uses_backlog:
            scope.forbid("waiting")
            try:
                self.record().await_sent()
            except INTERRUPTS:
                self.interrupt(self.submitted)
                raise
        self._queue.expose()
        return self.handle

    def with_state(self, command: Command, table: Table, place: int, number: int) -> Command:
        """A graph's command, with its state in a table. A cancel that reaches `number` stops it."""
        return self._with_state(command, *table.state(place), number)

    def schedule(self, dispatcher: Dispatcher, window: int) -> ScheduledStream:
        """Hand an idle stream to a dispatcher, which may have `window` batches of it in flight."""
        while len(self._batch_events) < window:
            self._batch_events.append(self.devctx.events.take().handle)
        self.scheduled = ScheduledStream(dispatcher, self._backlog, self._batch_events[:window])
        return self.scheduled

    def close(self) -> None:
        """Destroy a stream whose work has finished. A borrowed handle is left alone."""
        while self.scheduled and not self.scheduled.leave(POLL_SECONDS):
            pass
        if self.tracer:
            self.tracer.close()
        del open_streams[self]
        ring = self._ring
        with self._lock:  # another thread may be recording an event to wait for
            self._close()
        self._points.clear()
        self._captured.clear()
        self._checkpoint = self._unnumbered = self.tracer = None
        self._due.clear()
        del self._ring
        try:
            ring.close()
        finally:
            if not self.borrowed:
                self.driver.destroy_stream(self.handle)

    def may_finish_alone(self) -> bool:
        """Whether its work needs no host callback, no `resume()` and no other held stream."""
        return not self._backlog.needs_others

    def after_fork(self) -> None:
        self._after_fork()
        self.tracer = None
        self._backlog.take_error()
        self._due.clear()  # they are the parent's to raise

    def _enqueue_wait(self, point: SyncPoint, keep_alive: object) -> None:
        """The device waits, or else, between vendors, a host callback does."""
        needed = point, keep_alive  # or the event could be reused or destroyed first
        wait, span = Command(Kind.WAIT, [point.event.handle]), None
        if recording.recording and not self.is_capturing():
            other: Any = point.stream
            span = self._tracer().span("wait", "wait", on=other._tracer().track.title)
        if not self.driver.is_compatible(point.stream.driver):
            if not point.poll():
                self._hold(lambda _: needed[0].wait(), point, span)
            return
        while True:
            with self._lock:  # a driver's wait for an event that it hasn't got waits for nothing
                is_scheduled = self.scheduled and self.scheduled.is_active
                if point.is_sent or is_scheduled or self._start_thread() or point.stream.lost:
                    self._enqueue_sync(span.timed(wait) if span else wait, needed, point.held)
                    return span.queue_after(self.submitted) if span else None
            point.await_sent()

    def _hold(
        self, callback: Callable[[SyncPoint], object], after: SyncPoint | None, span: Span | None
    ) -> None:
        """Hold later commands until `callback`, given the sync point before it, has returned.

        It doesn't start until the driver has `after`. If nothing can be held, it runs right here.
        """
        callback = span.timing(callback) if span else callback
        with self._lock:
            before = self.record()
            if span:
                span.queue_after(before.number)
            if self._start_thread():
                held = after.held if after else None
                return self._backlog.add_callback(partial(callback, before), held)
        interruptible(contextvars.Context().run, callback, before)

    def _start_thread(self) -> bool:
        """Have a thread serve the backlog, if that can be done. The caller holds the lock."""
        if self.borrowed:  # the other library's commands would overtake the held ones
            return False
        if not self._backlog.has_thread:
            try:
                process.start_thread(self._serve_backlog)
            except RuntimeError:  # as when Python is shutting down
                return False
            self._backlog.set_has_thread(True)
        return True

    def _serve_backlog(self) -> None:
        """Run the callbacks, and send the commands between them, until the backlog is empty."""
        with self._lock:  # whoever started this thread is then done
            pass
        while True:
            while callback := self._backlog.next_callback():
                try:
                    contextvars.Context().run(callback)
                except BaseException as error:
                    self.add_error(self.finished, error)
                del callback
            with self._lock:
                has_stopped = self._backlog.set_has_thread(False)
                if not self._uses_backlog and self.submitted - self.finished > self._queue.depth:
                    self._limit = self.submitted  # the driver may have no more room
            if has_stopped:
                return

    def _tracer(self) -> StreamTracer:
        if self.tracer is None:
            from lanewise.runtime.streams.tracer import StreamTracer  # which few programs need

            tracer = StreamTracer(self)
            self.tracer = self.tracer or tracer  # another thread may have made one meanwhile
        return self.tracer

    def _trace_wait(self, wait: Callable[[Deadline], bool], deadline: Deadline) -> bool:
        return self._tracer().time_wait(wait, deadline)

    # The slow paths of `submit`, which C++ calls.

    def _follow_command(self, other: StreamImpl, number: int) -> None:
        if point := other.point_after(number):
            self.follow(point)

    def _intercept(self, *arguments: Any) -> bool:
        """Offer a command, before it has a number, to a capture or a trace. Says if one took it."""
        submission = Submission(*arguments)
        if (interceptor := scope.get().interceptor) is not None:
            interceptor.take(self, submission)
        elif self.is_capturing():
            self._add_to_foreign_graph(submission)
        elif recording.recording and (submission.owner or submission.command.kind != Kind.SEQUENCE):
            self._tracer().submit(submission)
        else:
            return False
        return True

    def _add_to_foreign_graph(self, submission: Submission) -> None:
        command, reads, writes, _, _ = submission
        with self.driver.relaxed_capture():
            for view in (*reads, *writes):  # the graph can't wait for what is outside it
                for other, number in view._conflicts(True):
                    other.wait_for(number)
            table = Table(self.devctx, [submission])
        for view in writes:  # at the capture and not at each replay, as with PyTorch's operators
            view._note_write()
        command.watch_hostcalls()
        self._queue.enqueue(self.with_state(command, table, 0, NEVER_CANCELLED))
        ours = [view for view in (*reads, *writes) if view._storage.block.devctx is not None]
        self._captured.append((table, ours))
        self.has_failure = True

    def _track_borrowed(self) -> None:
        """The owner may destroy a borrowed stream at any time, so only its events are queried."""
        with self._lock:
            self.record()
            self._drop_reached_points()

    def _make_room(self) -> None:
        """Wait for the older half of the commands, while the newer half runs.

        Held commands don't fill the driver's queue, which `_limit` guards, only the ring of states.
        """
        if self.devctx is None:
            raise error_of(Error, RuntimeError, "the stream's context has been closed")
        checkpoint = self._checkpoint
        if self._ring_room <= 0:
            self._settle_ring()
        if self._ring_room <= 0:
            older = min((self.finished + self.submitted) // 2, self._backlog.last_begun - 1)
            point = self.point_after(max(older, self.finished + 1))  # a held one only if need be
        else:
            point = None if self._uses_backlog else checkpoint
        if point:
            point.wait(
                is_for_all=True
            )  # whoever stops a loop of launches wants all of them stopped
        with self._lock:
            if self._checkpoint is checkpoint and self.submitted >= self._limit:
                self._checkpoint = self.record(behind=self.submitted)
                self._limit = self.submitted + self._stride


def synchronize_all(streams: Sequence[StreamImpl], deadline: Deadline) -> None:
    """Wait for the work so far on all the streams, before raising the failure of any."""
    scope.forbid("waiting")
    ends = [(stream, stream.submitted) for stream in streams]
    if deadline is not NEVER:
        for stream in streams:
            stream.poll()
    try:
        for stream, number in ends[1:]:  # now, as it may be given more work during the first wait
            stream.point_after(number)
        for stream, number in ends:
            stream.wait_for(number, deadline)
    except INTERRUPTS:
        interrupt(ends)
        raise
    except TimeoutError:
        for stream, number in ends:
            stream.note_timeout(number)
        raise
    if failing := [(stream, number) for stream, number in ends if stream.has_failure]:
        raise_due(failing)
