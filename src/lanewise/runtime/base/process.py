"""Process-wide state: the runtime's locks, pending releases, threads and warnings."""

from __future__ import annotations

import os
import sys
import threading
import traceback
import warnings
from collections import deque
from collections.abc import Callable

from lanewise._native import Lock, critical_section, set_failure_status
from lanewise.drivers.protocol import Driver, Library

exclusive = Lock()
"""Held to start a driver, compile or load. A fork waits for it, so no child inherits half."""

bookkeeping = Lock(is_brief=True)
"""Held briefly to change pools' lists or failures, never across a driver's call or a wait."""

printing: dict[Library, Driver] = {}
"""The loaded code that may call the vendor's printf, whose output our waits must flush."""

waiting_drivers: list[Driver] = []
"""One entry for each call under way in which a driver may be waiting for all its kernels."""

pending_releases: deque[Callable[[bool], bool]] = deque()
"""What finalisers leave for later. Each is told whether it may wait, and says if it is done."""

failed = 0
"""The id of this process, once it has printed a failure that nobody saw."""

THREAD_NAME = "lanewise"
_PASSED_OVER = "lanewise", "contextlib"


def start_thread(target: Callable[..., object], *args: object) -> threading.Thread:
    """Start a daemon thread, or raise `RuntimeError` if Python can't."""
    if sys.is_finalizing():  # Python 3.11 would wait for ever for the thread to begin
        raise RuntimeError("can't start a thread, as Python is ending")
    with critical_section:
        (thread := threading.Thread(None, target, THREAD_NAME, args, daemon=True)).start()
    return thread


def is_exiting() -> bool:
    """Whether the caller is an `atexit` handler, which the main thread runs after it has ended."""
    with critical_section:
        main = threading.main_thread()
        return threading.get_ident() == main.ident and not main.is_alive()


def report(what: str, error: BaseException) -> None:
    """Print an error that has no caller to be raised to."""
    print(f"lanewise: {what}:", file=sys.stderr)
    traceback.print_exception(error)


def fail_at_exit() -> None:
    """Have the process exit with 1, if it would have with 0."""
    global failed
    failed = os.getpid()
    set_failure_status()


def warn(message: str) -> None:
    """Warn at the user's line, however deep in Lanewise the caller is."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] in _PASSED_OVER:
        frame, level = frame.f_back, level + 1
    warnings.warn(message, RuntimeWarning, level)
