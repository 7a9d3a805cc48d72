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


def _at_exit() -> None:
    """Finish the queued work, and report the failures that nobody saw."""
    if isinstance(getattr(sys, "last_value", None), KeyboardInterrupt):
        return
    for stream in list(streams):
        if stream._queue.lost or not stream.device._driver.usable:
            continue
        try:
            stream.synchronize()
        except KeyboardInterrupt:
            return
        except BaseException as failure:
            print(f"lanewise: work on {stream.device} failed, and nobody waited:", file=sys.stderr)
            traceback.print_exception(failure)


os.register_at_fork(
    before=_before_fork, after_in_parent=exclusive.release, after_in_child=_in_child
)
atexit.register(_at_exit)
