from collections.abc import Callable, Sequence
from contextvars import ContextVar
from enum import Enum
from typing import Any, Final, NoReturn, SupportsIndex, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

_T = TypeVar("_T")
_Axes: TypeAlias = tuple[int, int, int]
_Sizes: TypeAlias = SupportsIndex | Sequence[SupportsIndex]

# Classes of the runtime. The drivers lie below it, and use this module too.
_Device: TypeAlias = Any
_DeviceContext: TypeAlias = Any
_Stream: TypeAlias = Any

FORKED: int
FAULTED: int
EXHAUSTED: int
SLOTS: int
HOST_EXTERNAL: Block

# Ctrl-C: see native/base/interrupts.h.
class CriticalSection:
    def __enter__(self) -> None: ...
    def __exit__(self, *exception: object) -> None: ...

class Lock(CriticalSection):
    def __init__(self, is_brief: bool = False) -> None: ...
    def acquire(self) -> None: ...
    def release(self) -> None: ...
    def locked(self) -> bool: ...

critical_section: CriticalSection

def blocking(wait: Callable[..., _T], /, *arguments: Any) -> _T: ...
def interruptible(function: Callable[..., _T] = ..., /, *arguments: Any) -> _T: ...
def set_interrupt_hook(hook: Callable[[], object], /) -> None: ...

class Kind(Enum):
    LAUNCH = 0
    COPY = 1
    FILL = 2
    RECORD = 3
    WAIT = 4
    GRAPH = 5
    SEQUENCE = 6

class Function:
    def __init__(self, handle: int, argument_bytes: int, /) -> None: ...

class ForeignFunction(Function):
    def __init__(
        self,
        handle: int,
        parameters: Sequence[tuple[int, int]],
        cluster: _Axes,
        cooperative: bool,
        /,
    ) -> None: ...
    def gather(self, pointers: int, /) -> list[int]: ...

class Addresses:
    def add(self, address: int, /) -> None: ...
    def discard(self, address: int, /) -> None: ...

class Relaunch:
    def __init__(
        self, model: Command, places: Sequence[tuple[int, int]], lowest: int, known: Addresses, /
    ) -> None: ...
    def submit(self, stream: Stream, pointers: int, owner: object, /) -> bool: ...

class Command:
    def __init__(self, kind: Kind, words: Sequence[int], /) -> None: ...
    @staticmethod
    def launch(
        function: Function, words: Sequence[int], groups: _Axes, group: _Axes, shared_bytes: int, /
    ) -> Command: ...
    @staticmethod
    def sequence(parts: Sequence[Command], /) -> Command: ...
    def with_state(self, state: int, cancel: int, number: int, /) -> Command: ...
    def watch_hostcalls(self) -> None: ...
    def timed(self, opening: int, closing: int, /) -> Command: ...
    words: Final[list[int]]
    kind: Final[Kind]
    has_epilogue: Final[bool]

class HostcallBuffer:
    @staticmethod
    def make() -> HostcallBuffer: ...
    def open(self, address: int, /) -> None: ...
    def close(self) -> None: ...
    def add_print_errors(self, count: int, /) -> None: ...

def set_service_handlers(
    start: Callable[[], None],
    lines: Callable[[list[int], dict[int, bytes]], None],
    call: Callable[[int, bytes], bytes],
    /,
) -> None: ...
def stop_serving() -> bool: ...

class Queue:
    lost: int
    depth: Final[int]
    def expose(self) -> None: ...
    def enqueue(self, command: Command, /) -> None: ...
    def wait(self, event: int = 0, seconds: float = -1.0) -> bool: ...

class CpuQueue(Queue):
    priority: int
    def __init__(self, raise_status: Callable[[int], NoReturn], threads: int, /) -> None: ...

class CpuEvent:
    handle: Final[int]
    seconds: Final[float]

class GpuQueue(Queue):
    def __init__(
        self,
        raise_status: Callable[[int], NoReturn],
        calls: dict[str, int | None],
        context: int,
        stream: int,
        max_groups: _Axes,
        max_global_size: int,
        last_key: int,
        /,
    ) -> None: ...
    def close(self) -> None: ...

class Block:
    requested: int
    exported: bool
    def __init__(self, devctx: _DeviceContext, address: int, size: int, /) -> None: ...
    devctx: Final[_DeviceContext]
    address: Final[int]
    size: Final[int]
    def conflicts(self, begin: int, end: int, write: bool, /) -> list[tuple[_Stream, int]]: ...
    def inherit(self, stream: Stream, number: int, /) -> None: ...
    def users(self) -> list[tuple[_Stream, int]]: ...

class Storage:
    def __init__(
        self,
        block: Block,
        home: list[Block] | None,
        keep: object,
        writable: bool = True,
        borrower: _DeviceContext = None,
        on_write: Callable[[], object] | None = None,
        pinned: bool = False,
    ) -> None: ...
    pinned: Final[bool]
    keep: Final[object]
    writable: Final[bool]
    block: Final[Block]

