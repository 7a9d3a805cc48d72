"""How the time to a first result grows with a kernel's source, on each kind of device.

The kernels branch at every step, so the number of paths through them grows exponentially.
"""

from __future__ import annotations

import secrets
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

import lanewise as lw
from benchmarks.harness import Result, interleave, row
from benchmarks.sources import imported

MODULE = """
import lanewise as lw

{helpers}

def body(x, i):
    a, b = x[i], x[i] + {salt}
{body}
    return a ^ b

@lw.kernel
def generated(x, y):
    i = lw.index()
    y[i] = body(x, i)
"""

STEP = """
    a = (a * 5 + x[(i + {k}) % len(x)]) & 0xFFFFF
    if a & 4:
        b = (b + a + {k}) & 0xFFFFF
    else:
        b ^= a >> 1
"""


def statements(count: int) -> dict[str, str]:
    return {"helpers": "", "body": "".join(STEP.format(k=k) for k in range(count // 4))}


def helpers(count: int) -> dict[str, str]:
    define = "def step{k}(x, i, a, b):" + STEP + "    return a, b\n"
    return {
        "helpers": "\n".join(define.format(k=k) for k in range(count)),
        "body": "\n".join(f"    a, b = step{k}(x, i, a, b)" for k in range(count)),
    }


LEVEL = """
def level{k}(x, i, a, b):
    if (a + {k}) & 2:
        return level{below}(x, i, (a * 5 + b) & 0xFFFFF, b)
    return level{below}(x, i, a, (b + x[(i + {k}) % len(x)]) & 0xFFFFF)
"""


def levels(count: int) -> dict[str, str]:
    """Helpers that each call the one below twice, so that inlining them all would never end."""
    upper = "".join(LEVEL.format(k=k + 1, below=k) for k in range(count))
    return {
        "helpers": "def level0(x, i, a, b):\n    return a, b\n" + upper,
        "body": f"    a, b = level{count}(x, i, a, b)",
    }


def first_result(parts: Callable[[int], dict[str, str]], count: int, device: Any) -> float:
    host = np.arange(64, dtype=np.int32)
    x, y = lw.asarray(host, device=device), lw.empty(host.shape, host.dtype, device=device)
    # A new constant makes every cache miss, the driver's too.
    with imported(MODULE.format(salt=secrets.randbits(30), **parts(count))) as load:
        module = load()
        start = time.perf_counter()
        module.generated.over(x.size)(x, y)
        result = y.numpy()
        seconds = time.perf_counter() - start
    assert result.tolist() == [module.body(host, i) for i in range(host.size)]
    return seconds


@row("compile-growth")
def compile_growth(quick: bool) -> Iterator[Result]:
    for device in lw.devices():
        if device.index > 0:
            continue
        for parts, full, least in ((statements, 100, 4), (helpers, 20, 1), (levels, 3, 1)):
            few = least if quick else full
            timers = [partial(first_result, parts, count, device) for count in (10 * few, few)]
            large, small = interleave(*timers, rounds=1 if quick else 3)
            work = f"{10 * few} {parts.__name__}, {device.backend}"
            yield Result(work, large, f"{few} {parts.__name__}", small, 15.0, device)
