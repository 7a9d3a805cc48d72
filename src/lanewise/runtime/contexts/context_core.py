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
from lanewise.runtime.contexts.device_context import Site
from lanewise.runtime.memory.allocator import Heap
from lanewise.runtime.streams import foreign_capture
from lanewise.runtime.streams.timeline import NativeStream


class Anchor:
    """Each of a context's objects holds this, as does the `Context` until it is closed."""

    def __init__(self, devices: tuple[Device, ...] | None) -> None:
        self.core = ContextCore(devices, weakref.ref(self))
        self._finaliser = Finaliser(process.queued.append, self.core._release)


class ContextCore:
    """A context's sites and pinned memory. They are released once its `Anchor` is gone."""

    def __init__(self, devices: tuple[Device, ...] | None, anchor: Callable[[], object]) -> None:
        self._devices, self._anchor = devices, anchor
        self._process = os.getpid()
        self._sites: dict[Device, Site] = {}
        self._host: list[Heap] = []
        self._callbacks: deque[Callable[[], object]] = deque()
        self.closed = self._is_gone = False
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
        for site in list(self._sites.values()):
            site.stop()

    def _require_open(self) -> None:
        if self.closed:
            message = f"{self!r} takes no new work, though its arrays can still be read"
            raise error_of(Error, RuntimeError, message)

    def _find_site(self, device: Device) -> Site | None:
        if device not in self._sites and (self._devices is None or device in self._devices):
            self._sites.setdefault(device, Site(self, device, device._driver))
        return self._sites.get(device)

    def _site(self, device: Device) -> Site:
        if (site := self._find_site(device)) is None:
            raise error_of(Error, ValueError, f"{device} isn't among the devices of {self!r}")
        return site

    def _host_heap(self) -> Heap:
        """Pinned by the first of its devices that can pin memory."""
        if not self._host:
            sites = map(self._site, self._each_device())
            pinning = (site for site in sites if site.driver.pins_memory and site.driver.usable)
            self._host.append(Heap(next(pinning, None) or self._site(self.devices[0]), "host"))
        return self._host[0]

    def _streams(self) -> list[NativeStream]:
        sites = list(self._sites.values())
        streams = [stream for site in sites for stream in list(site.streams.values())]
        return [stream for stream in streams if not stream._queue.lost]

    def _is_idle(self) -> bool:
        return self._is_gone or all(
            stream.is_idle() or (stream._has_failure and stream._finished == stream._submitted)
            for stream in self._streams()
        )

    def _look(self, patient: bool) -> bool:
        """A stream holds some objects until its work is known to have finished."""
        return self._is_idle()

    def _release(self, patient: bool) -> bool:
        """For `process.queued`, when the anchor has gone."""
        if not patient and (foreign_capture.under_way() or not self._is_idle()):
            return False
        self._report(self._tear_down())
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

    def _tear_down(self) -> list[BaseException]:
        """Take every step, whichever of them fail."""
        if self._is_gone:
            return []
        errors = _attempt(stream._synchronize for stream in self._streams())
        with process.bookkeeping:
            if self._is_gone:
                return errors
            self._is_gone = True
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
        sites = [site for site in self._sites.values() if site.driver.usable]
        for steps in (Site.stream_releases, Site.module_releases, Site.pool_releases):
            for site in sites:
                yield from steps(site)
        for heap in self._host:
            if heap.site.driver.usable:
                yield from heap.releases()
        yield from (partial(_forget, site) for site in sites)

    def _run_callbacks(self) -> list[BaseException]:
        callbacks, self._callbacks = self._callbacks, deque()
        return _attempt(callbacks, BaseException)  # even sys.exit() must not stop the rest

    def _after_fork(self) -> None:
        self._callbacks = deque()  # they are the parent's to run


def _forget(site: Site) -> None:
    site.streams.clear()
    site.idle_streams.clear()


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
