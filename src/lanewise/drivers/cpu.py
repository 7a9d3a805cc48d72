"""The CPU as a device: the host's memory, and queues that a pool of C++ threads serves."""

from __future__ import annotations

import ctypes
import mmap
import os
from typing import NoReturn

from lanewise import _native
from lanewise.drivers import host
from lanewise.drivers.protocol import (
    Discovery,
    Event,
    HardwareLimits,
    Loaded,
    MemoryInfo,
    forked_error,
)
from lanewise.errors import Error, OutOfMemoryError, refusal

ALIGNMENT = 256
HUGE_PAGES_FROM = 4 << 20

_libc = ctypes.CDLL(None)
_libc.aligned_alloc.argtypes = ctypes.c_size_t, ctypes.c_size_t
_libc.aligned_alloc.restype = ctypes.c_void_p
_libc.free.argtypes = (ctypes.c_void_p,)
_libc.free.restype = None
_libc.madvise.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int


def discover() -> Discovery:
    threads = _setting("LANEWISE_CPU_THREADS", 1024) or host.usable_cores()
    count = _setting("LANEWISE_CPU_DEVICES", 64) or 1
    return Discovery([CpuDriver(threads) for _ in range(count)], [])


class CpuDriver:
    usable = True

    def __init__(self, threads: int) -> None:
        self.name = host.processor_name()
        self.target = "cpu"
        self.features = frozenset({"float64", "host_memory"})
        self.fill_widths: tuple[int, ...] = (1, 2, 4, 8)
        self.limits = HardwareLimits(
            compute_units=threads,
            max_group_size=1024,
            max_group_shape=(1024, 1024, 1024),
            max_groups=(2**31 - 1, 2**31 - 1, 2**31 - 1),
            shared_bytes=256 << 10,
            argument_bytes=32_000,
        )

    def start(self) -> None:
        """The workers start with the first command, and again after a fork."""

    def memory_info(self) -> MemoryInfo:
        return host.memory_info()

    def allocate(self, size: int) -> int | None:
        # Linux may promise more than it has, and end the process when that is touched.
        if size > host.total_memory():
            return None
        address: int | None = _libc.aligned_alloc(ALIGNMENT, size + -size % ALIGNMENT)
        if address and size >= HUGE_PAGES_FROM:
            skipped = -address % mmap.PAGESIZE
            _libc.madvise(address + skipped, size - skipped, mmap.MADV_HUGEPAGE)
        return address

    def free(self, address: int) -> None:
        _libc.free(address)

    def allocate_mapped(self, size: int) -> int:
        if (address := self.allocate(size)) is None:
            raise OutOfMemoryError(f"the host has no room for {size:,} bytes")
        return address

    def create_queue(self) -> _native.Queue:
        return _native.CpuQueue(_complain, self.limits.compute_units)

    def create_event(self, timing: bool) -> Event:
        return _native.CpuEvent()

    def seconds_between(self, start: Event, end: Event) -> float:
        assert isinstance(start, _native.CpuEvent) and isinstance(end, _native.CpuEvent)
        return end.seconds - start.seconds

    def load(self, binary: bytes, entry: str) -> Loaded:
        from lanewise.drivers.cpu_linker import link  # loads LLVM

        address, unload = link(binary, entry)
        return Loaded(address, self.limits.max_group_size, unload)


def _complain(status: int) -> NoReturn:
    if status == _native.FORKED:
        raise forked_error("another thread had work queued on the CPU device")
    raise OutOfMemoryError("the host has no room for the CPU device's threads or their memory")


def _setting(name: str, most: int) -> int | None:
    text = os.environ.get(name, "").strip()
    if not text:
        return None
    if not (text.isdecimal() and len(text) < 9 and 1 <= int(text) <= most):
        raise refusal(Error, ValueError, f"{name} is {text!r}, but must be from 1 to {most}")
    return int(text)
