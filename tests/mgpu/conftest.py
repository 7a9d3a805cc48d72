import ctypes
import struct
import subprocess
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest

import lanewise as lw
from lanewise.drivers.cpu import CpuDriver
from lanewise.drivers.protocol import Loaded
from lanewise.mlir import check
from mgpu.abi import mgpu

HERE = Path(__file__).parent


class StandIn(CpuDriver):
    """Takes PTX, and runs the kernels of those names in kernels.c, as late as a GPU might."""

    def __init__(self, kernels, registers):
        super().__init__(threads=2)
        self.features -= {"host_memory"}
        self._kernels, self._registers, self.loads = kernels, registers, []
        self.has_tensor_maps = registers

    def load(self, binary):
        self.loads.append(binary)
        return Kernels(self._kernels)

    def register_host(self, address, size):
        return address if self._registers else None

    def encode_tensor_map(self, tensor):
        return struct.pack("4Q96x", tensor.address, *tensor.shape, *tensor.strides)


class Kernels:
    names = "add", "keep", "meet", "transpose_kernel"

    def __init__(self, library):
        self._library = library

    def find(self, name):
        if name in self.names:
            return Loaded(ctypes.cast(self._library[name], ctypes.c_void_p).value, 1024, 0)

    def unload(self):
        pass


def pytest_generate_tests(metafunc):
    if "gpu" in metafunc.fixturenames:
        names = [*map(str, lw.devices("cuda")), "stand-in", "stand-in that can't register"]
        metafunc.parametrize("gpu", names, indirect=True)


@pytest.fixture(scope="session")
def stand_in(tmp_path_factory):
    path = tmp_path_factory.mktemp("kernels") / "kernels.so"
    subprocess.run(["cc", "-shared", "-fPIC", HERE / "kernels.c", "-o", path], check=True)
    return lambda registers=True: lw.Device("cuda", 9, StandIn(ctypes.CDLL(path), registers))


@pytest.fixture
def gpu(request, stand_in):
    """Each device that takes PTX, made current."""
    name = request.param
    with lw.device(name) if ":" in name else stand_in("can't" not in name) as current:
        yield current
        current.synchronize()


@pytest.fixture(scope="session")
def ptx():
    return (HERE / "kernels.ptx").read_bytes()


@pytest.fixture
def kernels(gpu, ptx):
    module = mgpu.ModuleLoadJIT(ptx, 2)
    find = partial(mgpu.ModuleGetFunction, module)
    yield SimpleNamespace(**{name: find(name.encode()) for name in Kernels.names[:3]})
    mgpu.ModuleUnload(module)


@pytest.fixture(autouse=True)
def no_error_is_left():
    yield
    check()
