"""What a fork waits for, and what its child inherits."""

from __future__ import annotations

import os
from contextlib import suppress

from lanewise.errors import Error
from lanewise.runtime.base import callers, process
from lanewise.runtime.contexts.device_context import live_contexts
from lanewise.runtime.lifecycle import exits
from lanewise.runtime.scheduling.dispatching import dispatchers
from lanewise.runtime.streams import registry
from lanewise.runtime.trace import recording


def _finish_host_work() -> None:
    # The child gets a copy of the host's memory but no workers, so the work must be done by then.
    # A stream that is held by a callback or by another stream may be waiting for this very thread;
    # the child loses that one.
    left = [stream for stream in registry.streams() if "host_memory" in stream.device.features]
    left = [stream for stream in left if not stream.is_abandoned()]  # whose work may never end
    while free := [stream for stream in left if stream.may_finish_alone()]:
        left = [stream for stream in left if stream not in free]
        for stream in free:
            with suppress(Error):
                stream.drain()


def _in_child() -> None:
    for stream in registry.streams():
        stream.after_fork()
    for context in live_contexts:
        context.after_fork()
    process.pending_releases.clear()
    callers.after_fork()
    recording.after_fork()
    exits.watch_multiprocessing()
    for dispatcher in dispatchers:
        dispatcher.start()


# The hooks before a fork run in reverse order. Python forks even if one of them raises, so each
# lock has its own.
for _lock in process.bookkeeping, process.exclusive:
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
    )
os.register_at_fork(before=_finish_host_work, after_in_child=_in_child)
