"""What is done as the process ends."""

from __future__ import annotations

import atexit
import os
import sys
from contextlib import suppress

from lanewise import _native
from lanewise.runtime.base import process
from lanewise.runtime.contexts.device_context import live_contexts
from lanewise.runtime.handles import tracing
from lanewise.runtime.streams import registry
from lanewise.runtime.trace import recording


def _at_exit() -> None:
    """Finish the queued work, and report the failures that nobody saw."""
    if isinstance(sys.exception() or getattr(sys, "last_value", None), KeyboardInterrupt):
        return
    with suppress(KeyboardInterrupt):
        is_any_abandoned = False
        for stream in registry.streams():
            stream.suspended = False
        for stream in registry.streams():
            if stream.lost or not stream.driver.usable:
                continue
            try:
                if stream.is_abandoned():
                    is_any_abandoned = True
                else:
                    stream.synchronize()
            except KeyboardInterrupt:
                raise
            except BaseException as failure:
                process.report(f"work on {stream.device} failed, and nobody waited", failure)
            if stream.tracer:  # a child of multiprocessing's never comes to end its traces
                stream.tracer.save()
        if not is_any_abandoned:  # a driver's releases may wait for every kernel
            registry.run_pending_releases(may_wait=False)
        for context in live_contexts:
            for error in context.run_callbacks():
                process.report("a context's callback failed", error)


class _ExitHandler:
    """Runs as any handler does, and again for the work of handlers that were registered before it.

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
        for file in recording.unfinished:
            tracing.end(file, may_wait=False)
            if file.error:
                process.report("a trace is incomplete", file.error)
        _native.stop_serving()


def watch_multiprocessing() -> None:
    """A child of multiprocessing's ends with `os._exit`, and runs only that package's handlers."""
    if util := sys.modules.get("multiprocessing.util"):

        def register(handler: object) -> None:
            util.Finalize(None, handler, exitpriority=-100)

        register(_at_exit)
        util.register_after_fork(_at_exit, register)  # a child that is starting drops them all


atexit.register(_ExitHandler())
watch_multiprocessing()
