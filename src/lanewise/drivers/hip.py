"""AMD's GPUs, through the HIP runtime, which PyTorch and CuPy use too."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import c_int, c_void_p
from pathlib import Path
from typing import Any, NoReturn

from lanewise import _native, _rocm
from lanewise.drivers import code_objects, host
from lanewise.drivers.cuda_binding import Binding, Flag
from lanewise.drivers.gpu import GpuDriver, GpuLibrary, discover_gpus, no_driver
from lanewise.drivers.hip_binding import HIP, Properties
from lanewise.drivers.other_llvm import load_isolated
from lanewise.drivers.protocol import Discovery, Driver, Event, Loaded
from lanewise.errors import DriverError, Error, error_of

OLDEST_ROCM = 6
DEVICE_FILE = "/dev/kfd"
WSL_FILE = "/dev/dxg"
"""Stands for the GPUs of every vendor, under Windows."""
RENDER_FILES = [f"/dev/dri/renderD{minor}" for minor in range(128, 256)]
VISIBILITY_VARIABLES = "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"


def discover() -> Discovery:
    if os.environ.get("HIP_VISIBLE_DEVICES") == "-1":
        return Discovery([], [], "HIP_VISIBLE_DEVICES hides AMD's GPUs")
    present = os.access(DEVICE_FILE, os.F_OK)
    if not (present or os.access(WSL_FILE, os.F_OK)):
        return Discovery([], [], f"There is no {DEVICE_FILE}, which AMD's Linux driver provides")
    try:
        api = _load()
    except OSError as error:
        return no_driver(
            f"{error}. Install ROCm 6.0 or later, or set ROCM_PATH to it. To do without AMD's GPU, "
            "set HIP_VISIBLE_DEVICES=-1",
            present,
        )

    version = c_int()
    api["hipRuntimeGetVersion"](version)
    major, minor = divmod(version.value // 100_000, 100)
    if major < OLDEST_ROCM:
        problem = f"{api.path} is HIP {major}.{minor}, and 6.0 or later is needed"
        return no_driver(f"{problem}. Install a newer ROCm, or set ROCM_PATH to one", present)
    if not (status := api["cuInit"](0)):
        software = f"HIP {major}.{minor}, {api.path}"
        return discover_gpus(api, lambda ordinal: HipDriver(api, ordinal, (major, minor)), software)

    files = (path for path in (DEVICE_FILE, *RENDER_FILES) if os.access(path, os.F_OK))
    if denied := [path for path in files if not os.access(path, os.R_OK | os.W_OK)]:
        return no_driver(
            f"this user has no permission on {', '.join(denied)}. Join the groups that own the "
            "GPU, as with `sudo usermod -aG render,video $USER`, and log in again",
            present,
        )
    return no_driver(
        f"HIP {major}.{minor} didn't start: {api.describe(status)}. See whether `rocminfo` lists "
        "the GPU. It may need a newer ROCm, and a container needs /dev/dri beside /dev/kfd",
        present and not any(name in os.environ for name in VISIBILITY_VARIABLES),
    )


def _load() -> Binding:
    failures = []
    for path in _candidates():
        if os.path.isabs(path):
            load_isolated(sorted(Path(path).parent.glob("libamd_comgr.so*")))
        try:
            return Binding(path, HIP)
        except OSError as error:
            if os.path.isabs(path):
                failures.append(f"{HIP.driver} can't be loaded: {error}")
    missing = f"{HIP.driver}, libamdhip64.so, is in none of {_rocm.searched()}"
    raise OSError(failures[0] if failures else missing)


def _candidates() -> Iterator[str]:
    """A second HIP in one process wouldn't know the first one's streams and memory."""
    yield from host.loaded_libraries("libamdhip64")[:1]
    for folder in _rocm.package_folders("torch"):  # which will load its own, if imported later
        yield from map(str, folder.glob("lib/libamdhip64.so*"))
    yield from (str(path.absolute()) for path in _rocm.libraries("amdhip64"))
    if len(_rocm.roots()) > 1:  # the user has named none, so the loader may know of one
        yield from ("libamdhip64.so", "libamdhip64.so.7", "libamdhip64.so.6")


class HipDriver(GpuDriver):
    def __init__(self, api: Binding, ordinal: int, version: tuple[int, int]) -> None:
        super().__init__(api, ordinal)
        self._version = version
        properties = Properties()
        self._call("hipGetDevicePropertiesR0600", properties, ordinal)
        self.target: str = properties.gcnArchName.decode()
        if (chip := self.target.partition(":")[0]) not in _rocm.CHIPS:
            raise DriverError(
                f"{self.name} is {chip}, a chip that this version of Lanewise can't compile for"
            )
        self.limits = self._read_limits(argument_bytes=4096, max_global_size=2**32 - 1)
        self._parameters: dict[int, list[tuple[int, int]]] = {}
        """The parameters of each loaded kernel, by its handle."""
        if not self._attribute("HOST_NATIVE_ATOMIC_SUPPORTED"):
            self.features -= {"host_atomics"}

    def borrow(self, context: int) -> Driver:
        """HIP has one context for each device."""
        if context != self._get("cuDevicePrimaryCtxRetain", self._device):
            raise error_of(Error, ValueError, f"the context {context:#x} is not {self.name}'s")
        return self

    def create_stream(self, priority: int) -> int:
        stream = super().create_stream(priority)
        # While another library captures a graph, ROCm 6.0 answers questions about a stream only
        # if that stream's own last capture was relaxed.
        if self._version < (6, 1):
            with self._current():
                graph = c_void_p()
                self._call("cuStreamBeginCapture_v2", stream, Flag.STREAM_CAPTURE_MODE_RELAXED)
                self._call("cuStreamEndCapture", stream, graph)
                self._call("cuGraphDestroy", graph)
        return stream

    def queue(self, stream: int) -> _native.Queue:
        return super().queue(0 if stream == 1 else stream)  # ROCm 6.0 lacks hipStreamLegacy

    def create_event(self, timing: bool) -> Event:
        return super().create_event(timing=True)  # HIP times them all, and our queue asks for that

    def load(self, binary: bytes) -> HipLibrary:
        code = code_objects.read(binary, self.target)
        try:
            with self._current():
                return HipLibrary(self, self._get("hipModuleLoadData", code.image), code)
        except DriverError as error:
            if not self.usable or code.version <= 5:
                raise
            raise DriverError(
                f"{error}. The code object is of version {code.version}, and an older ROCm needs "
                "it built with -mcode-object-version=5"
            ) from None

    def parameters(self, kernel: Loaded) -> list[tuple[int, int]]:
        return self._parameters[kernel.handle]

    def occupancy(self, kernel: Loaded, shared_bytes: int, max_group_size: int) -> tuple[int, int]:
        # HIP rounds the limit up to whole subgroups.
        most = max_group_size - max_group_size % self._attribute("WARP_SIZE") or max_group_size
        groups, size = c_int(), c_int()
        with self._current():
            request = kernel.handle, shared_bytes, most
            self._call("hipModuleOccupancyMaxPotentialBlockSize", groups, size, *request)
        return groups.value, min(size.value, most)

    def _destroy_graph(self, handle: int) -> None:
        super()._destroy_graph(handle)
        # ROCm 6.2 and 6.3.0 free a graph that has run only in one of HIP's own waits, which we
        # never use. This one returns at once.
        if (6, 2) <= self._version <= (6, 3):
            event = self.create_event(timing=False)
            try:
                with self._current():
                    self._call("cuEventSynchronize", event.handle)
            finally:
                self.destroy_event(event)

    @property
    def _context(self) -> int:
        return self._device

    @contextmanager
    def _switched(self) -> Iterator[None]:
        if (theirs := self._get("hipGetDevice")) == self._device:
            yield
            return
        self._call("hipSetDevice", self._device)
        try:
            yield
        finally:
            self._api["hipSetDevice"](theirs)

    def _is_fatal(self, status: int) -> bool:
        # From ROCm 7.0 a GPU's fault makes every call fail, some with a code as mild as
        # `hipErrorInvalidValue`. Nothing else makes this one fail.
        return super()._is_fatal(status) or bool(self._api["hipGetDevice"](c_int()))

    # From ROCm 7.0 a thread keeps its last error, which PyTorch would take for one of its own.

    def _query(self, name: str, *arguments: Any, negative: int) -> bool:
        if not (answer := super()._query(name, *arguments, negative=negative)):
            self._api["hipGetLastError"]()
        return answer

    def raise_status(self, action: str, status: int) -> NoReturn:
        if status > 0:
            self._api["hipGetLastError"]()
        super().raise_status(action, status)


class HipLibrary(GpuLibrary):
    _driver: HipDriver

    def __init__(self, driver: HipDriver, module: int, code: code_objects.CodeObject) -> None:
        super().__init__(driver, module, list(code.kernels))
        self._code = code
        """HIP makes no copy of the image."""
        self._functions: set[int] = set()

    def find(self, name: str) -> Loaded | None:
        return super().find(name) if name in self._code.kernels else None

    def unload(self) -> None:
        while self._functions:
            del self._driver._parameters[self._functions.pop()]
        super().unload()

    def _prepare(self, name: str, function: int, static_bytes: int) -> None:
        self._driver._parameters[function] = self._code.kernels[name]
        self._functions.add(function)
