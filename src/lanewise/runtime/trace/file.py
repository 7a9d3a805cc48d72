"""A trace file, in Chrome's JSON format.

Each write replaces the closing brackets with new events and new brackets. So the file is valid JSON
at all times, memory holds only a few events, and several processes can add to it.
"""

from __future__ import annotations

import errno
import fcntl
import itertools
import json
import os
import stat
import sys
import time
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager

from lanewise._native import Lock
from lanewise.errors import Error, error_of
from lanewise.runtime.base.finalisers import WeakSet

HEAD = b'{"traceEvents":['
TAIL = b"\n]}\n"
BUFFERED = 512
"""The events that are written at once."""

_WRITING, _PRESENT = 0, 1
"""The bytes that a process locks: exclusively while it writes, and shared while it traces."""


class Track:
    """One row in the trace viewer."""

    _numbers = itertools.count(1)

    def __init__(self, title: str) -> None:
        self.title, self.number = title, next(self._numbers)


class TraceFile:
    """The file is truncated first, unless another process is tracing into it."""

    def __init__(self, path: str) -> None:
        self.path, self.started = path, time.monotonic()
        self.error: Error | None = None
        """Why writing has stopped."""
        self.is_closed = False
        try:
            with ExitStack() as undo:
                # Opening a pipe would wait for its other end.
                self._handle = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NONBLOCK, 0o666)
                undo.callback(os.close, self._handle)
                if not stat.S_ISREG(os.fstat(self._handle).st_mode):
                    raise OSError(errno.EINVAL, "it isn't a regular file")
                with self._writing():
                    is_alone = self._lock_byte(_PRESENT, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    if is_alone:
                        os.ftruncate(self._handle, 0)
                    self.begin_process()
                    self._append()
                undo.pop_all()
        except (OSError, ValueError) as error:
            raise self._write_error(error) from None

    def begin_process(self) -> None:
        """Begin this process's part: at first, and again in a forked child."""
        self._process = os.getpid()
        self._events: deque[str] = deque()
        self._flushing = Lock()
        self._titled: WeakSet[Track] = WeakSet()
        # Perfetto names a track by its `tid` alone, so no two processes may have the same.
        self._first_track = 2**30 + int.from_bytes(os.urandom(4)) % 2**29
        program = os.path.basename(sys.argv[0]) if getattr(sys, "argv", None) else ""
        self._add(ph="M", name="process_name", args={"name": program or "python"})

    def is_at(self, path: str) -> bool:
        try:
            return os.path.samestat(os.stat(path), os.fstat(self._handle))
        except (OSError, ValueError):
            return False

    def add(
        self,
        track: Track,
        category: str,
        name: str,
        start: float,
        end: float | None,
        details: Mapping[str, object],
    ) -> None:
        """A span, or with no `end` a moment. The times are those of `time.monotonic()`."""
        if self.is_closed or self.error:
            return
        tid = self._first_track + track.number
        if track not in self._titled:
            self._titled.add(track)
            self._add(ph="M", name="thread_name", tid=tid, args={"name": track.title})
        kind = {"ph": "i"} if end is None else {"ph": "X", "dur": round((end - start) * 1e6, 3)}
        since = round(start * 1e6, 3)
        self._add(name=name, cat=category, ts=since, **kind, tid=tid, args=details)
        if len(self._events) >= BUFFERED:
            self.flush()

    def flush(self) -> None:
        """Never waits for another thread, as a kernel may be waiting for this one."""
        if self._events and not self._flushing.locked():
            with self._flushing:
                self._write()

    def close(self) -> None:
        with self._flushing:
            self._write()
            self.abandon()

    def abandon(self) -> None:
        if not self.is_closed:
            self.is_closed = True
            os.close(self._handle)

    def _add(self, **event: object) -> None:
        event["pid"] = self._process
        self._events.append(_encode(event))

    def _write(self) -> None:
        if self.is_closed or self.error:
            return
        try:
            with self._writing():
                self._append()
        except OSError as error:
            self.error = self._write_error(error)

    def _append(self) -> None:
        self._lock_byte(_PRESENT, fcntl.LOCK_SH)  # again, as closing any handle of the file ends it
        events = [self._events.popleft() for _ in range(len(self._events))]  # others may add more
        if not events:
            return
        offset = max(os.fstat(self._handle).st_size - len(TAIL), 0)
        # JSON's readers refuse half a surrogate pair, which a str may have.
        text = ",\n".join(events).encode(errors="replace")
        data = b"%s\n%s%s" % (b"," if offset else HEAD, text, TAIL)
        try:
            done = 0
            while done < len(data):
                done += os.pwrite(self._handle, data[done:], offset + done)
        except OSError:  # as on a full disk: what was there stays whole
            os.ftruncate(self._handle, offset)
            if offset:
                os.pwrite(self._handle, TAIL, offset)
            raise

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            self._lock_byte(_WRITING, fcntl.LOCK_EX)
            yield
        finally:
            self._lock_byte(_WRITING, fcntl.LOCK_UN)

    def _lock_byte(self, offset: int, how: int) -> bool:
        """False if another process holds it. A file system with no locks serves one process."""
        try:
            fcntl.lockf(self._handle, how, 1, offset)
        except OSError as error:
            return error.errno not in (errno.EACCES, errno.EAGAIN)
        return True

    def _write_error(self, error: OSError | ValueError) -> Error:
        reason = getattr(error, "strerror", None) or error
        message = f"the trace can't be written to {self.path!r}: {reason}"
        failure = error_of(Error, type(error), message)
        if isinstance(failure, OSError) and isinstance(error, OSError):
            failure.errno = error.errno
        return failure


_encode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode
