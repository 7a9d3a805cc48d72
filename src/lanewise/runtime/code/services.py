"""A device context's memory for the kernels that print, call the host or allocate."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Hashable, Iterator
from contextlib import ExitStack
from functools import partial

from lanewise import _native
from lanewise._contract import HOSTCALL_BYTES
from lanewise._native import Command, HostcallBuffer, Kind
from lanewise.drivers.protocol import Memory
from lanewise.runtime.code import hostcall_server
from lanewise.runtime.streams.owner import StreamOwner


class Services:
    """The hostcall buffer and `lw.malloc`'s heap, each allocated when a kernel first needs it."""

    def __init__(self, devctx: StreamOwner) -> None:
        self._devctx = devctx
        self._areas: dict[Hashable, tuple[int, int, Memory]] = {}
        self._buffer: HostcallBuffer | None = None

    def area(self, key: Hashable, size: int, memory: Memory = "device", clear: bool = True) -> int:
        """The address of the memory for `key`. The caller holds `process.exclusive`.

        An area is in host memory only so that the host and kernels can poll it.
        """
        if key not in self._areas:
            address = self._devctx.allocate_unpooled(size, memory, polled=memory == "host")
            with ExitStack() as undo:
                undo.callback(self._devctx.driver.free, address, memory)
                if clear:
                    self._clear(address, size)
                undo.pop_all()
            self._areas[key] = address, size, memory
        return self._areas[key][0]

    def size_of(self, key: Hashable) -> int:
        return self._areas[key][1]

    def connect(self, counter_bytes: int) -> tuple[HostcallBuffer, int, int]:
        """The hostcall buffer, its address, and the address of its counters."""
        counters = self.area("counters", counter_bytes)
        address = self.area("hostcall", HOSTCALL_BYTES, "host", clear=False)
        if self._buffer is None:
            self._buffer = HostcallBuffer.make()
            self._buffer.open(address)
        return self._buffer, address, counters

    def releases(self) -> Iterator[Callable[[], None]]:
        if self._buffer is not None:
            buffer, self._buffer = self._buffer, None
            yield buffer.close
        while self._areas:
            address, _, memory = self._areas.popitem()[1]
            yield partial(self._devctx.driver.free, address, memory)

    def _clear(self, address: int, size: int) -> None:
        if self._devctx.on_host:
            ctypes.memset(address, 0, size)
        else:
            self._devctx.run_now(Command(Kind.FILL, [address, 0, 1, size]))

    def after_fork(self) -> None:
        """A kernel may have been in the middle of a message, and has no thread here to end it."""
        if self._devctx.on_host and self._buffer is not None:
            self._clear(*self._areas["counters"][:2])
            self._buffer.open(self._areas["hostcall"][0])


_native.set_service_handlers(
    hostcall_server.start_thread, hostcall_server.write_lines, hostcall_server.answer
)
