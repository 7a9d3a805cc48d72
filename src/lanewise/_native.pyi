from collections import deque
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from enum import Enum
from typing import Any, NoReturn, SupportsIndex, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

_T = TypeVar("_T")
_Axes: TypeAlias = tuple[int, int, int]
_Sizes: TypeAlias = SupportsIndex | Sequence[SupportsIndex]

# The runtime's `Device`, `Site` and streams. The drivers lie below those, and use this module too.
_Device: TypeAlias = Any
_Site: TypeAlias = Any
_Stream: TypeAlias = Any

FORKED: int
FAULTED: int
EXHAUSTED: int
SLOTS: int
STATE_BYTES: int

class Kind(Enum):
    LAUNCH = 0
    COPY = 1
    FILL = 2
    RECORD = 3
    WAIT = 4
    GRAPH = 5
    BATCH = 6

class Function:
    def __init__(self, handle: int, argument_bytes: int, /) -> None: ...

class Command:
    def __init__(self, kind: Kind, words: Sequence[int], /) -> None: ...
    @staticmethod
    def launch(
        function: Function, words: Sequence[int], groups: _Axes, group: _Axes, shared_bytes: int, /
    ) -> Command: ...
    @staticmethod
    def batch(parts: Sequence[Command], /) -> Command: ...
    def with_state(self, state: int, /) -> Command: ...
    @property
    def kind(self) -> Kind: ...

class Queue:
    lost: int
    def enqueue(self, command: Command, /) -> None: ...
    def wait(self, event: int = 0, seconds: float = -1.0) -> bool: ...

class CpuQueue(Queue):
    priority: int
    def __init__(self, complain: Callable[[int], NoReturn], threads: int, /) -> None: ...

class CpuEvent:
    @property
    def handle(self) -> int: ...
    @property
    def seconds(self) -> float: ...

class GpuQueue(Queue):
    def __init__(
        self,
        complain: Callable[[int], NoReturn],
        calls: dict[str, int | None],
        context: int,
        stream: int,
        max_groups: _Axes,
        max_global_size: int,
        last_key: int,
        /,
    ) -> None: ...

class Block:
    requested: int
    lent: bool
    exported: bool
    def __init__(self, site: _Site, address: int, size: int, /) -> None: ...
    @property
    def site(self) -> _Site: ...
    @property
    def address(self) -> int: ...
    @property
    def size(self) -> int: ...
    def inherit(self, stream: Stream, number: int, /) -> None: ...
    def users(self) -> list[tuple[_Stream, int]]: ...

class Lease:
    def __init__(
        self, block: Block, home: list[Block] | None, keep: object, writable: bool = True
    ) -> None: ...
    @property
    def keep(self) -> object: ...
    @property
    def writable(self) -> bool: ...
    @property
    def block(self) -> Block: ...

class View:
    def __init__(
        self,
        lease: Lease,
        address: int,
        shape: tuple[int, ...],
        strides: tuple[int, ...],
        dtype: np.dtype[Any],
        /,
    ) -> None: ...
    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def strides(self) -> tuple[int, ...]: ...
    @property
    def dtype(self) -> np.dtype[Any]: ...
    @property
    def size(self) -> int: ...
    @property
    def ptr(self) -> int: ...
    @property
    def _site(self) -> _Site: ...
    @property
    def _lease(self) -> Lease: ...
    @property
    def _bounds(self) -> tuple[int, int]: ...
    def _conflicts(self, write: bool, /) -> list[tuple[_Stream, int]]: ...

