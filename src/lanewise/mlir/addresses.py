"""Reads a program's memory, where a wrong address must give an error and not a crash."""

from __future__ import annotations

import ctypes
import os
import struct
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


def read_numbers(address: int, count: int, code: str, what: str) -> tuple[int, ...]:
    """An array of the type that `code` has in `struct`. An empty one may be anywhere."""
    if size := count * struct.calcsize(code):
        require(address, size, what)
    return struct.unpack(f"{count}{code}", ctypes.string_at(address, size))


def read_memref(rank: int, descriptor: int) -> tuple[int, int, tuple[int, ...], tuple[int, ...]]:
    """A memref's aligned pointer, offset, sizes and strides."""
    _, base, offset, *axes = read_numbers(descriptor, 3 + 2 * rank, "q", "the memref's descriptor")
    return base, offset, tuple(axes[:rank]), tuple(axes[rank:])


def read_up_to(address: int, size: int) -> bytes:
    """Fewer bytes, if the memory ends sooner."""
    end = address
    while end < address + size and is_readable(end):
        end += PAGESIZE - end % PAGESIZE
    return ctypes.string_at(address, min(size, end - address))
