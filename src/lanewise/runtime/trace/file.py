"""A timeline's file, in Chrome's JSON.

Each write puts new events in place of the closing brackets, and those behind them. So the file is
whole at all times, memory holds only a few events, and several processes can add to it.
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

from lanewise._locks import Lock
from lanewise.errors import Error, error_of
from lanewise.runtime.base.finalisers import WeakSet

HEAD = b'{"traceEvents":['
TAIL = b"\n]}\n"
BUFFERED = 512
"""The events that are written at once."""

_WRITING, _PRESENT = 0, 1
"""The bytes that a process locks: alone while it writes, and with others while it traces."""


class Row:
    """One track of the picture."""

    _numbers = itertools.count(1)

    def __init__(self, title: str) -> None:
        self.title, self.number = title, next(self._numbers)


class TraceFile:
    """It is emptied first, unless another process is tracing into it."""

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
                    self.introduce_process()
                    self._append()
                undo.pop_all()
        except (OSError, ValueError) as error:
            raise self._refusal(error) from None

    def introduce_process(self) -> None:
        """Begin this process's part: at first, and again in a forked child."""
        self._process = os.getpid()
        self._events: deque[str] = deque()
        self._flushing = Lock()
        self._titled: WeakSet[Row] = WeakSet()
        # Perfetto names a track by its `tid` alone, so no two processes may have the same.
        self._first_row = 2**30 + int.from_bytes(os.urandom(4)) % 2**29
        program = os.path.basename(sys.argv[0]) if getattr(sys, "argv", None) else ""
        self._add(ph="M", name="process_name", args={"name": program or "python"})

    def is_at(self, path: str) -> bool:
        try:
            return os.path.samestat(os.stat(path), os.fstat(self._handle))
        except (OSError, ValueError):
            return False

    def add(
        self,
        row: Row,
        category: str,
        name: str,
        start: float,
        end: float | None,
        details: Mapping[str, object],
    ) -> None:
        """A span, or with no `end` a moment. The times are those of `time.monotonic()`."""
        if self.is_closed or self.error:
            return
        tid = self._first_row + row.number
        if row not in self._titled:
            self._titled.add(row)
            self._add(ph="M", name="thread_name", tid=tid, args={"name": row.title})
        kind = {"ph": "i"} if end is None else {"ph": "X", "dur": round((end - start) * 1e6, 3)}
        since = round(start * 1e6, 3)
        self._add(name=name, cat=category, ts=since, **kind, tid=tid, args=details)
        if len(self._events) >= BUFFERED:
            self.flush()

    def flush(self) -> None:
        """This waits for no other thread, as a kernel may be waiting for this one."""
        if self._events and not self._flushing.locked():
            with self._flushing:
                self._write()

    def close(self) -> None:
        with self._flushing:
            self._write()
            self.let_go()

    def let_go(self) -> None:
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
            self.error = self._refusal(error)

    def _append(self) -> None:
        self._lock_byte(_PRESENT, fcntl.LOCK_SH)  # again, as closing any handle of the file ends it
        events = [self._events.popleft() for _ in range(len(self._events))]  # others may add more
        if not events:
            return
        place = max(os.fstat(self._handle).st_size - len(TAIL), 0)
        # JSON's readers refuse half a surrogate pair, which a str may have.
        text = ",\n".join(events).encode(errors="replace")
        data = b"%s\n%s%s" % (b"," if place else HEAD, text, TAIL)
        try:
            done = 0
            while done < len(data):
                done += os.pwrite(self._handle, data[done:], place + done)
        except OSError:  # as on a full disk: what was there stays whole
            os.ftruncate(self._handle, place)
            if place:
                os.pwrite(self._handle, TAIL, place)
            raise

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            self._lock_byte(_WRITING, fcntl.LOCK_EX)
            yield
        finally:
            self._lock_byte(_WRITING, fcntl.LOCK_UN)

    def _lock_byte(self, place: int, how: int) -> bool:
        """False if another process has it. A file system with no locks serves one process."""
        try:
            fcntl.lockf(self._handle, how, 1, place)
        except OSError as error:
            return error.errno not in (errno.EACCES, errno.EAGAIN)
        return True

    def _refusal(self, error: OSError | ValueError) -> Error:
        reason = getattr(error, "strerror", None) or error
        message = f"the trace can't be written to {self.path!r}: {reason}"
        refused = error_of(Error, type(error), message)
        if isinstance(refused, OSError) and isinstance(error, OSError):
            refused.errno = error.errno
        return refused


_encode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode
