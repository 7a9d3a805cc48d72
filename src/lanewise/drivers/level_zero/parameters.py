"""Each kernel's parameters, read from a module. The driver needs their sizes, and has no query."""

from __future__ import annotations

import re
from array import array
from collections.abc import Iterator, Sequence
from enum import IntEnum
from typing import NamedTuple, TypeAlias

from lanewise._contract import Passing
from lanewise.drivers.binaries import (
    ELF,
    INTEL,
    MACHINES,
    SPIRV,
    Elf,
    bad,
    limit_overlap,
    parameter_size,
)

FLOAT64 = 10
"""A capability."""

_EMBEDDED_SPIRV, _ZE_INFO = 0xFF000009, 0xFF000011
"""Types of sections in a native binary."""
_NO_PARAMETERS = "doesn't tell its kernels' parameters: build it without -exclude_ir"


class Parameter(NamedTuple):
    passing: Passing
    size: int


Kernels: TypeAlias = dict[str, list[Parameter]]


class Contents(NamedTuple):
    is_native: bool
    kernels: Kernels
    capabilities: frozenset[int] = frozenset()


def read(binary: bytes) -> Contents:
    if binary.startswith(SPIRV):
        module = _Spirv(binary)
        return Contents(False, module.kernels(), frozenset(module.capabilities))
    if not binary.startswith(ELF):
        raise bad(f"is neither SPIR-V nor an Intel GPU's ELF file: it starts with {binary[:16]!r}")
    elf = Elf(binary, MACHINES[INTEL])
    sections = {section.kind: number for number, section in enumerate(elf.sections)}
    if _EMBEDDED_SPIRV in sections:
        return Contents(True, _Spirv(elf.contents(sections[_EMBEDDED_SPIRV])).kernels())
    if _ZE_INFO in sections:
        return Contents(True, _from_ze_info(elf.contents(sections[_ZE_INFO])))
    raise bad(_NO_PARAMETERS)


class _Op(IntEnum):
    MEMORY_MODEL = 14
    ENTRY_POINT = 15
    CAPABILITY = 17
    BOOL = 20
    INT = 21
    FLOAT = 22
    VECTOR = 23
    ARRAY = 28
    STRUCT = 30
    POINTER = 32
    CONSTANT = 43
    FUNCTION = 54
    PARAMETER = 55
    FUNCTION_END = 56
    DECORATE = 71
    UNTYPED_POINTER = 4417


_READ = frozenset(_Op)
_PHYSICAL_64_ADDRESSING = 2
_KERNEL_CAPABILITY = 6
_PACKED_DECORATION = 10
_WORKGROUP_STORAGE, _FUNCTION_STORAGE = 4, 7


