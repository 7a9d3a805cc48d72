"""What each function of the library calls. It passes numbers and addresses as ints."""

from __future__ import annotations

import atexit
import ctypes
from functools import partial

from lanewise.errors import Error
from lanewise.mlir import (
    choice,
    events,
    failures,
    launches,
    memory,
    modules,
    registered,
    streams,
    tensor_maps,
    transfers,
)

_is_hosted = True
"""Whether the interpreter is the program's own."""

mgpuModuleLoad = modules.load
mgpuModuleLoadJIT = modules.load_unsized
mgpuModuleUnload = modules.unload
mgpuModuleGetFunction = modules.get_function

mgpuLaunchKernel = launches.launch
mgpuLaunchClusterKernel = partial(launches.launch_cooperative, False)
mgpuLaunchKernelCooperative = partial(launches.launch_cooperative, True)

mgpuStreamCreate = streams.create
mgpuStreamDestroy = streams.destroy
mgpuStreamWaitEvent = events.follow
mgpuStreamSynchronize = mgpuEventSynchronize = events.synchronize
mgpuEventCreate = events.create
mgpuEventDestroy = events.destroy
mgpuEventRecord = events.record

mgpuMemAlloc = memory.allocate
mgpuMemFree = memory.free
mgpuMemcpy = transfers.copy
mgpuMemset16 = partial(transfers.fill, 2)
mgpuMemset32 = partial(transfers.fill, 4)

mgpuMemHostRegister = registered.register
mgpuMemHostUnregister = registered.unregister
mgpuMemHostRegisterMemRef = registered.register_memref
mgpuMemHostUnregisterMemRef = registered.unregister_memref
mgpuMemGetDeviceMemRef1dFloat = mgpuMemGetDeviceMemRef1dInt32 = registered.device_address

mgpuTensorMapEncodeTiled = tensor_maps.encode
mgpuTensorMapEncodeTiledMemref = tensor_maps.encode_memref


def mgpuSetDefaultDevice(index: int) -> bool:
    return bool(choice.numbered(index))


def attach(hosted: int, thread_device: int, watch_exit: int) -> None:
    global _is_hosted
    _is_hosted = bool(hosted)
    choice.thread_device = ctypes.PYFUNCTYPE(ctypes.c_int32)(thread_device)
    choice.watch_exit = ctypes.PYFUNCTYPE(None)(watch_exit)
    atexit.register(_print_unchecked)


def fail(call: str, error: BaseException) -> None:
    """In a program with no Python of its own, the library ends the process after this."""
    if not _is_hosted:
        failures.tell(failures.named(call, error))
    elif not failures.kept or not isinstance(error, Exception):
        failures.kept.append(failures.named(call, error))


def exit() -> None:
    """The end of a program with no Python of its own. The interpreter is never finalised."""
    for stream in list(streams.used):
        if not stream.lost:
            stream.synchronize()
    atexit._run_exitfuncs()


def _print_unchecked() -> None:
    if failures.kept and isinstance(failures.kept[0], Error):
        failures.tell(failures.kept[0])
