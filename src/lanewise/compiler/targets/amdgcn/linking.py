"""Links LLVM's object file into a code object that HIP can load: with comgr, or else ld.lld."""

from __future__ import annotations

import os
import subprocess
import tempfile
from pathlib import Path

from lanewise import _rocm
from lanewise.compiler.source.locations import compile_error
from lanewise.compiler.targets.amdgcn import comgr


def link(relocatable: bytes, isa: str) -> bytes:
    try:
        return comgr.load().link(relocatable, isa)
    except comgr.ComgrError as error:
        problems = [f"comgr: {error}"]
    for linker in (linkers := _linkers()):
        try:
            return _run(linker, relocatable)
        except OSError as error:
            problems.append(f"{linker}: {error}")
    if not linkers:
        problems.append("ld.lld: it is neither there nor on the PATH")
    raise compile_error(
        OSError,
        "\n  ".join(("code for an AMD GPU needs a linker, and none works:", *problems)),
        fix="Install ROCm and set ROCM_PATH to it, or install LLVM's lld.",
    )


def _linkers() -> list[Path]:
    found = _rocm.files("llvm/bin/ld.lld", "lib/llvm/bin/ld.lld", "bin/ld.lld")
    for folder in filter(os.path.isabs, os.get_exec_path()):
        for pattern in ("ld.lld", "ld.lld-[0-9]*"):
            found += _rocm.newest_first(Path(folder), pattern)
    return list(dict.fromkeys(found))


def _run(linker: Path, relocatable: bytes) -> bytes:
    with tempfile.TemporaryDirectory(prefix="lanewise-") as folder:
        given, made = Path(folder, "kernel.o"), Path(folder, "kernel.hsaco")
        given.write_bytes(relocatable)
        done = subprocess.run(
            [linker, "-shared", "--no-undefined", "--threads=1", given, "-o", made],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
        )
        if done.returncode:
            raise OSError(done.stderr.strip() or f"it ended with status {done.returncode}")
        return made.read_bytes()
