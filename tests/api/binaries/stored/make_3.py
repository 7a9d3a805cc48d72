"""Wrote the binaries of format 3 beside it. Never run it again: add new files instead."""

from pathlib import Path

import numpy as np

import lanewise as lw


@lw.kernel
def steps(out, count):
    i, total = lw.index(), 0
    for k in range(count):
        total += k ^ i
    out[i] = total


if __name__ == "__main__":
    for target in "x86-64", "aarch64", "sm_75", "spirv":
        compiled = steps.over(8).compile(np.zeros(8, np.int64), 100, target=target)
        Path(__file__).with_name(f"steps.{target}").write_bytes(compiled.binary)
