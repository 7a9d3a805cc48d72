"""A device: the hardware, which every context shares."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, Self

from lanewise._native import HOST_EXTERNAL, Block
from lanewise.drivers.protocol import Driver, HardwareLimits, MemoryInfo
from lanewise.errors import private_constructor
from lanewise.runtime.base import deadlines, process, scope
from lanewise.runtime.code.modules import Modules
from lanewise.runtime.streams import registry
from lanewise.runtime.streams.stream_impl import synchronize_all


@dataclass(frozen=True)
class Limits(HardwareLimits):
    """The most that a launch may ask of a device."""

    subgroup_size: int
    """The work-items in a subgroup."""


class DeviceImpl:
    """What all contexts share of a device."""

    subgroup_size_of: ClassVar[Callable[[str], int]]
    """A target's subgroup size is the compiler's choice, so the layer above provides this."""

    def __init__(self, driver: Driver) -> None:
        self.driver = driver
        self.kernels = Modules(driver)
        """Compiled kernels have no variables, so contexts share their code."""
        self.external = HOST_EXTERNAL if "host_memory" in driver.features else Block(None, 0, 0)
        """One block that tracks the uses of all the memory imported from other libraries."""


@private_constructor(
    'a Device comes from lw.device(name), as with "cpu" or "cuda:0", or from lw.devices()'
)
class Device:
    """A GPU, or the CPU. `with device:` makes it the current one.

    It has a `backend`, an `index` among that one's devices, a `name` and a set of `features`.
    """

    def __init__(self, backend: str, index: int, driver: Driver) -> None:
        self.backend = backend
        self.index = index
        self.name = driver.name
        self.features = driver.features
        self._impl = DeviceImpl(driver)
        self._limits: Limits | None = None

    def __str__(self) -> str:
        return f"{self.backend}:{self.index}"

    def __repr__(self) -> str:
        return f"<lanewise.Device {self}, {self.name}>"

    def __enter__(self) -> Self:
        scope.enter(device=self)
        return self

    def __exit__(self, *exception: object) -> None:
        scope.leave()

    @property
    def limits(self) -> Limits:
        """The size of a subgroup, and the most that a launch can ask for."""
        if self._limits is None:
            with process.exclusive:
                subgroup_size = DeviceImpl.subgroup_size_of(self._impl.driver.target)
            self._limits = Limits(**vars(self._impl.driver.limits), subgroup_size=subgroup_size)
        return self._limits

    def memory_info(self) -> MemoryInfo:
        """The bytes that are `free`, and the `total`. What the pool keeps for reuse isn't free."""
        return self._impl.driver.memory_info()

    def synchronize(self, timeout: float | None = None) -> None:
        """Wait for all of this device's streams, and raise a failure if there was one.

        After `timeout` seconds this raises `TimeoutError`, and the work goes on.
        """
        streams = [stream for stream in registry.streams() if stream.device is self]
        synchronize_all(streams, deadlines.after(timeout))
        self._impl.driver.check()
        if timeout is None:  # a driver's releases may wait
            registry.run_pending_releases(may_wait=True)
