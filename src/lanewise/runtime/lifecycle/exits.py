"""What is done as the process ends."""

from __future__ import annotations

import atexit
import os
import sys
import traceback
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from lanewise import _native
from lanewise.errors import Error
from lanewise.runtime.base import callers, process
from lanewise.runtime.contexts.device_context import live_contexts
from lanewise.runtime.handles import tracing
from lanewise.runtime.streams import cancelling, failures, registry
from lanewise.runtime.streams.stream_impl import StreamImpl
from lanewise.runtime.trace import recording


def _at_exit() -> None:
    """Finish the queued work, or else cancel it, and print the failures that nobody saw."""
    with suppress(KeyboardInterrupt):
        streams = _usable_streams()
        for stream in streams:
            stream.suspended = False
        timed_out = cancelling.with_dependencies((each, each.timed_out) for each in streams)
        if _is_failing():
            _give_up(streams)
        elif _give_up(
            [each for each, number in timed_out.items() if not cancelling.ends_soon({each: number})]
        ):
            print(
                "lanewise: exit has cancelled work whose wait timed out or was cancelled",
                file=sys.stderr,
            )
        is_any_abandoned = False
        for stream in streams:
            try:
                if any(
                    map(
                        StreamImpl.is_abandoned,
                        cancelling.with_dependencies([(stream, stream.submitted)]),
                    )
                ):
                    is_any_abandoned = True
                else:
                    stream.drain()
                stream.review()
            except Error as error:
                process.report(f"work on {stream.device} failed, and nobody waited", error)
                process.fail_at_exit()
            if stream.tracer:  # a child of multiprocessing's never comes to end its traces
                stream.tracer.save()
        failures.print_unseen()
        if not is_any_abandoned:  # a driver's releases may wait for every kernel
            registry.run_pending_releases(may_wait=False)
        for context in live_contexts:
            for failure in context.run_callbacks():
                process.report("a context's callback failed", failure)


def _usable_streams() -> list[StreamImpl]:
    return [each for each in registry.streams() if not each.lost and each.driver.usable]


def _is_failing() -> bool:
    """Whether an exception is ending the program. A handler of `atexit` sees no `SystemExit`."""
    if error := sys.exception():
        return bool(error.code) if isinstance(error, SystemExit) else True
    # Consoles and test runners set this too, but for an exception that a frame of theirs caught.
    uncaught = getattr(sys, "last_traceback", None)
    return bool(uncaught and not uncaught.tb_frame.f_back and not hasattr(sys, "ps1"))


def _give_up(streams: Iterable[Any], grace: float = cancelling.GRACE) -> bool:
    """Cancel the streams' work, unless it ends soon. Says whether any was cancelled."""
    cancelling.ends_soon(ends := {stream: stream.submitted for stream in streams}, grace)
    return bool(cancelling.cancel(ends, "exit"))


def _before_termination() -> None:
    """A pool ends its workers with SIGTERM, perhaps right after their last launches."""
    try:
        _give_up(_usable_streams(), 4 * cancelling.GRACE)
        failures.print_unseen()
    finally:
        sys.stderr.flush()


def _watch_termination() -> None:
    if (package := sys.modules.get("multiprocessing")) and package.current_process().daemon:
        _native.before_termination(_before_termination)


def _at_exit_of_child() -> None:
    """A forked child of multiprocessing's ends with `os._exit`, whose status only it can choose."""
    _at_exit()
    if process.failed != os.getpid() or not sys.modules["multiprocessing"].parent_process():
        return
    frames = {frame.f_code.co_name: frame for frame, _ in traceback.walk_stack(None)}
    if "_bootstrap" in frames:
        if not _is_failing():
            sys.exit(1)
    elif (
        launcher := frames.get("_launch") or frames.get("_serve_one")
    ) and not launcher.f_locals.get("code"):
        sys.stdout.flush(), sys.stderr.flush()  # newer Pythons run this when they have the status
        os._exit(1)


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
    callers.on_first_call[:] = [_watch_termination]
    if util := sys.modules.get("multiprocessing.util"):

        def register(handler: object) -> None:
            util.Finalize(None, handler, exitpriority=-1000)

        register(_at_exit_of_child)
        util.register_after_fork(_at_exit_of_child, register)  # a child drops them all as it starts


atexit.register(_ExitHandler())
watch_multiprocessing()
