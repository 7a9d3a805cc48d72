"""MLIR's passes for each target that it can make kernels for."""

from __future__ import annotations

import re
from pathlib import Path

from lanewise.compiler import targets
from lanewise.compiler.targets.amdgcn import Amdgcn
from lanewise.compiler.targets.nvptx import Nvptx
from lanewise.compiler.targets.spirv import Spirv
from lanewise.mlir.pipelines import OUTLINE, PREPARE, Pipeline
from lanewise.mlir.targets import amdgcn, nvptx, spirv


def first_passes(source: bytes, target: str) -> str:
    """They end with the kernels in modules, and `choose` gives the rest."""
    # A tensor map can't become a kernel's parameter until it has been lowered to a pointer.
    has_nvgpu = b"nvgpu" in source and isinstance(targets.find(target), Nvptx)
    return ",".join([PREPARE, *["convert-nvgpu-to-nvvm"] * has_nvgpu, OUTLINE])


def choose(program: str, target: str, folder: Path) -> Pipeline | None:
    """The pipeline is to run in `folder`, so that no option needs a user's path."""
    kind = targets.find(target)
    if not re.search(r"^ *gpu\.module ", program, re.MULTILINE):
        return Pipeline("", "")
    match kind:
        case Nvptx(capability=capability):
            return nvptx.pipeline(program, capability, folder)
        case Amdgcn(chip=chip):
            return amdgcn.pipeline(chip.name, chip.lanes, folder)
        case Spirv():
            return spirv.pipeline(program)
    return None
