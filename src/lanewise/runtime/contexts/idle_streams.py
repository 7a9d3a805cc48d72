"""The streams whose `Stream` was dropped. Some are kept for reuse, and the others are closed."""

from __future__ import annotations

from collections import defaultdict, deque
from contextlib import suppress

from lanewise.drivers import host
from lanewise.runtime.base import process
from lanewise.runtime.base.finalisers import Finaliser
from lanewise.runtime.streams import foreign_capture, registry
from lanewise.runtime.streams.stream_impl import StreamImpl

KEPT = 32
MAX_POLLS = 4
"""The most dropped streams that are polled for reuse, before a new one is made."""


class IdleStreams:
    def __init__(self, streams: dict[int, StreamImpl]) -> None:
        """`streams` has all of the device context's streams, by their handles."""
        self._streams = streams
        self.by_priority: defaultdict[int, deque[StreamImpl]] = defaultdict(deque)
        """They may still have work."""
        self._busy: StreamImpl | None = None
        """The stream for which closing the others has been put off."""

    def take(self, priority: int) -> StreamImpl | None:
        """One that has finished its work and has no failure."""
        idle = self.by_priority[priority]
        with suppress(IndexError):  # other threads take them too
            for _ in range(min(len(idle), MAX_POLLS)):
                if (stream := idle.popleft()).is_reusable():
                    return stream
                idle.append(stream)
        return None

    def finalisers(self, stream: StreamImpl, priority: int) -> list[Finaliser]:
        """The stream comes back here when these are dropped."""
        made = [Finaliser(self.by_priority[priority].append, stream)]
        if len(self._streams) > 2 * KEPT:
            made.insert(0, Finaliser(process.pending_releases.append, self._close_surplus))
        return made

    def _close_surplus(self, may_wait: bool) -> bool:
        """A pending release. A GPU's driver frees memory only once no kernel is running."""
        queues = list(self.by_priority.values())
        if (surplus := sum(map(len, queues)) - KEPT) <= 0:
            return True
        if self._close_surplus in process.pending_releases:  # one will do
            return True
        if foreign_capture.under_way() or self._is_device_busy():
            return False
        is_done = True
        for idle in queues:
            with suppress(IndexError):
                for _ in range(len(idle)):
                    if surplus <= 0:
                        break
                    stream = idle.pop()
                    # Another library may still have the handle of a stream that was exposed.
                    if not stream.exposed and stream.is_reusable() and stream.is_done():
                        del self._streams[stream.handle]
                        surplus -= 1
                        stream.close()
                    else:
                        idle.appendleft(stream)
                        is_done &= bool(stream.exposed or stream.lost or stream.has_failure)
        host.trim_heap()
        return is_done or surplus <= 0

    def _is_device_busy(self) -> bool:
        own = next(iter(self._streams.values()))
        if own.devctx.on_host:
            return False
        if self._busy and not (self._busy.lost or self._busy.is_idle()):
            return True
        streams = (each for each in registry.streams() if each.device is own.device)
        busy = (each for each in streams if not (each.lost or each.is_idle()))
        self._busy = next(busy, None)
        return self._busy is not None
