"""A device, with its pool, its events, its code and its streams."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import ClassVar, Self

from lanewise import _native
from lanewise.drivers.protocol import Driver, HardwareLimits, MemoryInfo
from lanewise.runtime import process
from lanewise.runtime.events import EventPool
from lanewise.runtime.modules import Modules
from lanewise.runtime.pool import Pool
from lanewise.runtime.stream import Stream

chosen_device: ContextVar[Device | None] = ContextVar("lanewise.device", default=None)
"""Where it is `None`, the current device is the default one."""
_native.set_current_device_variable(chosen_device)

_outer_devices: ContextVar[tuple[Device | None, ...]] = ContextVar("lanewise.outer", default=())


@dataclass(frozen=True)
class Limits(HardwareLimits):
    """The most that a launch may ask of a device."""

    subgroup_size: int
    """The work-items in a subgroup."""


class Device:
    """A GPU, or the CPU. `with device:` makes it the current one."""

    _subgroup_size_of: ClassVar[Callable[[str], int]]
    """A target's subgroup size is the compiler's choice, so the layer above provides this."""

    def __init__(self, backend: str, index: int, driver: Driver) -> None:
        self.backend = backend
        self.index = index
        self.name = driver.name
        self.features = driver.features
        self._driver = driver
        self._limits: Limits | None = None
        self._pool = Pool(self)
        self._modules = Modules(driver)
        self._events = EventPool(driver, timing=False)
        self._timing_events = EventPool(driver, timing=True)

    def __str__(self) -> str:
        return f"{self.backend}:{self.index}"

    def __repr__(self) -> str:
        return f"<lanewise.Device {self}, {self.name}>"

    def __enter__(self) -> Self:
        _outer_devices.set((*_outer_devices.get(), chosen_device.get()))
        chosen_device.set(self)
        return self

    def __exit__(self, *exception: object) -> None:
        *rest, outer = _outer_devices.get()
        _outer_devices.set(tuple(rest))
        chosen_device.set(outer)

    @property
    def limits(self) -> Limits:
        if self._limits is None:
            with process.exclusive:
                subgroup_size = Device._subgroup_size_of(self._driver.target)
            self._limits = Limits(**vars(self._driver.limits), subgroup_size=subgroup_size)
        return self._limits

    def memory_info(self) -> MemoryInfo:
        """The bytes that are `free`, and the `total`. What the pool keeps for reuse isn't free."""
        return self._driver.memory_info()

    def synchronize(self) -> None:
        """Wait for every thread's work on this device, and raise a failure if there was one."""
        wait_for(self._streams())

    def _streams(self) -> list[Stream]:
        return [stream for stream in process.streams if stream.device is self]

    def _default_stream(self) -> Stream:
        """The calling thread's own. It takes over one that a dead thread left clean, if it can."""
        own: list[Stream] = _native.thread_streams()
        for stream in own:
            if stream.device is self:
                return stream
        for stream in self._streams():
            if stream._vacant and stream.done and not stream._has_failure and stream._claim():
                return stream
        while not (stream := Stream(self))._claim():
            pass
        return stream


def wait_for(streams: list[Stream]) -> None:
    """Wait for all of them before raising the failure of any."""
    for stream in streams:
        stream._drain()
    for stream in streams:
        if stream._has_failure:
            stream._raise_failure()
