"""Links an ELF object into this process, with LLVM's OrcJIT."""

from __future__ import annotations

import ctypes
import itertools
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from typing import Any

import llvmlite.binding as llvm

from lanewise.drivers import outline_atomics
from lanewise.drivers.objects import Object, Table
from lanewise.drivers.protocol import Loaded
from lanewise.errors import DriverError, Error, error_of

LIBRARIES = "libm.so.6", "libmvec.so.1", "libgcc_s.so.1"
"""The libraries that a kernel may call. A missing one matters only to a kernel that needs it."""

HANDLE = "__dso_handle"
"""C++ gives the C library its static objects' destructors under this symbol's address."""
BY_THE_LINKER = "_GLOBAL_OFFSET_TABLE_", HANDLE

_numbers = itertools.count()

LINKS = 64
"""A linker keeps 9 KB of each library that it has unloaded, so it is given only so many."""

_linkers: dict[int, Any] = {}
_loaded: Counter[int] = Counter()


class Linked:
    """A `Library` on the CPU."""

    def __init__(self, binary: bytes, names: Sequence[str], max_group_size: int) -> None:
        self.names = names
        self._max_group_size = max_group_size
        _start()
        elf, process = Object(binary), ctypes.CDLL(None)
        absent = [name for name in elf.needs() if not _has(process, name)]
        supplied = {name: text for name in absent if (text := outline_atomics.definition(name))}
        if missing := [name for name in absent if name not in supplied]:
            message = (
                f"the binary uses {', '.join(missing)}, which neither it nor this process defines. "
                "Join the objects with `ld -r`, or first load the library that has it with "
                "ctypes.CDLL(path, ctypes.RTLD_GLOBAL)."
            )
            raise error_of(Error, ValueError, message)
        builder = llvm.JITLibraryBuilder().add_object_img(elf.binary).add_current_process()
        if supplied:
            builder.add_ir("\n".join(supplied.values()))
        for name in (*names, *(each.symbol for each in elf.constructors + elf.destructors)):
            builder.export_symbol(name)
        self._has_statics = HANDLE in elf.needs()
        if self._has_statics:
            builder.export_symbol(HANDLE)
        self._batch = (number := next(_numbers)) // LINKS
        try:
            self._library = builder.link(_linker(self._batch), f"lanewise-{number}")
        except RuntimeError as error:
            message = f"{', '.join(names)} can't be linked into this process: {error}"
            raise DriverError(message) from None
        _loaded[self._batch] += 1
        self._destructors = self._functions(elf.destructors)
        for constructor in self._functions(elf.constructors):
            constructor()

    def find(self, name: str) -> Loaded | None:
        return Loaded(self._library[name], self._max_group_size, 0) if name in self.names else None

    def unload(self) -> None:
        if self._has_statics:
            ctypes.CDLL(None)["__cxa_finalize"](ctypes.c_void_p(self._library[HANDLE]))
        for destructor in reversed(self._destructors):
            destructor()
        self._library.close()
        _loaded[self._batch] -= 1

    def _functions(self, tables: list[Table]) -> list[Callable[[], None]]:
        return [
            ctypes.CFUNCTYPE(None)(address)
            for table in tables
            for address in (ctypes.c_size_t * table.length).from_address(
                self._library[table.symbol]
            )
        ]


def _has(process: ctypes.CDLL, symbol: str) -> bool:
    try:
        return symbol in BY_THE_LINKER or process[symbol] is not None
    except AttributeError:
        return False


@cache
def _start() -> None:
    for name in LIBRARIES:
        with suppress(OSError):
            ctypes.CDLL(name, ctypes.RTLD_GLOBAL)
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()


def _linker(batch: int) -> Any:
    """The caller holds the runtime's lock for loading, as does whoever unloads."""
    if batch not in _linkers:
        for old in [each for each in _linkers if not _loaded[each]]:
            del _loaded[old]
            _linkers.pop(old).close()
        _linkers[batch] = llvm.create_lljit_compiler(use_jit_link=True)
    return _linkers[batch]
