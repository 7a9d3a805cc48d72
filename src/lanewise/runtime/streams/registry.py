"""What concerns all of the process's streams at once."""

from __future__ import annotations

from contextlib import suppress

from lanewise import _native
from lanewise.errors import Error
from lanewise.runtime.base import process, scope
from lanewise.runtime.streams.stream_impl import StreamImpl, open_streams


def streams() -> list[StreamImpl]:
    return list(open_streams)


def is_any_suspended() -> bool:
    """If so, nobody should be made to wait for work that they didn't ask about."""
    return any(stream.scheduled and stream.suspended for stream in streams())


def run_pending_releases(may_wait: bool) -> None:
    pending, unfinished = process.pending_releases, []
    if not pending or scope.get().interceptor is not None:
        return
    # Suspended or cancelled work may never end.
    may_wait = may_wait and not (is_any_suspended() or any(map(StreamImpl.is_abandoned, streams())))
    with _native.critical_section, suppress(IndexError):  # other threads take releases too
        try:
            while True:
                unfinished.append(release := pending.popleft())
                try:
                    if not release(may_wait):
                        continue
                except Error as error:  # any other may be from a signal's handler
                    process.report("a release failed", error)
                unfinished.pop()
        finally:
            pending.extend(unfinished)
