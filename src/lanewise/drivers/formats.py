"""Inspects a binary with no driver: its format, its back end and its parameters."""

from __future__ import annotations

import re
import struct
from collections.abc import Callable, Sequence
from typing import NamedTuple

from lanewise.drivers.binaries import (
    AMD,
    BUNDLE,
    ELF,
    FATBIN,
    INTEL,
    NVIDIA,
    SPIRV,
    machine_of,
    parameter_size,
)
from lanewise.errors import Error, error_of

_FUNCTION_END = 1 << 16 | 56
_AFTER_A_FUNCTION = 5 << 16 | 54, 4 << 16 | 8, 1 << 16 | 317
"""The first words of OpFunction, OpLine and OpNoLine."""
_STEP = 4096

_ENTRY = rb"\.entry\s+%s\s*(?:\(([^()]*)\))?[\s.{]"
_PARAMETER = re.compile(
    rb"\.param\s+(?:\.align\s+(\d+)\s+)?\.[a-z]+(\d+)\b[^,\[]*(?:\[\s*(\d+)\s*\])?"
)


class Format(NamedTuple):
    name: str
    backend: str
    shared_parameter: bool = False
    """Whether a kernel takes its dynamic shared memory as one more parameter, the last."""


_PTX = Format("PTX", "cuda")
_BY_START = {
    FATBIN: Format("a fatbin", "cuda"),
    SPIRV: Format("SPIR-V", "level_zero", shared_parameter=True),
    BUNDLE[:4]: Format("a bundle of AMD code objects", "hip"),
}
_BY_MACHINE = {
    NVIDIA: Format("a cubin", "cuda"),
    AMD: Format("an AMD code object", "hip"),
    INTEL: Format("an Intel GPU's binary", "level_zero", shared_parameter=True),
}


def identify(binary: bytes) -> Format:
    if binary.startswith(ELF):
        found = _BY_MACHINE.get(machine_of(binary))
    else:
        found = _BY_START.get(binary[:4]) or (_PTX if b".version" in binary else None)
    if found is None:
        kinds = "PTX, cubin, fatbin, AMD code object, SPIR-V or Intel GPU's binary"
        message = f"the module is no {kinds}: it starts with {binary[:16]!r}"
        raise error_of(Error, ValueError, message)
    return found


def may_print(binary: bytes) -> bool:
    """Whether it may call NVIDIA's printf. What a compressed fatbin calls can't be seen."""
    return b"vprintf" in binary or (binary.startswith(FATBIN) and b".symtab" not in binary)


def read_unsized(text: bytes, read: Callable[[int], bytes]) -> bytes:
    """A module of unknown size, which has `text` before its first null.

    `read(n)` gives the first `n` bytes, or all that there are.
    """
    if not text.startswith(SPIRV):
        return text
    size = _STEP
    while True:
        data = read(size)
        if (end := _spirv_size(data)) <= size - 4 or len(data) < size:
            return data[:end]
        size *= 2


def _spirv_size(data: bytes) -> int:
    """A module has no length, but it ends with the last of its functions."""
    at, outside = 20, False
    while at + 4 <= len(data):
        (word,) = struct.unpack_from("<I", data, at)
        if word < 1 << 16 or (outside and word not in _AFTER_A_FUNCTION):
            break
        outside = word == _FUNCTION_END or (outside and word != _AFTER_A_FUNCTION[0])
        at += 4 * (word >> 16)
    return at


def declared_parameters(binary: bytes, name: str) -> Sequence[tuple[int, int]] | None:
    """The offset and the size of each parameter in PTX, which drivers before 12.4 don't report."""
    if identify(binary) is not _PTX:
        return None
    text = re.sub(rb"//.*|/\*[\s\S]*?(?:\*/|\Z)", b"", binary)
    if (entry := re.search(_ENTRY % re.escape(name.encode()), text)) is None:
        return None
    found, end = [], 0
    for alignment, bits, count in _PARAMETER.findall(entry[1] or b""):
        size = parameter_size(bits) // 8
        offset = end + -end % max(parameter_size(alignment or size), 1)
        end = parameter_size(offset + size * parameter_size(count or 1))
        found.append((offset, end - offset))
    return found
