"""A scheduler's thread, which runs the dispatcher in C++, and its tuning for a device."""

from __future__ import annotations

from typing import NamedTuple

from lanewise import _native
from lanewise.errors import Error, error_of
from lanewise.runtime.base import process
from lanewise.runtime.base.finalisers import WeakSet
from lanewise.runtime.contexts.device_context import DeviceContext


class Tuning(NamedTuple):
    """Times are in seconds. A batch is sent at once: a few commands, or a slice of a launch."""

    slice: float
    """The device time that a batch is cut to. Urgent work may have to wait for one batch."""
    lookahead: float
    """How long before the end of one batch the next is sent."""
    spin: float
    """How long the thread goes on polling after a change, before it sleeps between polls."""
    wave: int
    """The work-items that keep a compute unit busy. A slice is a multiple of them."""
    min_slice: int
    """The fewest work-items of a slice, for each compute unit, while urgent work is active."""
    window: int = 2
    """The most batches of one stream that are on the device."""
    callback_grace: float = 0.002
    """How long a `stream.call` with work behind it may keep lower ranks from the device."""
    hostcall_timeout: float = 0.25
    """How long a kernel that calls the host may keep other streams from the device."""


TUNINGS = {
    False: Tuning(slice=250e-6, lookahead=50e-6, spin=2e-3, wave=2048, min_slice=256),
    True: Tuning(slice=500e-6, lookahead=300e-6, spin=50e-6, wave=64, min_slice=64),
}
"""By whether the device is the host, where polling would take a core from the kernels."""

dispatchers: WeakSet[Dispatcher] = WeakSet()


class Dispatcher(_native.Dispatcher):
    def __init__(self, devctx: DeviceContext) -> None:
        tuning, units = TUNINGS[devctx.on_host], devctx.driver.limits.compute_units
        fields = tuning._asdict() | {n: getattr(tuning, n) * units for n in ("wave", "min_slice")}
        self.window, self._driver = fields.pop("window"), devctx.driver
        super().__init__(**fields)
        dispatchers.add(self)

    def start(self) -> None:
        """Start the thread if it has streams and isn't running. It ends with the last of them."""
        try:
            if self.needs_thread:
                process.start_thread(self._work)
        except RuntimeError as error:
            raise error_of(Error, RuntimeError, f"the scheduler has no thread: {error}") from None

    def _work(self) -> None:
        with self._driver.relaxed_capture():
            self.run()
