"""A program's streams. Each handle is bound to one of the runtime's, for as long as it has work.

MLIR makes a stream for every synchronous launch, and never destroys one that was joined. So a
handle that is idle may lose the runtime's stream, and then gets another when it next needs one.
"""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Callable
from typing import TypeVar, TypeVarTuple

from lanewise._native import Lock, interruptible
from lanewise.mlir import choice, handles
from lanewise.runtime.base import scope
from lanewise.runtime.contexts.device_context import DeviceContext
from lanewise.runtime.streams import registry
from lanewise.runtime.streams.stream_impl import StreamImpl

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")

MAX_STREAMS = 32
"""The streams of a device that may have work at once. No driver runs more side by side."""


class Binding:
    """One of the runtime's streams, and the handle that is bound to it, or 0."""

    __slots__ = "handle", "lock", "stream", "vacancies"

    def __init__(self, stream: StreamImpl, vacancies: list[Binding]) -> None:
        self.stream, self.vacancies = stream, vacancies
        self.handle = 0
        self.lock = Lock()
        """Held to give it work, and to take it from its handle."""


class Bindings:
    """The bindings of one device context."""

    def __init__(self) -> None:
        self.all: list[Binding] = []
        self.vacant: list[Binding] = []
        self.unbound = handles.Handles()
        """The handles that have lost their bindings."""


used: set[StreamImpl] = set()
"""All streams that have been given work."""

_bindings: defaultdict[DeviceContext, Bindings] = defaultdict(Bindings)
bound: dict[int, Binding] = {}
"""The bindings, by their handles."""
_destroyed: dict[int, Binding] = {}
"""Handles that were destroyed while they had work. A wait for one still waits for that work."""
_rebinding = Lock()


def create(thread_device: int) -> int:
    devctx, handle = choice.current_devctx(thread_device), handles.new()
    try:
        binding = _bindings[devctx].vacant.pop()
    except IndexError:
        binding = _take_binding(devctx)
    bound[handle] = binding
    binding.handle = handle
    return handle


def destroy(handle: int) -> None:
    if binding := bound.get(handle):
        with binding.lock:
            if bound.pop(handle, None):
                if binding.stream.finished == binding.stream.submitted:
                    binding.handle = 0
                    binding.vacancies.append(binding)
                else:
                    _destroyed[handle] = binding
                return
    with _rebinding:
        for bindings in list(_bindings.values()):
            bindings.unbound.discard(handle)


def run(handle: int, work: Callable[[StreamImpl, *Arguments], T], *arguments: *Arguments) -> T:
    """Call `work` with the runtime's stream, which stays the handle's meanwhile."""
    while binding := bound.get(handle) or _rebind(handle):
        with binding.lock:
            if bound.get(handle) is binding:
                return work(binding.stream, *arguments)
    if (stream := _unpooled(handle)) is None:
        raise handles.stale(handle, "stream")
    used.add(stream)
    return work(stream, *arguments)


def exists(handle: int) -> bool:
    with _rebinding:
        unbound = any(handle in bindings.unbound for bindings in list(_bindings.values()))
        return unbound or handle in bound or _unpooled(handle) is not None


def with_work(handle: int) -> StreamImpl | None:
    """The stream that has the handle's unfinished work, if there may be any."""
    binding = bound.get(handle) or _destroyed.get(handle)
    return binding.stream if binding else _unpooled(handle)


def busy() -> list[StreamImpl]:
    return [
        stream for stream in list(used) if stream.finished < stream.submitted and not stream.lost
    ]


def _unpooled(handle: int) -> StreamImpl | None:
    """Null means Lanewise's current stream, and `Stream.native` means that stream."""
    if handle == 0:
        return choice.current_devctx().current_stream()
    if handle >= handles.FIRST:
        return None
    return next((each for each in registry.streams() if each.handle == handle), None)


def _rebind(handle: int) -> Binding | None:
    with _rebinding:
        for devctx, bindings in list(_bindings.items()):
            if handle in bindings.unbound:
                binding = bound[handle] = _take_binding(devctx)
                binding.handle = handle
                bindings.unbound.discard(handle)
        return bound.get(handle)


def _take_binding(devctx: DeviceContext) -> Binding:
    """A vacant binding, else an idle one, else a new one. At `MAX_STREAMS` this waits."""
    bindings = _bindings[devctx]
    with _rebinding:
        while True:
            try:
                return bindings.vacant.pop()
            except IndexError:
                pass
            is_full = len(bindings.all) >= MAX_STREAMS
            for binding in sorted(bindings.all, key=lambda each: each.handle not in _destroyed):
                if (is_full or binding.handle in _destroyed) and _unbind(binding, bindings):
                    bindings.all.remove(binding)
                    bindings.all.append(binding)
                    return binding
            if not is_full:
                bindings.all.append(binding := Binding(devctx.take_stream(0), bindings.vacant))
                used.add(binding.stream)
                return binding
            scope.forbid("waiting")
            devctx.driver.check()
            interruptible(time.sleep, 1e-4)


def _unbind(binding: Binding, bindings: Bindings) -> bool:
    """Take a binding from its handle, if its stream has no work."""
    if binding.lock.locked():
        return False
    with binding.lock:
        if not binding.handle or not binding.stream.is_idle():
            return False
        if _destroyed.pop(binding.handle, None) is None:
            bindings.unbound.add(binding.handle)
            del bound[binding.handle]
        binding.handle = 0
        return True
