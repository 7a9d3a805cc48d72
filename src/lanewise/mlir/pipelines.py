"""MLIR's passes for each target."""

from __future__ import annotations

import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from lanewise.compiler import targets
from lanewise.compiler.targets import amdgcn, nvptx, spirv
from lanewise.compiler.targets.amdgcn.ocml import OCML
from lanewise.compiler.targets.libdevice import LIBDEVICE
from lanewise.errors import Error
from lanewise.mlir import tools

PREPARE = (
    "convert-linalg-to-loops,expand-strided-metadata,lower-affine,"
    "gpu-launch-sink-index-computations,gpu-kernel-outlining"
)

_LOOPS = "convert-vector-to-scf,lower-affine,convert-scf-to-cf"
_THREADS = "async-to-async-runtime,async-runtime-ref-counting,convert-async-to-llvm"
_FINISH = "convert-to-llvm,reconcile-unrealized-casts"
_SPIRV_CAPABILITIES = "Addresses,Kernel,Int8,Int16,Int64,Float16,Float16Buffer,Float64,Vector16"


class Pipeline(NamedTuple):
    kernels: str
    """The passes that lower the kernels."""
    binary: str
    """The options of `gpu-module-to-binary`."""
    host: str = "gpu-to-llvm"
    before: Callable[[str], str] = str
    after: Callable[[str], str] = str

    def passes(self, has_threads: bool) -> str:
        steps = self.kernels, _LOOPS, self.host, _THREADS * has_threads, _FINISH
        return f"{','.join(filter(None, steps))},gpu-module-to-binary{{{self.binary}}}"


def choose(program: str, target: str, folder: Path) -> Pipeline | None:
    """It is to run in `folder`, so that no option needs a user's path."""
    kind = targets.find(target)
    if not re.search(r"^ *gpu\.module ", program, re.MULTILINE):
        return Pipeline("", "")
    match kind:
        case nvptx.Nvptx(capability):
            chip = max(each for each in (60, 70, 75, 80, 86, 89, 90) if each <= capability)
            _link(folder / "nvvm/libdevice/libdevice.10.bc", LIBDEVICE.locate)
            attach = f"nvvm-attach-target{{chip=sm_{chip} features=+ptx80}}"
            passes = f"convert-nvgpu-to-nvvm,{_LOOPS},convert-nvvm-to-llvm,{attach}"
            toolkit = " toolkit=." * (folder / "nvvm").exists()
            passes += ",gpu.module(convert-gpu-to-nvvm)"
            return Pipeline(passes, f"format=isa{toolkit}", after=_require_libdevice)
        case amdgcn.Amdgcn(amd):
            linker = tools.find("ld.lld")
            _link(folder / "llvm/bin/ld.lld", lambda: linker)
            _link(folder / "amdgcn/bitcode", lambda: OCML.locate().parent)
            wide = str(amd.lanes == 64).lower()
            attach = f"rocdl-attach-target{{chip={amd.name} abi=500 wave64={wide}}}"
            convert = f"gpu.module(convert-gpu-to-rocdl{{chipset={amd.name} runtime=HIP}})"
            return Pipeline(f"{_LOOPS},{attach},{convert}", "format=bin toolkit=.")
        case spirv.Spirv():
            return _THROUGH_SPIRV_DIALECT if "spirv.entry_point_abi" in program else _THROUGH_LLVM
    return None


def _link(name: Path, locate: Callable[[], Path]) -> None:
    with suppress(Error):  # the program may not need it
        found = locate()
        name.parent.mkdir(parents=True)
        name.symlink_to(found)


def _require_libdevice(program: str) -> str:
    """Without it MLIR leaves the calls in, and only the driver would complain."""
    if re.search(r"\.extern \.func [^;]*?\b__nv_", program):
        LIBDEVICE.locate()
    return program


def _number_spaces(program: str) -> str:
    """The host's passes meet the kernels' memrefs on this way, and know only numbers."""
    for space, number in (("global", 1), ("workgroup", 3)):
        program = program.replace(f"#gpu.address_space<{space}>", str(number))
    return program


def _bitcode_to_spirv(program: str) -> str:
    """MLIR itself gives SPIR-V only as text, or else a binary for one chip."""

    def convert(found: re.Match[str]) -> str:
        escapes = rb"\\(\\)|\\([0-9A-F]{2})"
        code = re.sub(escapes, lambda m: m[1] or bytes.fromhex(m[2].decode()), found[2].encode())
        binary = tools.run("llc", "-filetype=obj", "-O0", given=code)
        return found[1] + 'bin = "' + "".join(f"\\{byte:02X}" for byte in binary) + '"'

    return re.sub(r'(#gpu\.object<#xevm\.target\b[^\n]*?)offload = "([^"]*)"', convert, program)


_THROUGH_SPIRV_DIALECT = Pipeline(
    f"spirv-attach-target{{ver=v1.0 caps={_SPIRV_CAPABILITIES}}},"
    "convert-gpu-to-spirv{use-64bit-index=true},"
    "gpu.module(spirv.module(spirv-lower-abi-attrs,spirv-update-vce))",
    "",
    host="convert-to-llvm,gpu-to-llvm{use-bare-pointers-for-kernels=true}",
)
_THROUGH_LLVM = Pipeline(
    "xevm-attach-target{O=0},gpu.module(convert-gpu-to-llvm-spv{use-64bit-index=true})",
    "format=llvm",
    before=_number_spaces,
    after=_bitcode_to_spirv,
)
"""LLVM's optimiser is left out, as its SPIR-V back end fails on some of what it makes."""
