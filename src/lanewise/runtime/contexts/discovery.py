"""Finding devices, and choosing the current one. A back end starts only when it is asked for."""

from __future__ import annotations

import copyreg
import importlib
import os
from collections.abc import Iterator
from functools import cache
from itertools import takewhile
from typing import NamedTuple

from lanewise.drivers import BACKENDS as BACKENDS
from lanewise.drivers.protocol import Discovery
from lanewise.errors import Error, error_of
from lanewise.runtime.base import scope
from lanewise.runtime.base.process import exclusive, warn
from lanewise.runtime.contexts.device import Device


class Backend(NamedTuple):
    devices: list[Device]
    found: Discovery
    """What the driver found, and why it has no more devices."""


_started: dict[str, Backend] = {}


def devices(backend: str | None = None) -> list[Device]:
    """Every usable device, GPUs first, or those of one back end, such as `"cuda"` or `"cpu"`."""
    if backend is None:
        return list(each_device())
    if not isinstance(backend, str) or backend not in BACKENDS:
        message = f"there is no back end {backend!r}; there are {', '.join(BACKENDS)}"
        raise error_of(Error, ValueError, message)
    return list(find_backend(backend).devices)


def each_device() -> Iterator[Device]:
    """As `devices()`, but a back end doesn't start until it is reached."""
    for name in BACKENDS:
        yield from find_backend(name).devices


def device(spec: Device | str | None = None) -> Device:
    """The device that `spec` names, such as `"cpu"` or `"cuda:1"`, or else the current one."""
    if spec is None:
        current: Device | None = scope.get().device
        return current or _default()
    if isinstance(spec, Device):
        return spec
    if not isinstance(spec, str):
        message = f'a device is a Device or a name such as "cpu" or "cuda:0", not {spec!r}'
        raise error_of(Error, TypeError, message)
    return _named(spec, f"there is no device {spec!r}")


def set_device(spec: Device | str) -> None:
    """Make a device the current one, for this thread or asyncio task."""
    scope.change(device=device(spec))


def _named(spec: str, complaint: str) -> Device:
    name = spec.partition(":")[0]
    backend = find_backend(name) if name in BACKENDS else Backend([], Discovery([], []))
    for found in backend.devices:
        if spec in (name, str(found)):
            return found
    present = ", ".join(f"{found} ({found.name})" for found in devices())
    reasons = filter(None, [*backend.found.problems, backend.found.absence])
    message = ". ".join([f"{complaint}; the devices are {present}", *reasons])
    raise error_of(Error, ValueError, message)


@cache
def _default() -> Device:
    if spec := os.environ.get("LANEWISE_DEVICE", "").strip():
        return _named(spec, f"LANEWISE_DEVICE is {spec!r}, but there is no such device")
    return next(each for each in each_device() if _starts(each))


def _starts(candidate: Device) -> bool:
    if not candidate._impl.driver.usable:
        return True  # its first use will say why, which is better than quietly running elsewhere
    try:
        candidate._impl.driver.start()
    except Error as error:
        _warn(str(error))
        return False
    return True


def find_backend(name: str) -> Backend:
    if name not in _started:
        with exclusive:
            if name not in _started:
                _start(name)
    return _started[name]


def _start(name: str) -> None:
    found: Discovery = importlib.import_module(BACKENDS[name]).discover()
    made = [Device(name, index, driver) for index, driver in enumerate(found.drivers)]
    _started[name] = Backend(made, found)
    # Beside the GPU that it is meant to use, many a laptop has an integrated one with no software.
    preferred = takewhile(name.__ne__, BACKENDS)
    has_better = any(_started[each].devices for each in preferred if each in _started)
    if found.problems and (made or not has_better):
        _warn("; ".join(found.problems))


def _warn(problem: str) -> None:
    warn(f"Lanewise can't use a GPU that is present: {problem}")


copyreg.pickle(Device, lambda each: (device, (str(each),)))
