"""What a context owns, and how that is released.

Streams and pools are known to the whole process, and refer to this. They don't refer to the user's
`Context`, so dropping that is noticed.
"""

from __future__ import annotations

import os
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import partial

from lanewise.errors import Error, error_of
from lanewise.runtime.base import process
from lanewise.runtime.base.finalisers import Finaliser
from lanewise.runtime.contexts import discovery
from lanewise.runtime.contexts.device import Device
from lanewise.runtime.contexts.device_context import DeviceContext
from lanewise.runtime.memory.allocator import Allocator
from lanewise.runtime.streams import foreign_capture
from lanewise.runtime.streams.timeline import StreamImpl


class KeepAlive:
    """Each of a context's objects holds this, as does the `Context` until it is closed."""

    def __init__(self, devices: tuple[Device, ...] | None) -> None:
        self.core = ContextImpl(devices, weakref.ref(self))
        self._finaliser = Finaliser(process.queued.append, self.core._release)


class ContextImpl:
    """A context's device contexts and pinned memory, released once its `KeepAlive` is gone."""

    def __init__(
        self, devices: tuple[Device, ...] | None, keep_alive: Callable[[], object]
    ) -> None:
        self._devices, self.keep_alive = devices, keep_alive
        self._process = os.getpid()
        self.devctxs: dict[Device, DeviceContext] = {}
        self._host: list[Allocator] = []
        self._callbacks: deque[Callable[[], object]] = deque()
        self.closed = self.is_released = False
        process.contexts.add(self)

    def __repr__(self) -> str:
        if self._devices is None:
            return "<the default lanewise.Context>"
        state = "closed " if self.closed else ""
        return f"<{state}lanewise.Context on {', '.join(map(str, self._devices))}>"

    @property
    def devices(self) -> list[Device]:
        return list(self._each_device())

    def _each_device(self) -> Iterator[Device]:
        return discovery.each_device() if self._devices is None else iter(self._devices)

    def _stop(self) -> None:
        self.closed = True
        for devctx in list(self.devctxs.values()):
            devctx.stop()

    def require_open(self) -> None:
        if self.closed:
            message = f"{self!r} takes no new work, though its arrays can still be read"
            raise error_of(Error, RuntimeError, message)

    def find_devctx(self, device: Device) -> DeviceContext | None:
        if device not in self.devctxs and (self._devices is None or device in self._devices):
            self.devctxs.setdefault(device, DeviceContext(self, device, device._impl.driver))
        return self.devctxs.get(device)

    def devctx(self, device: Device) -> DeviceContext:
        if (devctx := self.find_devctx(device)) is None:
            raise error_of(Error, ValueError, f"{device} isn't among the devices of {self!r}")
        return devctx

    def host_allocator(self) -> Allocator:
        """Pinned by the first of its devices that can pin memory."""
        if not self._host:
            devctxs = map(self.devctx, self._each_device())
            pinning = (
                devctx for devctx in devctxs if devctx.driver.pins_memory and devctx.driver.usable
            )
            self._host.append(
                Allocator(next(pinning, None) or self.devctx(self.devices[0]), "host")
            )
        return self._host[0]

    def streams(self) -> list[StreamImpl]:
        devctxs = list(self.devctxs.values())
        streams = [stream for devctx in devctxs for stream in list(devctx.streams.values())]
        return [stream for stream in streams if not stream.lost]

    def _is_idle(self) -> bool:
        return self.is_released or all(
            stream.is_idle() or (stream.has_failure and stream.finished == stream.submitted)
            for stream in self.streams()
        )

    def _look(self, patient: bool) -> bool:
        """A stream holds some objects until its work is known to have finished."""
        return self._is_idle()

    def _release(self, patient: bool) -> bool:
        """For `process.queued`, when the anchor has gone."""
        if not patient and (foreign_capture.under_way() or not self._is_idle()):
            return False
        self._report(self.tear_down())
        return True

    def _resume(self, steps: Iterator[Callable[[], object]], patient: bool) -> bool:
        """Take the steps that Ctrl-C left."""
        if not patient and foreign_capture.under_way():
            return False
        self._report(_attempt(steps))
        return True

    def _report(self, errors: list[BaseException]) -> None:
        for error in errors:
            process.report(f"a step in releasing {self!r} failed", error)

    def tear_down(self) -> list[BaseException]:
        """Take every step, whichever of them fail."""
        if self.is_released:
            return []
        errors = _attempt(stream.synchronize for stream in self.streams())
        with process.bookkeeping:
            if self.is_released:
                return errors
            self.is_released = True
        self._stop()
        errors += self._run_callbacks()
        if self._process == os.getpid():
            steps = self._releases()
            try:
                errors += _attempt(steps)
            except process.INTERRUPTS:  # a driver's releases take long, and may wait for kernels
                process.queued.append(partial(self._resume, steps))
                raise
        return errors

    def _releases(self) -> Iterator[Callable[[], None]]:
        devctxs = [devctx for devctx in self.devctxs.values() if devctx.driver.usable]
        for steps in (
            DeviceContext.stream_releases,
            DeviceContext.module_releases,
            DeviceContext.pool_releases,
        ):
            for devctx in devctxs:
                yield from steps(devctx)
        for allocator in self._host:
            if allocator.devctx.driver.usable:
                yield from allocator.releases()
        yield from (partial(_forget, devctx) for devctx in devctxs)

    def _run_callbacks(self) -> list[BaseException]:
        callbacks, self._callbacks = self._callbacks, deque()
        return _attempt(callbacks, BaseException)  # even sys.exit() must not stop the rest

    def _after_fork(self) -> None:
        self._callbacks = deque()  # they are the parent's to run


def _forget(devctx: DeviceContext) -> None:
    devctx.streams.clear()
    devctx.idle_streams.clear()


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
