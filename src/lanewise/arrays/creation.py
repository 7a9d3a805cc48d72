"""The functions that make and copy arrays. A new array is contiguous, in C order."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias, TypedDict, Unpack, get_args

import numpy as np
from numpy.typing import DTypeLike, NDArray

from lanewise._contract import GRANULE
from lanewise._native import fast_alloc
from lanewise.api.base import dtypes, subclasses
from lanewise.api.base.sizes import Sizes, sizes
from lanewise.api.interop import importing, pytorch
from lanewise.api.launch.placement import named_stream
from lanewise.arrays import copies
from lanewise.arrays.array import Array, allocate
from lanewise.drivers.protocol import Memory
from lanewise.errors import Error, error_of
from lanewise.runtime.base.process import pending_releases
from lanewise.runtime.contexts import discovery
from lanewise.runtime.contexts.context import devctx_of
from lanewise.runtime.contexts.device import Device
from lanewise.runtime.contexts.device_context import DeviceContext, fast_pools
from lanewise.runtime.handles.pool import Pool
from lanewise.runtime.handles.stream import Stream
from lanewise.runtime.memory import host_access, transfer

Where: TypeAlias = Device | str | None

MAX_ALIGNMENT = 1 << 30

_FLEXIBLE = (
    "S",
    "M8",
    "m8",
    "datetime64",
    "timedelta64",
    bytes,
    np.bytes_,
    np.datetime64,
    np.timedelta64,
)
_SPELLINGS = type, str
_NUMBERS: dict[Any, dtypes.DType] = {
    spelling: dtype
    for dtype in map(np.dtype, "?bhiqlBHIQLefdFD")
    for spelling in (dtype.type, dtype.name)
}


class Placement(TypedDict, total=False):
    """The keywords that `empty` documents."""

    device: Where
    memory: Memory | None
    pool: Pool | None
    alignment: int | None


def empty(
    shape: Sizes,
    dtype: DTypeLike | None = np.float64,
    *,
    device: Where = None,
    memory: Memory | None = None,
    pool: Pool | None = None,
    alignment: int | None = None,
) -> Array:
    """An array whose elements hold whatever was in its memory.

    `memory` is `"device"`, the default, `"host"` for pinned memory that every device reaches, or
    `"shared"` for memory that the driver moves between the host and the device. `pool` is where the
    memory comes from, and its address is a multiple of `alignment` and of 256.
    """
    kind = _NUMBERS.get(dtype) if type(dtype) in _SPELLINGS else None
    if kind is None:
        kind = dtypes.supported(dtype)
    if memory is None and pool is None and alignment is None and not pending_releases:
        devctx = None if device is None else devctx_of(device)
        if (array := fast_alloc(Array, fast_pools, devctx, shape, kind)) is not None:
            return array
    return _placed(sizes(shape, "the shape"), kind, None, device, memory, pool, alignment)


def zeros(shape: Sizes, dtype: DTypeLike | None = np.float64, **where: Unpack[Placement]) -> Array:
    """As `empty`, full of zeros."""
    return _cleared(empty(shape, dtype, **_known(where)))


def ones(shape: Sizes, dtype: DTypeLike | None = np.float64, **where: Unpack[Placement]) -> Array:
    """As `empty`, full of ones."""
    return full(shape, 1, dtypes.supported(dtype), **where)


def full(
    shape: Sizes, fill_value: Any, dtype: DTypeLike | None = None, **where: Unpack[Placement]
) -> Array:
    """As `empty`, with `fill_value` everywhere, and by default with that value's dtype."""
    array = empty(shape, dtype_like(fill_value, dtype), **_known(where))
    return _filled(array, fill_value)


def empty_like(array: Any, dtype: DTypeLike | None = None, **where: Unpack[Placement]) -> Array:
    """As `empty`, with another array's shape and dtype, and an `Array`'s device and context."""
    # Only the shape and the dtype are taken, so a mask doesn't matter.
    source = array if isinstance(array, np.ndarray) else _as_array(array)
    home = source._devctx if isinstance(source, Array) else None
    if home is not None and home.context.closed:
        home = devctx_of(home.device)
    return _placed(source.shape, dtype_like(source, dtype), home, **_known(where))


