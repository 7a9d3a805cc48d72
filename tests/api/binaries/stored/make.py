"""Wrote the binaries beside it, at commit ff7a2e9. Never run it again: add new files instead."""

from pathlib import Path

import numpy as np

import lanewise as lw


@lw.kernel(checks=False, wraparound=False)
def number(out, start):
    tile = lw.dynamic_shared(np.int64)
    tile[lw.local_id()] = lw.global_id() + start
    lw.barrier()
    out[lw.global_id()] = tile[len(tile) - 1 - lw.local_id()] + lw.global_size()


@lw.kernel(checks=False)
def first(out, value):
    out[0] = value


@lw.kernel
def saxpy(a, x, y):
    y[lw.index()] += a * x[lw.index()]


@lw.kernel
def scratch(out):
    block = lw.malloc(lw.index() + 1, np.int64)
    block[-1] = len(block)
    out[lw.index()] = block[-1]
    lw.free(block)


if __name__ == "__main__":
    out, x = np.zeros(8, np.int64), np.zeros((512, 512), np.float32)
    for target in "x86-64", "aarch64", "sm_75", "spirv":
        compiled = [
            first.compile(out, np.int16(1), target=target),
            number.compile(out, 1, target=target),
            saxpy.over(x.shape).compile(2.0, x, x.copy(), target=target),
        ]
        if target == "x86-64":
            compiled.append(scratch.over(8).compile(out, target=target))
        for name, each in zip(("first", "number", "saxpy", "scratch"), compiled, strict=False):
            Path(__file__).with_name(f"{name}.{target}").write_bytes(each.binary)
