"""Keeps what is slow to make, in memory and on disk, under a hash of all that it depends on.

An entry on disk is a checksum and then the contents. Whatever goes wrong there only costs time.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
import tempfile
import time
from collections import OrderedDict
from collections.abc import Callable
from pathlib import Path

import llvmlite

from lanewise._version import VERSION
from lanewise.errors import Error, error_of

DISK_BYTES = 256 * 2**20
"""The bound, unless `LANEWISE_CACHE_BYTES` gives another."""

_MEMORY_ENTRIES = 256
_FOLDERS = 16
"""Each has its share of the bound, so that a write looks through only a part of the cache."""

_LEAST_SIZE = 16 * 1024
"""What a small entry counts as, which bounds the number of files too."""

_UNFINISHED, _WRITE_SECONDS = "tmp", 60
"""An entry's name starts so while it is written. An older one's writer was killed."""

_memory: OrderedDict[str, bytes] = OrderedDict()


def fetch(key: str, make: Callable[[], bytes]) -> bytes:
    """What `make` gives, which must depend only on `key` and on our version and LLVM's."""
    text = f"{VERSION} {llvmlite.__version__} {key}"
    name = hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()
    contents = _memory.pop(name, None)
    if contents is None:
        path = directory() / name[0] / f"{name}.entry"
        contents = _read(path)
        if contents is None:
            contents = make()
            with contextlib.suppress(OSError):
                _write(path, contents)
    _memory[name] = contents
    if len(_memory) > _MEMORY_ENTRIES:
        _memory.popitem(last=False)
    return contents


def directory() -> Path:
    if chosen := os.environ.get("LANEWISE_CACHE_DIR"):
        return Path(chosen)
    import platformdirs

    return platformdirs.user_cache_path("lanewise")


def bound() -> int:
    chosen = os.environ.get("LANEWISE_CACHE_BYTES", "")
    return int(chosen) if chosen.isdecimal() else DISK_BYTES


def check_environment() -> None:
    """For whoever asks. A program goes on with the default, as it must never fail for its cache."""
    if (chosen := os.environ.get("LANEWISE_CACHE_BYTES")) and not chosen.isdecimal():
        message = f"LANEWISE_CACHE_BYTES is {chosen!r}, but must be a number of bytes"
        raise error_of(Error, ValueError, message)


def entries() -> list[os.DirEntry[str]]:
    """Those on disk, and nothing else that the folder holds."""
    return [entry for k in range(_FOLDERS) for entry in _entries_in(directory() / f"{k:x}")]


def _entries_in(folder: Path) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as all_of_it:
            return [each for each in all_of_it if each.name.endswith(".entry") and each.is_file()]
    except FileNotFoundError:
        return []


def _checksum(path: Path, contents: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + contents).digest()


def _read(path: Path) -> bytes | None:
    try:
        stored = path.read_bytes() if path.is_file() else b""
    except OSError:
        return None
    if stored[:32] != _checksum(path, stored[32:]):
        return None
    with contextlib.suppress(OSError):
        os.utime(path)  # the entries that were used longest ago go first
    return stored[32:]


def _write(path: Path, contents: bytes) -> None:
    path.parent.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    path.parent.mkdir(exist_ok=True)
    handle, temporary = tempfile.mkstemp(".entry", _UNFINISHED, path.parent)
    try:
        with open(handle, "wb") as file:
            file.write(_checksum(path, contents) + contents)
        os.replace(temporary, path)
    finally:
        Path(temporary).unlink(missing_ok=True)
    _prune(path.parent)


def _prune(folder: Path) -> None:
    room, found = bound() // _FOLDERS, []
    for entry in _entries_in(folder):
        with contextlib.suppress(OSError):  # another process may be pruning too
            status = entry.stat()
            is_old = status.st_mtime < time.time() - _WRITE_SECONDS
            if is_old and entry.name.startswith(_UNFINISHED):
                os.unlink(entry.path)
            else:
                found.append((status.st_mtime_ns, status.st_size, entry.path))
    for _, size, path in sorted(found, reverse=True):
        room -= max(size, _LEAST_SIZE)
        if room < 0:
            with contextlib.suppress(OSError):
                os.unlink(path)
