"""From MLIR to PTX."""

from __future__ import annotations

import re
from pathlib import Path

from lanewise.compiler.targets.nvptx.libdevice import LIBDEVICE
from lanewise.mlir.pipelines import LOOPS, Pipeline, link

_HOPPER_ONLY = re.compile(r"\bnvvm\.(wgmma|setmaxregister)\b")
"""These need sm_90a, whose PTX no later GPU takes."""


def pipeline(program: str, capability: int, folder: Path) -> Pipeline:
    chip = max(each for each in (60, 70, 75, 80, 86, 89, 90) if each <= capability)
    link(folder / "nvvm/libdevice/libdevice.10.bc", LIBDEVICE.locate)
    suffix = "a" * bool(capability == 90 and _HOPPER_ONLY.search(program))
    attach = f"nvvm-attach-target{{chip=sm_{chip}{suffix} features=+ptx80}}"
    passes = f"{LOOPS},convert-nvvm-to-llvm,{attach}"
    toolkit = " toolkit=." * (folder / "nvvm").exists()
    passes += ",gpu.module(convert-gpu-to-nvvm)"
    return Pipeline(passes, f"format=isa{toolkit}", after=_require_libdevice)


def _require_libdevice(program: str) -> str:
    """Without it MLIR leaves the calls in, and only the driver would complain."""
    if re.search(r"\.extern \.func [^;]*?\b__nv_", program):
        LIBDEVICE.locate()
    return program
