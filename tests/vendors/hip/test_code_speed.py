"""With checks off, our kernels go to memory no more often than clang's do, and spill nothing."""

import re
import subprocess
from functools import cache
from pathlib import Path

import numpy as np
import pytest

import lanewise as lw
from compiler.kernels import without_polls
from examples.matmul import tiled_product
from examples.saxpy import saxpy
from vendors.hip.code_objects import kernel_of

X, SQUARE = np.zeros(64, np.float32), np.zeros((8, 8), np.float32)
MEMORY = re.compile(r"(global|flat|scratch|ds)_|(s_|buffer_)(buffer_)?(load|store|atomic)")


def reduction(x, sums):
    partial, me = lw.shared(256, np.float32), lw.local_id()
    total = 0.0
    for i in range(lw.global_id(), len(x), lw.global_size()):
        total += x[i]
    partial[me] = total
    lw.barrier()
    half = lw.group_size() // 2
    while half > 0:
        if me < half:
            partial[me] += partial[me + half]
        lw.barrier()
        half //= 2
    if me == 0:
        sums[lw.group_id()] = partial[0]


def ours(name, chip):
    unchecked = lw.kernel(checks=False)
    if name == "saxpy":
        return unchecked(saxpy.__wrapped__).over(1).compile(2.0, X, X, target=chip)
    if name == "reduction":
        return unchecked(reduction).compile(X, X, target=chip)
    return unchecked(tiled_product.__wrapped__).compile(SQUARE, SQUARE, SQUARE, target=chip)


@cache
def clang_s(chip):
    options = f"-x hip --cuda-device-only -nogpuinc -nogpulib --offload-arch={chip} -O3 -S -o -"
    command = ["clang-22", *options.split(), Path(__file__).with_name("peers.hip")]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def instructions(assembly, name):
    """The lines of one function, labels among them."""
    body = assembly.partition(f"\n{name}:")[2].partition(".Lfunc_end")[0]
    return [text for line in body.splitlines() if (text := line.partition(";")[0].strip())]


def in_loops(lines):
    """Those from which a path leads back to themselves."""
    labels = {line[:-1]: place for place, line in enumerate(lines) if line.endswith(":")}

    def after(place):
        name, _, target = lines[place].partition(" ")
        falls = name not in ("s_branch", "s_endpgm") and place + 1 < len(lines)
        return [place + 1] * falls + ([labels[target]] if "branch" in name else [])

    def returns(start):
        seen, open_ends = set(), after(start)
        while open_ends and start not in seen:
            if (place := open_ends.pop()) not in seen:
                seen.add(place)
                open_ends += after(place)
        return start in seen

    return [line for place, line in enumerate(lines) if MEMORY.match(line) and returns(place)]


@pytest.mark.parametrize("chip", ["gfx90a", "gfx942", "gfx950", "gfx1030", "gfx1100", "gfx1201"])
@pytest.mark.parametrize("name", ["saxpy", "reduction", "tiled_product"])
def test_no_more_memory_instructions_than_under_clang(name, chip):
    with without_polls():
        bare = ours(name, chip)
    compiled = ours(name, chip)
    sides = instructions(bare.assembly, f"lw_{name}"), instructions(clang_s(chip), name)
    if name == "saxpy":  # it has no loop, so all counts but the loads of its arguments
        sides = [[line for line in lines if not line.startswith("s_load")] for lines in sides]
    else:
        sides = map(in_loops, sides)
    our_count, their_count = (
        sum(bool(MEMORY.match(line)) and "_inv" not in line for line in lines) for lines in sides
    )
    print(f"{name} on {chip}: {our_count} memory instructions, and {their_count} under clang")
    assert 0 < our_count <= their_count

    kernel = kernel_of(compiled.binary)
    spills = "private_segment_fixed_size", "sgpr_spill_count", "vgpr_spill_count"
    assert [kernel[key] for key in spills] == [0, 0, 0]
    assert compiled._compiled.shared_bytes == bare._compiled.shared_bytes
