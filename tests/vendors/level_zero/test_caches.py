"""What a running kernel shares with the host stays out of the GPU's caches, and no more."""

import re
import shutil
import subprocess

import numpy as np
import pytest

import lanewise as lw
from lanewise.compiler import targets
from lanewise.drivers.level_zero.modules import BUILD_FLAGS
from vendors.level_zero.conftest import launches_in

CHIPS = {"dg2": ["-revision_id", "8"], "pvc": []}
"""With no revision, `ocloc` builds for a prototype of dg2 that has no cache controls."""


@lw.host_function
def ask(number: int) -> int:
    return number


@lw.kernel(checks=False)
def copies(x):
    x[0] = x[1]


@lw.kernel(checks=False)
def prints(x):
    x[0] = x[1]
    print("copied")


@lw.kernel
def fails(x):
    assert x[0] > 0


@lw.kernel(checks=False)
def calls(x):
    x[0] = x[1]
    ask(1)
    x[2] = x[3]


@lw.kernel(checks=False)
def only_calls(x):
    ask(1)


@pytest.fixture(params=CHIPS)
def accesses(request, tmp_path, monkeypatch):
    """The loads and stores that Intel's GPU compiler makes of a kernel: uncached, and others."""

    def accesses(kernel, dtype, polls=False):
        target = targets.find("spirv-nofp64")
        stages = tuple(each for each in target.stages if polls or each.name != "stopping")
        monkeypatch.setattr(type(target), "stages", stages)
        fresh = lw.kernel(checks=kernel is fails)(kernel.__wrapped__)
        binary = fresh.compile(np.zeros(4, dtype), target="spirv-nofp64").binary
        (tmp_path / "x.spv").write_bytes(binary)
        shutil.rmtree(tmp_path / "dump", ignore_errors=True)
        monkeypatch.setenv("IGC_ShaderDumpEnable", "1")
        monkeypatch.setenv("IGC_DumpToCustomDir", str(tmp_path / "dump"))
        options = "-device", request.param, *CHIPS[request.param], "-options", BUILD_FLAGS
        command = "ocloc", "compile", "-spirv_input", "-file", "x.spv", *options
        subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
        listing = next((tmp_path / "dump").glob("*.asm")).read_text()
        found = re.findall(r"\b(load|store)\.ugm\.\w+\.a64(\.uc\.uc)?", listing)
        return [[kind for kind, mark in found if bool(mark) == wanted] for wanted in (True, False)]

    return accesses


def test_a_plain_kernel_uses_the_caches(accesses):
    assert accesses(copies, "f4") == [[], ["load", "store"]]


@lw.kernel(checks=False)
def loops(x):
    while x[0] < 1:
        x[0] += x[1]


def test_a_loop_asks_the_host_for_a_cancel_and_marks_its_stop_past_them(accesses):
    uncached, _ = accesses(loops, "f4", polls=True)
    assert set(uncached) == {"load", "store"}


def test_print_polls_and_writes_past_the_caches(accesses):
    uncached, others = accesses(prints, "f4")
    assert set(uncached) == {"load", "store"} and others == ["load", "store"]


def test_a_failure_s_whole_report_is_written_past_them(accesses):
    """The host may read it as soon as its first word is set, while a graph's replays run."""
    uncached, others = accesses(fails, "f4")
    assert uncached.count("store") > 1 and "store" not in others


@pytest.mark.parametrize("dtype", ["u1", "f4", "i8"])
def test_so_do_the_arrays_of_a_kernel_that_calls_the_host(accesses, dtype):
    uncached, others = accesses(calls, dtype, polls=True)
    base_uncached, base_others = accesses(only_calls, dtype, polls=True)
    assert sorted(uncached) == sorted([*base_uncached, *["load", "store"] * 2])
    assert sorted(others) == sorted(base_others)  # of the launch's state and its cancel words


@pytest.mark.parametrize(("kernel", "is_uncached"), [(copies, 0), (prints, 1), (calls, 1)])
def test_only_the_hostcall_buffer_is_allocated_uncached(gpu, kernel, is_uncached):
    """Chips with no cache controls need that, and it turns L3 off for all of the kernel."""
    x = lw.asarray(np.arange(4, dtype="f4"), memory="host")
    launches = launches_in(lambda: kernel[1, 1](x))
    assert launches["normal"] >= 1 and launches["uncached"] == is_uncached * launches["normal"]
    assert x[0] == 1
