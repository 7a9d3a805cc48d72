"""From MLIR to a code object for AMD's GPUs."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path

from lanewise.compiler.targets.amdgcn.bitcode import without_new_attributes
from lanewise.compiler.targets.amdgcn.ocml import OCML
from lanewise.errors import Error
from lanewise.mlir import tools
from lanewise.mlir.pipelines import LOOPS, Pipeline, link


def pipeline(chip: str, lanes: int, folder: Path) -> Pipeline:
    linker = tools.find("ld.lld")
    link(folder / "llvm/bin/ld.lld", lambda: linker)
    (libraries := folder / "amdgcn/bitcode").mkdir(parents=True)
    with suppress(Error):  # the program may need none
        for path in OCML.locate().parent.glob("*.bc"):  # MLIR's LLVM may be older than ROCm's
            (libraries / path.name).write_bytes(without_new_attributes(path.read_bytes()))
    wide = str(lanes == 64).lower()
    attach = f"rocdl-attach-target{{chip={chip} abi=500 wave64={wide}}}"
    convert = f"gpu.module(convert-gpu-to-rocdl{{chipset={chip} runtime=HIP}})"
    return Pipeline(f"{LOOPS},{attach},{convert}", "format=bin toolkit=.")
