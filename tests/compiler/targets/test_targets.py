"""Code for hardware that this machine may lack."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from cuda.pathfinder import find_nvidia_binary_utility

import lanewise as lw
from compiler.kernels import compile_all

ELF_MACHINES = {"x86-64": 62, "x86-64-v3": 62, "x86-64-v4": 62, "aarch64": 183}
REGISTERS = {"x86-64": "xmm", "x86-64-v3": "ymm", "x86-64-v4": "zmm", "aarch64": ".4s"}


@pytest.mark.parametrize("target", ["sm_75", "sm_80", "sm_90", "sm_100", "sm_120"])
def test_ptxas_accepts_our_ptx(target, tmp_path):
    ptxas = find_nvidia_binary_utility("ptxas") or shutil.which("ptxas")
    assert ptxas, "install nvidia-cuda-nvcc for ptxas"
    for compiled in compile_all(target):
        (tmp_path / "kernel.ptx").write_bytes(compiled.binary)
        command = [ptxas, f"-arch={target}", "--warning-as-error", "kernel.ptx"]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize(("target", "chip"), [("sm_60", 60), ("sm_88", 87), ("sm_150", 121)])
def test_a_chip_gets_the_newest_ptx_that_it_can_run(target, chip):
    for compiled in compile_all(target):
        assert f".target sm_{chip}\n" in compiled.assembly


@pytest.mark.parametrize("target", ELF_MACHINES)
def test_each_cpu_gets_its_own_vectors(target):
    wider = {"xmm": "ymm|zmm", "ymm": "zmm"}.get(REGISTERS[target], "xmm" * (target == "aarch64"))
    for compiled in compile_all(target):
        assert int.from_bytes(compiled.binary[18:20], "little") == ELF_MACHINES[target]
        assembly = compiled.assembly
        assert not (wider and re.search(wider, assembly))
        assert REGISTERS[target] in assembly


@pytest.mark.parametrize("topic", ["casts", "groups", "subgroups", "math"])
@pytest.mark.parametrize("target", ["x86-64", "x86-64-v3"])
def test_narrower_code_conforms_too(target, topic):
    """A part of the conformance suite, in a process whose CPU device runs this target's code."""
    try:
        x = np.zeros(1)
        lw.kernel(lambda x: None).over(1, device="cpu").compile(x, target=target)(x)
    except lw.LaunchError:
        pytest.skip(f"this CPU doesn't run {target}")
    tests = Path(__file__).parents[2] / "conformance" / f"test_{topic}.py"
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-qx", "-p", "no:cacheprovider", "-k", "cpu", tests],
        env=os.environ | {"LANEWISE_CPU_TARGET": target},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout[-4000:]


def test_llvm_prints_nothing(capfd):
    @lw.kernel
    def escape(x):
        z = 0j
        for step in range(50):
            z = z**2 + x[lw.index()]
            if abs(z) > 2:
                x[lw.index()] = step
                break

    for target in ("cpu", "sm_90"):
        assert escape.over(1).compile(np.zeros(1), target=target).assembly
    assert capfd.readouterr() == ("", "")


def test_a_kernel_s_name_stays_text():
    name = 'sin"(); \n@évil\0'
    for target in ("cpu", "sm_90"):
        kernel = lw.kernel(lambda x: x.fill(1), name=name)
        assert "lw_sin" in kernel.compile(np.zeros(1), target=target).assembly
