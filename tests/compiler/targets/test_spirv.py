"""SPIR-V with no software of Intel's, and the process that makes it."""

import itertools
import os
import struct
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import lanewise as lw
from compiler.kernels import compile_all, together
from lanewise.compiler.targets import spirv
from lanewise.compiler.targets.toolchain import worker, worker_program

X = np.zeros(8, np.float32)
TYPE_INT, TYPE_POINTER, FUNCTION_END, LABEL = 21, 32, 56, 248

_constants = itertools.count()


def compile_new():
    """A kernel that no cache has, and the number in it."""
    number = 1_000_000 + next(_constants)
    kernel = lw.kernel(lambda x: x.fill(number))
    return kernel.over(1).compile(X.view("i4"), target="spirv").binary, number


def assert_compiles():
    binary, number = compile_new()
    assert struct.pack("<I", number) in binary


def instructions(binary):
    """Each as its opcode and its operands."""
    words, place, found = np.frombuffer(binary, "<u4").tolist(), 5, []
    while place < len(words):
        count, code = divmod(words[place], 2**16)
        found.append((code, *words[place + 1 : place + count]))
        place += count
    return found


def in_new_process(source, *options):
    prologue = "from compiler.targets.test_spirv import *\n"
    return subprocess.run(
        [sys.executable, *options, "-c", prologue + textwrap.dedent(source)],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
        capture_output=True,
        text=True,
        timeout=120,
    )


def test_each_stage_can_be_seen(capfd):
    for compiled in compile_all("spirv"):
        assert "define spir_kernel void @lw_" in compiled.llvm
        assert "OpMemoryModel Physical64 OpenCL" in compiled.assembly
        assert struct.unpack_from("<II", compiled.binary) == (0x07230203, 0x10200)
        assert instructions(compiled.binary)[-1] == (FUNCTION_END,)
    assert capfd.readouterr() == ("", "")


def test_a_function_s_results_are_read_before_a_loop_that_counts_from_0():
    def step(x, i):
        for _ in (0,) * 8:
            x[i] = x[i] * x[i + 1] + 1

    @lw.kernel
    def steps(x):
        for _ in (0,) * 12:
            step(x, lw.index())
        x[0] = x[: lw.index()].sum()

    assert "OpCompositeExtract" in steps.over(5).compile(X, target="spirv").assembly


def test_a_module_s_labels_owe_nothing_to_earlier_modules():
    for number in range(100):
        kernel = lw.kernel(lambda x: x[lw.index()].fill(1), name=f"k{number}")
        module = instructions(kernel.over(1).compile(X[None], target="spirv").binary)
        defined = [rest[0] for code, *rest in module if code in (TYPE_INT, TYPE_POINTER, LABEL)]
        assert len(set(defined)) == len(defined) > 5


@pytest.mark.parametrize(("target", "size"), [("spirv", 16), ("spirv-sg8", 8), ("spirv-sg32", 32)])
def test_a_kernel_with_subgroup_operations_fixes_their_size(target, size):
    compiled = together.compile(np.zeros((4, 8), "f4"), X, X.astype("u1"), target=target)
    assert f"SubgroupSize {size}\n" in compiled.assembly
    assert "SubgroupSize" not in lw.kernel(lambda x: x.fill(1)).compile(X, target=target).assembly


@pytest.mark.parametrize("target", ["spirv-sg7", "spirv-", "spirv-sg32-nofp64", "spirv\n"])
def test_an_unknown_variant_is_refused(target):
    with pytest.raises(ValueError, match="there is no target"):
        lw.kernel(lambda x: None).compile(X, target=target)


def test_without_64_bit_atomics_failures_are_counted_and_the_user_s_are_refused():
    count = lw.kernel(lambda x: (lw.atomic.add(x, lw.index(), 1), None)[1]).over(8)
    assert "Int64Atomics" not in count.compile(X, target="spirv-noatomic64").assembly
    with pytest.raises(lw.CompileError, match=r"no atomic64(.|\n)*lw\.atomic\.add") as caught:
        count.compile(X.astype("i8"), target="spirv-noatomic64")
    assert isinstance(caught.value, TypeError)
    with pytest.raises(lw.CompileError, match=r"no atomic64.*\n.*\n.*print\(x\[0\]\)"):
        lw.kernel(lambda x: print(x[0])).compile(X, target="spirv-noatomic64")


