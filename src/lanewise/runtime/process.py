"""What happens to the runtime when the process forks or exits."""

from __future__ import annotations

import atexit
import os
import sys
import threading
import traceback
from contextlib import suppress
from typing import TYPE_CHECKING

from lanewise.errors import Error

if TYPE_CHECKING:
    from lanewise.runtime.stream import Stream

exclusive = threading.RLock()
"""Held to start a driver, compile or load. A fork waits for it, so no child inherits half."""

streams: list[Stream] = []
"""Every stream there is. None is ever destroyed."""

INTERRUPTS = KeyboardInterrupt, SystemExit
"""How Ctrl-C ends a wait: by default, and under a handler that calls `sys.exit`."""

_abandoned: dict[Stream, int] = {}
"""Each stream's last command when a wait was interrupted."""


def abandon_work() -> None:
    """Let exit go ahead without the work so far, on each stream that is given no more."""
    _abandoned.update({stream: stream._submitted for stream in list(streams)})


def _before_fork() -> None:
    exclusive.acquire()
    # The child gets a copy of the host's memory but no workers, so the work must be done by then.
    for stream in list(streams):
        if "host_memory" in stream.device.features:
            with suppress(Error):
                stream._drain()


def _in_child() -> None:
    for stream in streams:
        stream._after_fork()
    exclusive.release()
    _watch_multiprocessing()
    for stream in streams:
        if not stream._queue.lost and stream._has_failure:
            stream._take_failure(None)  # it is the parent's to raise


def _at_exit() -> None:
    """Finish the queued work, and report the failures that nobody saw."""
    if isinstance(sys.exception() or getattr(sys, "last_value", None), KeyboardInterrupt):
        return
    for stream in list(streams):
        if stream._queue.lost or not stream.device._driver.usable:
            continue
        try:
            if _abandoned.get(stream) != stream._submitted or stream.done:
                stream.synchronize()
        except KeyboardInterrupt:
            return
        except BaseException as failure:
            print(f"lanewise: work on {stream.device} failed, and nobody waited:", file=sys.stderr)
            traceback.print_exception(failure)


class _ExitHandler:
    """Runs in its turn, and again for the work of handlers that were registered before it.

    `atexit` has no way to go last, but it drops its handlers only when all of them have run.
    """

    def __call__(self) -> None:
        _at_exit()

    __del__ = __call__


def _watch_multiprocessing() -> None:
    """A child of multiprocessing's ends with `os._exit`, and runs only that package's handlers."""
    if util := sys.modules.get("multiprocessing.util"):

        def register(handler: object) -> None:
            util.Finalize(None, handler, exitpriority=-100)

        register(_at_exit)
        util.register_after_fork(_at_exit, register)  # a child that is starting drops them all


os.register_at_fork(
    before=_before_fork, after_in_parent=exclusive.release, after_in_child=_in_child
)
atexit.register(_ExitHandler())
_watch_multiprocessing()
