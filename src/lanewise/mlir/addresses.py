"""Reads a program's memory, where a wrong address must give an error and not a crash."""

from __future__ import annotations

import ctypes
import os
from mmap import PAGESIZE

from lanewise.errors import Error, error_of

_write = ctypes.PYFUNCTYPE(ctypes.c_ssize_t, ctypes.c_int, ctypes.c_void_p, ctypes.c_size_t)(
    ("write", ctypes.CDLL(None))
)
_reader, _writer = os.pipe()


def is_readable(address: int, size: int = 1) -> bool:
    """Whether the first byte and the last can be read, as tested by writing them to a pipe."""
    for place in {address, address + size - 1}:
        if not 0 < place < 1 << 63 or _write(_writer, place, 1) != 1:
            return False
        os.read(_reader, 1)
    return True


def require(address: int, size: int, what: str) -> None:
    if not is_readable(address, max(size, 1)):
        message = f"{what}, {size:,} bytes at {address:#x}, isn't memory that the host can read"
        raise error_of(Error, ValueError, message)


def read_up_to(address: int, size: int) -> bytes:
    """Fewer bytes, if the memory ends sooner."""
    end = address
    while end < address + size and is_readable(end):
        end += PAGESIZE - end % PAGESIZE
    return ctypes.string_at(address, min(size, end - address))
