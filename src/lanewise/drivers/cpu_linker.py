"""Links an ELF object into this process, with LLVM's OrcJIT."""

from __future__ import annotations

import ctypes
import itertools
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any

import llvmlite.binding as llvm

from lanewise.errors import DriverError

LIBRARIES = "libm.so.6", "libmvec.so.1", "libgcc_s.so.1"
"""Those that a kernel may call. One that is missing matters only to a kernel that needs it."""

_numbers = itertools.count()


def link(binary: bytes, entry: str) -> tuple[int, Callable[[], None]]:
    """The address of `entry`, and a function that unloads the object."""
    builder = llvm.JITLibraryBuilder().add_object_img(binary).add_current_process()
    try:
        library = builder.export_symbol(entry).link(_linker(), f"lanewise-{next(_numbers)}")
    except RuntimeError as error:
        raise DriverError(f"{entry} can't be linked into this process: {error}") from None
    return library[entry], library.close


@cache
def _linker() -> Any:
    for name in LIBRARIES:
        with suppress(OSError):
            ctypes.CDLL(name, ctypes.RTLD_GLOBAL)
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.create_lljit_compiler(use_jit_link=True)
