"""What the process holds while it is at rest."""

import ctypes
import gc
import os
import threading
from typing import NamedTuple

import lanewise as lw
from lanewise.runtime.streams import registry


class Usage(NamedTuple):
    resident_mib: float
    pooled_mib: float
    live_bytes: int
    objects: int
    streams: int
    threads: int
    files: int

    def __str__(self):
        return "  ".join(f"{name} {value:,.0f}" for name, value in self._asdict().items())


SLACK = Usage(
    resident_mib=32,
    pooled_mib=0,
    live_bytes=0,
    objects=10_000,
    streams=32,
    threads=2,
    files=2,
)
"""Bounded caches fill, and the most streams that were ever busy at once are kept."""


def return_freed_memory():
    """Keep glibc from raising the size from which a block has a mapping of its own."""
    mmap_threshold = -3
    ctypes.CDLL(None).mallopt(mmap_threshold, 128 << 10)


def pools():
    """Each kind of memory on the current device and the CPU."""
    kinds = [(device, kind) for device in (None, "cpu") for kind in ("device", "host")]
    probes = [lw.empty(1, device=device, memory=kind) for device, kind in kinds]
    return {lw.allocation_info(probe.ptr).pool for probe in probes}


def measure():
    found = pools()
    for pool in found:
        pool.trim()
    stats = [pool.stats() for pool in found]
    ctypes.CDLL(None).malloc_trim(0)
    with open("/proc/self/statm") as statm:
        resident = int(statm.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")
    return Usage(
        resident_mib=resident / 2**20,
        pooled_mib=sum(each.live + each.cached for each in stats) / 2**20,
        live_bytes=sum(each.live for each in stats),
        objects=len(gc.get_objects()),
        streams=len(registry.streams()),
        threads=threading.active_count(),
        files=len(os.listdir("/proc/self/fd")),
    )


def growth(before, after):
    return [
        f"{name} grew from {old:,.0f} to {new:,.0f}"
        for name, old, new, slack in zip(Usage._fields, before, after, SLACK, strict=True)
        if new > old + slack
    ]
