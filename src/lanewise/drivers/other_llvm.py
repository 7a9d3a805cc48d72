"""Keeps a driver's compiler on its own LLVM, in a process that has another, as MLIR's programs do.

libMLIR exports LLVM's templates with no version, so the linker would bind any LLVM's calls to them.
"""

from __future__ import annotations

import ctypes
import os
from collections.abc import Iterable
from contextlib import suppress


def load_isolated(compilers: Iterable[str | os.PathLike[str]]) -> None:
    """Load the first usable one of these libraries with `RTLD_DEEPBIND`, before its driver does."""
    if not hasattr(ctypes.CDLL(None), "LLVMContextCreate"):
        return  # deep binding would also bypass a malloc that the program has preloaded
    for compiler in compilers:
        with suppress(OSError):
            ctypes.CDLL(os.fspath(compiler), os.RTLD_DEEPBIND)
            return
