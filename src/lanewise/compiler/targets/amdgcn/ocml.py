"""Finds ocml, AMD's math library, and defines its control constants."""

from __future__ import annotations

from pathlib import Path

from lanewise import _rocm
from lanewise.compiler.source.locations import compile_error
from lanewise.compiler.targets.amdgcn.bitcode import without_new_attributes
from lanewise.compiler.targets.amdgcn.chips import Chip
from lanewise.compiler.targets.toolchain.math_library import MathLibrary

_FOLDERS = (
    "amdgcn/bitcode",
    "lib/llvm/amdgcn/bitcode",
    "lib/amdgcn/bitcode",
    "lib/llvm/lib/clang/*/lib/amdgcn/bitcode",
    "lib/*/amdgcn/bitcode",
    "lib/llvm-*/lib/clang/*/amdgcn/bitcode",
    "lib64/rocm/llvm/lib/clang/*/amdgcn/bitcode",
    "lib",
)
"""Where AMD, conda-forge, the Linux distributions and Triton put it."""


def _locate() -> Path:
    for path in _rocm.files(*(f"{folder}/ocml.bc" for folder in _FOLDERS)):
        return path
    raise compile_error(
        OSError,
        f"this kernel's math functions need AMD's ocml.bc, which isn't under {_rocm.searched()}",
        fix="Install the package rocm-device-libs, or set ROCM_PATH to a ROCm that has it.",
    )


OCML = MathLibrary("__ocml_", _locate, repair=without_new_attributes)


def controls(chip: Chip) -> str:
    """ocml's control constants, set to keep subnormals, infinities and NaNs."""
    major, minor, stepping = chip.version
    values = {
        "finite_only_opt": "i8 0",
        "unsafe_math_opt": "i8 0",
        "daz_opt": "i8 0",
        "correctly_rounded_sqrt32": "i8 1",
        "wavefrontsize64": f"i8 {int(chip.lanes == 64)}",
        "ISA_version": f"i32 {1000 * major + 100 * minor + stepping}",
    }
    return "\n".join(
        f"@__oclc_{name} = linkonce_odr hidden addrspace(4) constant {value}"
        for name, value in values.items()
    )
