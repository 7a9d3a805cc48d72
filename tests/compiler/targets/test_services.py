"""The device's side of printing, host functions and malloc, after LLVM has had its way."""

import re
import shutil
import subprocess
from graphlib import CycleError, TopologicalSorter

import numpy as np
import pytest
from cuda.pathfinder import find_nvidia_binary_utility

import lanewise as lw

ORDERED_STORE = r"store atomic|store volatile.*\n.*MemoryBarrier|AtomicStore"


@lw.host_function
def half(n: int) -> np.float32:
    return n / 2


@lw.kernel(checks=False)
def prints(x):
    if x[lw.index()] > 0:
        print(lw.index(), x[lw.index()])


@lw.kernel(checks=False)
def calls(x):
    if x[lw.index()] > 0:
        x[lw.index()] = half(lw.index())


@lw.kernel
def does_all(x):
    own = lw.malloc(int(x[0]), np.float32)
    own[0] = half(len(own))
    print(own[0])
    lw.free(own)


def blocks_of(llvm):
    body = llvm[llvm.index("@lw_") :].split("\n}")[0]
    return dict(re.findall(r"^([\w.]+):.*\n((?:  .*\n?)+)", body, re.MULTILINE))


def reached(edges, start):
    found, pending = set(), list(edges[start])
    while pending:
        if (block := pending.pop()) not in found:
            found.add(block)
            pending += edges[block]
    return found


def has_cycle(edges):
    try:
        TopologicalSorter(edges).prepare()
    except CycleError:
        return True
    return False


def check_waiting_loop(kernel, target):
    """Lanes in lockstep get past a loop only together, be it an inner loop or the outer one."""
    blocks = blocks_of(kernel.over(1).compile(np.zeros(1, np.float32), target=target).llvm)
    edges = {name: re.findall(r"label %([\w.]+)", text) for name, text in blocks.items()}
    loop = {name for name in blocks if name in reached(edges, name)}
    stores = {name for name, text in blocks.items() if re.search(ORDERED_STORE, text)}
    # The others unlock the host's cancel word, mark a stopped launch, and report a failure.
    assert stores & loop and len(stores - loop) == 2 + (kernel is calls)

    (top,) = {after for name in blocks.keys() - loop for after in edges[name] if after in loop}
    (bottom,) = [name for name in loop if top in edges[name]]
    assert not has_cycle(edges | {bottom: []})


@pytest.mark.parametrize("target", ["sm_60", "sm_90", "spirv"])
@pytest.mark.parametrize("kernel", [prints, calls])
def test_a_lane_does_what_others_wait_for_inside_the_one_loop_that_they_wait_in(kernel, target):
    """AMD's chips need a linker, so the HIP rig checks those."""
    check_waiting_loop(kernel, target)


@pytest.mark.parametrize("target", ["sm_75", "sm_90", "sm_120"])
def test_ptx_only_loads_and_stores_at_the_system_s_scope(target, tmp_path):
    compiled = does_all.over(1).compile(np.zeros(1, np.float32), target=target)
    wide = set(re.findall(r"^\s*(\w+)\S*\.sys\b", compiled.assembly, re.MULTILINE))
    assert wide == {"ld", "st", "fence"}
    (tmp_path / "kernel.ptx").write_bytes(compiled.binary)
    ptxas = find_nvidia_binary_utility("ptxas") or shutil.which("ptxas")
    command = [ptxas, f"-arch={target}", "--warning-as-error", "kernel.ptx"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
