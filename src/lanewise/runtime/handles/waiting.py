"""Waiting for the calling thread's work, and timing it."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from lanewise import _native
from lanewise.errors import Error, error_of
from lanewise.runtime.base import deadlines, process, scope
from lanewise.runtime.contexts.device import Device
from lanewise.runtime.contexts.device_context import visited
from lanewise.runtime.handles.stream import current_stream
from lanewise.runtime.streams.timeline import wait_for


def synchronize(timeout: float | None = None) -> None:
    """Wait for the current stream on each device that the calling thread has used.

    That includes other libraries' streams, where its launches went to those. A failure is raised.
    After `timeout` seconds this raises `TimeoutError`, and the work goes on.
    """
    try:
        is_usual = timeout is None and not visited.streams and not process.printing
        finished = is_usual and _native.finish_thread()
    except process.INTERRUPTS:
        process.abandon_work()
        raise
    if not finished:
        chosen = scope.get().streams
        streams = [stream for stream in _native.thread_streams() if stream.devctx not in chosen]
        streams += [inner for inner, _ in chosen.values()]
        streams += [stream for stream in visited.streams if stream in process.streams]
        wait_for(streams, deadlines.after(timeout))
        visited.streams.clear()
    if process.queued and timeout is None:  # a driver's releases may wait
        process.run_queued(patient=True)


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
    end._mark.wait()
    timer._seconds = stream._impl.driver.seconds_between(start._mark.event, end._mark.event)
    stream.synchronize()
