"""A program's streams. Each borrows one of the runtime's, for as long as it has work.

MLIR makes a stream for every synchronous launch, and never destroys one that was joined. So a
handle that is idle may lose the runtime's stream, and then gets another when it next needs one.
"""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Callable
from typing import TypeVar, TypeVarTuple

from lanewise._locks import Lock, RLock
from lanewise.mlir import choice, handles
from lanewise.runtime.base import process, scope
from lanewise.runtime.contexts.device_context import DeviceContext
from lanewise.runtime.streams.timeline import StreamImpl

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")

MOST = 32
"""The streams of a device that may have work at once. No driver runs more side by side."""


class Berth:
    """One of the runtime's streams, and the handle that has it, or 0."""

    __slots__ = "handle", "lock", "stream", "vacancies"

    def __init__(self, stream: StreamImpl, vacancies: list[Berth]) -> None:
        self.stream, self.vacancies = stream, vacancies
        self.handle = 0
        self.lock = Lock()
        """Held to give it work, and to take it from its handle."""


class Berths:
    """Those of one device context."""

    def __init__(self) -> None:
        self.all: list[Berth] = []
        self.vacant: list[Berth] = []
        self.adrift = handles.Handles()
        """The streams that have lost their berths."""


used: set[StreamImpl] = set()
"""All that have been given work."""

_berths: defaultdict[DeviceContext, Berths] = defaultdict(Berths)
berthed: dict[int, Berth] = {}
"""By the handles that have them."""
_leaving: dict[int, Berth] = {}
"""Destroyed while they had work. A wait for one still waits for that."""
_moving = RLock()


def create(thread_device: int) -> int:
    devctx, handle = choice.current_devctx(thread_device), handles.new()
    try:
        berth = _berths[devctx].vacant.pop()
    except IndexError:
        berth = _find_berth(devctx)
    berthed[handle] = berth
    berth.handle = handle
    return handle


def destroy(handle: int) -> None:
    if berth := berthed.get(handle):
        with berth.lock:
            if berthed.pop(handle, None):
                if berth.stream.retired == berth.stream.submitted:
                    berth.handle = 0
                    berth.vacancies.append(berth)
                else:
                    _leaving[handle] = berth
                return
    with _moving:
        for berths in list(_berths.values()):
            berths.adrift.discard(handle)


def run(handle: int, work: Callable[[StreamImpl, *Arguments], T], *arguments: *Arguments) -> T:
    """Call `work` with the runtime's stream, which stays the handle's meanwhile."""
    while berth := berthed.get(handle) or _berth_again(handle):
        with berth.lock:
            if berthed.get(handle) is berth:
                return work(berth.stream, *arguments)
    if (stream := _without_berth(handle)) is None:
        raise handles.stale(handle, "stream")
    used.add(stream)
    return work(stream, *arguments)


def exists(handle: int) -> bool:
    with _moving:
        adrift = any(handle in berths.adrift for berths in list(_berths.values()))
        return adrift or handle in berthed or _without_berth(handle) is not None


def with_work(handle: int) -> StreamImpl | None:
    """The stream that has the handle's unfinished work, if there may be any."""
    berth = berthed.get(handle) or _leaving.get(handle)
    return berth.stream if berth else _without_berth(handle)


def busy() -> list[StreamImpl]:
    return [
        stream for stream in list(used) if stream.finished < stream.submitted and not stream.lost
    ]


def _without_berth(handle: int) -> StreamImpl | None:
    """Null means Lanewise's current stream, and `Stream.native` means that stream."""
    if handle == 0:
        return choice.current_devctx().current_stream()
    if handle >= handles.FIRST:
        return None
    return next((each for each in list(process.streams) if each.handle == handle), None)


def _berth_again(handle: int) -> Berth | None:
    with _moving:
        for devctx, berths in list(_berths.items()):
            if handle in berths.adrift:
                berth = berthed[handle] = _find_berth(devctx)
                berth.handle = handle
                berths.adrift.discard(handle)
        return berthed.get(handle)


def _find_berth(devctx: DeviceContext) -> Berth:
    """A vacant one, else one whose stream is idle, else a new one. At `MOST` this waits."""
    berths = _berths[devctx]
    with _moving:
        while True:
            try:
                return berths.vacant.pop()
            except IndexError:
                pass
            is_full = len(berths.all) >= MOST
            for berth in sorted(berths.all, key=lambda berth: berth.handle not in _leaving):
                if (is_full or berth.handle in _leaving) and _vacate(berth, berths):
                    berths.all.remove(berth)
                    berths.all.append(berth)
                    return berth
            if not is_full:
                berths.all.append(berth := Berth(devctx.take_stream(0), berths.vacant))
                used.add(berth.stream)
                return berth
            scope.forbid("waiting")
            devctx.driver.check()
            time.sleep(1e-4)


def _vacate(berth: Berth, berths: Berths) -> bool:
    """Take it from its handle, if it has no work."""
    if berth.lock.locked():
        return False
    with berth.lock:
        if not berth.handle or not berth.stream.is_idle():
            return False
        if _leaving.pop(berth.handle, None) is None:
            berths.adrift.add(berth.handle)
            del berthed[berth.handle]
        berth.handle = 0
        return True
