"""What a back end provides: a module whose `discover()` gives one `Driver` for each device."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, Protocol, TypeAlias

from lanewise import _native
from lanewise.errors import DriverError

Axes: TypeAlias = tuple[int, int, int]
Memory: TypeAlias = Literal["device", "host", "shared"]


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
    max_global_size: int = field(default=2**60, kw_only=True)
    """The most work-items along each axis of a launch in groups."""


class MemoryInfo(NamedTuple):
    """A device's memory, in bytes."""

    free: int
    total: int


class Loaded(NamedTuple):
    """A kernel that is ready to launch."""

    handle: int
    max_group_size: int
    shared_bytes: int
    """Its static shared memory."""


class Library(Protocol):
    """A binary that is loaded."""

    names: Sequence[str]
    """Its kernels, as far as they are known."""

    def find(self, name: str) -> Loaded | None: ...

    def unload(self) -> None: ...


class NativeGraph(NamedTuple):
    handle: int
    destroy: Callable[[], None]


class Event(Protocol):
    @property
    def handle(self) -> int:
        """The word by which a command names the event."""


class Discovery(NamedTuple):
    """What `discover()` gives."""

    drivers: list[Driver]
    problems: list[str]
    """Why each device that is present but isn't among `drivers` can't be used."""
    absence: str = ""
    """Why there is no device, where that is nothing to warn of."""
    software: str = ""
    """The vendor's driver and its version, for a bug report."""


class Driver(Protocol):
    """One device. Its calls may come from any thread, and raise `DriverError` when they fail."""

    name: str
    target: str
    """What the compiler calls this device."""
    limits: HardwareLimits
    features: frozenset[str]
    fill_widths: tuple[int, ...]
    """The sizes of the patterns that a fill command takes, in bytes."""
    dlpack_device: tuple[int, int]
    """DLPack's type and number for this device."""
    dlpack_types: tuple[int, ...]
    """The types of other libraries' memory that it takes as its own."""
    dlpack_stream: int | None
    """DLPack's number for its null stream, or `None` if others' streams aren't like CUDA's."""
    pins_memory: bool
    """Whether its host memory is better for transfers than any other."""
    migrates_memory: bool
    """Whether its shared memory moves to whoever uses it, or else stays with the host."""
    launches_clusters: bool
    """Whether a launch's groups can be put in clusters, which run side by side."""
    launches_cooperatively: bool
    """Whether a launch can have all its groups run at once."""

    @property
    def usable(self) -> bool:
        """False once a fork or a fault has ended the device for this process."""

    def check(self) -> None:
        """Raise the reason, if the device isn't usable."""

    def start(self) -> None:
        """Do now what the first use would."""

    def borrow(self, context: int) -> Driver:
        """The same device, in a native context that stays its caller's."""

    def is_compatible(self, other: Driver) -> bool:
        """Whether its streams can wait for the other's events, and copy from the other's memory."""

    def synchronize(self) -> None:
        """Wait for the work that other libraries have queued."""

    def memory_info(self) -> MemoryInfo: ...

    def allocate(self, size: int, memory: Memory) -> int | None:
        """An address aligned to 256 bytes, or `None` if there is too little memory.

        Kernels and the host reach host and shared memory at the same address.
        """

    def free(self, address: int, memory: Memory) -> None: ...

    def register_host(self, address: int, size: int) -> int | None:
        """Where kernels reach this ordinary memory from now on, or `None` if they can't."""

    def unregister_host(self, address: int) -> None:
        """No work may be using it."""

    def owns(self, address: int) -> bool:
        """Whether another library's address, known not to be ordinary memory, is this device's."""

    def is_pinned(self, address: int) -> bool:
        """Whether another library's address is in pinned host memory."""

    def create_stream(self, priority: int) -> int: ...

    def destroy_stream(self, stream: int) -> None: ...

    def queue(self, stream: int) -> _native.Queue:
        """The way to a stream, which may be another library's."""

    def is_capturing(self, stream: int) -> bool:
        """Whether another library is recording the stream's commands in a graph."""

    def relaxed_capture(self) -> AbstractContextManager[None]:
        """Lets this thread make any call while that goes on. A queue's waits do so themselves."""

    def create_event(self, timing: bool) -> Event: ...

    def destroy_event(self, event: Event) -> None: ...

    def flush_output(self, event: Event) -> None:
        """Write out what the vendor's printf has kept from before an event that is reached."""

    def seconds_between(self, start: Event, end: Event) -> float: ...

    def clock_origin(self) -> Event | None:
        """An event at 0 by `time.monotonic()`, if the device's events go by that clock."""

    def trial_load(self, binary: bytes) -> None:
        """Raise if loading this binary, which may be anything, would end the process."""

    def load(self, binary: bytes) -> Library: ...

    def parameters(self, kernel: Loaded) -> list[tuple[int, int]] | None:
        """The offset and the size of each parameter, if the binary and the driver tell."""

    def pack(self, values: Sequence[bytes], groups: Axes, group: Axes) -> bytes:
        """The block of arguments for a kernel that was written by hand."""

    def occupancy(self, kernel: Loaded, shared_bytes: int, max_group_size: int) -> tuple[int, int]:
        """The fewest groups that fill the device, and their size."""

    def create_graph(self, commands: _native.Command) -> NativeGraph | None:
        """`None` if the driver has no graphs."""


def forked_error(what: str) -> DriverError:
    return DriverError(
        f"this process was forked from one in which {what}, and that doesn't survive a fork. "
        'Start the child with multiprocessing\'s "spawn" or "forkserver" method.'
    )
