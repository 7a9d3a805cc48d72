"""What belongs to the whole process: its locks, its streams, and the queued releases."""

from __future__ import annotations

import sys
import threading
import traceback
from collections import deque
from collections.abc import Callable
from typing import TYPE_CHECKING

from lanewise._locks import RLock
from lanewise.runtime.base import scope
from lanewise.runtime.base.finalisers import WeakSet

if TYPE_CHECKING:
    from lanewise.drivers.protocol import Driver, Library
    from lanewise.runtime.contexts.context_core import ContextImpl
    from lanewise.runtime.streams.timeline import StreamImpl

exclusive = RLock()
"""Held to start a driver, compile or load. A fork waits for it, so no child inherits half."""

bookkeeping = RLock()
"""Held briefly to change the pools' lists, and never across a call to a driver or a wait."""

streams: dict[StreamImpl, None] = {}
"""Every stream that is open, the oldest first."""

printing: dict[Library, Driver] = {}
"""The loaded code that may call the vendor's printf, whose output our waits must ask for."""

contexts: WeakSet[ContextImpl] = WeakSet()

queued: deque[Callable[[bool], bool]] = deque()
"""Releases. Each is told whether it may wait, and says whether it is done."""

last_steps: list[Callable[[], object]] = []
"""What is done at exit, when no more work can come."""

INTERRUPTS = KeyboardInterrupt, SystemExit
"""How Ctrl-C ends a wait: by default, and under a handler that calls `sys.exit`."""


def abandon_work() -> None:
    """Let exit go ahead without the work so far, on each stream that is given no more."""
    for stream in list(streams):
        stream._abandoned = stream.submitted


def is_abandoned(stream: StreamImpl) -> bool:
    """Whether the stream is still busy with nothing but the work that Ctrl-C left."""
    return stream._abandoned == stream.submitted and not stream.is_idle()


def is_any_suspended() -> bool:
    """If so, nobody should be made to wait for work that they didn't ask about."""
    return any(stream._backlog.suspended for stream in list(streams) if stream._aside)


def is_exiting() -> bool:
    """Whether the caller is an `atexit` handler, which the main thread runs after it has ended."""
    main = threading.main_thread()
    if threading.get_ident() != main.ident:
        return False
    # Before Python 3.13, Ctrl-C inside `is_alive()` marks a living thread as ended for good.
    return bool(vars(main)["_is_stopped"]) if sys.version_info < (3, 13) else not main.is_alive()


def run_queued(patient: bool) -> None:
    if scope.get().interceptor is not None:
        return
    patient = patient and bool(queued) and not is_any_suspended()
    if patient and queued and any(map(is_abandoned, list(streams))):
        patient = False  # that work may never end
    unfinished = []
    try:
        while queued:
            try:
                release = queued.popleft()
            except IndexError:  # another thread took it
                break
            unfinished.append(release)
            try:
                done = release(patient)
            except Exception as error:
                done = True
                report("a release failed", error)
            if done:
                unfinished.pop()
    finally:
        queued.extend(unfinished)


def report(what: str, error: BaseException) -> None:
    """Tell of an error that there is nobody to raise to."""
    print(f"lanewise: {what}:", file=sys.stderr)
    traceback.print_exception(error)
