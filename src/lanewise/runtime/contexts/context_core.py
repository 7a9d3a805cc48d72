"""What a context owns, and how that is released.

Streams and pools are known to the whole process, and refer to this. They don't refer to the user's
`Context`, so dropping that is noticed.
"""

from __future__ import annotations

import os
import weakref
from collections.abc import Callable, Iterable, Iterator
from functools import partial

from lanewise._native import critical_section, interruptible
from lanewise.errors import Error, error_of
from lanewise.runtime.base import process
from lanewise.runtime.base.finalisers import Finaliser, WeakSet
from lanewise.runtime.contexts import discovery
from lanewise.runtime.contexts.device import Device
from lanewise.runtime.contexts.device_context import DeviceContext
from lanewise.runtime.memory.allocator import Allocator
from lanewise.runtime.streams import foreign_capture
from lanewise.runtime.streams.timeline import StreamImpl

live_contexts: WeakSet[ContextImpl] = WeakSet()


class KeepAlive:
    """Each of a context's objects holds this, as does the `Context` until it is closed."""

    def __init__(self, devices: tuple[Device, ...] | None) -> None:
        self.context = ContextImpl(devices, self)
        self._finaliser = Finaliser(process.pending_releases.append, self.context._release)


class ContextImpl:
    """A context's device contexts and pinned memory, released once its `KeepAlive` is gone."""

    def __init__(self, devices: tuple[Device, ...] | None, keep_alive: KeepAlive) -> None:
        self.chosen, self.keep_alive = devices, weakref.ref(keep_alive)
        """`chosen` is `None` in the default context, which has all devices."""
        self._process = os.getpid()
        self.devctxs: dict[Device, DeviceContext] = {}
        self._host: list[Allocator] = []
        self.callbacks: list[Callable[[], object]] = []
        self.closed = self.is_released = False
        live_contexts.add(self)

    def __repr__(self) -> str:
        if self.chosen is None:
            return "<the default lanewise.Context>"
        state = "closed " if self.closed else ""
        return f"<{state}lanewise.Context on {', '.join(map(str, self.chosen))}>"

    @property
    def devices(self) -> list[Device]:
        return list(self._each_device())

    def _each_device(self) -> Iterator[Device]:
        return discovery.each_device() if self.chosen is None else iter(self.chosen)

    def stop(self) -> None:
        self.closed = True
        for devctx in list(self.devctxs.values()):
            devctx.stop()

    def require_open(self) -> None:
        if self.closed:
            message = f"{self!r} takes no new work, though its arrays can still be read"
            raise error_of(Error, RuntimeError, message)

    def find_devctx(self, device: Device) -> DeviceContext | None:
        if device not in self.devctxs and (self.chosen is None or device in self.chosen):
            self.devctxs.setdefault(device, DeviceContext(self, device, device._impl.driver))
        return self.devctxs.get(device)

    def devctx(self, device: Device) -> DeviceContext:
        if (devctx := self.find_devctx(device)) is None:
            raise error_of(Error, ValueError, f"{device} isn't among the devices of {self!r}")
        return devctx

    def host_allocator(self) -> Allocator:
        """The context's pinned memory, from the first of its devices that can pin any."""
        if not self._host:
            every = map(self.devctx, self._each_device())
            pinning = (each for each in every if each.driver.pins_memory and each.driver.usable)
            devctx = next(pinning, None) or self.devctx(self.devices[0])
            self._host.append(Allocator(devctx, "host"))
        return self._host[0]

    def streams(self) -> list[StreamImpl]:
        devctxs = list(self.devctxs.values())
        streams = [stream for devctx in devctxs for stream in list(devctx.streams.values())]
        return [stream for stream in streams if not stream.lost]

    def poll(self, may_wait: bool) -> bool:
        """A pending release: streams keep objects alive until their work is seen to finish."""
        return self.is_released or all(
            stream.is_idle() or (stream.has_failure and stream.finished == stream.submitted)
            for stream in self.streams()
        )

    def _release(self, may_wait: bool) -> bool:
        """The pending release, once the keep-alive is gone."""
        if not may_wait and (foreign_capture.under_way() or not self.poll(False)):
            return False
        for error in self.tear_down():
            process.report(f"a step in releasing {self!r} failed", error)
        return True

    def tear_down(self) -> list[BaseException]:
        """Take every step of the release, and give the errors of those that fail."""
        if self.is_released:
            return []
        errors = _attempt(stream.synchronize for stream in self.streams())
        with critical_section:
            with process.bookkeeping:
                if self.is_released:
                    return errors
                self.is_released = True
            self.stop()
            errors += self.run_callbacks()
            return errors + _attempt(self._releases() if self._process == os.getpid() else ())

    def _releases(self) -> Iterator[Callable[[], None]]:
        usable = [each for each in self.devctxs.values() if each.driver.usable]
        yield from (step for each in usable for step in each.stream_releases())
        yield from (step for each in usable for step in each.module_releases())
        yield from (step for each in usable for step in each.pool_releases())
        for allocator in self._host:
            if allocator.devctx.driver.usable:
                yield from allocator.releases()

    def run_callbacks(self) -> list[BaseException]:
        callbacks, self.callbacks = self.callbacks, []
        steps = (partial(interruptible, each) for each in callbacks)
        return _attempt(steps, BaseException)  # even sys.exit() must not stop the rest

    def after_fork(self) -> None:
        self.callbacks = []  # they are the parent's to run
        for devctx in list(self.devctxs.values()):
            devctx.services.after_fork()


def _attempt(
    steps: Iterable[Callable[[], object]], caught: type[BaseException] = Exception
) -> list[BaseException]:
    errors = []
    for step in steps:
        try:
            step()
        except caught as error:
            errors.append(error)
    return errors
