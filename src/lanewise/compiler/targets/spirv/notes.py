"""Puts text in a finished module, where drivers and `spirv-val` pass over it."""

from __future__ import annotations

import struct

MAGIC = struct.pack("<I", 0x07230203)

_HEADER_BYTES = 20
_SOURCE_EXTENSION = 4
_BEFORE_DEBUG = frozenset({10, 11, 14, 15, 16, 17})
"""Extensions, imports, the memory model, entry points, their modes, and capabilities."""


def with_note(binary: bytes, text: bytes) -> bytes:
    place = _HEADER_BYTES
    while (heading := struct.unpack_from("<HH", binary, place))[0] in _BEFORE_DEBUG:
        place += 4 * heading[1]
    padded = text + bytes(4 - len(text) % 4)
    note = struct.pack("<HH", _SOURCE_EXTENSION, 1 + len(padded) // 4) + padded
    return binary[:place] + note + binary[place:]
