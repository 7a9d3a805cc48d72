"""Makes the bitcode of ROCm 10, whose LLVM is 23 or later, readable by LLVM 22.

LLVM refuses a whole module for one attribute that it doesn't know, and every function there has
`denormal_fpenv(dynamic)`. Without that a function keeps subnormals, as our kernels do. The rest of
the module is in a format that LLVM 22 reads, which a test checks against ROCm's own LLVM.
LLVM's page "Bitcode File Format" describes the blocks and the records.
"""

from __future__ import annotations

from collections.abc import Iterator

_MAGIC = b"BC\xc0\xde"
_END_BLOCK, _ENTER_BLOCK, _PLAIN_RECORD = 0, 1, 3
_MODULE_BLOCK, _ATTRIBUTE_GROUP_BLOCK = 8, 10

_ENUM, _INTEGER, _KEY, _KEY_AND_VALUE, _NO_TYPE, _TYPE, _RANGE, _RANGES = 0, 1, 3, 4, 5, 6, 7, 8
"""The forms of an attribute."""

_LAST_KIND = 105
"""The newest attribute that LLVM 22 knows."""

_NO_ATTRIBUTE = [_INTEGER, 1, 0]
"""An alignment of 0, for a group that would be left empty, which LLVM refuses."""


def without_new_attributes(bitcode: bytes) -> bytes:
    """The same module, at the same offsets. What isn't understood is left for LLVM to report."""
    try:
        reader = _Reader(bitcode)
        width, _ = reader.enter(_MODULE_BLOCK, 2)
        width, end = reader.enter(_ATTRIBUTE_GROUP_BLOCK, width)
        begin, records = reader.at // 8, []
        while (entry := reader.fixed(width)) != _END_BLOCK:
            if entry != _PLAIN_RECORD:
                return bitcode
            code, (group, place, *attributes) = reader.record()
            kept = [number for each in _known(attributes) for number in each]
            records.append(_record(width, code, [group, place, *(kept or _NO_ATTRIBUTE)]))
    except (ValueError, IndexError):
        return bitcode
    # The module refers to later blocks by offset. LLVM skips a record whose code is 0.
    bits, filler = "".join(records), _record(width, 0, [])
    spare = 8 * (end - begin) - len(bits) - width
    block = int((bits + filler * (spare // len(filler)))[::-1], 2)
    return bitcode[:begin] + block.to_bytes(end - begin, "little") + bitcode[end:]


def _known(operands: list[int]) -> Iterator[list[int]]:
    """Splits a group into its attributes, and gives those that LLVM 22 has."""
    at = 0
    while at < len(operands):
        form, kind = operands[at : at + 2]
        if form in (_KEY, _KEY_AND_VALUE):  # each string ends with 0
            end = operands.index(0, at + 1) + 1
            end = end if form == _KEY else operands.index(0, end) + 1
        elif form in (_ENUM, _NO_TYPE, _INTEGER, _TYPE):
            end = at + (2 if form in (_ENUM, _NO_TYPE) else 3)
        elif form == _RANGE and operands[at + 2] <= 64:
            end = at + 5
        elif form == _RANGES:
            end = at + 4 + 2 * operands[at + 2]
        else:
            raise ValueError(form)
        if form in (_KEY, _KEY_AND_VALUE) or kind <= _LAST_KIND:
            yield operands[at:end]
        at = end


def _record(width: int, code: int, operands: list[int]) -> str:
    """Its bits, the lowest first."""
    chunks = []
    for number in (code, len(operands), *operands):
        while number >= 32:
            chunks.append(32 | number & 31)
            number >>= 5
        chunks.append(number)
    return f"{_PLAIN_RECORD:0{width}b}"[::-1] + "".join(f"{chunk:06b}"[::-1] for chunk in chunks)


class _Reader:
    """Reads as much of a bitstream as precedes the attributes, where nothing is abbreviated."""

    def __init__(self, bitcode: bytes) -> None:
        if not bitcode.startswith(_MAGIC):
            raise ValueError(bitcode[:4])
        self._bitcode, self.at = bitcode, 8 * len(_MAGIC)

    def fixed(self, width: int) -> int:
        byte, bit = divmod(self.at, 8)
        self.at += width
        if self.at > 8 * len(self._bitcode):
            raise IndexError(self.at)
        return int.from_bytes(self._bitcode[byte : byte + 5], "little") >> bit & (1 << width) - 1

    def variable(self, width: int) -> int:
        number, shift, more = 0, 0, 1
        while more:
            more, chunk = divmod(self.fixed(width), 1 << width - 1)
            number, shift = number | chunk << shift, shift + width - 1
        return number

    def record(self) -> tuple[int, list[int]]:
        code, count = self.variable(6), self.variable(6)
        return code, [self.variable(6) for _ in range(count)]

    def enter(self, block: int, width: int) -> tuple[int, int]:
        """Skip to a block within this one. Gives the width of its entries' ids, and its end."""
        while (entry := self.fixed(width)) in (_PLAIN_RECORD, _ENTER_BLOCK):
            if entry == _PLAIN_RECORD:
                self.record()
                continue
            found, inner_width = self.variable(8), self.variable(4)
            self.at += -self.at % 32
            words = self.fixed(32)
            if found == block:
                return inner_width, self.at // 8 + 4 * words
            self.at += 32 * words
        raise ValueError(entry)
