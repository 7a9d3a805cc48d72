"""The threads that the runtime starts from Python."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable

from lanewise.runtime.base.process import INTERRUPTS


class OwnThread(threading.Thread):
    """A daemon. `start` raises `RuntimeError` only if there is no thread to be had."""

    def __init__(self, target: Callable[..., object], *args: object) -> None:
        super().__init__(target=target, args=args, name="lanewise", daemon=True)

    def start(self) -> None:
        if sys.is_finalizing():  # Python 3.11 would wait for ever for the thread to begin
            raise RuntimeError("can't start a thread, as Python is ending")
        being_handled = sys.exception()
        try:
            self._start()
        except RuntimeError as error:
            # Ctrl-C in Python's wait for the new thread can leave a lock to be released twice.
            if error.__context__ is not being_handled and isinstance(error.__context__, INTERRUPTS):
                raise error.__context__ from None
            raise

    def _start(self) -> None:
        if sys.version_info[:2] != (3, 14):
            super().start()
        else:  # Ctrl-C can leave threading's own lock held, and then no thread would start or end
            lock = vars(threading)["_active_limbo_lock"]
            depth = lock._recursion_count()
            try:
                super().start()
            except BaseException:
                if lock._recursion_count() > depth:
                    lock.release()
                raise
