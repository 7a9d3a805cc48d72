"""Exports an array to another library, through DLPack or the CUDA array interface."""

from __future__ import annotations

import math
from typing import Any

from lanewise import _native
from lanewise._native import Command, Kind, View
from lanewise.api.interop import dlpack
from lanewise.api.interop.dlpack import CPU, NO_STREAM
from lanewise.errors import Error, error_of
from lanewise.runtime.base import layout, scope
from lanewise.runtime.memory import host_access
from lanewise.runtime.streams import taints


def device_of(view: View) -> tuple[int, int]:
    return CPU if host_access.memory_of(view) == "host" else view._devctx.driver.dlpack_device


def capsule_of(view: View, stream: Any, versioned: bool, copied: bool) -> object:
    """The consumer's stream waits for our work on the view. With no such stream, the host waits."""
    dtype, writable = view.dtype, view._storage.writable
    if (code := dlpack.code_of(dtype)) is None:
        what = f"records, such as {dtype}" if dtype.names else f"{dtype}: share a .view of integers"
        raise error_of(Error, BufferError, f"DLPack has no {what}")
    if any(stride % dtype.itemsize for stride in view.strides):
        message = f"DLPack can't tell the strides {view.strides} of elements of {dtype}"
        raise error_of(Error, BufferError, message)
    if not (writable or versioned):
        message = "DLPack before 1.0 can't tell that an array is read-only"
        raise error_of(Error, BufferError, message)
    is_opaque = dlpack.streams_are_opaque(view._devctx)
    if is_opaque and type(stream) is not int:
        stream = None
    if stream is not None and (type(stream) is not int or not NO_STREAM <= stream < 2**64):
        raise error_of(Error, TypeError, f"__dlpack__'s stream is a handle, or -1, not {stream!r}")
    scope.forbid("exporting an array")
    if (device := device_of(view)) == CPU or (is_opaque and stream != NO_STREAM):
        await_idle(view)
    elif stream != NO_STREAM:
        _order_consumer(view, stream or dlpack.LEGACY_STREAM)
    view._storage.block.exported |= not view._devctx.on_host
    make = _native.to_capsule if versioned else _native.to_legacy_capsule
    steps = [stride // dtype.itemsize for stride in view.strides]
    flags = dlpack.READ_ONLY * (not writable) | dlpack.IS_COPY * copied
    element = code, 8 * dtype.itemsize
    return make(view, view.ptr, device, element, view.shape, steps, flags)


def interface_of(view: View) -> dict[str, Any]:
    """Some consumers ignore the interface's stream, so the host waits."""
    if view._devctx.driver.dlpack_stream is None:
        raise AttributeError(f"an array on {view._devctx} has no __cuda_array_interface__")
    await_idle(view)
    view._storage.block.exported = True
    in_order = view.strides == layout.c_strides(view.shape, view.dtype.itemsize)
    return {
        "version": 3,
        "shape": view.shape,
        "typestr": view.dtype.str,
        "descr": view.dtype.descr,
        "data": (view.ptr if math.prod(view.shape) else 0, not view._storage.writable),
        "strides": None if in_order else view.strides,
        "stream": None,
    }


def await_idle(view: View) -> None:
    """Have the host wait until the view is free to read and to write."""
    host_access.await_writers(view)
    host_access.await_users(view, write=True)


def _order_consumer(view: View, handle: int) -> None:
    """Make another library's stream wait for all our work on the view."""
    driver = view._devctx.driver
    for stream, _ in view._conflicts(False):
        stream.poll()
    taints.raise_within(view._storage.block, *view._bounds)
    for stream, number in view._conflicts(True):
        if (point := stream.point_after(number)) is None:
            continue
        if driver.is_compatible(stream.driver):
            point.await_sent()
            driver.queue(handle).enqueue(Command(Kind.WAIT, [point.event.handle]))
        else:
            point.wait()
