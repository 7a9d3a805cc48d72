"""MLIR's passes for each target that it can make kernels for."""

from __future__ import annotations

import re
from pathlib import Path

from lanewise.compiler import targets
from lanewise.compiler.targets.amdgcn import Amdgcn
from lanewise.compiler.targets.nvptx import Nvptx
from lanewise.compiler.targets.spirv import Spirv
from lanewise.mlir.pipelines import Pipeline
from lanewise.mlir.targets import amdgcn, nvptx, spirv


def choose(program: str, target: str, folder: Path) -> Pipeline | None:
    """The pipeline is to run in `folder`, so that no option needs a user's path."""
    kind = targets.find(target)
    if not re.search(r"^ *gpu\.module ", program, re.MULTILINE):
        return Pipeline("", "")
    match kind:
        case Nvptx(capability=capability):
            return nvptx.pipeline(capability, folder)
        case Amdgcn(chip=chip):
            return amdgcn.pipeline(chip.name, chip.lanes, folder)
        case Spirv():
            return spirv.pipeline(program)
    return None
