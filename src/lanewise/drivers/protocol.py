"""What a back end provides: a module whose `discover()` gives one `Driver` for each device."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, Protocol, TypeAlias

from lanewise import _native
from lanewise._contract import MAX_EXTENT
from lanewise.errors import DriverError

Axes: TypeAlias = tuple[int, int, int]
Memory: TypeAlias = Literal["device", "host", "shared"]

TENSOR_MAP_BYTES = 128
"""A tensor map's size, and its alignment."""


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
    max_global_size: int = field(default=MAX_EXTENT, kw_only=True)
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
    """The names of its kernels, as far as they are known."""

    def find(self, name: str) -> Loaded | None: ...

    def unload(self) -> None: ...


class NativeGraph(NamedTuple):
    handle: int
    destroy: Callable[[], None]


class Event(Protocol):
    @property
    def handle(self) -> int:
        """The driver's handle, by which a command refers to the event."""


class Discovery(NamedTuple):
    """What `discover()` gives."""

    drivers: list[Driver]
    problems: list[str]
    """Why each device that is present but isn't among `drivers` can't be used."""
    absence: str = ""
    """Why there is no device, if that needs no warning."""
    software: str = ""
    """The vendor's driver and its version, for a bug report."""


class TiledTensor(NamedTuple):
    """What a tensor map describes. The innermost axis is first, and the enums are CUDA's."""

    data_type: int
    address: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    """In bytes, of each axis but the first."""
    box: tuple[int, ...]
    element_strides: tuple[int, ...]
    interleave: int
    swizzle: int
    l2_promotion: int
    oob_fill: int


class Driver(Protocol):
    """One device. Its calls may come from any thread, and raise `DriverError` when they fail.

    A driver inherits from this. The defaults suit a device that lacks the feature.
    """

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
    """The DLPack device types whose memory it can import."""
    dlpack_stream: int | None = None
    """DLPack's number for its null stream, or `None` if other libraries' streams are opaque."""
    pins_memory: bool = False
    """Whether its host memory is pinned, and so faster for transfers than ordinary memory."""
    migrates_memory: bool = False
    """Whether `memory="shared"` migrates between host and device, or else stays on the host."""
    launches_clusters: bool = False
    """Whether a launch's groups can be put in clusters, which run side by side."""
    launches_cooperatively: bool = False
    """Whether a launch can have all its groups run at once."""
    has_tensor_maps: bool = False
    """Whether kernels can copy boxes of a tensor through a descriptor, as NVIDIA's TMA does."""

    @property
    def usable(self) -> bool:
        """False once a fork or a fault has made the device unusable in this process."""
        return True

    def check(self) -> None:
        """Raise the reason, if the device isn't usable."""
        return None

    def start(self) -> None:
        """Initialise the device now, and not at its first use."""
        return None

    def borrow(self, context: int) -> Driver:
        """The same device, in a native context that the caller goes on owning."""

    def is_compatible(self, other: Driver) -> bool:
        """Whether its streams can wait for the other's events, and copy from the other's memory."""
        return type(other) is type(self)

    def enable_peer_access(self, other: Driver) -> None:
        """Let its copies reach the other's memory directly, if the two devices can do that.

        That makes each later allocation on the other slower, so it waits until a copy needs it.
        HIP needs no such step, as it maps just the two allocations of a copy by itself.
        """
        return None

    def synchronize(self) -> None:
        """Wait for the work that other libraries have queued."""
        return None

    def memory_info(self) -> MemoryInfo: ...

    def allocate(self, size: int, memory: Memory) -> int | None:
        """An address aligned to 256 bytes, or `None` if there is too little memory.

        Kernels and the host reach host and shared memory at the same address.
        """

    def allocate_polled(self, size: int) -> int | None:
        """Host memory that a running kernel and the host both poll. It is freed as `"host"`."""
        return self.allocate(size, "host")

    def free(self, address: int, memory: Memory) -> None: ...

    def register_host(self, address: int, size: int) -> int | None:
        """Map ordinary memory for kernels. Gives its device address, or `None` if it can't."""

    def unregister_host(self, address: int) -> None:
        """No work may be using it."""
        return None

    def owns(self, address: int) -> bool:
        """Whether another library's address, known not to be ordinary memory, is this device's."""
        return False

    def is_pinned(self, address: int) -> bool:
        """Whether another library's address is in pinned host memory."""
        return False

    def create_stream(self, priority: int) -> int: ...

    def destroy_stream(self, stream: int) -> None: ...

    def queue(self, stream: int) -> _native.Queue:
        """The command queue of a stream, which may be another library's."""

    def is_capturing(self, stream: int) -> bool:
        """Whether another library is capturing the stream in a graph."""
        return False

    def relaxed_capture(self) -> AbstractContextManager[None]:
        """Lets this thread make any call during a capture. A queue's waits do so themselves."""
        return nullcontext()

    def create_event(self, timing: bool) -> Event: ...

    def destroy_event(self, event: Event) -> None: ...

    def flush_output(self, event: Event) -> None:
        """Flush the vendor's printf buffer, up to an event that has completed."""
        return None

    def seconds_between(self, start: Event, end: Event) -> float: ...

    def clock_origin(self) -> Event | None:
        """An event at 0 by `time.monotonic()`, if the device's events go by that clock."""
        return None

    def trial_load(self, binary: bytes) -> None:
        """Raise if loading this untrusted binary would crash the process."""
        return None

    def load(self, binary: bytes) -> Library: ...

    def parameters(self, kernel: Loaded) -> list[tuple[int, int]] | None:
        """The offset and the size of each parameter, if the binary or the driver reports them."""
        return None

    def pack(self, values: Sequence[bytes], groups: Axes, group: Axes) -> bytes:
        """The block of arguments for a kernel from another compiler."""
        return b"".join(value + bytes(-len(value) % 8) for value in values)

    def occupancy(self, kernel: Loaded, shared_bytes: int, max_group_size: int) -> tuple[int, int]:
        """The fewest groups that fill the device, and their size."""

    def encode_tensor_map(self, tensor: TiledTensor) -> bytes:
        raise DriverError(f"{self.name} has no tensor maps")

    def create_graph(self, commands: _native.Command) -> NativeGraph | None:
        """`None` if the driver has no graphs."""
        return None


def forked_error(what: str) -> DriverError:
    return DriverError(
        f"this process was forked from one in which {what}, and that doesn't survive a fork. "
        'Start the child with multiprocessing\'s "spawn" or "forkserver" method.'
    )
