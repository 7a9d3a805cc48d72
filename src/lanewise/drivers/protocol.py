"""What a back end provides: a module whose `discover()` gives one `Driver` for each device."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Protocol, TypeAlias

from lanewise import _native
from lanewise.errors import DriverError

Axes: TypeAlias = tuple[int, int, int]


@dataclass(frozen=True)
class HardwareLimits:
    compute_units: int
    """A GPU's multiprocessors, or the CPU device's threads."""
    max_group_size: int
    """The most work-items in a group."""
    max_group_shape: Axes
    """The most work-items along each axis of a group."""
    max_groups: Axes
    """The most groups along each axis of a launch."""
    shared_bytes: int
    """The most shared memory in a group, static and dynamic together."""
    argument_bytes: int
    """The most that a launch passes: 8 for each scalar, pointer, size and stride that is used."""


class MemoryInfo(NamedTuple):
    """A device's memory, in bytes."""

    free: int
    total: int


class Loaded(NamedTuple):
    """A kernel that is ready to launch."""

    handle: int
    max_group_size: int
    unload: Callable[[], None]


class Event(Protocol):
    @property
    def handle(self) -> int:
        """The word by which a command names the event."""


class Discovery(NamedTuple):
    drivers: list[Driver]
    problems: list[str]
    """Why each device that is present but isn't among `drivers` can't be used."""


class Driver(Protocol):
    """One device. Its calls may come from any thread, and raise `DriverError` when they fail."""

    name: str
    target: str
    """What the compiler calls this device."""
    limits: HardwareLimits
    features: frozenset[str]
    fill_widths: tuple[int, ...]
    """The sizes of the patterns that a fill command takes, in bytes."""

    @property
    def usable(self) -> bool:
        """False once a fork or a fault has ended the device for this process."""

    def start(self) -> None:
        """Do now what the first use would."""

    def memory_info(self) -> MemoryInfo: ...

    def allocate(self, size: int) -> int | None:
        """An address aligned to 256 bytes, or `None` if there is too little memory."""

    def free(self, address: int) -> None: ...

    def allocate_mapped(self, size: int) -> int:
        """Host memory that kernels reach at the same address. It is never freed."""

    def create_queue(self) -> _native.Queue: ...

    def create_event(self, timing: bool) -> Event: ...

    def seconds_between(self, start: Event, end: Event) -> float: ...

    def load(self, binary: bytes, entry: str) -> Loaded: ...


def forked_error(what: str) -> DriverError:
    return DriverError(
        f"this process was forked from one in which {what}, and that doesn't survive a fork. "
        'Start the child with multiprocessing\'s "spawn" or "forkserver" method.'
    )
