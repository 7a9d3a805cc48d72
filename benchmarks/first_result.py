"""A new small kernel, from its source to its first result on the host, in a warm process.

The driver and CuPy read their cache settings as they start, so the race has a process of its own.
There every kernel has a constant of its own, and only our cache of libdevice's functions can help.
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
from pathlib import Path

import numpy as np

import lanewise as lw
from benchmarks.harness import Result, interleave, need_device, need_module, row
from benchmarks.sources import imported

OURS = """
import math
import lanewise as lw

@lw.kernel
def fresh(x, y):
    i = lw.index()
    y[i] = {value} * {constant}.0 + 1
"""

THEIRS = """
extern "C" __global__ void fresh(int n, const float *x, float *y) {{
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] = {value} * {constant}.0f + 1;
}}
"""

SIZE = 256


@row("first-result")
def first_result(quick: bool) -> Iterator[Result]:
    gpu, _ = need_device("cuda"), need_module("cupy")
    with tempfile.TemporaryDirectory() as folder:
        caches = {
            "CUDA_CACHE_DISABLE": "1",
            "CUPY_CACHE_IN_MEMORY": "1",
            "CUPY_CACHE_DIR": f"{folder}/cupy",
            "LANEWISE_CACHE_DIR": f"{folder}/lanewise",
        }
        output = subprocess.check_output(
            [sys.executable, "-m", __name__, "1" if quick else "15"],
            env=os.environ | caches,
            cwd=Path(__file__).parents[1],
        )
    plain, sine = json.loads(output)
    yield Result("a new kernel", plain[0], "CuPy RawKernel", plain[1], 1.0, gpu)
    yield Result("a new kernel with sin", sine[0], "CuPy RawKernel", sine[1], 1.0, gpu)


def race(sine: bool, rounds: int) -> list[float]:
    gpu, cupy = need_device("cuda"), need_module("cupy")
    host = np.linspace(0, 1, SIZE, dtype=np.float32)
    x, y = cupy.asarray(host), cupy.empty(SIZE, np.float32)
    our_x, our_y = lw.asarray(host, device=gpu), lw.empty(SIZE, np.float32, device=gpu)
    values, constants = np.sin(host) if sine else host, itertools.count(3)

    def ours() -> float:
        constant = next(constants)
        source = OURS.format(value="math.sin(x[i])" if sine else "x[i]", constant=constant)
        with imported(source) as load:
            start = time.perf_counter()
            load().fresh.over(SIZE)(our_x, our_y)
            result = our_y.numpy()
            seconds = time.perf_counter() - start
        np.testing.assert_allclose(result, values * constant + 1, rtol=1e-5)
        return seconds

    def theirs() -> float:
        constant = next(constants)
        source = THEIRS.format(value="sinf(x[i])" if sine else "x[i]", constant=constant)
        start = time.perf_counter()
        cupy.RawKernel(source, "fresh")((1,), (SIZE,), (np.int32(SIZE), x, y))
        result = y.get()
        seconds = time.perf_counter() - start
        np.testing.assert_allclose(result, values * constant + 1, rtol=1e-5)
        return seconds

    return interleave(ours, theirs, rounds=rounds)


if __name__ == "__main__":
    print(json.dumps([race(sine, int(sys.argv[1])) for sine in (False, True)]))