def zeros_like(array: Any, dtype: DTypeLike | None = None, **where: Unpack[Placement]) -> Array:
    """As `empty_like`, full of zeros."""
    return _cleared(empty_like(array, dtype, **where))


def ones_like(array: Any, dtype: DTypeLike | None = None, **where: Unpack[Placement]) -> Array:
    """As `empty_like`, full of ones."""
    return full_like(array, 1, dtype, **where)


def full_like(
    array: Any, fill_value: Any, dtype: DTypeLike | None = None, **where: Unpack[Placement]
) -> Array:
    """As `empty_like`, with `fill_value` everywhere."""
    return _filled(empty_like(array, dtype, **where), fill_value)


def asarray(values: Any, dtype: DTypeLike | None = None, **where: Unpack[Placement]) -> Array:
    """Copy anything that NumPy makes an array of to a device, by default the current one.

    An `Array`, or another library's array on a GPU, stays where it is unless the keywords of
    `empty` say otherwise, and isn't copied if nothing changes.
    """
    where = _known(where)
    if _is_flexible(dtype):
        values, dtype = copies.on_host(values, np.dtype(dtype)), None
    wanted = None if dtype is None else dtypes.supported(dtype)
    source = _as_array(values, wanted)
    wanted = dtype_like(source, wanted)
    home = source._devctx if isinstance(source, Array) else None
    if isinstance(source, Array) and wanted == source.dtype and _is_placed(source, **where):
        return source
    result = _placed(source.shape, wanted, home, **where)
    copies.assign(result, source)
    importing.order_producer(values, source)
    return result


def empty_beside(array: Array, shape: Sizes, dtype: DTypeLike) -> Array:
    """As `empty`, on another array's device and in its context."""
    kind = dtypes.supported(dtype)
    found = fast_alloc(Array, fast_pools, array._devctx, shape, kind)
    return allocate(array._devctx, sizes(shape, "the shape"), kind) if found is None else found


def from_dlpack(array: Any) -> Array:
    """An `Array` on another library's memory, with no copy, ordered after that library's work."""
    if isinstance(array, Array):
        return array
    if not isinstance(array, np.ndarray) and not importing.is_foreign(array):
        message = f"from_dlpack takes an array with __dlpack__, not a {type(array).__name__}"
        raise error_of(Error, TypeError, message)
    if pytorch.is_lazy(array):
        raise error_of(Error, BufferError, f"this tensor {pytorch.LAZY}. {pytorch.RESOLVE}")
    return borrowed(array)


def borrowed(array: Any) -> Array:
    view = importing.import_array(array, for_launch=False)
    result = Array(view._storage, view.ptr, view.shape, view.strides, view.dtype)
    result._base = array
    return result


def copy(
    dst: Array | NDArray[Any], src: Array | NDArray[Any], stream: Stream | None = None
) -> None:
    """Copy between Lanewise or NumPy arrays of one shape and dtype, with any strides.

    When it returns, a NumPy source may be reused and a NumPy destination is filled.
    """
    for name, array in (("dst", dst), ("src", src)):
        if not isinstance(array, Array | np.ndarray):
            message = f"copy's {name} must be an Array or NumPy's, not a {type(array).__name__}"
            raise error_of(Error, TypeError, message)
        subclasses.refuse_masked(array)
    if dst.shape != src.shape:
        message = f"copy's dst has the shape {dst.shape}, but its src has the shape {src.shape}"
        raise error_of(Error, ValueError, message)
    if dst.dtype != src.dtype:
        message = (
            f"copy's dst is of {dst.dtype}, but its src is of {src.dtype}. dst[...] = src converts."
        )
        raise error_of(Error, TypeError, message)
    if isinstance(dst, np.ndarray) and not dst.flags.writeable:
        raise error_of(Error, ValueError, "copy's dst is read-only")

    stream = named_stream(stream, Error)
    devctx = next((array._devctx for array in (dst, src) if isinstance(array, Array)), None)
    if stream is not None and devctx not in (None, stream._impl.devctx):
        assert devctx is not None
        there = stream._impl.devctx.unlike(devctx)
        raise error_of(Error, ValueError, f"the copy runs on {devctx}, but its stream is {there}")
    if isinstance(dst, Array):
        copies.assign(dst, src, stream._impl if stream else None)
    elif isinstance(src, Array):
        copies.read_into(dst, src, stream._impl if stream else src._devctx.current_stream())
    else:
        host_access.await_numpy(src, write=False)
        host_access.await_numpy(dst, write=True)
        host_access.note_write(dst)
        dst[...] = src