class View:
    def __init__(
        self,
        storage: Storage,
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
    _devctx: Final[_DeviceContext]
    _storage: Final[Storage]
    _bounds: Final[tuple[int, int]]
    def _note_write(self) -> None: ...
    def _conflicts(self, write: bool, /) -> list[tuple[_Stream, int]]: ...

class HeldRecord:
    is_sent: Final[bool]
    def wait(self, seconds: float, /) -> bool: ...
    def stalled_by(self) -> _Stream | None: ...

class Backlog:
    suspended: bool
    holds: Final[bool]
    has_thread: Final[bool]
    needs_others: Final[bool]
    finished: Final[int]
    def add_callback(self, callback: Callable[[], object], after: HeldRecord | None) -> None: ...
    def next_callback(self) -> Callable[[], object] | None: ...
    def set_has_thread(self, has_thread: bool, /) -> bool: ...
    def drop_garbage(self) -> None: ...
    def raise_error(self) -> None: ...

class Dispatcher:
    needs_thread: Final[bool]
    def __init__(self, **tuning: float) -> None: ...
    def run(self) -> None: ...

class ScheduledStream:
    is_active: Final[bool]
    def __init__(
        self, dispatcher: Dispatcher, backlog: Backlog, events: Sequence[int], /
    ) -> None: ...
    def set_priority(self, rank: int, weight: float, /) -> None: ...
    def take_holds(self) -> list[list[float]]: ...
    def stats(self) -> tuple[int, float, float]: ...
    def leave(self, seconds: float, /) -> bool: ...

class Stream:
    devctx: Final[_DeviceContext]
    submitted: Final[int]
    finished: Final[int]
    retired: Final[int]
    lost: Final[int]
    has_failure: Final[bool]
    is_vacant: Final[bool]
    borrowed: bool
    _queue: Final[Queue]
    _backlog: Final[Backlog]
    _uses_backlog: Final[bool]
    _stride: Final[int]
    _limit: int
    _has_error: bool
    def __init__(
        self, devctx: _DeviceContext, queue: Queue, lock: Lock, states: int, report: int, /
    ) -> None: ...
    def submit(
        self,
        command: Command,
        reads: Sequence[View] = (),
        writes: Sequence[View] = (),
        keep: object = None,
        owner: object = None,
    ) -> int: ...
    def claim(self, is_new: bool) -> bool: ...
    def _enqueue_sync(
        self, command: Command, keep: object, after: HeldRecord | None = None, behind: int = 0
    ) -> HeldRecord | None: ...
    def _finish(self, seconds: float = -1.0) -> bool: ...
    def _retire(self, number: int, /) -> None: ...
    def _set_followed(self, other: Stream, number: int, /) -> None: ...
    def _owner(self, slot: int, /) -> Any: ...
    def _after_fork(self) -> None: ...
    def _close(self) -> None: ...

class Guards:
    def __init__(self, guards: Sequence[object], missing: object, /) -> None: ...
    def hold(self) -> bool: ...

class LaunchPlan(Guards):
    def __init__(self, code: object, missing: object, /) -> None: ...
    function: Final[Function]
    def set_word(self, index: int, word: int, /) -> None: ...
    def set_epilogue(
        self, command: Command, buffer: HostcallBuffer | None, one_state: bool
    ) -> None: ...

class Kernel:
    def __init__(
        self, parameters: object, fields: dict[Any, Any], keep_alive: dict[Any, Any], /
    ) -> None: ...
    def __getitem__(self, key: tuple[Any, ...], /) -> Launch: ...
    def over(self, shape: _Sizes, stream: _Stream = None, device: _Device = None) -> Launch: ...
    def _add_to_cache(
        self, key: bytes, keep_alive: list[object], plan: LaunchPlan, guards: Guards | None
    ) -> None: ...
    def _clear_cache(self) -> None: ...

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
    _rank: Final[int]
    _sizes: Final[tuple[list[int], list[int], int]]
    _shape: Final[int | tuple[int, ...]]
    _stream: Final[_Stream]
    _device: Final[_Device]
    def _for(self, kernel: Kernel, /) -> Launch: ...
    def _key(
        self, values: tuple[Any, ...], leaves: int, /
    ) -> tuple[bytes, list[object]] | None: ...
    def _launch_cached(self, values: tuple[Any, ...], stream: Stream | None = None) -> bool: ...
    def _run(self, plan: LaunchPlan, stream: Stream, leaves: tuple[Any, ...], /) -> int: ...

def thread_streams() -> list[_Stream]: ...
def add_scalar_class(kind: type, parts: int, part_bytes: int, /) -> None: ...
def traits(array: View | NDArray[Any], /) -> tuple[int, int]: ...
def thread_stream(devctx: _DeviceContext, /) -> _Stream | None: ...
def set_tracing(value: bool, /) -> None: ...
def finish_thread() -> bool: ...
def set_scope_variable(variable: ContextVar[Any], fields: tuple[str, ...], /) -> None: ...
def set_default_devctx(devctx: _DeviceContext, /) -> None: ...

REUSE_DEPTH: int

class Usage:
    held: int
    peak: Final[int]
    def note_peak(self, returned: list[Block], /) -> None: ...

def fast_alloc(
    kind: type[_T],
    fast_pools: dict[_DeviceContext, tuple[list[Block], object, Usage]],
    devctx: _DeviceContext | None,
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

class ZeDevice:
    def __init__(
        self, addresses: dict[str, int], context: int, peers: list[int], events: list[int], /
    ) -> None: ...
    def set_urgent(self, exists: bool, /) -> None: ...
    def take_reason(self) -> bytes: ...
    def close(self) -> int: ...

class ZeEvent:
    def __init__(self, timed: bool, /) -> None: ...
    handle: Final[int]
    ticks: Final[int]
    recorded: Final[float]
    def forget(self) -> None: ...

class ZeKernel:
    def __init__(
        self, handle: int, parameters: Sequence[tuple[int, int]], required_group: _Axes, /
    ) -> None: ...
    handle: Final[int]
    @staticmethod
    def note_free() -> None: ...

class ZeGraph:
    def __init__(self, commands: Command, /) -> None: ...
    handle: Final[int]

class ZeQueue(Queue):
    def __init__(
        self,
        raise_status: Callable[[int], NoReturn],
        device: ZeDevice,
        lists: tuple[int, int, int, bool, int, bool],
        max_groups: _Axes,
        max_global_size: int,
        /,
    ) -> None: ...
    def forget(self, graph: ZeGraph, /) -> int: ...
    def close(self) -> int: ...
