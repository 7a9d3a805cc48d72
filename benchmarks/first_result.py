"""A new small kernel, from its source to its first result on the host, in a warm process.

The driver and the peers read their cache settings as they start, so the comparison runs in a
subprocess. There every kernel has a unique constant, so only our cache of libdevice's functions and
Triton's cache of its launcher can hit.
"""

from __future__ import annotations

import itertools
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.harness import Result, interleave, need_device, row
from benchmarks.programs import OURS, Program, installed_peers, own_caches
from benchmarks.sources import imported

_constants = itertools.count(3)


@row("first-result")
def first_result(quick: bool) -> Iterator[Result]:
    gpu, peers = need_device("cuda"), installed_peers()
    with tempfile.TemporaryDirectory() as folder:
        off = {"CUDA_CACHE_DISABLE": "1", "CUPY_CACHE_IN_MEMORY": "1"}
        output = subprocess.check_output(
            [sys.executable, "-m", __name__, "1" if quick else "9"],
            env=os.environ | own_caches(folder) | off,
            cwd=Path(__file__).parents[1],
        )
    works = ("a new kernel", 0.7), ("a new kernel with sin", 1.0)
    for (work, target), (ours, *others) in zip(works, json.loads(output), strict=True):
        for peer, theirs in zip(peers, others, strict=True):
            is_fastest = theirs == min(others)
            yield Result(work, ours, peer.name, theirs, target if is_fastest else None, gpu)


def time_one(program: Program, names: dict[str, Any], sine: bool) -> float:
    constant, host = next(_constants), names["host"]
    with imported(program.work(constant, sine), **names) as load:
        start = time.perf_counter()
        result = load().result
        seconds = time.perf_counter() - start
    np.testing.assert_allclose(result, (np.sin(host) if sine else host) * constant + 1, rtol=1e-5)
    return seconds


def race(rounds: int) -> list[list[float]]:
    sides: dict[Program, dict[str, Any]] = {each: {} for each in (OURS, *installed_peers())}
    for program, names in sides.items():
        exec(program.setup, names)
    return [
        interleave(*(partial(time_one, *side, sine) for side in sides.items()), rounds=rounds)
        for sine in (False, True)
    ]


if __name__ == "__main__":
    print(json.dumps(race(int(sys.argv[1]))))
