"""Copies and fills for any strides. Whatever isn't one contiguous range takes a kernel."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.typing import NDArray

from lanewise._native import View
from lanewise.api.base import dtypes, subclasses
from lanewise.api.interop import importing
from lanewise.api.kernels import kernel
from lanewise.errors import Error, error_of
from lanewise.language import index
from lanewise.runtime.base import layout, scope
from lanewise.runtime.base.layout import Shape
from lanewise.runtime.handles.stream import wrap_stream
from lanewise.runtime.memory import host_access, pinned_staging, transfer
from lanewise.runtime.streams import taints
from lanewise.runtime.streams.stream_impl import StreamImpl
from lanewise.runtime.trace import recording

MAX_FILLS = 4
"""An element of at most this many words is set by fills, which need no wait as an upload does."""

_FLOATS = "float8_", "bfloat16"


@kernel(checks=False, wraparound=False, name=taints.COPY_KERNEL)
def _copy_elements(destination: Any, source: Any) -> None:
    i = index()
    destination[i] = source[i].astype(destination.dtype)


def assign(destination: View, source: object, stream: StreamImpl | None = None) -> None:
    """`destination[...] = source`, with NumPy's broadcasting and conversions."""
    devctx = destination._devctx
    require_writable(destination)
    if importing.is_foreign(source):
        return importing.read(source, lambda values: assign(destination, values, stream))
    stream = stream or devctx.current_stream()
    if isinstance(source, View):
        broadcast(source, destination.shape)
        if source._devctx.context is not devctx.context:
            message = (
                f"the source belongs to another context than the destination does: to "
                f"{source._devctx.context!r}, and not to {devctx.context!r}. Copy its .numpy()."
            )
            raise error_of(Error, ValueError, message)
        if _converts_there(destination.dtype, source.dtype):
            copy = copy_within if source._devctx is devctx else _copy_between
            return copy(stream, destination, source)
        source = read(source)
    _await_unmasked(source)
    with dtypes.converting(f"the value can't be stored as {destination.dtype}"):
        values = _host_array(source, destination.dtype)
    broadcast(values, destination.shape)
    if values.size > 1 or isinstance(source, np.ndarray):
        scope.forbid("a copy from a NumPy array")
    if 0 in destination.shape:
        return None
    if values.size == 1:
        return _fill(stream, destination, values.tobytes())
    return _upload(stream, destination, values)


def require_writable(destination: View) -> None:
    destination._devctx.require_open()
    if not destination._storage.writable:
        raise error_of(Error, ValueError, "the array is read-only. Change its .copy() instead")


def on_host(values: Any, dtype: dtypes.DType | None) -> NDArray[Any]:
    """As `np.asarray`, once our work on the values is done. A mask is refused."""
    _await_unmasked(values)
    with dtypes.converting(f"an array can't be made of this {type(values).__name__}"):
        return _converted(values, dtype)


def _await_unmasked(values: object) -> None:
    for array in host_access.arrays_in(values):
        subclasses.refuse_masked(array)
        host_access.await_numpy(array, write=False)


def _converted(values: Any, dtype: dtypes.DType | None) -> NDArray[Any]:
    if values is None:  # NumPy would make NaN of it
        raise TypeError("it is None")
    array = np.asanyarray(values, dtype)
    subclasses.refuse_masked(array)  # from an `__array__`, as netCDF's variables have
    return np.asarray(array)


def read(source: View, stream: StreamImpl | None = None) -> NDArray[Any]:
    """The elements as a new NumPy array, in C order."""
    result = np.empty(source.shape, source.dtype)
    read_into(result, source, stream)
    return result


def read_into(destination: NDArray[Any], source: View, stream: StreamImpl | None = None) -> None:
    broadcast(source, destination.shape)
    if 0 in source.shape:
        return
    host_access.await_writers(source)
    host_access.await_numpy(destination, write=True)
    host_access.note_write(destination)
    if source._devctx.on_host or host_access.memory_of(source) == "host":
        if stream is not None:
            stream.drain()  # a host call on it may write the memory, and calls aren't tracked
        return _directly(_store, destination, host_access.in_place(source))
    current = stream or source._devctx.current_stream()
    if stream is not None or current.exposed or current.finished == current.submitted:
        return _download(current, destination, source)
    with source._devctx.spare_stream() as spare:  # the current one has later work
        _download(spare, destination, source)


