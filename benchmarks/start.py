"""A whole process, from its start, through its imports and its first result, to its exit.

Each library has its cache, as on any run of a program but its first. A second comparison gives
each program a kernel that no cache has. The baseline is what any such program has to do.
"""

from __future__ import annotations

import itertools
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from benchmarks.harness import Result, need_device, row, wall
from benchmarks.programs import CUPY, OURS, Program, installed_peers, own_caches

SLOW = 2.0
"""A peer that takes this many times as long as we do, and has no target, is timed only once."""

FLOOR = """
import ctypes, numpy
cuda = ctypes.CDLL("libcuda.so.1")
assert not cuda.cuInit(0) and not cuda.cuDevicePrimaryCtxRetain(ctypes.byref(ctypes.c_void_p()), 0)
"""


def script(folder: str, program: Program, constant: int) -> Path:
    path = Path(folder, f"{program.needs[0].replace('.', '_')}_{constant}.py")
    if not path.exists():  # numba-cuda's cache is keyed by the file's mtime
        check = f"assert np.allclose(result, host * {constant} + 1)\n"
        path.write_text(program.setup + program.work(constant) + check)
    return path


@row("start")
def start(quick: bool) -> Iterator[Result]:
    gpu, programs, constants = need_device("cuda"), (OURS, *installed_peers()), itertools.count(3)
    with tempfile.TemporaryDirectory() as folder:
        settings = os.environ | own_caches(folder)
        settings.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed library has its bytecode

        def python(*arguments: str | Path) -> float:
            command = [sys.executable, *arguments]
            return wall(partial(subprocess.run, command, env=settings, check=True))()

        def run(program: Program, constant: int = 2) -> float:
            return python(script(folder, program, constant))

        with ThreadPoolExecutor() as threads:  # fills the caches
            list(threads.map(run, programs))
        for work, is_new, sides in (
            ("import to first result", False, programs),
            ("the same, with a new kernel", True, [p for p in programs if p in (OURS, CUPY)]),
        ):
            times: dict[Program, list[float]] = {program: [] for program in sides}
            floors = []
            for _ in range(1 if quick else 5):
                for program, seen in times.items():
                    if not seen or program is CUPY or seen[0] < SLOW * times[OURS][0]:
                        seen.append(run(program, next(constants) if is_new else 2))
                if not is_new:
                    floors.append(python("-c", FLOOR))
            ours = statistics.median(times.pop(OURS))
            for peer, seen in times.items():
                target = 0.75 if peer is CUPY else None
                yield Result(work, ours, peer.name, statistics.median(seen), target, gpu)
            if floors:
                yield Result(work, ours, "NumPy, a context", statistics.median(floors), None, gpu)