def _is_flexible(dtype: DTypeLike | None) -> bool:
    """Whether NumPy takes its length or its unit from the values."""
    return isinstance(dtype, str | type) and dtype in _FLEXIBLE


def _known(where: Placement) -> Placement:
    for keyword in where:
        if keyword not in Placement.__annotations__:
            known = ", ".join(f"{name}=" for name in Placement.__annotations__)
            message = f"a new array takes no {keyword}=, only dtype=, {known}"
            raise error_of(Error, TypeError, message)
    return where


def _placed(
    shape: Sequence[int],
    dtype: dtypes.DType,
    home: DeviceContext | None,
    device: Where = None,
    memory: Memory | None = None,
    pool: Pool | None = None,
    alignment: int | None = None,
) -> Array:
    """`home` gives the context, and the default device."""
    if memory is not None and (not isinstance(memory, str) or memory not in get_args(Memory)):
        raise error_of(Error, ValueError, f'memory is "device", "host" or "shared", not {memory!r}')
    if pool is not None and not isinstance(pool, Pool):
        raise error_of(Error, TypeError, f"a pool is a Pool, not {pool!r}")
    home = home if pool is None else pool._impl.devctx
    if home is None:
        devctx = devctx_of(device)
    else:
        devctx = home if device is None else home.context.devctx(discovery.device(device))
    devctx.require_open()
    if pool is None:
        allocator = (
            devctx.host_allocator if memory == "host" else devctx.allocators[memory or "device"]
        )
    else:
        allocator = pool._impl
        if memory not in (None, allocator.memory) or (
            devctx is not allocator.devctx and allocator.memory != "host"
        ):
            message = f"{pool!r} can't give {memory or allocator.memory} memory on {devctx}"
            raise error_of(Error, ValueError, message)
    return allocate(devctx, tuple(shape), dtype, allocator, _alignment(alignment))


def _is_placed(
    array: Array,
    device: Where = None,
    memory: Memory | None = None,
    pool: Pool | None = None,
    alignment: int | None = None,
) -> bool:
    return (
        (device is None or discovery.device(device) is array.device)
        and memory in (None, array.memory)
        and not (memory == "device" and array._storage.pinned)  # as another library's may be
        and pool is None
        and (alignment is None or array.ptr % _alignment(alignment) == 0)
    )


def _alignment(alignment: Any) -> int:
    if alignment is None:
        return GRANULE
    if isinstance(alignment, bool) or not isinstance(alignment, int | np.integer):
        raise error_of(Error, TypeError, f"an alignment is an int, not {alignment!r}")
    if not 0 < alignment <= MAX_ALIGNMENT or alignment & (alignment - 1):
        message = f"an alignment is a power of two up to {MAX_ALIGNMENT:,}, not {alignment}"
        raise error_of(Error, ValueError, message)
    return int(alignment)


def _filled(array: Array, value: Any) -> Array:
    """Unlike an assignment, NumPy's `full` wraps an integer of NumPy's that doesn't fit."""
    if isinstance(value, np.integer) and array.dtype.kind in "iu":
        value = value.astype(array.dtype)
    copies.assign(array, value)
    return array


def _cleared(array: Array) -> Array:
    """Zero is all zero bytes in every dtype, so nothing needs converting."""
    if 0 not in array.shape:
        transfer.fill_range(array._devctx.current_stream(), array, b"\0")
    return array


def _as_array(values: Any, dtype: dtypes.DType | None = None) -> Array | NDArray[Any]:
    """The values as an `Array` if they are one or are on a GPU, and else as a NumPy array."""
    if importing.is_foreign(values):
        values = borrowed(values)
        values = host_access.in_place(values) if values._devctx.on_host else values
    return values if isinstance(values, Array) else copies.on_host(values, dtype)


def dtype_like(source: Any, dtype: DTypeLike | None) -> dtypes.DType:
    if dtype is None:
        dtype = (source if isinstance(source, np.ndarray) else _as_array(source)).dtype
        dtype = dtype if dtype.isnative else dtype.newbyteorder("=")
    return dtypes.supported(dtype)
