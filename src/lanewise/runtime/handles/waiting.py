"""Waiting for the calling thread's work, and timing it."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from lanewise._native import finish_thread, interruptible, thread_streams
from lanewise.errors import Error, error_of
from lanewise.runtime.base import deadlines, process, scope
from lanewise.runtime.contexts.device import Device
from lanewise.runtime.handles.borrowed_memory import visited
from lanewise.runtime.handles.stream import current_stream
from lanewise.runtime.streams import registry
from lanewise.runtime.streams.cancelling import interrupt
from lanewise.runtime.streams.stream_impl import open_streams, synchronize_all
from lanewise.runtime.streams.sync_points import INTERRUPTS


def synchronize(timeout: float | None = None) -> None:
    """Wait for the current stream on each device that the calling thread has used.

    That includes other libraries' streams, where its launches went to those. A failure is raised.
    After `timeout` seconds this raises `TimeoutError`, and the work goes on.
    """
    is_usual = timeout is None and not visited.streams and not process.printing
    try:
        is_over = is_usual and interruptible(finish_thread)
    except INTERRUPTS:
        interrupt((stream, stream.submitted) for stream in thread_streams())
        raise
    if not is_over:
        chosen = scope.get().streams
        streams = [stream for stream in thread_streams() if stream.devctx not in chosen]
        streams += [stream for stream, _ in chosen.values()]
        streams += [stream for stream in visited.streams if stream in open_streams]
        synchronize_all(streams, deadlines.after(timeout))
        visited.streams.clear()
    if process.pending_releases and timeout is None:  # a driver's releases may wait
        registry.run_pending_releases(may_wait=True)


@contextmanager
def synchronized() -> Iterator[None]:
    """Call `synchronize()` as the block ends, however it ends, unless that is by Ctrl-C."""
    try:
        yield
    except Exception:
        synchronize()
        raise
    synchronize()


class Timer:
    """What `with lw.elapsed()` gives."""

    _seconds: float | None = None

    @property
    def seconds(self) -> float:
        """The time between the block's start and its end, by the device's clock."""
        if self._seconds is None:
            message = "the time isn't known until the `with lw.elapsed()` block has ended normally"
            raise error_of(Error, RuntimeError, message)
        return self._seconds


@contextmanager
def elapsed(device: Device | str | None = None) -> Iterator[Timer]:
    """Time the work on a device's current stream. The block waits for that work as it ends."""
    stream, timer = current_stream(device), Timer()
    start = stream.record(timing=True)
    yield timer
    end = stream.record(timing=True)
    end._impl.wait()
    timer._seconds = stream._impl.driver.seconds_between(start._impl.event, end._impl.event)
    stream.synchronize()
