"""Waiting for the calling thread's work, and timing it."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from lanewise import _native
from lanewise.errors import Error, refusal
from lanewise.runtime import discovery
from lanewise.runtime.device import Device, wait_for
from lanewise.runtime.stream import Stream


def default_stream(device: Device | str | None = None) -> Stream:
    """The stream that the calling thread's work on a device goes to, where none is named."""
    return discovery.device(device)._default_stream()


def synchronize() -> None:
    """Wait for the calling thread's work on every device, and raise a failure if there was one."""
    wait_for(_native.thread_streams())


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
    _seconds: float | None = None

    @property
    def seconds(self) -> float:
        """The time between the block's start and its end, by the device's clock."""
        if self._seconds is None:
            message = "the time isn't known until the `with lw.elapsed()` block has ended normally"
            raise refusal(Error, RuntimeError, message)
        return self._seconds


@contextmanager
def elapsed(device: Device | str | None = None) -> Iterator[Timer]:
    """Time the calling thread's work on a device. The block waits for that work as it ends."""
    stream = default_stream(device)
    timer, events = Timer(), stream.device._timing_events
    with events.borrow() as start, events.borrow() as end:
        stream._record(start)
        yield timer
        stream._record(end)
        stream._wait(end.handle)
        timer._seconds = stream.device._driver.seconds_between(start, end)
    stream.synchronize()
