"""Compiling where a part of ROCm is missing or broken. Each case has a process of its own."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from lanewise.compiler.targets.amdgcn import comgr

ROCM = Path(os.environ["ROCM_PATH"])
OCML = "lib/amdgcn/bitcode/ocml.bc"

PROGRAM = """
import math, sys
import numpy as np
import lanewise as lw

def plain(x):
    x[0] += 1

def wave(x):
    x[0] = math.sin(x[0])

for function in (plain, wave):
    try:
        binary = lw.kernel(function).compile(np.zeros(1), target=sys.argv[1]).binary
        print("linked" if binary[16:20] == bytes([3, 0, 224, 0]) else "unlinked", end="\\0")
    except lw.CompileError as error:
        print(isinstance(error, OSError), error, end="\\0")
"""


@pytest.fixture
def root(tmp_path):
    """An empty ROCm, with a name that a shell would take apart."""
    folder = tmp_path / "ro cm $(x) [1]"
    for inner in ("bin", Path(OCML).parent):
        (folder / inner).mkdir(parents=True)
    return folder


@pytest.fixture
def outcomes(tmp_path):
    """What becomes of a kernel without math and of one with it. Nothing is on the PATH."""

    def run(root, chip="gfx1100"):
        (tmp_path / "program.py").write_text(PROGRAM)
        settings = {"ROCM_PATH": str(root), "PATH": "", "LANEWISE_CACHE_DIR": f"{tmp_path}/cache"}
        command = [sys.executable, tmp_path / "program.py", chip]
        done = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True)
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout.split("\0")[:-1]

    return run


def add_lld(root):
    (root / "bin/ld.lld").symlink_to(shutil.which("ld.lld-22"))


def test_comgr_links_by_itself(outcomes):
    assert outcomes(ROCM) == ["linked", "linked"]


def test_a_chip_that_comgr_does_not_know_needs_lld(outcomes):
    plain, _ = outcomes(ROCM, "gfx950")
    assert re.match("True .*needs a linker.*know .*gfx950.*install LLVM's lld", plain, re.DOTALL)


def test_with_no_rocm_each_error_says_where_it_looked(outcomes, root):
    plain, wave = outcomes(root)
    assert plain.startswith("True code for an AMD GPU needs a linker") and f"{root} (ROCM" in plain
    assert wave.startswith("True this kernel's math functions need AMD's ocml.bc")
    assert str(root) in wave and "rocm-device-libs" in wave


def test_lld_takes_over_from_a_comgr_that_does_not_load(outcomes, root):
    (root / "lib/libamd_comgr.so.2").write_text("no library")
    (root / OCML).symlink_to(ROCM / OCML)
    add_lld(root)
    assert outcomes(root) == ["linked", "linked"]


def test_with_only_pytorch_its_wheel_links_and_triton_s_has_the_math(program, tmp_path):
    for package in ("torch", "triton"):
        (tmp_path / package).mkdir()
        (tmp_path / package / "__init__.py").write_text("raise SystemExit('imported')")
    (tmp_path / "torch/lib").mkdir()
    for library in ROCM.glob("lib/*.so*"):
        (tmp_path / "torch/lib" / library.name).symlink_to(library)
    (tmp_path / "triton/backends").symlink_to(f"{os.environ['HIP_RIG_WHEELS']}/triton/backends")
    text = """
        from lanewise.compiler.targets.amdgcn.ocml import OCML
        os.environ["PATH"] = ""

        @lw.kernel
        def grow(x):
            x[0] = np.exp(x[0])

        grow.compile(np.zeros(1), target="gfx942").binary
        grow.over(1)(x := lw.zeros(1))
        print(x.device, OCML.locate())
    """
    if os.path.exists("/opt/rocm"):
        pytest.skip("this machine has a ROCm, which comes first")
    outcome = program(text, "ROCM_PATH=", "CONDA_PREFIX=", f"LANEWISE_CACHE_DIR={tmp_path}/cache")
    assert outcome == (f"hip:0 {tmp_path}/triton/backends/amd/lib/ocml.bc\n", "")


def test_a_linker_s_own_complaint_is_passed_on(outcomes, root):
    (root / "bin/ld.lld").write_text("#!/bin/sh\necho out of order >&2\nexit 1\n")
    (root / "bin/ld.lld").chmod(0o755)
    assert "ld.lld: out of order" in outcomes(root)[0]


@pytest.mark.parametrize("size", [0, 100_000])
def test_a_damaged_ocml_is_named(outcomes, root, size):
    (root / OCML).write_bytes((ROCM / OCML).read_bytes()[:size])
    add_lld(root)
    plain, wave = outcomes(root)
    assert plain == "linked"
    assert wave.startswith(f"True the math library {root / OCML} can't be used")


@pytest.mark.parametrize(
    ("source", "problem"),
    [
        ("double other;", "it has no __ocml_sin_f64"),
        ("extern int __oclc_new; double __ocml_sin_f64(double x) { return __oclc_new; }", "needs"),
        (
            'double f(double) __asm("llvm.new"); double __ocml_sin_f64(double x) { return f(x); }',
            "needs llvm.new",
        ),
    ],
)
def test_an_ocml_that_we_do_not_fit_is_refused(outcomes, root, source, problem):
    options = "-x c - -c -O1 -emit-llvm -nogpulib --target=amdgcn-amd-amdhsa -Xclang"
    command = ["clang-22", *options.split(), "-mcode-object-version=none", "-o", root / OCML]
    subprocess.run(command, input=source, text=True, check=True)
    wave = outcomes(root)[1]
    assert wave.startswith("True") and problem in wave


def test_comgr_s_numbers_are_those_of_its_header():
    header = (ROCM / "include/amd_comgr/amd_comgr.h").read_text()
    numbers = {name: int(n, 16) for name, n in re.findall(r"AMD_COMGR_(\w+) = (0x\w+)", header)}
    kinds = [numbers[f"DATA_KIND_{kind}"] for kind in ("LOG", "RELOCATABLE", "EXECUTABLE")]
    assert kinds == [comgr.LOG, comgr.RELOCATABLE, comgr.EXECUTABLE]
    action = numbers["ACTION_LINK_RELOCATABLE_TO_EXECUTABLE"]
    assert comgr.LINK_ACTIONS[comgr.load().version] == action
