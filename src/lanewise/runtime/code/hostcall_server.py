"""The host's side of hostcalls: it writes kernels' printed lines and calls their host functions.

The service thread, in C++, calls `start_thread`, `write_lines` and `answer`. Kernels wait for
those, so they call no driver, and take no lock that a thread may hold while it is in one.
"""

from __future__ import annotations

import sys
import time
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import groupby, repeat
from typing import Any, Protocol
from weakref import ref

from lanewise._native import HostcallBuffer
from lanewise.runtime.base import scope
from lanewise.runtime.base.finalisers import Finaliser
from lanewise.runtime.trace import recording


class PrintSite(Protocol):
    """A place where a kernel prints."""

    file: Any
    flush: bool
    size: int
    """The bytes of each message."""

    def texts(self, data: bytes, count: int) -> list[str]: ...

    def blame(self, error: BaseException) -> BaseException: ...


class CallSite(Protocol):
    """A place where a kernel calls a host function."""

    name: str

    def answer(self, data: bytes) -> bytes: ...


class Client:
    """A loaded kernel's requests, by numbers from `first + 1`. `first` asks for a line's error.

    `keep` stores an exception, and gives the number by which the kernel then reports it.
    """

    _next = 0

    def __init__(
        self,
        buffer: HostcallBuffer,
        requests: Sequence[PrintSite | CallSite],
        keep: Callable[[BaseException], int],
    ) -> None:
        self._buffer, self._keep = buffer, keep
        self._print_error: BaseException | None = None
        self.first = Client._next if Client._next + len(requests) < 2**31 else 0
        Client._next = self.first + 1 + len(requests)
        numbers = range(self.first, Client._next)
        _requests.update(zip(numbers, zip((None, *requests), repeat(ref(self))), strict=True))
        self._finaliser = Finaliser(list, map(_requests.pop, numbers, repeat(None)))


_requests: dict[int, tuple[Any, ref[Client]]] = {}
"""By number, a `PrintSite`, a `CallSite` or `None` for a client's `first`."""


def start_thread() -> None:
    where = "in a host function, as a kernel is waiting for it"
    scope.change(interceptor=scope.Interceptor(where, holds_device=True))
    recording.name_thread("host functions")


def answer(number: int, data: bytes) -> bytes:
    call: CallSite | None = _requests[number][0]
    if call is None:
        return _hand_over_print_error(_requests[number][1])
    if not recording.recording:
        return call.answer(data)
    start = time.monotonic()
    try:
        return call.answer(data)
    finally:
        recording.note("call", call.name, start)


def write_lines(order: list[int], data: dict[int, bytes]) -> None:
    """`order` has each line's request, and `data` all the messages of each request."""
    start = time.monotonic()
    if len(data) == 1:
        _write(order, _texts(order[0], data[order[0]], len(order)))
    else:
        _write_in_order(order, data)
    if recording.recording:
        recording.note("call", "print", start, lines=len(order))


def _write_in_order(order: list[int], data: dict[int, bytes]) -> None:
    texts = {
        number: iter(_texts(number, data[number], count))
        for number, count in Counter(order).items()
    }
    files = {number: id(_requests[number][0].file) for number in data}
    is_mixed = len(set(files.values())) > 1
    for run in (list(g) for _, g in groupby(order, files.get)) if is_mixed else [order]:
        _write(run, list(map(next, map(texts.__getitem__, run))))


def _texts(number: int, data: bytes, count: int) -> list[str]:
    """Only the lines whose own text can't be made are left out."""
    line: PrintSite = _requests[number][0]
    try:
        return line.texts(data, count)
    except BaseException as error:
        if count == 1:
            _note_print_error(number, error)
            return [""]
    pieces = (data[k * line.size : (k + 1) * line.size] for k in range(count))
    return [text for piece in pieces for text in _texts(number, piece, 1)]


def _write(numbers: list[int], texts: list[str]) -> None:
    """Write lines that all go to one file."""
    lines = [_requests[number][0] for number in set(numbers)]
    if (file := sys.stdout if lines[0].file is None else lines[0].file) is None:
        return
    try:
        file.write("".join(texts))
        if any(line.flush for line in lines):
            file.flush()
    except BaseException as error:
        if isinstance(error, UnicodeError) and len(texts) > 1:
            for number, text in zip(numbers, texts, strict=True):
                _write([number], [text])
        else:
            for number in dict.fromkeys(numbers):
                _note_print_error(number, error)


def _note_print_error(number: int, error: BaseException) -> None:
    line, client = _requests[number][0], _requests[number][1]()
    if client is not None and client._print_error is None:
        client._print_error = line.blame(error)
        client._buffer.add_print_errors(1)


def _hand_over_print_error(reference: ref[Client]) -> bytes:
    if (client := reference()) is None or (error := client._print_error) is None:
        return b""
    client._print_error = None
    client._buffer.add_print_errors(-1)
    return client._keep(error).to_bytes(4, "little")
