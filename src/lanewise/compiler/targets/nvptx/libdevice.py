"""Finds libdevice, NVIDIA's math library."""

from __future__ import annotations

import contextlib
import os
import shutil
from pathlib import Path

from lanewise.compiler.source.locations import compile_error
from lanewise.compiler.targets.toolchain.math_library import MathLibrary

TOOLKITS = "/usr/local/cuda", "/opt/cuda", "/usr/lib/cuda"
"""Where NVIDIA's installer, Arch and Debian put the CUDA toolkit."""


def _locate() -> Path:
    from cuda import pathfinder

    with contextlib.suppress(Exception):  # it searches wheels, conda and CUDA's variables
        return Path(pathfinder.find_bitcode_lib("device"))
    toolkits = _toolkits()
    for toolkit in toolkits:
        if os.path.isfile(path := toolkit / "nvvm/libdevice/libdevice.10.bc"):
            return path
    raise compile_error(
        OSError,
        "this kernel's math functions need NVIDIA's libdevice, which is neither in this Python's "
        f"packages nor under {', '.join(map(str, toolkits))}",
        fix="Install it with `pip install nvidia-nvvm`, as the extra `cuda` does, "
        "or set CUDA_HOME to a toolkit.",
    )


def _toolkits() -> list[Path]:
    """The toolkits to search: only the user's, if a variable names one."""
    if chosen := os.environ.get("CUDA_PATH") or os.environ.get("CUDA_HOME"):
        return [Path(chosen)]
    nvcc = shutil.which("nvcc")
    return [*([Path(nvcc).resolve().parent.parent] if nvcc else []), *map(Path, TOOLKITS)]


LIBDEVICE = MathLibrary("__nv_", _locate, preoptimize=True)
