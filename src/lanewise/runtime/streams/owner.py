"""The part of a device context that its streams use."""

from __future__ import annotations

import ctypes
from abc import abstractmethod
from collections.abc import Callable
from typing import Any

from lanewise._native import Command, Kind, Queue, Storage, critical_section, interruptible
from lanewise.drivers.protocol import Driver, Memory
from lanewise.runtime.streams.events import Clock, EventPool


class StreamOwner:
    """The base of `DeviceContext`, which narrows the types of `context` and `device`."""

    def __init__(self, context: Any, device: Any, driver: Driver) -> None:
        self.context, self.device, self.driver = context, device, driver
        self.keep_alive: Callable[[], object] = context.keep_alive
        """Gives an object that keeps the context from being released, or `None` if too late."""
        self.on_host = "host_memory" in device.features
        """Whether the device's memory is the host's own."""
        self.events, self.timing_events = EventPool(driver, False), EventPool(driver, True)
        self.clock: Clock | None = None
        """Made for the first traced command."""
        self._internal_streams: list[int] = []

    def __str__(self) -> str:
        return str(self.device)

    @abstractmethod
    def allocate_unpooled(self, size: int, memory: Memory, polled: bool = False) -> int:
        """Memory straight from the driver. Only host memory can be `polled`."""

    @abstractmethod
    def allocate_idle(self, size: int, staging: bool) -> Storage:
        """Pooled memory that no work uses: the device's, or `staging` that the host reaches too."""

    def internal_queue(self) -> Queue:
        """The queue for the runtime's own short commands, which must wait for no user's work."""
        if not self._internal_streams:
            self._internal_streams.append(self.driver.create_stream(0))
        return self.driver.queue(self._internal_streams[0])

    def copy_now(self, destination: int, source: int, size: int) -> None:
        """Copy bytes that no work is using, and wait for the copy."""
        if self.on_host:
            ctypes.memmove(destination, source, size)
        else:
            self.run_now(Command(Kind.COPY, [destination, source, size]))

    def run_now(self, command: Command) -> None:
        """Run a copy or a fill on the internal queue, and wait for it."""
        with critical_section, self.driver.relaxed_capture():
            (queue := self.internal_queue()).enqueue(command)
            # An exception would have the caller free the memory, so only a stuck device allows one.
            if not queue.wait(seconds=1):
                interruptible(queue.wait)
