"""What a fork waits for, and what its child inherits."""

from __future__ import annotations

import os
from contextlib import suppress

from lanewise.errors import Error
from lanewise.runtime.base import process
from lanewise.runtime.lifecycle import exits


def _finish_host_work() -> None:
    # The child gets a copy of the host's memory but no workers, so the work must be done by then.
    # A stream that is held by a step or by another stream may be waiting for this very thread; the
    # child loses that one.
    left = [stream for stream in list(process.streams) if "host_memory" in stream.device.features]
    while free := [stream for stream in left if not stream._backlog.needs_others]:
        left = [stream for stream in left if stream not in free]
        for stream in free:
            with suppress(Error):
                stream.drain()


def _in_child() -> None:
    for stream in process.streams:
        stream._after_fork()
    for context in process.contexts:
        context._after_fork()
    process.queued.clear()
    exits.watch_multiprocessing()
    for stream in process.streams:
        if not stream.lost and stream.has_failure:  # it is the parent's to raise
            stream._take_failure(stream.submitted)
            stream._take_errors(None)


# The hooks before a fork run in reverse order. Python forks even after Ctrl-C in one of them, so
# each lock has its own, which run no bytecode.
for _lock in process.bookkeeping, process.exclusive:
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
    )
os.register_at_fork(before=_finish_host_work, after_in_child=_in_child)
