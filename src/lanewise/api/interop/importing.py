"""Imports another library's array, through DLPack or the CUDA array interface."""

from __future__ import annotations

import ctypes
import operator
import sys
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any, cast

import numpy as np

from lanewise import _native
from lanewise._native import View
from lanewise.api.base import dtypes, subclasses
from lanewise.api.interop import pytorch
from lanewise.api.interop.dlpack import CPU, FLOAT8, NAMES, NO_STREAM, READ_ONLY, streams_are_opaque
from lanewise.errors import Error, error_of
from lanewise.runtime.base import layout, scope
from lanewise.runtime.contexts.context import current_context
from lanewise.runtime.contexts.device_context import DeviceContext
from lanewise.runtime.handles import borrowed_memory
from lanewise.runtime.memory import host_access
from lanewise.runtime.memory.allocator import block_at
from lanewise.runtime.streams.stream_impl import NOTHING


def is_foreign(value: object) -> bool:
    """Whether it is an array of a library other than NumPy and Lanewise."""
    if isinstance(value, View | np.ndarray | np.generic | type):
        return False
    return hasattr(value, "__dlpack__") or hasattr(value, "__cuda_array_interface__")


def import_array(value: Any, for_launch: bool) -> View:
    """A view of another library's array.

    The current stream waits for the producer's work, unless this is for a launch and the producer
    has a current stream: the launch then orders itself. A tensor with a lazy conjugation or
    negation gives a read-only copy.
    """
    subclasses.refuse_masked(value)
    writable = not _is_immutable(value)
    if getattr(value, "requires_grad", False):
        value = value.detach()
    if pytorch.is_lazy(value):
        if interceptor := scope.get().interceptor:  # a graph would go on reading today's copy
            message = f"a tensor {interceptor.where} {pytorch.LAZY}. {pytorch.RESOLVE}"
            raise error_of(Error, RuntimeError, message)
        value, writable = value.resolve_conj().resolve_neg(), False
    try:
        if hasattr(value, "__dlpack__"):
            view = _from_dlpack(value, for_launch, writable)
        else:
            view = _from_interface(value, for_launch)
    except Error:
        raise
    except (BufferError, RuntimeError, TypeError, ValueError, KeyError, AttributeError) as error:
        message = f"this {type(value).__name__} can't be shared: {error}"
        raise error_of(Error, BufferError, message) from error
    if not borrowed_memory.owner_stream(view):  # otherwise the launch does this
        borrowed_memory.return_finished(view._devctx)
    return view


def read(value: Any, work: Callable[[Any], None]) -> None:
    """Have `work` queue its reads of a value, importing it if it is another library's."""
    if not is_foreign(value):
        return work(value)
    view = import_array(value, for_launch=False)
    work(host_access.in_place(view) if view._devctx.on_host else view)
    order_producer(value, view)


def order_producer(value: object, imported: object) -> None:
    """Make the producer of `value` wait for the queued work that reads its `imported` view.

    A graph does that at each of its launches instead.
    """
    if not (is_foreign(value) and isinstance(imported, View)) or scope.get().interceptor:
        return
    is_upload = not isinstance(imported._storage.keep, borrowed_memory.ExternalOwner)
    devctx = imported._devctx
    if not (is_upload or devctx.on_host) and (get_stream := _producer_stream(value, devctx)):
        borrowed_memory.hand_back(imported, get_stream)


def _from_dlpack(value: Any, for_launch: bool, writable: bool) -> View:
    kind, number = map(int, value.__dlpack_device__())
    devctx = _devctx(partial(_is_dlpack_device, kind, number))
    get_stream = None if devctx.on_host else _producer_stream(value, devctx)
    launch_follows = for_launch and get_stream not in (None, _unknown_stream)
    request: dict[str, Any] = {}
    if streams_are_opaque(devctx):
        if get_stream and not for_launch:
            get_stream()
    elif not devctx.on_host:
        null = devctx.driver.dlpack_stream
        request["stream"] = NO_STREAM if launch_follows else devctx.current_stream().handle or null
    with _producer_device(value):
        try:
            capsule = value.__dlpack__(max_version=(1, 0), **request)
        except TypeError:  # from before DLPack 1.0
            capsule = value.__dlpack__(**request)
    if (parts := _native.from_capsule(capsule)) is None:
        raise BufferError(f"its __dlpack__ gave {capsule!r}, and no unused capsule of DLPack 1")
    owner, address, (code, bits, lanes), shape, steps, flags = parts
    if streams_are_opaque(devctx) and 0 not in shape and not devctx.driver.owns(address):
        raise BufferError(f"{devctx} doesn't know its memory: use lw.Context.from_native")
    name = "bool" if (code, bits) == (6, 8) else f"{NAMES.get(code, f'code{code}x')}{bits}"
    name = FLOAT8.get(code, name) if bits == 8 else name
    dtype = dtypes.supported(name if lanes == 1 else f"{name}x{lanes}")
    # CuPy 14 divides a negative stride as if it had no sign, which this undoes.
    strides = steps and [ctypes.c_int64(step * dtype.itemsize).value for step in steps]
    # DLPack has only one CPU, and we may have several.
    if devctx.on_host and (ours := block_at(address)) and ours[1].devctx.on_host:
        devctx = devctx.context.find_devctx(ours[1].devctx.device) or devctx
    if not (for_launch or scope.get().interceptor):  # a graph's launches need it too
        get_stream = None
    on_write = pytorch.version_bumper(value) if pytorch.is_tensor(value) else None
    writable = writable and not flags & READ_ONLY
    storage = borrowed_memory.borrow(devctx, address, owner, get_stream, writable, on_write)
    follows = not devctx.on_host and get_stream in (None, _unknown_stream)
    return _imported_view(storage, address, shape, strides, dtype, follows)


