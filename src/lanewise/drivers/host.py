"""What Linux says about this machine's processor and memory, and about this process."""

from __future__ import annotations

import ctypes
import math
import os
import platform
import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from lanewise.drivers.protocol import MemoryInfo


def usable_cores(root: Path = Path("/")) -> int:
    """The cores that this process may run on, or fewer if a control group has a quota."""
    return min([len(os.sched_getaffinity(0)), *(math.ceil(quota) for quota in _quotas(root))])


def processor_name() -> str:
    return _fields(Path("/proc/cpuinfo")).get("model name", platform.machine())


@cache
def total_memory(root: Path = Path("/")) -> int:
    """The machine's memory, or less if a control group has a limit."""
    limits = [
        _text(folder / ("memory.max" if unified else "memory.limit_in_bytes")).strip()
        for folder, unified in _control_groups(root, "memory")
    ]
    physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return min([physical, *(int(limit) for limit in limits if limit.isdigit())])


def memory_info() -> MemoryInfo:
    kibibytes = _fields(Path("/proc/meminfo")).get("MemAvailable", "0").split()[0]
    return MemoryInfo(min(int(kibibytes) * 1024, total_memory()), total_memory())


def loaded_libraries(prefix: str) -> list[str]:
    """The files in this process whose names start so. The rest of a name often has its version."""
    pattern = rf" (/.*/{re.escape(prefix)}[^/\n]*)$"
    return list(dict.fromkeys(re.findall(pattern, _text(Path("/proc/self/maps")), re.MULTILINE)))


def _quotas(root: Path) -> Iterator[float]:
    """The quota, in cores, of each control group above this process that has one."""
    for folder, unified in _control_groups(root, "cpu"):
        names = ("cpu.max",) if unified else ("cpu.cfs_quota_us", "cpu.cfs_period_us")
        words = " ".join(_text(folder / name) for name in names).split()
        if len(words) == 2 and all(word.isdigit() and int(word) for word in words):
            yield int(words[0]) / int(words[1])


def _control_groups(root: Path, controller: str) -> Iterator[tuple[Path, bool]]:
    """The folder of each control group above this process, and whether it is of version 2."""
    for line in _text(root / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if controllers and controller not in controllers.split(","):
            continue
        group = Path(path.lstrip("/"))
        for up in (group, *group.parents):
            yield root / "sys/fs/cgroup" / controllers / up, not controllers


def _fields(path: Path) -> dict[str, str]:
    """The `name: value` lines of the file's first paragraph."""
    pairs = (line.partition(":") for line in _text(path).partition("\n\n")[0].splitlines())
    return {name.strip(): value.strip() for name, _, value in pairs}


def _text(path: Path) -> str:
    try:
        return os.fsdecode(path.read_bytes())
    except OSError:
        return ""


def trim_heap() -> None:
    """Give the C library's free memory back to the system. It does so itself only at the end."""
    ctypes.CDLL(None).malloc_trim(0)
