"""What a dynamic loader would do for an ELF object, and LLVM's linker leaves undone."""

from __future__ import annotations

import platform
from typing import NamedTuple

from lanewise.drivers.binaries import SECTION, SYMBOL, Elf

_CONSTRUCTORS, _DESTRUCTORS = 14, 15
_GLOBAL, _GLOBAL_DATA = 1, 0x11
_NO_PRIORITY = 65536


class Table(NamedTuple):
    """An `.init_array` or `.fini_array` section: a list of functions' addresses."""

    section: int
    length: int

    @property
    def symbol(self) -> str:
        return f"lanewise.table.{self.section}"


class Object(Elf):
    """An object for the CPU. Its `binary` gains a symbol for each table, to find that by."""

    def __init__(self, binary: bytes) -> None:
        super().__init__(binary, platform.machine())
        self.constructors = self._tables(_CONSTRUCTORS)
        self.destructors = self._tables(_DESTRUCTORS)
        if self.constructors or self.destructors:
            self._add_symbols(self.constructors + self.destructors)

    def needs(self) -> list[str]:
        """The symbols that it uses and doesn't define, other than the weak ones."""
        return self.symbols(lambda info, _, section: info >> 4 == _GLOBAL and not section)

    def _tables(self, kind: int) -> list[Table]:
        found = {n: each for n, each in enumerate(self.sections) if each.kind == kind and each.size}
        names = self.strings(self.section_names, (each.name for each in found.values()))
        ranked = sorted(zip(map(_priority, names), found, strict=True))
        return [Table(number, found[number].size // 8) for _, number in ranked]

    def _add_symbols(self, tables: list[Table]) -> None:
        assert self.symbol_table is not None
        names = [table.symbol.encode() + b"\0" for table in tables]
        at, symbols = self._extend(self.sections[self.symbol_table].link, b"".join(names)), []
        for name, (section, length) in zip(names, tables, strict=True):
            symbols.append(SYMBOL.pack(at, _GLOBAL_DATA, 0, section, 0, 8 * length))
            at += len(name)
        self._extend(self.symbol_table, b"".join(symbols))

    def _extend(self, number: int, more: bytes) -> int:
        """Move a section to the end of the file, and add to it. Gives its old size."""
        old, binary = self.contents(number), bytearray(self.binary + bytes(-len(self.binary) % 8))
        moved = self.sections[number]._replace(offset=len(binary), size=len(old) + len(more))
        SECTION.pack_into(binary, self.headers_at + number * SECTION.size, *moved)
        self.sections[number], self.binary = moved, bytes(binary) + old + more
        return len(old)


def _priority(name: str) -> int:
    ending = name.rpartition(".")[2]
    return int(ending) if ending.isdecimal() and len(ending) < 9 else _NO_PRIORITY
