"""What Linux says about this machine's processor and memory."""

from __future__ import annotations

import math
import os
import platform
from collections.abc import Iterator
from pathlib import Path

from lanewise.drivers.protocol import MemoryInfo


def usable_cores(root: Path = Path("/")) -> int:
    """The cores that this process may run on, or fewer if a control group has a quota."""
    return min([len(os.sched_getaffinity(0)), *(math.ceil(quota) for quota in _quotas(root))])


def processor_name() -> str:
    return _fields(Path("/proc/cpuinfo")).get("model name", platform.machine())


def total_memory() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def memory_info() -> MemoryInfo:
    kibibytes = _fields(Path("/proc/meminfo")).get("MemAvailable", "0").split()[0]
    return MemoryInfo(int(kibibytes) * 1024, total_memory())


def _quotas(root: Path) -> Iterator[float]:
    """The quota, in cores, of each control group above this process that has one."""
    for line in _text(root / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        group = Path(path.lstrip("/"))
        for folder in (root / "sys/fs/cgroup" / controllers / up for up in (group, *group.parents)):
            names = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
            words = " ".join(_text(folder / name) for name in names).split()
            if len(words) == 2 and all(word.isdigit() and int(word) for word in words):
                yield int(words[0]) / int(words[1])


def _fields(path: Path) -> dict[str, str]:
    """The `name: value` lines of the file's first paragraph."""
    pairs = (line.partition(":") for line in _text(path).partition("\n\n")[0].splitlines())
    return {name.strip(): value.strip() for name, _, value in pairs}


def _text(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""