def test_a_function_has_at_most_255_parameters():
    """Three of them are hidden."""
    total = lw.kernel(lambda x, values: x.fill(sum(values)), checks=False)
    assert total.compile(X[0, ...], (1,) * 251, target="spirv").binary
    with pytest.raises(ValueError, match=r"take 2,048 bytes, above SPIR-V's limit of 2,040"):
        total.compile(X[0, ...], (1,) * 252, target="spirv")


@pytest.mark.parametrize(
    ("dtype", "fuse", "fuses"), [("f4", True, True), ("f2", True, False), ("f4", None, False)]
)
def test_the_driver_may_fuse_only_where_all_may_be_and_there_are_no_halves(dtype, fuse, fuses):
    kernel = lw.kernel(lambda x: x.fill(x[0] * x[1] + x[2]), fuse=fuse)
    assert (
        "ContractionOff" not in kernel.compile(X.astype(dtype), target="spirv").assembly
    ) == fuses


def test_one_process_serves_many_kernels_and_threads():
    assert_compiles()
    pid = worker._idle[0].process.pid
    with ThreadPoolExecutor(4) as pool:
        for done in [pool.submit(assert_compiles) for _ in range(8)]:
            done.result()
    assert worker._idle[0].process.pid == pid


def test_a_crash_of_the_back_end_is_an_error_and_the_next_compile_works(capfd):
    unsupported = (
        f'target triple = "{spirv.TRIPLE}"\n'
        "define spir_kernel void @k(ptr addrspace(1) %p) {\n"
        "  %z = call ptr @llvm.returnaddress(i32 0)\n"
        "  store ptr %z, ptr addrspace(1) %p\n  ret void\n}"
    )
    with pytest.raises(lw.CompileError, match=r"back end failed: its process ended \(.+\): \w"):
        spirv.named("spirv").generate("binary", unsupported)
    assert_compiles()
    with pytest.raises(lw.CompileError, match=r"back end failed: LLVM IR parsing error"):
        spirv.named("spirv").generate("binary", "nonsense")
    assert_compiles()
    assert capfd.readouterr() == ("", "")


def test_a_process_that_is_killed_during_a_compile_or_between_two(monkeypatch):
    assert_compiles()
    worker._idle[0].process.kill()
    worker._idle[0].process.wait()
    assert_compiles()

    process, send = worker._idle[0].process, worker_program.send
    with monkeypatch.context() as patch:
        # Not SIGSEGV, which AddressSanitizer would catch and report as a crash.
        patch.setattr(worker_program, "send", lambda *all: (process.kill(), send(*all)))
        with pytest.raises(lw.CompileError, match=r"its process ended \(Killed\)") as caught:
            compile_new()
    assert isinstance(caught.value, RuntimeError)
    assert_compiles()


def test_an_interrupted_compile_leaves_no_reply_for_the_next(monkeypatch):
    def interrupt(channel):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(worker_program, "receive", interrupt)
        compile_new()
    assert_compiles()


@pytest.mark.parametrize("executable", [None, "", "/no/such/python"])
def test_a_process_that_can_t_start_is_an_error(monkeypatch, executable):
    worker._stop()
    monkeypatch.setattr(sys, "executable", executable)
    with pytest.raises(lw.CompileError, match="could not start"):
        compile_new()


def test_fork_and_exit(tmp_path):
    done = in_new_process(
        f"""
        os.environ["LANEWISE_CACHE_DIR"] = {str(tmp_path)!r}
        assert_compiles()
        first = worker._idle[0].process.pid
        if not (child := os.fork()):
            compile_new()
            assert_compiles()
            sys.exit(worker._idle[0].process.pid == first)
        assert os.waitpid(child, 0)[1] == 0
        os.environ["LANEWISE_CACHE_DIR"] += "/parent"
        assert_compiles()
        assert worker._idle[0].process.pid == first and "llvmlite.binding" not in sys.modules
        print(first)
        """,
        *("-W", "error::ResourceWarning", "-W", "ignore::DeprecationWarning"),
    )
    assert (done.returncode, done.stderr) == (0, "")
    assert not os.path.exists(f"/proc/{int(done.stdout)}")

    hit = f"os.environ['LANEWISE_CACHE_DIR'] = {str(tmp_path)!r}; sys.executable = None"
    done = in_new_process(f"{hit}; assert_compiles()")
    assert (done.returncode, done.stderr) == (0, ""), "a hit in the cache needs no process"