class Stream:
    _limit: int
    _vacant: bool
    _borrowed: bool
    _has_error: bool
    _aside: deque[Command | Callable[[], object]] | None
    def __init__(self, site: _Site, queue: Queue, states: int, report: int, /) -> None: ...
    @property
    def site(self) -> _Site: ...
    @property
    def _queue(self) -> Queue: ...
    @property
    def _submitted(self) -> int: ...
    @property
    def _completed(self) -> int: ...
    @property
    def _has_failure(self) -> bool: ...
    def _submit(
        self,
        command: Command,
        reads: Sequence[View] = (),
        writes: Sequence[View] = (),
        keep: object = None,
        owner: object = None,
    ) -> None: ...
    def _mark(self, command: Command, /) -> int: ...
    def _finish(self) -> bool: ...
    def _retire(self, number: int, /) -> None: ...
    def _set_followed(self, other: Stream, number: int, /) -> None: ...
    def _owner(self, slot: int, /) -> Any: ...
    def _locked(self, function: Callable[[], _T], /) -> _T: ...
    def _after_fork(self) -> None: ...
    def _close(self) -> None: ...
    def _claim(self) -> bool: ...

class Plan:
    def __init__(
        self,
        handle: int,
        parameters: Sequence[tuple[int, int, int]],
        reads: Sequence[int],
        writes: Sequence[int],
        scratch: _Axes,
        max_groups: _Axes,
        max_group: _Axes,
        max_group_size: int,
        max_global_size: int,
        max_shared_bytes: int,
        reaches_host: bool,
    ) -> None: ...
    def add_guard(self, test: int, guard: tuple[Any, ...], missing: object, /) -> None: ...

class Kernel:
    def __init__(
        self,
        function: Callable[..., Any],
        fields: dict[type, tuple[str, ...]],
        pins: dict[object, object],
        constant: Sequence[bool],
        positional: bool,
        /,
    ) -> None: ...
    def __getitem__(self, key: tuple[Any, ...], /) -> Launch: ...
    def over(self, shape: _Sizes, stream: _Stream = None, device: _Device = None) -> Launch: ...
    def _remember(self, key: bytes, pins: list[object], plan: Plan, /) -> None: ...
    def _forget(self) -> None: ...

class Launch:
    def __init__(
        self,
        kernel: Kernel,
        extent: tuple[int, ...],
        group: tuple[int, ...] | None,
        shared_bytes: int,
        stream: _Stream,
        device: _Device,
    ) -> None: ...
    def __call__(self, *args: Any, **kwargs: Any) -> None: ...
    def compile(self, *args: Any, target: str | None = None, **kwargs: Any) -> Any: ...
    @property
    def _rank(self) -> int: ...
    @property
    def _sizes(self) -> tuple[list[int], list[int], int]: ...
    @property
    def _stream(self) -> _Stream: ...
    @property
    def _device(self) -> _Device: ...
    def _for(self, kernel: Kernel, /) -> Launch: ...
    def _key(
        self, values: tuple[Any, ...], leaves: int, /
    ) -> tuple[bytes, list[object]] | None: ...
    def _again(self, values: tuple[Any, ...], /) -> bool: ...
    def _run(self, plan: Plan, stream: Stream, leaves: tuple[Any, ...], /) -> None: ...

def thread_streams() -> list[_Stream]: ...
def add_scalar_class(kind: type, parts: int, part_bytes: int, /) -> None: ...
def traits(array: View | NDArray[Any], /) -> tuple[int, int]: ...
def thread_stream(site: _Site, /) -> _Stream | None: ...
def finish_thread() -> bool: ...
def set_scope_variable(variable: ContextVar[Any], /) -> None: ...
def set_default_site(site: _Site, /) -> None: ...
def reuse(
    kind: type[_T],
    shelves: dict[_Site, tuple[list[Block], object]],
    site: _Site | None,
    sizes: object,
    dtype: np.dtype[Any],
    /,
) -> _T | None: ...
def to_capsule(
    owner: object,
    address: int,
    device: tuple[int, int],
    element: tuple[int, int],
    shape: Sequence[int],
    steps: Sequence[int],
    flags: int,
    /,
) -> object: ...

to_legacy_capsule = to_capsule

def from_capsule(
    capsule: object, /
) -> tuple[object, int, tuple[int, int, int], list[int], list[int] | None, int] | None: ...
