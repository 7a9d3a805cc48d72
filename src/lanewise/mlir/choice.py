"""Which device a call means, where it names no stream."""

from __future__ import annotations

import os
from collections.abc import Callable

from lanewise.errors import Error, error_of
from lanewise.runtime.base import scope
from lanewise.runtime.contexts import discovery
from lanewise.runtime.contexts.context import DEFAULT
from lanewise.runtime.contexts.device import Device
from lanewise.runtime.contexts.device_context import DeviceContext

thread_device: Callable[[], int] = int
"""From C++: the index that this thread gave to `mgpuSetDefaultDevice`, or -1."""
watch_exit: Callable[[], object] = int
"""From C++: puts our exit handler before those that a driver has just registered."""

_backends: dict[str, None] = {}
"""The back ends that the program's modules are for, the latest last."""
_chosen: dict[tuple[Device | None, int], DeviceContext] = {}


def prefer(backend: str) -> None:
    if next(reversed(_backends), None) != backend:
        _backends.pop(backend, None)
        _backends[backend] = None
        _chosen.clear()


def current_devctx(index: int | None = None) -> DeviceContext:
    """`index` names the thread's default device, where the caller has it at hand."""
    key = scope.get().device, thread_device() if index is None else index
    return _chosen.get(key) or _chosen.setdefault(key, _start(*key))


def _start(current: Device | None, index: int) -> DeviceContext:
    device = current or _default() if index < 0 else numbered(index)
    device._impl.driver.start()
    watch_exit()
    return DEFAULT._impl.devctx(device)


def numbered(index: int) -> Device:
    """The device of that index, in the back end that the program uses."""
    backend = (scope.get().device or _default()).backend
    found = discovery.devices(backend)
    if not 0 <= index < len(found):
        message = f"there is no device {backend}:{index}; there are {', '.join(map(str, found))}"
        raise error_of(Error, IndexError, message)
    return found[index]


def _default() -> Device:
    if not os.environ.get("LANEWISE_DEVICE", "").strip():
        for backend in reversed(list(_backends)):
            if found := discovery.devices(backend):
                return found[0]
    return discovery.device()
