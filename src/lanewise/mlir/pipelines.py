"""What MLIR's passes are for every target."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from lanewise.errors import Error

PREPARE = "convert-linalg-to-loops,expand-strided-metadata,lower-affine"
OUTLINE = "gpu-launch-sink-index-computations,gpu-kernel-outlining"

LOOPS = "convert-vector-to-scf,lower-affine,convert-scf-to-cf"
_THREADS = "async-to-async-runtime,async-runtime-ref-counting,convert-async-to-llvm"
_FINISH = "convert-to-llvm,reconcile-unrealized-casts"


class Pipeline(NamedTuple):
    """One target's passes. `before` and `after` may rewrite the program's text around them."""

    kernels: str
    """The passes that lower the kernels."""
    binary: str
    """The options of `gpu-module-to-binary`."""
    host: str = "gpu-to-llvm"
    before: Callable[[str], str] = str
    after: Callable[[str], str] = str

    def passes(self, has_threads: bool) -> str:
        steps = self.kernels, LOOPS, self.host, _THREADS * has_threads, _FINISH
        return f"{','.join(filter(None, steps))},gpu-module-to-binary{{{self.binary}}}"


def link(name: Path, locate: Callable[[], Path]) -> None:
    """Put a tool or a library where a pass looks for it."""
    with suppress(Error):  # the program may not need it
        found = locate()
        name.parent.mkdir(parents=True)
        name.symlink_to(found)
