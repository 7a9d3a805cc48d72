"""The compile cache, in memory and on disk, keyed by a hash of all that an entry depends on.

An entry on disk is a checksum and then the contents. A damaged or read-only cache only misses.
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
"""The size limit, unless `LANEWISE_CACHE_BYTES` gives another."""

_MEMORY_ENTRIES = 256
_FOLDERS = 16
"""Each folder gets an equal part of the limit, so a write prunes only one of them."""

_LEAST_SIZE = 16 * 1024
"""The least size that an entry counts as, which also bounds the number of files."""

_UNFINISHED, _WRITE_SECONDS = "tmp", 60
"""The prefix of an entry that is being written, and the age at which it counts as abandoned."""

_memory: OrderedDict[str, bytes] = OrderedDict()


def fetch(key: str, make: Callable[[], bytes]) -> bytes:
    """The cached result of `make`, which may depend only on `key`, our version and LLVM's."""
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
    """Raise if a variable of the cache is wrong. Compiles don't call this: they only miss."""
    if (chosen := os.environ.get("LANEWISE_CACHE_BYTES")) and not chosen.isdecimal():
        message = f"LANEWISE_CACHE_BYTES is {chosen!r}, but must be a number of bytes"
        raise error_of(Error, ValueError, message)
    if chosen := os.environ.get("LANEWISE_CACHE_DIR"):
        path = Path(chosen).absolute()
        nearest = next(filter(os.path.lexists, (path, *path.parents)))
        if not os.path.isdir(nearest):
            problem = f"LANEWISE_CACHE_DIR is {chosen!r}, but can't be a folder"
            raise error_of(Error, ValueError, f"{problem}. Not a directory: {str(nearest)!r}")


def entries() -> list[os.DirEntry[str]]:
    """The cache's files, without anything else that its folder holds."""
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
        os.utime(path)  # pruning evicts the least recently used entries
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
