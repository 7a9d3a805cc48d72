"""NVIDIA's math library."""

from __future__ import annotations

from pathlib import Path

from lanewise.compiler.locations import compile_error
from lanewise.compiler.targets.math_library import MathLibrary


def _locate() -> Path:
    from cuda import pathfinder

    try:
        return Path(pathfinder.find_bitcode_lib("device"))
    except Exception as error:
        raise compile_error(
            OSError,
            "this kernel's math functions need NVIDIA's libdevice, which wasn't found",
            fix="Install it with `pip install lanewise[cuda]`, or set CUDA_HOME to a toolkit.",
        ) from error


LIBDEVICE = MathLibrary("__nv_", _locate)
