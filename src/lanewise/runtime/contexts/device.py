"""A device: the hardware, which every context shares."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, Self

from lanewise._native import HOST_LOANS, Block
from lanewise.drivers.protocol import Driver, HardwareLimits, MemoryInfo
from lanewise.errors import made_by_us
from lanewise.runtime.base import deadlines, process, scope
from lanewise.runtime.code.modules import Modules
from lanewise.runtime.streams.timeline import wait_for


@dataclass(frozen=True)
class Limits(HardwareLimits):
    """The most that a launch may ask of a device."""

    subgroup_size: int
    """The work-items in a subgroup."""


@made_by_us('a Device comes from lw.device(name), as with "cpu" or "cuda:0", or from lw.devices()')
class Device:
    """A GPU, or the CPU. `with device:` makes it the current one.

    It has a `backend`, an `index` among that one's devices, a `name` and a set of `features`.
    """

    _subgroup_size_of: ClassVar[Callable[[str], int]]
    """A target's subgroup size is the compiler's choice, so the layer above provides this."""

    def __init__(self, backend: str, index: int, driver: Driver) -> None:
        self.backend = backend
        self.index = index
        self.name = driver.name
        self.features = driver.features
        self._driver = driver
        self._limits: Limits | None = None
        self._kernels = Modules(driver)
        """Our own kernels have no variables, so contexts share their code."""
        self._loans = HOST_LOANS if "host_memory" in driver.features else Block(None, 0, 0)
        """Stands for all the memory that other libraries have lent it, in any context."""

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
                subgroup_size = Device._subgroup_size_of(self._driver.target)
            self._limits = Limits(**vars(self._driver.limits), subgroup_size=subgroup_size)
        return self._limits

    def memory_info(self) -> MemoryInfo:
        """The bytes that are `free`, and the `total`. What the pool keeps for reuse isn't free."""
        return self._driver.memory_info()

    def synchronize(self, timeout: float | None = None) -> None:
        """Wait for all of this device's streams, and raise a failure if there was one.

        After `timeout` seconds this raises `TimeoutError`, and the work goes on.
        """
        streams = [stream for stream in list(process.streams) if stream.device is self]
        wait_for(streams, deadlines.after(timeout))
        self._driver.check()
        if timeout is None:  # a driver's releases may wait
            process.run_queued(patient=True)