class _Spirv:
    def __init__(self, binary: bytes) -> None:
        self.capabilities: set[int] = set()
        self._entries: dict[str, int] = {}
        self._types: dict[int, tuple[int, Sequence[int]]] = {}
        self._constants: dict[int, int] = {}
        self._packed: set[int] = set()
        self._functions: dict[int, list[int]] = {}
        """The types of each function's parameters."""
        self._layouts: dict[int, tuple[int, int]] = {}
        if len(binary) % 4 or len(binary) < 20:
            raise bad(f"is truncated: SPIR-V can't have {len(binary):,} bytes")
        try:
            self._read(memoryview(binary).cast("I").tolist())
        except IndexError:
            raise bad("is damaged: an instruction of its SPIR-V lacks an operand") from None

    def _read(self, words: list[int]) -> None:
        parameters: list[int] = []
        addressing = op = None
        for op, operands in _instructions(words):
            if op == _Op.CAPABILITY:
                self.capabilities.add(operands[0])
            elif op == _Op.MEMORY_MODEL:
                addressing = operands[0]
            elif op == _Op.ENTRY_POINT:
                name = array("I", operands[2:]).tobytes().partition(b"\0")[0]
                self._entries[name.decode(errors="replace")] = operands[1]
            elif op == _Op.DECORATE:
                if operands[1] == _PACKED_DECORATION:
                    self._packed.add(operands[0])
            elif op == _Op.CONSTANT:
                self._constants[operands[1]] = operands[2]
            elif op == _Op.FUNCTION:
                parameters = self._functions[operands[1]] = []
            elif op == _Op.PARAMETER:
                parameters.append(operands[0])
            elif op != _Op.FUNCTION_END:
                self._types[operands[0]] = op, operands[1:]
        if op != _Op.FUNCTION_END or not self._functions.keys() >= {*self._entries.values()}:
            raise bad("is truncated: its SPIR-V ends before its functions do")
        if _KERNEL_CAPABILITY not in self.capabilities or addressing != _PHYSICAL_64_ADDRESSING:
            raise bad("is SPIR-V for shaders or for 32 bits. Level Zero needs spirv64 kernels")

    def kernels(self) -> Kernels:
        try:
            found = {
                function: [self._parameter(each) for each in self._functions[function]]
                for function in set(self._entries.values())
            }
            return {name: found[function] for name, function in self._entries.items()}
        except (LookupError, RecursionError, ZeroDivisionError):
            raise bad("is damaged: the types of a kernel's parameters make no sense") from None

    def _parameter(self, type_id: int) -> Parameter:
        if type_id not in self._types:
            return Parameter(Passing.OTHER, 0)
        kind, operands = self._types[type_id]
        if kind not in (_Op.POINTER, _Op.UNTYPED_POINTER):
            return Parameter(Passing.VALUE, self._layout(type_id)[0])
        if operands[0] == _FUNCTION_STORAGE:  # how a struct is passed by value
            return Parameter(Passing.VALUE, self._layout(operands[1])[0])
        return Parameter(Passing.LOCAL, 0) if operands[0] == _WORKGROUP_STORAGE else _POINTER

    def _layout(self, type_id: int) -> tuple[int, int]:
        """A type's size and alignment, by OpenCL C's rules."""
        if type_id not in self._layouts:
            size, alignment = self._lay_out(type_id, *self._types[type_id])
            self._layouts[type_id] = parameter_size(size), alignment
        return self._layouts[type_id]

    def _lay_out(self, type_id: int, kind: int, operands: Sequence[int]) -> tuple[int, int]:
        if kind == _Op.ARRAY:
            size, alignment = self._layout(operands[0])
            return size * self._constants[operands[1]], alignment
        if kind == _Op.STRUCT:
            end, widest = 0, 1
            for size, alignment in map(self._layout, operands):
                if type_id not in self._packed:
                    end, widest = end + -end % alignment, max(widest, alignment)
                end += size
            return end + -end % widest, widest
        if kind == _Op.VECTOR:
            size = self._layout(operands[0])[0] * (4 if operands[1] == 3 else operands[1])
        elif kind in (_Op.INT, _Op.FLOAT):
            size = -(-operands[0] // 8)
        else:
            size = 1 if kind == _Op.BOOL else 8
        return size, size


_POINTER = Parameter(Passing.POINTER, 8)


def _instructions(words: list[int]) -> Iterator[tuple[int, list[int]]]:
    """The instructions that `_Op` lists. The header, of five words, is skipped."""
    at = 5
    while at < len(words):
        count, op = divmod(words[at], 1 << 16)
        if not count or at + count > len(words):
            raise bad(f"is truncated or damaged: its SPIR-V breaks off at byte {4 * at:,}")
        if op in _READ:
            yield op, words[at + 1 : at + count]
        at += count


def _from_ze_info(data: bytes) -> Kernels:
    """From its last part, whose `args_info` gives each parameter's type as in `'uchar;1'`."""
    import yaml  # only a binary with no SPIR-V in it needs this

    if not (part := re.search(rb"^kernels_misc_info:", data, re.M)):
        raise bad(_NO_PARAMETERS)
    try:
        # This loader leaves every scalar a string, and unlike libyaml's survives deep nesting.
        info = yaml.load(data[part.start() :].rstrip(b"\0").decode(), yaml.BaseLoader)
        records = {each["name"]: each.get("args_info", ()) for each in info["kernels_misc_info"]}
        limit_overlap(data, sum(map(len, records.values())))  # aliases can repeat a list
        return {name: list(map(_from_record, each)) for name, each in records.items()}
    except (yaml.YAMLError, ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise bad("is damaged: its .ze_info lacks the type of a parameter") from None


def _from_record(record: dict[str, str]) -> Parameter:
    space, (name, _, digits) = record["address_qualifier"], record["type_name"].rpartition(";")
    size = parameter_size(digits)
    if re.match(r"image\w+_t|sampler_t", name) or "pipe" in record.get("type_qualifiers", ""):
        return Parameter(Passing.OTHER, 0)
    if space == "__local":
        return Parameter(Passing.LOCAL, 0)
    return _POINTER if space in ("__global", "__constant") else Parameter(Passing.VALUE, size)
