"""The CUDA driver's calls and its errors, against a stand-in for NVIDIA's library."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

PRELUDE = """
import ctypes, os
import numpy as np
import lanewise as lw

@lw.kernel
def in_groups(x):
    x[lw.global_id()] = 1

@lw.kernel
def over(x):
    x[lw.index()] = 1

def attempt(act):
    try:
        act()
    except lw.Error as error:
        print(type(error).__name__, error)
"""


@pytest.fixture(scope="module")
def run(cuda_include, tmp_path_factory):
    """Runs a program with the stand-in, and gives its standard output and error."""
    folder = tmp_path_factory.mktemp("fake-cuda")
    source = Path(__file__).with_name("fake_cuda.cpp")
    command = ["c++", "-std=c++17", "-shared", "-fPIC", f"-I{cuda_include}", source]
    subprocess.run([*command, "-o", folder / "libcuda.so.1"], check=True)

    def run(program, **settings):
        (folder / "program.py").write_text(PRELUDE + textwrap.dedent(program))
        settings |= {"LD_LIBRARY_PATH": str(folder), "LANEWISE_DEVICE": ""}
        command = [sys.executable, "-uW", "ignore::DeprecationWarning", folder / "program.py"]
        done = subprocess.run(
            command, env=os.environ | settings, capture_output=True, text=True, timeout=120
        )
        assert done.returncode == 0, done.stderr
        return done.stdout, done.stderr

    return run


def test_the_gpu_is_the_default_and_the_caller_s_context_is_left_alone(run):
    assert run("""
        def current():
            context = ctypes.c_void_p()
            ctypes.CDLL("libcuda.so.1").cuCtxGetCurrent(ctypes.byref(context))
            return context.value

        with lw.elapsed() as timer:
            x = lw.asarray(np.arange(4, dtype=np.int16))
            x[2:] = 7
        print(x.device, x.device.name, x.copy().numpy(), timer.seconds, current())
        ctypes.CDLL("libcuda.so.1").cuCtxPushCurrent_v2(ctypes.c_void_p(4096))
        in_groups[2, 32](lw.ones(64, np.float32))
        print(current())
    """) == ("cuda:0 Fake GPU [0 1 7 7] 0.25 None\n2x1x1/32x1x1\n4096\n", "")


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"FAKE_VERSION": "11080"}, "CUDA 11.8, and 12.0 or later"),
        ({"FAKE_CHIP": "52"}, "sm_52, and sm_60 or later"),
        ({"FAKE_FAIL": "cuInit 803"}, "didn't start: FAKE_ERROR (as asked)"),
        ({"FAKE_FAIL": "cuDevicePrimaryCtxRetain 46"}, "cuDevicePrimaryCtxRetain failed"),
    ],
)
def test_an_unusable_gpu_gives_one_warning_and_the_cpu_takes_over(run, settings, cause):
    program = """
        import warnings
        warnings.simplefilter("always")
        print(lw.ones(1)[0], lw.zeros(1).device)
        attempt(lambda: lw.zeros(1, device="cuda"))
    """
    output, errors = run(program, **settings)
    assert output.startswith("1.0 cpu:0\n") and cause in output
    assert errors.count("RuntimeWarning: ") == 1 and cause in errors
    assert "print(lw.ones(1)[0]" in errors


def test_a_driver_with_no_gpu_gives_no_warning(run):
    assert run("print(*lw.devices())", FAKE_FAIL="cuInit 100") == ("cpu:0\n", "")


def test_an_index_space_is_covered_by_grids_that_fit(run):
    output, _ = run("over.over((13, 200))(lw.empty((13, 200)))")
    assert output.split() == [f"{grid}x1/64x4x1" for grid in ("3x3", "1x3", "3x1", "1x1")]


def test_a_kernel_s_own_group_limit_is_named(run):
    output, _ = run("attempt(lambda: in_groups[1, 1024](lw.empty(1024)))")
    assert "1024 work-items, but needs so many registers that cuda:0 can run 512" in output


def test_the_pool_gives_back_its_memory_before_it_gives_up(run):
    output, _ = run("""
        lw.zeros(40 << 20, np.uint8)
        kept = lw.zeros(32 << 20, np.uint8)
        attempt(lambda: lw.zeros(40 << 20, np.uint8))
        print(lw.ones(1, np.uint8)[0])
    """)
    assert output.startswith(f"OutOfMemoryError cuda:0 has no room for {40 << 20:,} bytes")
    assert output.endswith("\n1\n")


def test_after_any_call_fails_the_next_one_works(run):
    starting = ["cuStreamCreate", "cuMemHostAlloc", "cuEventCreate"]
    names = [*starting, "cuMemAlloc_v2", "cuMemcpyAsync", "cuMemsetD32Async", "cuStreamQuery"]
    names += ["cuModuleLoadDataEx", "cuModuleGetFunction", "cuFuncSetAttribute", "cuLaunchKernel"]
    output, errors = run(f"""
        @lw.kernel
        def store(x, value: lw.Const[int]):
            x[0] = value

        def work(size):
            x = lw.full(size, 5, np.int32)
            assert x[0] == 5
            store[1, 1](x, size)

        for number, name in enumerate({names}):
            os.environ["FAKE_FAIL"] = name + " 1"
            attempt(lambda: work(1000 * number + 8))
            del os.environ["FAKE_FAIL"]
            if name not in {starting}:
                work(1000 * number + 8)
    """)
    lines = output.splitlines()
    assert sum("DriverError" in line and "FAKE_ERROR" in line for line in lines) == len(names)
    assert (lines.count("1x1x1/1x1x1"), errors) == (len(names) - len(starting), "")


def test_a_lost_context_is_named_by_every_later_call(run):
    output, errors = run("""
        x = lw.zeros(4)
        os.environ["FAKE_FAIL"] = "cuStreamQuery 700"
        attempt(lw.synchronize)
        os.environ["FAKE_FAIL"] = "cuMemAlloc_v2 700"
        attempt(lambda: lw.zeros(1000))
    """)
    first, second = output.splitlines()
    assert first == second and "queued work failed" in first and "lost its context" in first
    assert errors == ""


def test_a_forked_child_is_told_that_the_fork_is_the_cause(run):
    output, errors = run("""
        x = lw.zeros(4)
        if os.fork():
            os.wait()
        else:
            for act in (x.numpy, lambda: x.fill(0), lambda: lw.empty(99), lambda: over.over(1)(x)):
                attempt(act)
    """)
    assert (output.count("DriverError this process was forked"), errors) == (4, "")
