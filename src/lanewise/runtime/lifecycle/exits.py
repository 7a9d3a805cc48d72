"""What is done as the process ends."""

from __future__ import annotations

import atexit
import os
import sys
from contextlib import suppress

from lanewise.runtime.base import process


def _at_exit() -> None:
    """Finish the queued work, and report the failures that nobody saw."""
    if isinstance(sys.exception() or getattr(sys, "last_value", None), KeyboardInterrupt):
        return
    with suppress(KeyboardInterrupt):
        left = False
        for stream in list(process.streams):
            stream._backlog.suspended = False
        for stream in list(process.streams):
            if stream.lost or not stream.driver.usable:
                continue
            try:
                if process.is_abandoned(stream):
                    left = True
                else:
                    stream.synchronize()
            except KeyboardInterrupt:
                raise
            except BaseException as failure:
                process.report(f"work on {stream.device} failed, and nobody waited", failure)
            if stream._track:  # a child of multiprocessing's never comes to `last_steps`
                stream._track.save()
        if not left:  # a driver's releases may wait for every kernel
            process.run_queued(patient=False)
        for context in list(process.contexts):
            for error in context._run_callbacks():
                process.report("a context's callback failed", error)


class _ExitHandler:
    """Runs in its turn, and again for the work of handlers that were registered before it.

    `atexit` has no way to go last, but it drops its handlers only when all of them have run.
    """

    def __init__(self) -> None:
        self._pid = os.getpid()

    def __call__(self) -> None:
        self._pid = os.getpid()
        _at_exit()

    def __del__(self) -> None:
        # In newer Pythons, a child of multiprocessing's drops its parent's handlers as it starts.
        if self._pid != os.getpid():
            return
        _at_exit()
        for step in process.last_steps:
            step()


def watch_multiprocessing() -> None:
    """A child of multiprocessing's ends with `os._exit`, and runs only that package's handlers."""
    if util := sys.modules.get("multiprocessing.util"):

        def register(handler: object) -> None:
            util.Finalize(None, handler, exitpriority=-100)

        register(_at_exit)
        util.register_after_fork(_at_exit, register)  # a child that is starting drops them all


atexit.register(_ExitHandler())
watch_multiprocessing()
