"""Finds MLIR's and LLVM's programs, and runs them."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
from functools import cache
from pathlib import Path

from lanewise.errors import CompileError, Error, error_of

OLDEST = 22

_PACKAGES = {"mlir-opt": "mlir-22-tools", "mlir-translate": "mlir-22-tools", "cc": "gcc"}
_PACKAGES |= {"opt": "llvm-22", "llc": "llvm-22", "ld.lld": "lld-22"}


@cache
def find(name: str) -> Path:
    """LLVM's programs must be of one release, so those beside `mlir-opt` come first."""
    beside = [] if name == "mlir-opt" else [find("mlir-opt").resolve().with_name(name)]
    folders = [Path(folder) for folder in os.get_exec_path() if os.path.isabs(folder)]
    numbered = {
        int(found[1]): path
        for folder in reversed(folders)
        for path in folder.glob(f"{name}-[0-9]*")
        if (found := re.fullmatch(r".*-(\d+)", path.name))
    }
    newest = [numbered[number] for number in sorted(numbered, reverse=True) if number >= OLDEST]
    for candidate in map(str, (*beside, name, *newest)):
        if path := shutil.which(candidate):
            return Path(path).absolute()
    packages = "mlir-22-tools llvm-22 lld-22" if name == "mlir-opt" else _PACKAGES[name]
    message = (
        f"{name} isn't on PATH, under that name or as {name}-{OLDEST} or later. "
        f"On Debian, install it with `apt install {packages}`"
    )
    raise error_of(Error, FileNotFoundError, message)


def support_libraries() -> list[Path]:
    """MLIR's own, for printing and for the async dialect."""
    folder = find("mlir-opt").resolve().parents[1] / "lib"
    names = "runner_utils", "c_runner_utils", "async_runtime"
    return [path for name in names for path in sorted(folder.glob(f"libmlir_{name}.so*"))[:1]]


def run(name: str, *arguments: str | Path, given: bytes = b"", folder: Path | None = None) -> bytes:
    command = [find(name), *arguments]
    done = subprocess.run(command, input=given, capture_output=True, cwd=folder, check=False)
    if done.returncode:
        report = done.stderr.decode(errors="replace").partition("PLEASE submit a bug")[0]
        lines = [line[:300] for line in report.splitlines()[:20]] or ["It crashed."]
        raise error_of(CompileError, ValueError, "\n".join([f"{name} failed:", *lines]))
    return done.stdout
