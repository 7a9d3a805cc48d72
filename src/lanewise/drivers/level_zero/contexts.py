"""A Level Zero driver's devices, and the native contexts that they share."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from ctypes import c_ubyte
from functools import cache
from weakref import WeakValueDictionary

from lanewise._native import Lock
from lanewise.drivers.level_zero.binding import RELAXED_LIMITS, Binding, ContextDesc
from lanewise.drivers.level_zero.calls import Calls


class Platform:
    """One of the loader's drivers (a `ze_driver_handle_t`), with its devices."""

    def __init__(self, api: Binding, handle: int) -> None:
        self.handle = handle
        self.calls = calls = Calls(api, "a Level Zero driver", handle)
        self.devices: list[int] = calls.each("zeDeviceGet", handle)
        extensions = calls.each("zeDriverGetExtensionProperties", handle)
        self.relaxes_limits = any(each.name == RELAXED_LIMITS for each in extensions)
        self.max_allocation = 2**63
        """The smallest of its devices' limits, which holds for the host's memory."""
        self.context = NativeContext(self)
        self.are_peers = cache(self._are_peers)
        self._borrowed: WeakValueDictionary[int, NativeContext] = WeakValueDictionary()

    def borrow(self, handle: int) -> NativeContext:
        if handle == self.context.handle:
            return self.context
        self.calls("zeContextGetStatus", handle)
        return self._borrowed.setdefault(handle, NativeContext(self, handle))

    def _are_peers(self, first: int, second: int) -> bool:
        def reaches(device: int, other: int) -> bool:
            answer = c_ubyte()
            failed = self.calls.status("zeDeviceCanAccessPeer", device, other, answer)
            return bool(answer.value) and not failed

        return first == second or (reaches(first, second) and reaches(second, first))


class NativeContext:
    """Counts its objects. With the last it frees its caches, and its handle unless borrowed."""

    def __init__(self, platform: Platform, borrowed: int = 0) -> None:
        self.platform = platform
        self.handle = borrowed
        self.lock = Lock()
        self._is_borrowed = bool(borrowed)
        self._objects = 0
        self._streams: list[Callable[[], None]] = []
        self._events: list[Callable[[], None]] = []

    def retain(self) -> int:
        calls = self.platform.calls
        calls.check()
        with self.lock:
            if not self.handle:
                self.handle = calls.get("zeContextCreate", self.platform.handle, ContextDesc())
            self._objects += 1
            return self.handle

    def release(self) -> None:
        with self.lock:
            self._objects -= 1
            if self._objects:
                return
            with ExitStack() as steps:  # runs in reverse order, and continues after a failure
                if not self._is_borrowed:
                    steps.callback(self.platform.calls, "zeContextDestroy", self.handle)
                    self.handle = 0
                for step in (*self._events, *self._streams):
                    steps.callback(step)
                self._streams, self._events = [], []

    def at_end(self, streams: Callable[[], None], events: Callable[[], None]) -> None:
        """Register how to empty a device's caches. All streams go first, as they hold events."""
        self._streams.append(streams)
        self._events.append(events)

    @contextmanager
    def held(self) -> Iterator[int]:
        handle = self.retain()
        try:
            yield handle
        finally:
            self.release()
