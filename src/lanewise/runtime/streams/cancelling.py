"""Cancelling a stream's work, for `stream.cancel()`, for Ctrl-C and at exit.

A cancel only raises the stream's cancel word to a command's number. The backlog and the CPU's
queue then drop the commands up to that, and kernels poll the word, as they start and in loops.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from lanewise._native import Kind, critical_section
from lanewise.errors import Error
from lanewise.runtime.base import callers, deadlines, process, scope
from lanewise.runtime.base.callers import Caller
from lanewise.runtime.base.deadlines import Deadline
from lanewise.runtime.base.finalisers import WeakSet
from lanewise.runtime.base.process import bookkeeping
from lanewise.runtime.streams.launch_states import Table
from lanewise.runtime.streams.reports import Cancel, cancelled
from lanewise.runtime.streams.sync_points import POLL_SECONDS, WaitableStream

GRACE = 0.1
"""The seconds that work gets to finish by itself, where it may be endless."""
PATIENCE = 0.25
"""The seconds for which a cancel waits for the work to stop."""


class CancellableStream(WaitableStream):
    """The layer of `StreamImpl` that stops work."""

    def _cancel_on_host(self, up_to: int, reason: str, informed: Caller | None) -> bool:
        """Says whether there was any work to cancel. This calls no driver."""
        with bookkeeping:
            if up_to <= max(self.finished, self.cancelled) or self.lost:
                return False
            # A graph's kernels have fixed numbers, so any cancel stops all queued graphs.
            pending = self.pending()
            up_to = max([up_to, *(c.number for c in pending if isinstance(c.owner, Table))])
            failed = self._filled_reports([each for each in pending if each.number <= up_to])
            self._cancels.append(record := Cancel(up_to, reason, WeakSet(), failed))
            for caller in filter(None, (informed, informed and informed.thread)):
                record.informed.add(caller)
            self._cancel(up_to)
        return True

    def _await_cancelled(self, deadline: Deadline) -> None:
        """Wait for the cancelled work to stop. Warn if it can't."""
        if not ends_soon({self: self.cancelled}, deadline.left()):
            owners = (each.owner for each in self.pending() if each.number <= self.cancelled)
            every = (
                x for each in owners for x in (each.owners if isinstance(each, Table) else [each])
            )
            if names := {
                each.name: None
                for each in every
                if each and not getattr(each, "is_stoppable", False)
            }:
                process.warn(
                    f"{', '.join(names)} can't be stopped, as another compiler or an older release "
                    f"made the code. The stream on {self.device} goes on when that has ended"
                )

    def interrupt(self, number: int) -> None:
        interrupt([(self, number)])

    def is_abandoned(self) -> bool:
        """Whether it still has cancelled work, which may never end."""
        if self.cancelled > self.finished:
            self.point_after(self.cancelled)
            self.poll()
        return self.cancelled > self.finished

    def raise_if_cancelled(self, since: int) -> None:
        """For a copy to the host, which has no array of ours to carry the failure."""
        if self.cancelled >= since:
            self.raise_failure(since=since)
            raise cancelled(self.device, "stream.cancel()")

    def _writes_host_memory(self) -> bool:
        """Whether the CPU is running a cancelled command on memory that isn't ours."""
        running = self._queue.running
        return 0 < running <= self.cancelled and any(
            each.number == running and each.keep is not None and each.kind == Kind.LAUNCH
            for each in self.pending()
        )


def ends_soon(ends: Mapping[Any, int], seconds: float = GRACE) -> bool:
    """Wait briefly for each stream's commands up to a number. This is no wait that timed out."""
    deadline = deadlines.after(seconds)
    for stream, number in ends.items():
        timed_out = stream.timed_out
        with suppress(Error):
            stream.wait_for(number, deadline)
        stream.timed_out = timed_out
    return all(stream.finished >= number for stream, number in ends.items())


def with_dependencies(ends: Iterable[tuple[Any, int]]) -> dict[CancellableStream, int]:
    """Some streams' commands up to a number, and all that those wait for on other streams."""
    found: dict[CancellableStream, int] = {}
    left = list(ends)
    while left:
        stream, number = left.pop()
        if number > found.get(stream, stream.finished):
            found[stream] = number
            left += [(other, end) for after, other, end in stream._waits() if after < number]
    return found


def cancel(ends: Mapping[Any, int], reason: str, informed: Caller | None = None) -> list[Any]:
    """Cancel each stream's commands up to a number, and wait briefly. Gives those that had any.

    While a driver waits for kernels, it may block all other calls. Then kernels learn of the
    cancel from the host's word alone, and nothing is waited for.
    """
    interceptor = scope.get().interceptor
    with critical_section:
        streams = [s for s, number in ends.items() if s._cancel_on_host(number, reason, informed)]
        is_serving = bool(interceptor and interceptor.holds_device)
        free = [s for s in streams if not (is_serving or s.driver in process.waiting_drivers)]
        for stream in free:
            with suppress(Error):  # a device that is lost runs nothing
                stream._ring.send_cancel()
    deadline = deadlines.after(PATIENCE)
    for stream in () if interceptor else free:
        stream._await_cancelled(deadline)
    return streams


def interrupt(ends: Iterable[tuple[Any, int]]) -> None:
    """Ctrl-C has ended a wait. Cancel its work, and see that none writes a NumPy array any more.

    Another Ctrl-C ends this too.
    """
    with critical_section:
        streams = cancel(with_dependencies(ends), "Ctrl-C", callers.current())
    for stream in streams:
        while stream._writes_host_memory() and not stream.lost:
            ends_soon({stream: stream.cancelled}, POLL_SECONDS)