def _download(stream: StreamImpl, destination: NDArray[Any], source: View) -> None:
    if transfer.is_sparse(source) and not source._devctx.context.closed:
        host_access.await_writers(source := _contiguous_copy(stream, source))
    # In a view of some of a record's fields, the gaps are the other fields.
    whole = destination.dtype.names is None or destination.flags.owndata
    if whole and _same_range(destination, source):
        return transfer.download_range(stream, destination, source)
    _store(destination, transfer.download(stream, source))


def _directly(store: Callable[..., None], destination: NDArray[Any], values: NDArray[Any]) -> None:
    """A copy on the calling thread, with no stream."""
    if not recording.recording:
        return store(destination, values)
    with recording.span("copy", "copy", bytes=destination.nbytes):
        return store(destination, values)


def _store(destination: NDArray[Any], values: NDArray[Any]) -> None:
    with dtypes.converting(f"{values.dtype} can't be stored as {destination.dtype}"):
        destination[...] = values


def copy_within(stream: StreamImpl, destination: View, source: View) -> None:
    """Copy on one device, broadcasting the source. The two may overlap."""
    if 0 in destination.shape or same_elements(destination, source):  # as after `a[1:] += 1`
        return
    if overlap(destination, source):
        source = _contiguous_copy(stream, source)
    strides = broadcast(source, destination.shape)
    source = View(source._storage, source.ptr, destination.shape, strides, source.dtype)
    if _same_range(destination, source):
        return transfer.copy_range(stream, destination, source)
    if destination.dtype == source.dtype:
        destination, source = _as_words(destination, source)
    destination, source = simplified(destination, source)
    _copy_elements.over(destination.shape, wrap_stream(stream))(destination, source)


def overlap(first: View, second: View) -> bool:
    (begin, end), (other_begin, other_end) = first._bounds, second._bounds
    return begin < other_end and other_begin < end


def same_elements(first: View, second: View) -> bool:
    alike = first.ptr == second.ptr and first.shape == second.shape and first.dtype == second.dtype
    return alike and layout.same_order(first, second)


def _copy_between(stream: StreamImpl, destination: View, source: View) -> None:
    """From another device of the context, with no wait."""
    if 0 in destination.shape:
        return
    is_pinned = host_access.memory_of(source) == "host"
    if not (is_pinned and stream.devctx.reaches(source._storage.block)):
        there = source._devctx.current_stream()
        if not layout.is_dense(source):
            source, is_pinned = _contiguous_copy(there, source), False
        if not (is_pinned or stream.driver.is_compatible(there.driver)):
            pinner = stream.devctx if there.devctx.on_host else there.devctx
            source = transfer.duplicate(there, source, pinner.host_allocator)
        if not _same_range(destination, source):
            source = transfer.duplicate(stream, source, stream.devctx.allocators["device"])
    copy_within(stream, destination, source)


def _contiguous_copy(stream: StreamImpl, source: View) -> View:
    result = transfer.allocate(stream, source.shape, source.dtype)
    copy_within(stream, result, source)
    return result


def _upload(stream: StreamImpl, destination: View, values: NDArray[Any]) -> None:
    if stream.devctx.on_host or host_access.memory_of(destination) == "host":
        # A held stream may have a host call ahead that uses the memory, and calls aren't tracked.
        is_held = stream.is_held()
        is_direct = not is_held and not scope.get().interceptor
        if is_direct and (
            values.nbytes >= pinned_staging.LARGE or not destination._conflicts(True)
        ):
            host_access.await_users(destination, write=True)
            destination._note_write()
            if layout.is_dense(destination):
                taints.forget(destination)
            return _directly(np.copyto, host_access.in_place(destination), values)
    if not _same_range(destination, values):
        values = np.asarray(values, order="C")
    direct = _same_range(destination, values)
    landing = destination if direct else transfer.allocate(stream, values.shape, values.dtype)
    pinned_staging.upload(stream, landing, byte_bounds(values)[0], values)
    if not direct:
        copy_within(stream, destination, landing)


