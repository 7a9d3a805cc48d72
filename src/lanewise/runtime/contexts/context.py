"""`Context`: the owner of streams, memory and code, on several devices of any back ends."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Self, TypeVar

from lanewise import _native
from lanewise.drivers.protocol import Driver
from lanewise.errors import Error, error_of, take_first
from lanewise.runtime.base import checks, process, scope
from lanewise.runtime.base.finalisers import Finaliser, Uncopyable
from lanewise.runtime.contexts import discovery
from lanewise.runtime.contexts.device import Device
from lanewise.runtime.contexts.device_context import DeviceContext, KeepAlive
from lanewise.runtime.streams.cancelling import ends_soon

F = TypeVar("F", bound=Callable[[], object])


class Context(Uncopyable):
    """Streams, memory and code on some devices, which are released together.

    `with context:` makes it current, and the last such block to end closes it.
    """

    _open: KeepAlive | None = None

    def __init__(self, devices: Iterable[Device | str] | Device | str) -> None:
        if isinstance(devices, Device | str):
            devices = [devices]
        if not isinstance(devices, Iterable):
            raise error_of(Error, TypeError, f"a context takes a list of devices, not {devices!r}")
        found = tuple(discovery.device(each) for each in devices)
        if not found or len(set(found)) < len(found):
            message = f"a context needs devices, each once, not [{', '.join(map(str, found))}]"
            raise error_of(Error, ValueError, message)
        self._start(found)

    def _start(self, devices: tuple[Device, ...] | None) -> None:
        self._open = KeepAlive(devices)
        self._impl = self._open.context
        self._blocks = 0
        self._finaliser = Finaliser(process.pending_releases.append, self._impl.poll)

    @classmethod
    def from_native(cls, handle: int, devices: Iterable[Device | str] | Device | str) -> Self:
        """Work in a context that the caller made with the vendor's driver, and goes on owning."""
        if type(handle) is not int or not 0 < handle < 2**64:
            kind = ValueError if type(handle) is int else TypeError
            raise error_of(Error, kind, f"a native context is a handle's value, not {handle!r}")
        context = cls(devices)
        drivers: list[Driver] = [device._impl.driver.borrow(handle) for device in context.devices]
        for device, driver in zip(context.devices, drivers, strict=True):
            context._impl.devctxs[device] = DeviceContext(context._impl, device, driver)
        return context

    def __repr__(self) -> str:
        return repr(self._impl)

    def __enter__(self) -> Self:
        if self.closed:
            raise error_of(Error, RuntimeError, f"{self!r} can't be made current")
        device, devices = scope.get().device, self._impl.chosen
        if devices is not None and device not in devices:
            device = devices[0]
        scope.enter(context=self, device=device)
        with process.bookkeeping:
            self._blocks += 1
        return self

    def __exit__(self, kind: type[BaseException] | None, *exception: object) -> None:
        scope.leave()
        with process.bookkeeping:
            self._blocks = blocks = self._blocks - 1
        if not blocks and self is not DEFAULT:
            # An exception may be on its way to end the program, which then cancels the work.
            ends = {stream: stream.submitted for stream in self._impl.streams()}
            self._close(wait=kind is None or (kind is not KeyboardInterrupt and ends_soon(ends)))

    @property
    def devices(self) -> list[Device]:
        """The devices that it was made with."""
        return self._impl.devices

    @property
    def closed(self) -> bool:
        """Whether it refuses new work."""
        return self._impl.closed

    def on_close(self, function: F) -> F:
        """Call `function()` when the context goes, before anything is released."""
        callback = checks.callback(function, "on_close")
        if self._impl.is_released:
            raise error_of(Error, RuntimeError, f"{self!r} is gone, and its callbacks have run")
        self._impl.callbacks.append(callback)
        return function

    def close(self) -> None:
        """Refuse new work. The context goes now, or else after the last of its objects."""
        if self is DEFAULT:
            raise error_of(Error, RuntimeError, "the default context can't be closed")
        self._close(wait=True)

    def _close(self, wait: bool) -> None:
        keep_alive, self._open = self._open, None
        if keep_alive is None:
            return
        context = self._impl
        context.stop()
        del keep_alive
        wait = wait and scope.get().interceptor is None and context.keep_alive() is None
        if not wait or any(stream.is_abandoned() for stream in context.streams()):
            process.pending_releases.append(context.poll)
        elif errors := context.tear_down():
            for text in map(repr, errors[1:]):
                errors[0].add_note(f"A later step failed too: {text}")
            raise take_first(errors)


DEFAULT = object.__new__(Context)
DEFAULT._start(None)


def _find_devctx(current: scope.Scope) -> object:
    context = (current.context or DEFAULT)._impl
    return current.device and (context.find_devctx(current.device) or False)


scope.find_devctx = _find_devctx


def current_context() -> Context:
    """The context of the innermost `with context:`, or else the default one, of all devices."""
    return scope.get().context or DEFAULT


def devctx_of(spec: Device | str | None) -> DeviceContext:
    """A device, by default the current one, in the current context."""
    current = scope.get()
    devctx: DeviceContext = current.devctx
    if spec is None and devctx:
        return devctx
    context = (current.context or DEFAULT)._impl
    device = spec if type(spec) is Device else discovery.device(spec)
    devctx = context.devctxs.get(device) or context.devctx(device)
    if spec is None and current.devctx is None:
        _native.set_default_devctx(devctx)
    return devctx
