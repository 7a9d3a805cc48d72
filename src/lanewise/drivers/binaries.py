"""Reads ELF files, and checks that a binary is complete: a driver gets an address and no length."""

from __future__ import annotations

import platform
import re
import struct
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from lanewise.errors import Error, error_of

ELF = b"\x7fELF"
SPIRV = b"\x03\x02\x23\x07"
FATBIN = b"\x50\xed\x55\xba"
BUNDLE, COMPRESSED_BUNDLE = b"__CLANG_OFFLOAD_BUNDLE__", b"CCOB"
"""`hipcc --genco` bundles a code object for each chip."""

NVIDIA, INTEL, AMD = 190, 205, 224
MACHINES = {
    62: "x86_64",
    183: "aarch64",
    NVIDIA: "an NVIDIA GPU",
    INTEL: "an Intel GPU",
    AMD: "an AMD GPU",
}
"""By their numbers in an ELF header."""

SECTION, SYMBOL = struct.Struct("<IIQQQQIIQQ"), struct.Struct("<IBBHQQ")
_HEADER, _NOTE = struct.Struct("<16xH14xQQ6xHHxxHH"), struct.Struct("<3I")
_RELOCATABLE, _GLOBAL_FUNCTION = 1, 0x12
_SYMBOLS, _STRINGS, _NOTES, _NO_BYTES = 2, 3, 7, 8
_INTEL_USES = range(0xFF01, 0xFF14)
"""Intel's older files name no machine, and have types of their own."""
_CUDA_MEMORY = 0x70000007, 0x70000009, 0x7000000A, 0x70000015
"""The types of a cubin's sections that have a size and no bytes."""
_MAX_OVERLAP = 16
"""A valid file's parts may share bytes, but only so often: else reading them could take hours."""


class Section(NamedTuple):
    name: int
    kind: int
    flags: int
    address: int
    offset: int
    size: int
    link: int
    info: int
    alignment: int
    entry_size: int


class Elf:
    """A 64-bit ELF file for `machine`, whose sections all lie inside it."""

    def __init__(self, binary: bytes, machine: str) -> None:
        require(binary, _HEADER.size)
        use, segments_at, at, segment_size, segments, count, names = _HEADER.unpack_from(binary)
        found = MACHINES.get(machine_of(binary), "another processor")
        if found != machine or binary[4:6] != b"\2\1":
            raise bad(f"is for {found}, and not for {machine}")
        require(
            binary, max(end := at + count * SECTION.size, segments_at + segments * segment_size)
        )
        self.binary, self.is_linked = binary, use != _RELOCATABLE
        self.headers_at, self.section_names = at, names
        self.sections = list(map(Section._make, SECTION.iter_unpack(binary[at:end])))
        for number, section in enumerate(self.sections):
            if section.kind == _NO_BYTES or section.kind in _CUDA_MEMORY:
                section = self.sections[number] = section._replace(offset=0, size=0)
            require(binary, section.offset + section.size)
        limit_overlap(binary, sum(each.size for each in self.sections))
        tables = (number for number, each in enumerate(self.sections) if each.kind == _SYMBOLS)
        self.symbol_table = next(tables, None)

    def contents(self, number: int) -> bytes:
        section = self.sections[number]
        return self.binary[section.offset : section.offset + section.size]

    def strings(self, table: int, starts: Iterable[int]) -> list[str]:
        """The strings at those offsets in a string table. They are empty if there is no table."""
        found, total = [], 0
        data = (self.contents(table) if table < len(self.sections) else b"") + b"\0"
        for start in starts:
            text = data[start : data.find(b"\0", start)]
            limit_overlap(self.binary, total := total + len(text))
            found.append(text.decode(errors="replace"))
        return found

    def symbols(self, wanted: Callable[[int, int, int], object]) -> list[str]:
        """The names of the symbols for which `wanted(st_info, st_other, st_shndx)` is true."""
        if self.symbol_table is None:
            return []
        link, table = self.sections[self.symbol_table].link, self.contents(self.symbol_table)
        has_names = link < len(self.sections) and self.sections[link].kind == _STRINGS
        if not has_names or len(table) % SYMBOL.size:
            raise bad("is damaged: its table of symbols makes no sense")
        return self.strings(
            link, [at for at, *rest in SYMBOL.iter_unpack(table) if wanted(*rest[:3])]
        )

    def functions(self) -> list[str]:
        """The names of the public functions that it defines."""
        return self.symbols(
            lambda info, other, at: info == _GLOBAL_FUNCTION and at and not other & 3
        )

    def notes(self) -> Iterator[tuple[tuple[bytes, int], bytes]]:
        """Each note's owner and type, and its contents."""
        for data in (
            self.contents(n) for n, each in enumerate(self.sections) if each.kind == _NOTES
        ):
            at = 0
            while at + _NOTE.size <= len(data):
                owner_size, size, kind = _NOTE.unpack_from(data, at)
                owner = data[at + _NOTE.size : at + _NOTE.size + owner_size].rstrip(b"\0")
                at += _NOTE.size + owner_size + -owner_size % 4
                yield (owner, kind), data[at : at + size]
                at += size + -size % 4


def check_for_cuda(binary: bytes) -> list[str]:
    """The kernels' names, in PTX or a cubin. A fatbin's may be compressed, and aren't given."""
    if binary.startswith(ELF):
        return Elf(binary, MACHINES[NVIDIA]).functions()
    if binary.startswith(FATBIN):
        require(binary, 16)
        require(binary, sum(struct.unpack_from("<6xHQ", binary)))
        return []
    if b".version" not in binary:
        raise bad(f"is no PTX, cubin or fatbin: it starts with {binary[:16]!r}")
    return [name.decode() for name in re.findall(rb"\.entry\s+([\w$]+)", binary)]


def check_for_cpu(binary: bytes) -> list[str]:
    """The names of an object file's public functions."""
    if not binary.startswith(ELF):
        raise bad(f"is no ELF object, as the CPU needs: it starts with {binary[:16]!r}")
    elf = Elf(binary, platform.machine())
    names = elf.functions()
    if elf.is_linked:
        raise bad("is linked already. The CPU takes an object file, as from `cc -c -fPIC`")
    if not names:
        raise bad("has no public function")
    return names


def machine_of(binary: bytes) -> int:
    use, machine = struct.unpack_from("<HH", binary.ljust(20, b"\0"), 16)
    return INTEL if not machine and use in _INTEL_USES else int(machine)


def parameter_size(number: object) -> int:
    """A parameter's size or offset, from an int or its digits."""
    if isinstance(number, str | bytes) and len(number) < 20:
        number = int(number)
    if type(number) is not int or not 0 <= number < 2**31:
        raise bad("is damaged: the size or the offset of a kernel's parameter makes no sense")
    return number


def limit_overlap(binary: bytes, total: int) -> None:
    """`total` is the summed size of some of the binary's parts."""
    if total > _MAX_OVERLAP * len(binary):
        raise bad("is damaged: its parts lie on top of one another")


def require(binary: bytes, size: int) -> None:
    if len(binary) < size:
        raise bad(f"is truncated: it has {len(binary):,} bytes, and its headers need {size:,}")


def bad(problem: str) -> Error:
    return error_of(Error, ValueError, f"the binary {problem}")
