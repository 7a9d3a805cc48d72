"""A scheduler's thread, which runs the dispatcher in C++, and how that is tuned for a device."""

from __future__ import annotations

import os
from typing import NamedTuple

from lanewise import _native
from lanewise.errors import Error, error_of
from lanewise.runtime.base.finalisers import WeakSet
from lanewise.runtime.base.threads import OwnThread
from lanewise.runtime.contexts.device_context import DeviceContext
from lanewise.runtime.streams.timeline import StreamImpl


class Tuning(NamedTuple):
    """Times are in seconds. A parcel is what is sent at once: a few commands, or a slice."""

    slice: float
    """The device time that a parcel is cut to. Urgent work may have to wait for one."""
    lead: float
    """How long before the end of one parcel the next is sent."""
    spin: float
    """How long the thread goes on polling after news, before it takes naps."""
    width: int
    """The work-items that keep a compute unit busy. A slice is a multiple of them."""
    narrowest: int
    """The same, where those would take long, and a more urgent stream has had work lately."""
    window: int = 2
    """The most parcels of one stream that are on the device."""
    grace: float = 0.002
    """How long a `stream.call` with work behind it may keep lower ranks from the device."""
    patience: float = 0.25
    """How long a kernel that calls the host may keep other streams from the device."""


TUNINGS = {
    False: Tuning(slice=250e-6, lead=50e-6, spin=2e-3, width=2048, narrowest=256),
    True: Tuning(slice=500e-6, lead=300e-6, spin=50e-6, width=64, narrowest=64),
}
"""By whether the device is the host, where polling would take a core from the kernels."""


class Dispatcher(_native.Dispatcher):
    def __init__(self, devctx: DeviceContext) -> None:
        tuning = TUNINGS[devctx.on_host]
        units = devctx.driver.limits.compute_units
        times = tuning.slice, tuning.lead, tuning.spin, tuning.grace, tuning.patience
        super().__init__(*times, tuning.width * units, tuning.narrowest * units)
        self._window, self._driver = tuning.window, devctx.driver
        _dispatchers.add(self)

    def admit(self, stream: StreamImpl) -> _native.Member:
        """Take charge of a stream that has no work."""
        while len(stream._parcel_events) < self._window:
            stream._parcel_events.append(stream.devctx.events.take().handle)
        events = stream._parcel_events[: self._window]
        stream._member = member = _native.Member(self, stream._backlog, events)
        self.start()
        return member

    def start(self) -> None:
        """Start the thread if it has streams and isn't running. It ends with the last of them."""
        try:
            if self.needs_thread:
                OwnThread(self._work).start()
        except RuntimeError as error:
            raise error_of(Error, RuntimeError, f"the scheduler has no thread: {error}") from None

    def _work(self) -> None:
        with self._driver.relaxed_capture():
            self.run()


_dispatchers: WeakSet[Dispatcher] = WeakSet()


def _in_child() -> None:
    for dispatcher in list(_dispatchers):
        dispatcher.start()


os.register_at_fork(after_in_child=_in_child)
