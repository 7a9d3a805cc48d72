"""The mgpu library through ctypes, with the signatures that MLIR declares."""

import ctypes
from ctypes import c_int8, c_int16, c_int32, c_int64, c_void_p
from types import SimpleNamespace

import numpy as np

from lanewise.mlir import library_path

p, i64 = c_void_p, c_int64


class MemRef(ctypes.Structure):
    _fields_ = ("allocated", p), ("aligned", p), ("offset", i64), ("size", i64), ("stride", i64)


SIGNATURES = {
    "ModuleLoad": (p, p, i64),
    "ModuleLoadJIT": (p, p, c_int32),
    "ModuleUnload": (None, p),
    "ModuleGetFunction": (p, p, p),
    "LaunchKernel": (None, p, *[i64] * 6, c_int32, p, p, p, i64),
    "LaunchClusterKernel": (None, p, *[i64] * 9, c_int32, p, p, p),
    "LaunchKernelCooperative": (None, p, *[i64] * 9, c_int32, p, p, p),
    "StreamCreate": (p,),
    "StreamDestroy": (None, p),
    "StreamSynchronize": (None, p),
    "StreamWaitEvent": (None, p, p),
    "EventCreate": (p,),
    "EventDestroy": (None, p),
    "EventSynchronize": (None, p),
    "EventRecord": (None, p, p),
    "MemAlloc": (p, i64, p, c_int8),
    "MemFree": (None, p, p),
    "Memcpy": (None, p, p, i64, p),
    "Memset16": (None, p, c_int16, i64, p),
    "Memset32": (None, p, c_int32, i64, p),
    "MemHostRegister": (None, p, i64),
    "MemHostUnregister": (None, p),
    "MemHostRegisterMemRef": (None, i64, p, i64),
    "MemHostUnregisterMemRef": (None, i64, p, i64),
    "MemGetDeviceMemRef1dFloat": (MemRef, p, p, i64, i64, i64),
    "MemGetDeviceMemRef1dInt32": (MemRef, p, p, i64, i64, i64),
    "TensorMapEncodeTiled": (None, p, c_int32, c_int32, *[p] * 5, *[c_int32] * 4),
    "TensorMapEncodeTiledMemref": (p, i64, p, *[i64] * 5, p),
    "SetDefaultDevice": (None, c_int32),
}


def load(kind=ctypes.CDLL):
    library, functions = kind(library_path()), {}
    for name, (result, *parameters) in SIGNATURES.items():
        functions[name] = function = library[f"mgpu{name}"]
        function.restype, function.argtypes = result, parameters
    return SimpleNamespace(**functions)


mgpu = load()


def pointers(*arguments):
    """An int is an address, and a NumPy value is itself."""
    values = [np.array(np.uint64(each) if type(each) is int else each) for each in arguments]
    array = (p * len(values))(*(value.ctypes.data for value in values))
    array.values = values
    return array


def launch(kernel, stream, *arguments, groups=(1, 1, 1), group=(1, 1, 1), shared=0):
    array = pointers(*arguments)
    mgpu.LaunchKernel(kernel, *groups, *group, shared, stream, array, None, len(array))


def upload(values, stream):
    values = np.array(values, np.int32)
    address = mgpu.MemAlloc(values.nbytes, stream, 0)
    mgpu.Memcpy(address, values.ctypes.data, values.nbytes, stream)
    return address


def download(address, count, stream, dtype=np.int32):
    values = np.zeros(count, dtype)
    mgpu.Memcpy(values.ctypes.data, address, values.nbytes, stream)
    mgpu.StreamSynchronize(stream)
    return values.tolist()


def memref(view, base=None):
    """The arguments that register a NumPy view of `base`."""
    address = (view if base is None else base).ctypes.data
    offset = (view.ctypes.data - address) // view.itemsize
    steps = [stride // view.itemsize for stride in view.strides]
    fields = address, address, offset, *view.shape, *steps
    return view.ndim, (i64 * len(fields))(*fields), view.itemsize
