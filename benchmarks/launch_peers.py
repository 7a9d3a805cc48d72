"""The peers' versions of the launch in `launch.py`.

Each reuses between launches all that its library allows: the sizes, bound to the
kernel, and the scalar, in its final type. The arrays change, as ours do.
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Sequence
from functools import partial
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

import lanewise as lw
from benchmarks.harness import need_module, optional
from benchmarks.programs import NUMPY_FOR_NUMBA

SIZE = 256
OFFSET = 1.0

CUDA_C = f"""
__device__ float scaled(float a, float value) {{ return a * value + {OFFSET}f; }}

extern "C" __global__ void saxpy(float a, const float *x, float *y) {{
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    y[i] += scaled(a, x[i]);
}}
"""


class Peer(NamedTuple):
    launch: Callable[..., object]
    arguments: Sequence[tuple[object, ...]]
    """Two sets of arrays, which the launches alternate between."""
    wait: Callable[[], object]
    results: Callable[[], np.ndarray]

    def batch(self, launches: int, wait_each: bool) -> None:
        launch, (first, second), wait, _ = self
        if wait_each:
            for _ in range(launches // 2):
                launch(*first)
                wait()
                launch(*second)
                wait()
        else:
            for _ in range(launches // 2):
                launch(*first)
                launch(*second)


def numba_cuda() -> ModuleType | None:
    exec(NUMPY_FOR_NUMBA, {})
    cuda = optional("numba_cuda") and optional("numba.cuda")
    if cuda:
        cuda.config.CUDA_LOW_OCCUPANCY_WARNINGS = 0
    return cuda


def current_driver(gpu: lw.Device) -> ctypes.CDLL:
    """NVIDIA's driver, with the GPU's primary context current."""
    driver, context = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
    assert driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), gpu.index) == 0
    assert driver.cuCtxSetCurrent(context) == 0
    return driver


def installed(gpu: lw.Device, ptx: bytes) -> dict[str, Peer]:
    peers = {
        "bare ctypes": _ctypes(gpu, ptx),
        "cuda.core": (core := optional("cuda.core")) and _cuda_core(gpu, core),
        "CuPy RawKernel": (cupy := optional("cupy")) and _cupy(cupy),
        "Triton": (triton := optional("triton")) and optional("torch") and _triton(triton),
        "numba-cuda": (cuda := numba_cuda()) and _numba(cuda),
    }
    return {name: peer for name, peer in peers.items() if peer}


def _pairs(upload: Callable[[np.ndarray], Any]) -> list[list[Any]]:
    pairs = [[upload(np.ones(SIZE, np.float32)) for _ in range(2)] for _ in range(2)]
    lw.synchronize()
    return pairs


def _reader(pairs: list[list[Any]], download: Callable[[Any], Any]) -> Callable[[], np.ndarray]:
    return lambda: np.stack([download(y) for _, y in pairs])


def _ctypes(gpu: lw.Device, ptx: bytes) -> Peer:
    driver, pairs = current_driver(gpu), _pairs(partial(lw.asarray, device=gpu))
    module, function, stream = (ctypes.c_void_p() for _ in range(3))
    assert driver.cuModuleLoadData(ctypes.byref(module), ptx) == 0
    assert driver.cuModuleGetFunction(ctypes.byref(function), module, b"floor") == 0
    assert driver.cuStreamCreate(ctypes.byref(stream), 1) == 0
    a, (x, y) = ctypes.c_float(), (ctypes.c_uint64() for _ in range(2))
    parameters = (ctypes.c_void_p * 3)(*map(ctypes.addressof, (a, x, y)))
    call = driver.cuLaunchKernel

    def launch(*values: float) -> None:
        a.value, x.value, y.value = values
        call(function, 1, 1, 1, SIZE, 1, 1, 0, stream, parameters, None)

    wait = partial(driver.cuStreamSynchronize, stream)
    arguments = [(2.0, x.ptr, y.ptr) for x, y in pairs]
    return Peer(launch, arguments, wait, _reader(pairs, lw.Array.numpy))


def _cuda_core(gpu: lw.Device, core: ModuleType) -> Peer:
    (device := core.Device(gpu.index)).set_current()
    stream, pairs = device.create_stream(), _pairs(partial(lw.asarray, device=gpu))
    program = core.Program(CUDA_C, "c++", core.ProgramOptions(arch=f"sm_{device.arch}"))
    fixed = (
        stream,
        core.LaunchConfig(grid=1, block=SIZE),
        program.compile("cubin").get_kernel("saxpy"),
    )
    arguments = [(*fixed, np.float32(2), x.ptr, y.ptr) for x, y in pairs]
    return Peer(core.launch, arguments, stream.sync, _reader(pairs, lw.Array.numpy))


def _cupy(cupy: ModuleType) -> Peer:
    pairs, wait = _pairs(cupy.asarray), cupy.cuda.get_current_stream().synchronize
    arguments = [((1,), (SIZE,), (np.float32(2), x, y)) for x, y in pairs]
    return Peer(cupy.RawKernel(CUDA_C, "saxpy"), arguments, wait, _reader(pairs, cupy.asnumpy))


def _triton(triton: ModuleType) -> Peer:
    torch, tl = need_module("torch"), need_module("triton.language")
    offset, size = tl.constexpr(OFFSET), tl.constexpr(SIZE)

    @triton.jit
    def scaled(a, value):
        return a * value + offset

    @triton.jit
    def saxpy(a, x, y):
        i = tl.program_id(0) * size + tl.arange(0, size)
        tl.store(y + i, tl.load(y + i) + scaled(a, tl.load(x + i)))

    pairs = _pairs(lambda host: torch.from_numpy(host).cuda())
    wait, results = torch.cuda.current_stream().synchronize, _reader(pairs, torch.Tensor.cpu)
    return Peer(saxpy[(1,)], [(2.0, x, y) for x, y in pairs], wait, results)


def _numba(cuda: ModuleType) -> Peer:
    @cuda.jit(device=True)
    def scaled(a, value):
        return a * value + np.float32(OFFSET)

    @cuda.jit
    def saxpy(a, x, y):
        i = cuda.grid(1)
        y[i] += scaled(a, x[i])

    pairs, stream = _pairs(cuda.to_device), cuda.stream()
    cuda.synchronize()
    arguments = [(np.float32(2), x, y) for x, y in pairs]
    results = _reader(pairs, lambda y: y.copy_to_host())
    return Peer(saxpy[1, SIZE, stream], arguments, stream.synchronize, results)
