"""Modules and their kernels. A module is only bytes until one of them is launched on a device."""

from __future__ import annotations

import ctypes
from contextlib import suppress
from functools import lru_cache, partial

from lanewise._native import ForeignFunction, Relaunch
from lanewise.drivers import formats
from lanewise.drivers.protocol import Axes
from lanewise.errors import DriverError, Error, LaunchError, error_of
from lanewise.mlir import addresses, choice, handles
from lanewise.runtime.base import process
from lanewise.runtime.code.modules import RECENT, Module
from lanewise.runtime.contexts import discovery
from lanewise.runtime.contexts.device_context import DeviceContext

NO_CLUSTER = 0, 0, 0


class Code:
    """All the loads of the same bytes. MLIR 19 loads and unloads a module around each launch."""

    def __init__(self, binary: bytes) -> None:
        self.binary, self.format = binary, formats.identify(binary)
        self.loads: set[int] = set()
        self.kernels: dict[bytes, Kernel] = {}
        self._modules: dict[DeviceContext, Module] = {}
        self._prepared: set[DeviceContext] = set()

    def loaded_in(self, devctx: DeviceContext) -> Module:
        if devctx.device.backend != self.format.backend:
            found = discovery.devices(self.format.backend)
            cause = (
                f"but its stream is on {devctx}. Set LANEWISE_DEVICE to {self.format.backend}"
                if found
                else f"and there is none; there are {', '.join(map(str, discovery.devices()))}"
            )
            message = (
                f"the module is {self.format.name}, for a {self.format.backend} device, {cause}"
            )
            raise error_of(LaunchError, ValueError, message)
        with process.exclusive:
            if devctx not in self._modules:
                devctx.driver.trial_load(self.binary)
                self._modules[devctx] = devctx.modules.load(self.binary)
                choice.watch_exit()
        return self._modules[devctx]

    def prepare(self, devctx: DeviceContext) -> None:
        if devctx not in self._prepared:
            self._prepared.add(devctx)
            with suppress(Error):  # its own launch will say so
                library = self.loaded_in(devctx).library
                for name in library.names:
                    library.find(name)


class Kernel:
    """What `mgpuModuleGetFunction` names: a kernel of some code, on no device yet."""

    def __init__(self, code: Code, name: str) -> None:
        self.code, self.name, self.handle = code, name, handles.new()
        self.loaded: dict[DeviceContext, LoadedKernel] = {}
        self.last: tuple[tuple[int, ...], DeviceContext, Relaunch, LoadedKernel] | None = None
        """The last launch's sizes and count of arguments, and what is needed to repeat it."""
        self.asked = 0
        """A handle from the program's last request for it. A synchronous launch's is newer."""

    def loaded_in(self, devctx: DeviceContext) -> LoadedKernel:
        return self.loaded.get(devctx) or self.loaded.setdefault(devctx, LoadedKernel(self, devctx))


class LoadedKernel:
    """A kernel on one device. A stream holds it for as long as a launch may be running."""

    def __init__(self, kernel: Kernel, devctx: DeviceContext) -> None:
        code, name = kernel.code, kernel.name
        self.name, self.devctx, self._module = name, devctx, code.loaded_in(devctx)
        loaded = self._module.kernel(name)
        declared = devctx.driver.parameters(loaded)
        parameters = (
            formats.declared_parameters(code.binary, name) if declared is None else declared
        )
        if parameters is None:
            raise DriverError(
                f"{devctx}'s driver doesn't tell the parameters in {code.format.name}"
            )
        self.entry, self.parameters = loaded, list(parameters)
        self.counts = range(len(parameters), len(parameters) + 1 + code.format.shared_parameter)
        """How many arguments a launch may have."""
        self.pointers = [at // 8 for at, size in parameters if size == 8 and at % 8 == 0]
        """The words that may be addresses."""
        self.checked: tuple[Axes, Axes, int] | None = None
        """The last sizes that were found to be within the limits."""
        self._variants: dict[tuple[Axes, bool], ForeignFunction] = {}
        self.plain = self.variant(NO_CLUSTER, False)

    def variant(self, cluster: Axes, cooperative: bool) -> ForeignFunction:
        made = ForeignFunction(self.entry.handle, self.parameters, cluster, cooperative)
        return self._variants.setdefault((cluster, cooperative), made)


kernels: dict[int, Kernel] = {}
"""The kernels of the modules that are loaded."""
complete: set[DeviceContext] = set()
"""The device contexts that have loaded all of the program's modules."""
_modules: dict[int, Code] = {}
_code = lru_cache(RECENT)(Code)


def load(address: int, size: int) -> int:
    if not 0 < size < 1 << 31:
        raise error_of(Error, ValueError, f"a module can't have {size:,} bytes")
    addresses.require(address, size, "the module")
    return _load(ctypes.string_at(address, size))


def load_unsized(address: int) -> int:
    addresses.require(address, 1, "the module")
    text = ctypes.string_at(address)
    return _load(formats.read_unsized(text, partial(addresses.read_up_to, address)))


def _load(binary: bytes) -> int:
    code, handle = _code(binary), handles.new()
    _modules[handle] = code
    code.loads.add(handle)
    complete.clear()
    choice.prefer(code.format.backend)
    return handle


def unload(handle: int) -> None:
    if code := _modules.pop(handle, None):
        code.loads.discard(handle)
        if not code.loads:
            for kernel in list(code.kernels.values()):
                kernels.pop(kernel.handle, None)


def load_all(devctx: DeviceContext) -> None:
    """NVIDIA's driver loads code only once the running kernels end, and they may wait for it."""
    complete.add(devctx)
    for code in set(_modules.values()):
        if code.format.backend == devctx.device.backend:
            code.prepare(devctx)


def get_function(handle: int, name: bytes) -> int:
    if (code := _modules.get(handle)) is None:
        raise handles.stale(handle, "module")
    if (kernel := code.kernels.get(name)) is None:
        if not isinstance(name, bytes):
            raise error_of(Error, ValueError, "the kernel's name is null")
        kernel = code.kernels.setdefault(name, Kernel(code, name.decode(errors="replace")))
    kernels[kernel.handle], kernel.asked = kernel, handles.new()
    return kernel.handle
