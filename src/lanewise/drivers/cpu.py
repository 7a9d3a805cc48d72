"""The CPU as a device: the host's memory, and queues that a pool of C++ threads serves."""

from __future__ import annotations

import ctypes
import mmap
import struct
from collections.abc import Sequence
from typing import NoReturn

from lanewise import _environment, _native
from lanewise._contract import GRANULE, MAX_CPU_WORDS
from lanewise.drivers import binaries, host
from lanewise.drivers.protocol import (
    Axes,
    Discovery,
    Driver,
    Event,
    HardwareLimits,
    Library,
    Loaded,
    Memory,
    MemoryInfo,
    forked_error,
)
from lanewise.errors import Error, OutOfMemoryError, error_of

HUGE_PAGES_FROM = 4 << 20
GROUP_SIZE = 256
"""The suggested group size: many vectors, whose values across a barrier still fit the cache."""

_libc = ctypes.CDLL(None)
_libc.aligned_alloc.argtypes = ctypes.c_size_t, ctypes.c_size_t
_libc.aligned_alloc.restype = ctypes.c_void_p
_libc.free.argtypes = (ctypes.c_void_p,)
_libc.free.restype = None
_libc.madvise.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int


def discover() -> Discovery:
    threads = _environment.number("LANEWISE_CPU_THREADS", 1, 1024) or host.usable_cores()
    count = _environment.number("LANEWISE_CPU_DEVICES", 1, 64) or 1
    return Discovery([CpuDriver(threads) for _ in range(count)], [])


class CpuDriver(Driver):
    """Its workers start with the first command, and again after a fork."""

    dlpack_device = 1, 0
    dlpack_types: tuple[int, ...] = 1, 3, 11  # with CUDA's and ROCm's pinned memory

    def __init__(self, threads: int) -> None:
        self.name = host.processor_name()
        # A job on another queue may point to a queue, so each is reused and never destroyed.
        self._queues: dict[int, _native.CpuQueue] = {}
        self._idle: list[int] = []
        self._events: list[Event] = []
        # They are leaked at exit too: the workers outlive Python, and touch a queue after a wait.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object((self._queues, self._events)))
        self.target = "cpu"
        self.features = frozenset({"atomic64", "host_atomics", "float64", "host_memory"})
        self.fill_widths: tuple[int, ...] = (1, 2, 4, 8)
        self.limits = HardwareLimits(
            compute_units=threads,
            max_group_size=1024,
            max_group_shape=(1024, 1024, 1024),
            max_groups=(2**31 - 1, 2**31 - 1, 2**31 - 1),
            shared_bytes=256 << 10,
            argument_bytes=8 * MAX_CPU_WORDS,
        )

    def borrow(self, context: int) -> NoReturn:
        message = f"the CPU has no native contexts, so {context:#x} is none"
        raise error_of(Error, ValueError, message)

    def memory_info(self) -> MemoryInfo:
        return host.memory_info()

    def allocate(self, size: int, memory: Memory) -> int | None:
        # Linux overcommits, and would kill the process when the memory is touched.
        if size > host.total_memory():
            return None
        address: int | None = _libc.aligned_alloc(GRANULE, size + -size % GRANULE)
        if address and size >= HUGE_PAGES_FROM:
            skipped = -address % mmap.PAGESIZE
            _libc.madvise(address + skipped, size - skipped, mmap.MADV_HUGEPAGE)
        return address

    def free(self, address: int, memory: Memory) -> None:
        _libc.free(address)

    def register_host(self, address: int, size: int) -> int:
        return address

    def create_stream(self, priority: int) -> int:
        try:
            queue = self._queues[self._idle.pop()]
        except IndexError:
            queue = _native.CpuQueue(_raise_status, self.limits.compute_units)
        queue.priority = priority
        self._queues[id(queue)] = queue
        return id(queue)

    def destroy_stream(self, stream: int) -> None:
        if not self._queues[stream].lost:
            self._idle.append(stream)

    def queue(self, stream: int) -> _native.Queue:
        if stream not in self._queues or stream in self._idle:
            raise error_of(Error, ValueError, f"{stream:#x} is no stream of this CPU device")
        return self._queues[stream]

    def create_event(self, timing: bool) -> Event:
        try:
            return self._events.pop()
        except IndexError:
            return _native.CpuEvent()

    def destroy_event(self, event: Event) -> None:
        self._events.append(event)  # a job that records it may still be queued

    def seconds_between(self, start: Event, end: Event) -> float:
        assert isinstance(start, _native.CpuEvent) and isinstance(end, _native.CpuEvent)
        return end.seconds - start.seconds

    def clock_origin(self) -> Event:
        return _native.CpuEvent()

    def load(self, binary: bytes) -> Library:
        names = binaries.check_for_cpu(binary)
        from lanewise.drivers.cpu_linker import Linked  # loads LLVM

        return Linked(binary, names, self.limits.max_group_size)

    def pack(self, values: Sequence[bytes], groups: Axes, group: Axes) -> bytes:
        return super().pack(values, groups, group) + struct.pack("6q", *groups, *group)

    def occupancy(self, kernel: Loaded, shared_bytes: int, max_group_size: int) -> tuple[int, int]:
        return self.limits.compute_units, min(max_group_size, GROUP_SIZE)


def _raise_status(status: int) -> NoReturn:
    if status == _native.FORKED:
        raise forked_error("another thread had work queued on the CPU device")
    raise OutOfMemoryError("the host has no room for the CPU device's threads or their memory")
