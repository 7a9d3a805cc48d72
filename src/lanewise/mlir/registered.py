"""Host memory that a program has registered, so that its kernels may use it.

Registrations may overlap, which drivers don't allow, so those that do form one range. Where a
driver can't map a range, a launch works on a copy.
"""

from __future__ import annotations

from bisect import bisect_left, bisect_right, insort
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from lanewise._contract import GRANULE, MAX_RANK
from lanewise._native import Lock
from lanewise.drivers.protocol import Driver
from lanewise.errors import Error, error_of
from lanewise.mlir import addresses, choice, streams
from lanewise.runtime.base.layout import bytes_at
from lanewise.runtime.contexts.device_context import DeviceContext
from lanewise.runtime.memory.allocator import segment_at
from lanewise.runtime.streams.stream_impl import StreamImpl

MAX_REPEATS = 16
"""How often one range counts. A loop may register it, and never unregister it."""


class Registration(NamedTuple):
    begin: int
    end: int
    key: int
    """The address by which it is unregistered."""


class Range:
    """Registrations that overlap, which a driver is given as one."""

    def __init__(self, entries: list[Registration]) -> None:
        self.entries = entries
        self.begin, self.end = min(entries).begin, max(entry.end for entry in entries)
        self._shifts: dict[Driver, int | None] = {}
        self._pinners: list[Driver] = []

    def covers(self, address: int, size: int) -> bool:
        return self.begin <= address and address + size <= self.end

    def shift(self, devctx: DeviceContext) -> int | None:
        """What a device adds to the host's addresses, or `None` if it can't reach them."""
        if (driver := devctx.driver) not in self._shifts:
            with _lock:
                if driver not in self._shifts:
                    self._shifts[driver] = self._map(driver)
        return self._shifts[driver]

    def _map(self, driver: Driver) -> int | None:
        if any(driver.is_compatible(other) and self._shifts[other] == 0 for other in self._pinners):
            return 0
        if (address := driver.register_host(self.begin, self.end - self.begin)) is None:
            return None
        self._pinners.append(driver)
        return address - self.begin

    def release(self) -> None:
        while self._pinners:
            if (driver := self._pinners.pop()).usable:
                driver.unregister_host(self.begin)


class Copy:
    """A staging copy of registered memory that the device can't reach, for one launch."""

    def __init__(self, stream: StreamImpl, span: Range) -> None:
        devctx, size, skew = stream.devctx, span.end - span.begin, span.begin % GRANULE
        addresses.require(span.begin, size, "a registered range")
        stream.record().wait()
        self._storage = devctx.allocators["shared"].allocate_for_host(devctx, size + skew)
        self.shift = self._storage.block.address + skew - span.begin
        self._original = bytes_at(span.begin, size)
        self._copy = bytes_at(span.begin + self.shift, size)
        self._copy[:] = self._before = self._original.copy()

    def write_back(self) -> None:
        """Only the changed bytes: the rest may be read-only, or be another thread's to write."""
        np.copyto(self._original, self._copy, where=self._copy != self._before)


ranges: list[Range] = []
"""Sorted and disjoint."""

_lock = Lock()
_begin, _end = attrgetter("begin"), attrgetter("end")


def overlapping(begin: int, end: int) -> list[Range]:
    with _lock:
        return ranges[bisect_right(ranges, begin, key=_end) : bisect_left(ranges, end, key=_begin)]


def register(address: int, size: int) -> None:
    if size < 0:
        raise error_of(Error, ValueError, f"the size is negative: {size:,} bytes")
    _add(Registration(address, address + size, address))


def register_memref(rank: int, descriptor: int, element_bytes: int) -> None:
    _add(_read(rank, descriptor, element_bytes))


def unregister(address: int) -> None:
    _remove(Registration(address, address, address))


def unregister_memref(rank: int, descriptor: int, element_bytes: int) -> None:
    _remove(_read(rank, descriptor, element_bytes))


def device_address(address: int) -> int:
    found = overlapping(address, address + 1)
    shift = found[0].shift(choice.current_devctx()) if found else None
    return address + (shift or 0)


def _read(rank: int, descriptor: int, element_bytes: int) -> Registration:
    """The bytes of a memref."""
    if not 0 <= rank <= MAX_RANK or element_bytes <= 0:
        message = f"a memref can't have the rank {rank} and elements of {element_bytes} bytes"
        raise error_of(Error, ValueError, message)
    base, offset, shape, strides = addresses.read_memref(rank, descriptor)
    first = base + offset * element_bytes
    if any(size <= 0 for size in shape):
        return Registration(first, first, first)
    reaches = [(shape[n] - 1) * strides[n] * element_bytes for n in range(rank)]
    begin = first + sum(reach for reach in reaches if reach < 0)
    end = first + sum(reach for reach in reaches if reach > 0) + element_bytes
    return Registration(min(begin, base), end, first)  # a kernel gets the base, adds the offset


def _add(entry: Registration) -> None:
    if entry.begin == entry.end or segment_at(entry.begin):
        return
    addresses.require(entry.begin, entry.end - entry.begin, "the range")
    devctx = choice.current_devctx()
    with _lock:
        _regroup(overlapping(entry.begin, entry.end), entry)
        overlapping(entry.begin, entry.end)[0].shift(devctx)


def _remove(entry: Registration) -> None:
    """Unregistering twice is as harmless as destroying twice."""
    with _lock:
        for found in overlapping(entry.key, entry.key + 1):
            if matches := [each for each in found.entries if each.key == entry.key]:
                found.entries.remove(entry if entry in matches else matches[-1])
                _regroup([found])


def _regroup(old: list[Range], *added: Registration) -> None:
    """Even a range that stays the same is mapped anew: it may have been freed, and reused."""
    if old:
        for stream in streams.busy():
            stream.drain()
    for each in old:
        ranges.remove(each)
        each.release()
    groups: list[list[Registration]] = []
    end = 0
    for entry in sorted([*(entry for each in old for entry in each.entries), *added]):
        if not addresses.is_readable(entry.begin, entry.end - entry.begin):
            continue
        if entry.begin >= end:
            groups.append([])
        if groups[-1][-MAX_REPEATS:] != [entry] * MAX_REPEATS:
            groups[-1].append(entry)
        end = max(end, entry.end)
    for entries in groups:
        insort(ranges, Range(entries), key=_begin)
