"""Links an ELF object into this process, with LLVM's OrcJIT."""

from __future__ import annotations

import ctypes
import itertools
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from typing import Any

import llvmlite.binding as llvm

from lanewise.drivers.protocol import Loaded
from lanewise.errors import DriverError

LIBRARIES = "libm.so.6", "libmvec.so.1", "libgcc_s.so.1"
"""Those that a kernel may call. One that is missing matters only to a kernel that needs it."""

_numbers = itertools.count()


class Linked:
    def __init__(self, binary: bytes, names: Sequence[str], max_group_size: int) -> None:
        self.names = names
        self._max_group_size = max_group_size
        builder = llvm.JITLibraryBuilder().add_object_img(binary).add_current_process()
        for name in names:
            builder.export_symbol(name)
        try:
            self._library = builder.link(_linker(), f"lanewise-{next(_numbers)}")
        except RuntimeError as error:
            message = f"{', '.join(names)} can't be linked into this process: {error}"
            raise DriverError(message) from None

    def find(self, name: str) -> Loaded | None:
        return Loaded(self._library[name], self._max_group_size, 0) if name in self.names else None

    def unload(self) -> None:
        self._library.close()


@cache
def _linker() -> Any:
    for name in LIBRARIES:
        with suppress(OSError):
            ctypes.CDLL(name, ctypes.RTLD_GLOBAL)
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.create_lljit_compiler(use_jit_link=True)