def _from_interface(value: Any, for_launch: bool) -> View:
    interface = value.__cuda_array_interface__
    if interface.get("mask") is not None:
        raise BufferError("it has a mask, and device arrays have no mask. Fill its masked elements")
    address, read_only = interface["data"]
    devctx = _devctx(lambda each: each.driver.owns(address) if address else not each.on_host)
    typestr = interface["typestr"]
    dtype = dtypes.supported(interface.get("descr", typestr) if "V" in typestr else typestr)
    handle = _interface_stream(interface, devctx)
    follows = handle is not None and not for_launch
    if handle is not None and follows:
        devctx.current_stream().follow(devctx.borrow_stream(handle).record())
    get_stream = (lambda: handle) if for_launch or scope.get().interceptor else None
    storage = borrowed_memory.borrow(devctx, address, value, get_stream, not read_only)
    return _imported_view(
        storage, address, interface["shape"], interface.get("strides"), dtype, follows
    )


def _imported_view(
    storage: _native.Storage,
    address: int,
    shape: Sequence[int],
    strides: Sequence[int] | None,
    dtype: dtypes.DType,
    follows: bool,
) -> View:
    """A view of imported memory. If `follows`, the current stream waits for its producer."""
    shape = tuple(map(operator.index, shape))
    if any(size < 0 for size in shape) or (strides and len(strides) != len(shape)):
        raise BufferError(f"it has the shape {shape} and the strides {strides}")
    if not address and 0 not in shape:  # as with PyTorch's wrappers and freed storage
        raise BufferError("it has no memory of its own")
    steps = tuple(strides) if strides else layout.c_strides(shape, dtype.itemsize)
    view = View(storage, address, shape, steps, dtype)
    if follows:  # so that other streams wait for the producer's writes too
        view._devctx.current_stream().submit(NOTHING, [], [view])
    return view


def _is_dlpack_device(kind: int, number: int, devctx: DeviceContext) -> bool:
    """Whether memory on DLPack's device of that type and number is the device context's."""
    own = devctx.driver.dlpack_device
    is_here = devctx.on_host if own == CPU else own[1] == number
    return kind in devctx.driver.dlpack_types and is_here


def _devctx(has_it: Callable[[DeviceContext], bool]) -> DeviceContext:
    context, current = current_context()._impl, scope.get().device
    for device in ([current] if current else []) + context.devices:
        if (devctx := context.find_devctx(device)) and has_it(devctx):
            devctx.require_open()
            return devctx
    raise BufferError(f"its memory is on none of the devices of {context!r}")


def _is_immutable(value: object) -> bool:
    return type(value).__module__.partition(".")[0] in ("jax", "jaxlib")


def _producer_device(value: Any) -> Any:
    """Makes an array's GPU its producer's current one.

    PyTorch exports from no other, and CuPy would have us wait for a stream of the wrong GPU.
    """
    if pytorch.is_tensor(value) and value.is_cuda:
        return sys.modules["torch"].cuda.device(value.get_device())
    return value.device if _is_cupy(value) else nullcontext()


def _is_cupy(value: object) -> bool:
    return isinstance(value, getattr(sys.modules.get("cupy"), "ndarray", ()))


def _producer_stream(value: Any, devctx: DeviceContext) -> borrowed_memory.OwnerStream | None:
    """Gets the stream on which a GPU array's producer may use it next, unless it is immutable."""
    if not hasattr(value, "__dlpack__"):
        handle = _interface_stream(value.__cuda_array_interface__, devctx)
        return lambda: handle
    if streams_are_opaque(devctx):
        if pytorch.is_tensor(value):
            xpu, device = sys.modules["torch"].xpu, value.device
            return lambda: xpu.current_stream(device).synchronize()
        queue = getattr(value, "sycl_queue", None)  # as in dpctl and dpnp
        if wait := getattr(queue, "wait", None):
            return cast("borrowed_memory.OwnerStream", wait)
    elif pytorch.is_tensor(value):
        return pytorch.current_stream(devctx.driver.dlpack_device[1])
    elif _is_cupy(value):
        cupy, number = sys.modules["cupy"], devctx.driver.dlpack_device[1]
        return lambda: cupy.cuda.get_current_stream(number).ptr
    return None if _is_immutable(value) else _unknown_stream


def _unknown_stream() -> None:
    """DLPack orders us after such a producer but not it after us, so the host waits instead."""


def _interface_stream(interface: dict[str, Any], devctx: DeviceContext) -> int | None:
    """Numba names no stream for an array that it uses on the legacy default stream."""
    handle: int | None = interface.get("stream")
    return devctx.driver.dlpack_stream if handle is None else handle
