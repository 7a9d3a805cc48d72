"""Compiling with the device libraries of ROCm 10, against its own LLVM, and for its new chip."""

import math
import os
import re
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import lanewise as lw
from conformance.sources import define
from lanewise.compiler.ir import ops
from lanewise.compiler.targets.amdgcn import bitcode, ocml
from lanewise.compiler.targets.toolchain import llvm
from vendors.hip import code_objects

WHEELS = Path(os.environ["HIP_RIG_WHEELS"])
ROCM_10 = WHEELS / "rocm-10"
(OCML,) = ROCM_10.rglob("ocml.bc")
EXECUTABLE = 4
INSTRUCTIONS = {"ceil", "copysign", "floor", "fma", "rint", "sqrt", "trunc"}
INSTRUCTIONS |= {"fmax", "fmin", "maximum", "minimum"}
"""The math functions that need no library."""

EVERY_FUNCTION = """
    import math
    from compiler.kernels import compile_all
    from lanewise.compiler.targets.amdgcn.ocml import OCML
    from vendors.hip import code_objects

    take = OCML._function
    OCML._function = lambda name, machine: print(name) or take(name, machine)

    ONE = np.sin, np.cos, np.tan, np.arcsin, np.arccos, np.arctan, np.sinh, np.cosh, np.tanh
    ONE += np.arcsinh, np.arccosh, np.arctanh, np.exp, np.exp2, np.expm1, np.log, np.log2, np.log10
    ONE += np.log1p, np.cbrt, math.erf, math.erfc, math.gamma, math.lgamma
    TWO = np.arctan2, np.hypot, np.power, np.fmod, math.remainder, np.nextafter

    def every(x, n):
        for function in ONE:
            x[0] = function(x[0])
        for function in TWO:
            x[0] = function(x[0], x[1])
        x[0] = np.ldexp(x[0], n[0]) + np.frexp(x[0])[0]

    for chip in ("gfx90a", "gfx1250"):
        for dtype, fast in (("f4", False), ("f4", True), ("f8", False)):
            kernel = lw.kernel(every, fast_math=fast)
            compiled = kernel.compile(np.zeros(2, dtype), np.zeros(1, "i4"), target=chip)
            code_objects.check(compiled._compiled)
        for compiled in compile_all(chip):
            code_objects.check(compiled._compiled)
"""


def by_rocm_s_llvm(module, *chip):
    command = [sys.executable, Path(__file__).with_name("rocm_llvm.py"), WHEELS / "libLLVM.so"]
    return subprocess.run(
        [*command, *chip], input=module, stdout=subprocess.PIPE, check=True
    ).stdout


def first_instructions(binary):
    """The first 16 bytes of an ELF file's executable section."""
    table, count = struct.unpack_from("<Q12xH", binary, 40)
    for section in range(count):
        flags, offset = struct.unpack_from("<8xQ8xQ", binary, table + 64 * section)
        if flags & EXECUTABLE:
            return struct.unpack_from("<4I", binary, offset)
    raise AssertionError("it has no code")


@pytest.mark.parametrize("root", [ROCM_10, WHEELS / "triton/backends/amd"], ids=["10", "Triton"])
def test_every_math_function_links_in_silence(program, tmp_path, root):
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib/ocml.bc").symlink_to(*root.rglob("ocml.bc"))
    for library in Path(os.environ["ROCM_PATH"]).glob("lib/libamd_comgr.so*"):
        (tmp_path / "lib" / library.name).symlink_to(library)
    output, errors = program(
        EVERY_FUNCTION, f"ROCM_PATH={tmp_path}", LANEWISE_CACHE_DIR=f"{tmp_path}/cache"
    )
    called = set(re.findall(r"__ocml_(\w+)_f64", output))
    assert called >= {opcode.name for opcode in ops.MATH} - INSTRUCTIONS
    assert "__ocml_native_exp_f32" in output and errors == ""


def test_our_llvm_reads_every_instruction_and_constant_as_rocm_s_does():
    original = OCML.read_bytes()
    with llvm.modules() as parse:
        ours = parse(bitcode.without_new_attributes(original)).as_bitcode()
    theirs, ours = (by_rocm_s_llvm(module).decode() for module in (original, ours))
    assert theirs.count("\ndefine ") > 1000 and "denormal_fpenv(dynamic)" in theirs
    assert ours.splitlines() == theirs.replace(" denormal_fpenv(dynamic)", "").splitlines()


def test_an_older_ocml_is_left_as_it_is():
    original = ocml.OCML.locate().read_bytes()
    assert bitcode.without_new_attributes(original) == original


def test_a_kernel_for_gfx1250_starts_as_rocm_s_own_do():
    with llvm.modules() as parse:
        empty = parse("define amdgpu_kernel void @empty() { ret void }").as_bitcode()
    ours = lw.kernel(lambda x: x.fill(1)).compile(np.zeros(1), target="gfx1250").binary
    assert first_instructions(ours) == first_instructions(by_rocm_s_llvm(empty, "gfx1250"))


def test_no_instructions_are_paired_on_gfx1250():
    kernel = lw.kernel(lambda x: x.fill(math.sin(x[lw.global_id()])))
    assert "v_dual_" in kernel.compile(np.zeros(1), target="gfx1201").assembly
    assert "v_dual_" not in kernel.compile(np.zeros(1), target="gfx1250").assembly


def test_a_branch_that_gfx1250_can_not_take_is_refused():
    steps = "".join(f"        value = {step}.5 / value\n" for step in range(2000))
    source = f"def long(x):\n    value = x[0]\n    while value > 0:\n{steps}    x[0] = value\n"
    long = lw.kernel(define(source).long, checks=False)
    with pytest.raises(lw.CompileError, match=r"more than 128 KiB of code.*\n.*split the kernel"):
        long.compile(np.zeros(1), target="gfx1250")
    code_objects.check(long.compile(np.zeros(1), target="gfx1201")._compiled)
