"""`Context`: the owner of streams, memory and code, on several devices of any back ends."""

from __future__ import annotations

import os
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import NoReturn, Self, TypeVar

from lanewise import _native
from lanewise.drivers.protocol import Driver
from lanewise.errors import Error, refusal
from lanewise.runtime import discovery, process, scope
from lanewise.runtime.device import Device
from lanewise.runtime.heap import Heap
from lanewise.runtime.native_stream import NativeStream
from lanewise.runtime.site import Site

F = TypeVar("F", bound=Callable[[], object])


class Anchor:
    """Each of a context's objects holds this, as does the context until it is closed."""

    def __init__(self, context: Context) -> None:
        self._release: Callable[[bool], bool] = context._release
        self._queue = process.queued.append

    def __del__(self) -> None:
        self._queue(self._release)


class Context:
    """Streams, memory and code on some devices, which are released together.

    `with context:` makes it current, and then closes it.
    """

    def __init__(self, devices: Iterable[Device | str] | Device | str) -> None:
        if isinstance(devices, Device | str):
            devices = [devices]
        if not isinstance(devices, Iterable):
            raise refusal(Error, TypeError, f"a context takes a list of devices, not {devices!r}")
        found = tuple(discovery.device(each) for each in devices)
        if not found or len(set(found)) < len(found):
            message = f"a context needs devices, each once, not [{', '.join(map(str, found))}]"
            raise refusal(Error, ValueError, message)
        self._start(found)

    def _start(self, devices: tuple[Device, ...] | None) -> None:
        self._devices = devices
        self._process = os.getpid()
        self._sites: dict[Device, Site] = {}
        self._host: list[Heap] = []
        self._callbacks: deque[Callable[[], object]] = deque()
        self._is_gone = False
        self._open: Anchor | None = Anchor(self)
        self._anchor = weakref.ref(self._open)
        process.contexts.add(self)

    @classmethod
    def from_native(cls, handle: int, devices: Iterable[Device | str] | Device | str) -> Self:
        """Work in a context that the caller made with the vendor's driver, and goes on owning."""
        if type(handle) is not int or not 0 < handle < 2**64:
            kind = ValueError if type(handle) is int else TypeError
            raise refusal(Error, kind, f"a native context is a handle's value, not {handle!r}")
        context = cls(devices)
        drivers: list[Driver] = [device._driver.borrow(handle) for device in context.devices]
        for device, driver in zip(context.devices, drivers, strict=True):
            context._sites[device] = Site(context, device, driver)
        return context

    def __repr__(self) -> str:
        if self._devices is None:
            return "<the default lanewise.Context>"
        state = "closed " if self.closed else ""
        return f"<{state}lanewise.Context on {', '.join(map(str, self._devices))}>"

    def __reduce__(self) -> NoReturn:
        raise refusal(Error, TypeError, "a Context can't be copied or pickled")

    def __enter__(self) -> Self:
        if self.closed:
            raise refusal(Error, RuntimeError, f"{self!r} can't be made current")
        device = scope.get().device
        if self._devices is not None and device not in self._devices:
            device = self._devices[0]
        scope.enter(context=self, device=device)
        return self

    def __exit__(self, kind: type[BaseException] | None, *exception: object) -> None:
        scope.leave()
        if self._devices is not None:
            self._close(wait=kind is not KeyboardInterrupt)

    @property
    def devices(self) -> list[Device]:
        return discovery.devices() if self._devices is None else list(self._devices)

    @property
    def closed(self) -> bool:
        return self._open is None

    def on_close(self, function: F) -> F:
        """Call `function()` when the context goes, before anything is released."""
        if not callable(function):
            raise refusal(Error, TypeError, f"on_close takes a function, not {function!r}")
        if self._is_gone:
            raise refusal(Error, RuntimeError, f"{self!r} is gone, and its callbacks have run")
        self._callbacks.append(function)
        return function

    def close(self) -> None:
        """Refuse new work. The context goes now, or else after the last of its objects."""
        if self._devices is None:
            raise refusal(Error, RuntimeError, "the default context can't be closed")
        self._close(wait=True)

    def _close(self, wait: bool) -> None:
        anchor, self._open = self._open, None
        if anchor is None:
            return
        for site in list(self._sites.values()):
            site.stop()
        del anchor
        if wait and self._anchor() is None and scope.get().diversion is None:
            if errors := self._tear_down():
                for error in errors[1:]:
                    errors[0].add_note(f"A later step failed too: {error!r}")
                raise errors[0]
        else:  # a stream holds some objects until its work is known to have finished
            process.queued.append(lambda _: self._is_idle())

    def _require_open(self) -> None:
        if self._open is None:
            message = f"{self!r} takes no new work, though its arrays can still be read"
            raise refusal(Error, RuntimeError, message)

    def _find_site(self, device: Device) -> Site | None:
        if device not in self._sites and (self._devices is None or device in self._devices):
            self._sites.setdefault(device, Site(self, device, device._driver))
        return self._sites.get(device)

    def _site(self, device: Device) -> Site:
        if (site := self._find_site(device)) is None:
            raise refusal(Error, ValueError, f"{device} isn't among the devices of {self!r}")
        return site

    def _host_heap(self) -> Heap:
        if not self._host:
            sites = [self._site(device) for device in self.devices]
            chosen = max(sites, key=lambda site: site.driver.pins_memory and site.driver.usable)
            self._host.append(Heap(chosen, "host"))
        return self._host[0]

    def _streams(self) -> list[NativeStream]:
        sites = list(self._sites.values())
        streams = [stream for site in sites for stream in list(site.streams.values())]
        return [stream for stream in streams if not stream._queue.lost]

    def _is_idle(self) -> bool:
        return self._is_gone or all(
            stream.is_idle() or stream._has_failure for stream in self._streams()
        )

    def _release(self, patient: bool) -> bool:
        if not (patient or self._is_idle()):
            return False
        for error in self._tear_down():
            process.report(f"a step in releasing {self!r} failed", error)
        return True

    def _tear_down(self) -> list[BaseException]:
        """Take every step, whichever of them fail."""
        if self._is_gone:
            return []
        errors = _attempt(stream._synchronize for stream in self._streams())
        with process.bookkeeping:
            if self._is_gone:
                return errors
            self._is_gone, self._open = True, None
        errors += self._run_callbacks()
        if self._process == os.getpid():
            errors += _attempt(self._releases())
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
    """The collector can't see through a block, which refers to its site."""
    site.streams.clear()
    site.idle_streams.clear()
    del site.lent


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


DEFAULT = object.__new__(Context)
DEFAULT._start(None)


def current_context() -> Context:
    """The context of the innermost `with context:`, or else the default one, of all devices."""
    return scope.get().context or DEFAULT


def site_of(spec: Device | str | None) -> Site:
    """A device, by default the current one, in the current context."""
    current = scope.get()
    if spec is None and current.site:
        return current.site
    site = (current.context or DEFAULT)._site(discovery.device(spec))
    if spec is None and current.site is None:
        _native.set_default_site(site)
    return site