def _fill(stream: StreamImpl, destination: View, element: bytes) -> None:
    size, (begin, end) = len(element), destination._bounds
    width = max(each for each in stream.driver.fill_widths if (size | begin) % each == 0)
    if layout.is_dense(destination):
        if element == element[:width] * (size // width):
            return transfer.fill_range(stream, destination, element[:width])
        if end - begin == size and size <= MAX_FILLS * width:
            for offset in range(0, size, width):
                word = pinned_staging.byte_view(destination._storage, begin + offset, width)
                transfer.fill_range(stream, word, element[offset : offset + width])
            return None
    one = transfer.allocate(stream, (), destination.dtype)
    if size <= MAX_FILLS * width:
        _fill(stream, one, element)
    else:
        _upload(stream, one, np.frombuffer(element, one.dtype).reshape(()))
    return copy_within(stream, destination, one)


def _host_array(source: Any, dtype: dtypes.DType) -> NDArray[Any]:
    if isinstance(source, int | float | complex | np.generic):
        cell = np.zeros((), dtype)
        cell[()] = source
        return cell
    return _converted(source, dtype)


def _converts_there(destination: dtypes.DType, source: dtypes.DType) -> bool:
    """Whether a kernel's `astype` converts as NumPy's assignment does."""
    if dtypes.is_number(destination) and dtypes.is_number(source):
        return source.kind != "c" or destination.kind == "c"
    if dtypes.is_float8(source) or dtypes.is_float8(destination):
        is_signed = not destination.name.endswith("fnu")
        are_floats = all(x.kind == "f" or x.name.startswith(_FLOATS) for x in (source, destination))
        return destination == source or (are_floats and is_signed)
    is_alike = destination.kind == source.kind and dtypes.is_time(source)
    return destination == source or (is_alike and np.can_cast(source, destination, "same_kind"))


def broadcast(source: layout.Strided, shape: Shape) -> Shape:
    if source.shape == shape:
        return source.strides
    if (strides := layout.broadcast_strides(source, shape)) is None:
        message = f"values of the shape {source.shape} can't be broadcast to the shape {shape}"
        raise error_of(Error, ValueError, message)
    return strides


def _same_range(first: layout.Strided, second: layout.Strided) -> bool:
    """Whether a copy between the two is a copy of one range of bytes."""
    alike = first.shape == second.shape and first.dtype == second.dtype
    return alike and layout.is_dense(first) and layout.same_order(first, second)


def _as_words(destination: View, source: View) -> tuple[View, View]:
    """Both with a last axis of unsigned words, so that one kernel copies any dtype's bits."""
    size = destination.dtype.itemsize
    numbers = size, destination.ptr, source.ptr, *destination.strides, *source.strides
    width = next(width for width in (8, 4, 2, 1) if all(number % width == 0 for number in numbers))
    shape, word = (*destination.shape, size // width), np.dtype(f"u{width}")
    first, second = (
        View(view._storage, view.ptr, shape, (*view.strides, width), word)
        for view in (destination, source)
    )
    return first, second


def simplified(destination: View, source: View) -> tuple[View, View]:
    """Both with as few axes as will do, in the order of the destination's memory."""
    axes = zip(destination.shape, destination.strides, source.strides, strict=True)
    merged: list[tuple[int, int, int]] = []
    for size, step, other_step in sorted(axes, key=lambda axis: -abs(axis[1])):
        if size == 1:
            continue
        joins = merged and merged[-1][1:] == (size * step, size * other_step)
        merged.append((size * merged.pop()[0] if joins else size, step, other_step))
    shape, strides, other_strides = zip(*merged or [(1, 0, 0)], strict=True)
    return (
        View(destination._storage, destination.ptr, shape, strides, destination.dtype),
        View(source._storage, source.ptr, shape, other_strides, source.dtype),
    )
