"""Embeds text in a finished module, as an OpSourceExtension, which drivers ignore."""

from __future__ import annotations

import struct

MAGIC = struct.pack("<I", 0x07230203)

_HEADER_BYTES = 20
_SOURCE_EXTENSION = 4
_BEFORE_DEBUG = frozenset({10, 11, 14, 15, 16, 17})
"""The opcodes that precede debug information: capabilities, extensions, entry points and so on."""


def with_note(binary: bytes, text: bytes) -> bytes:
    offset = _HEADER_BYTES
    while (header := struct.unpack_from("<HH", binary, offset))[0] in _BEFORE_DEBUG:
        offset += 4 * header[1]
    padded = text + bytes(4 - len(text) % 4)
    note = struct.pack("<HH", _SOURCE_EXTENSION, 1 + len(padded) // 4) + padded
    return binary[:offset] + note + binary[offset:]
