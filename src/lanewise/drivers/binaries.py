"""Checks that a binary is whole. A driver takes an address and no length, and would read on."""

from __future__ import annotations

import platform
import re
import struct
from collections.abc import Iterable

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

_HEADER = struct.Struct("<16xHH12xQQ6xHHHHH")
_SECTION = struct.Struct("<4xI16xQQI20x")
_SYMBOL = struct.Struct("<IBBH16x")
_NOTE = struct.Struct("<3I")
_RELOCATABLE, _GLOBAL_FUNCTION = 1, 0x12
_SYMBOLS, _STRINGS, _NOTES, _NO_BYTES = 2, 3, 7, 8
_INTEL_USES = range(0xFF01, 0xFF14)
"""Intel's older files name no machine, and have types of their own."""
_CUDA_MEMORY = 0x70000007, 0x70000009, 0x7000000A, 0x70000015
"""The types of a cubin's sections that have a size and no bytes."""
_SHARING = 16
"""The parts of a sound file may share bytes, but not so often that reading them never ends."""


def check_for_cuda(binary: bytes) -> list[str]:
    """The kernels' names, in PTX or a cubin. A fatbin's may be compressed, and aren't given."""
    if binary.startswith(ELF):
        return _functions(binary, MACHINES[NVIDIA])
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
    names = _functions(binary, platform.machine())
    if _HEADER.unpack_from(binary)[0] != _RELOCATABLE:
        raise bad("is linked already. The CPU takes an object file, as from `cc -c -fPIC`")
    if not names:
        raise bad("has no public function")
    return names


def linked_notes(binary: bytes, wanted: str) -> dict[tuple[bytes, int], bytes]:
    """The notes of a linked object, by their owner and their type."""
    sections, notes = _sections(binary, wanted), {}
    if _HEADER.unpack_from(binary)[0] == _RELOCATABLE:
        raise bad("isn't linked yet. Link it with `ld.lld -shared`")
    for kind, at, size, _ in sections:
        end = at + size
        while kind == _NOTES and at + _NOTE.size <= end:
            owner_size, note_size, number = _NOTE.unpack_from(binary, at)
            owner = binary[at + _NOTE.size : min(at + _NOTE.size + owner_size, end)].rstrip(b"\0")
            at += _NOTE.size + owner_size + -owner_size % 4
            notes[owner, number] = binary[at : min(at + note_size, end)]
            at += note_size + -note_size % 4
    return notes


def sections_for_intel(binary: bytes) -> dict[int, bytes]:
    """The last section of each type."""
    sections = _sections(binary, MACHINES[INTEL])
    return {kind: binary[at : at + size] for kind, at, size, _ in sections}


def machine_of(binary: bytes) -> int:
    use, machine = struct.unpack_from("<HH", binary.ljust(20, b"\0"), 16)
    return INTEL if not machine and use in _INTEL_USES else int(machine)


def _sections(binary: bytes, wanted: str) -> list[tuple[int, ...]]:
    require(binary, _HEADER.size)
    _, _, segments_at, at, segment_size, segments, _, count, _ = _HEADER.unpack_from(binary)
    machine = machine_of(binary)
    if MACHINES.get(machine) != wanted or binary[4:6] != b"\2\1":
        raise bad(f"is for {MACHINES.get(machine, 'another processor')}, and not for {wanted}")
    require(binary, max(at + count * _SECTION.size, segments_at + segments * segment_size))
    sections: list[tuple[int, ...]] = []
    for kind, offset, size, link in _SECTION.iter_unpack(binary[at : at + count * _SECTION.size]):
        if kind == _NO_BYTES or kind in _CUDA_MEMORY:
            offset = size = 0
        require(binary, offset + size)
        sections.append((kind, offset, size, link))
    require_apart(binary, sum(size for _, _, size, _ in sections))
    return sections


def _functions(binary: bytes, wanted: str) -> list[str]:
    sections = _sections(binary, wanted)
    for kind, offset, size, link in sections:
        if kind != _SYMBOLS:
            continue
        if link >= len(sections) or sections[link][0] != _STRINGS or size % _SYMBOL.size:
            raise bad("is damaged: its table of symbols makes no sense")
        starts = [
            name
            for name, info, other, section in _SYMBOL.iter_unpack(binary[offset : offset + size])
            if info == _GLOBAL_FUNCTION and section and not other & 3
        ]
        _, at, length, _ = sections[link]
        return texts(binary, binary[at : at + length], starts)  # a file has one such table
    return []


def texts(binary: bytes, table: bytes, starts: Iterable[int]) -> list[str]:
    """The strings at those places in one of the binary's tables."""
    found, total, table = [], 0, table + b"\0"
    for start in starts:
        text = table[start : table.find(b"\0", start)]
        require_apart(binary, total := total + len(text))
        found.append(text.decode(errors="replace"))
    return found


def parameter_size(number: object) -> int:
    """A parameter's size or offset, from an int or its digits."""
    if isinstance(number, str | bytes) and len(number) < 20:
        number = int(number)
    if type(number) is not int or not 0 <= number < 2**31:
        raise bad("is damaged: the size or the offset of a kernel's parameter makes no sense")
    return number


def require_apart(binary: bytes, total: int) -> None:
    """`total` is the size of some of its parts together."""
    if total > _SHARING * len(binary):
        raise bad("is damaged: its parts lie on top of one another")


def require(binary: bytes, size: int) -> None:
    if len(binary) < size:
        raise bad(f"is truncated: it has {len(binary):,} bytes, and its headers need {size:,}")


def bad(problem: str) -> Error:
    return error_of(Error, ValueError, f"the binary {problem}")
