"""The functions that make and copy arrays. A new array is contiguous, in C order."""

from __future__ import annotations

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

from lanewise.api import copies, dtypes
from lanewise.api.array import Array, allocate, filled
from lanewise.api.placement import named_stream
from lanewise.api.sizes import Sizes, sizes
from lanewise.errors import Error, refusal
from lanewise.runtime import discovery, transfer
from lanewise.runtime.device import Device
from lanewise.runtime.stream import Stream

Where: TypeAlias = Device | str | None


def asarray(values: Any, dtype: DTypeLike | None = None, *, device: Where = None) -> Array:
    """Copy anything that NumPy makes an array of to a device, by default the current one.

    An `Array` stays where it is unless `device` is given, and isn't copied if nothing changes.
    """
    wanted = None if dtype is None else dtypes.supported(dtype)
    if not isinstance(values, Array):
        copies.refuse_masked(values)
        values = _on_host(values, wanted)
    target, wanted = _device_like(values, device), _dtype_like(values, wanted)
    if isinstance(values, Array) and target is values.device and wanted == values.dtype:
        return values
    return filled(target, values.shape, wanted, values)


def empty(shape: Sizes, dtype: DTypeLike | None = np.float64, *, device: Where = None) -> Array:
    """An array whose elements hold whatever was in its memory."""
    return allocate(discovery.device(device), sizes(shape, "the shape"), dtypes.supported(dtype))


def zeros(shape: Sizes, dtype: DTypeLike | None = np.float64, *, device: Where = None) -> Array:
    """An array of zeros."""
    return _cleared(empty(shape, dtype, device=device))


def ones(shape: Sizes, dtype: DTypeLike | None = np.float64, *, device: Where = None) -> Array:
    """An array of ones."""
    return full(shape, 1, dtypes.supported(dtype), device=device)


def full(
    shape: Sizes, fill_value: Any, dtype: DTypeLike | None = None, *, device: Where = None
) -> Array:
    """An array that holds `fill_value` everywhere, by default with that value's dtype."""
    array = empty(shape, _dtype_like(fill_value, dtype), device=device)
    copies.assign(array, fill_value)
    return array


def empty_like(array: Any, dtype: DTypeLike | None = None, *, device: Where = None) -> Array:
    """As `empty`, with another array's shape and dtype, and its device if it has one."""
    model = array if isinstance(array, Array) else _on_host(array, None)
    return allocate(_device_like(model, device), model.shape, _dtype_like(model, dtype))


def zeros_like(array: Any, dtype: DTypeLike | None = None, *, device: Where = None) -> Array:
    """As `empty_like`, full of zeros."""
    return _cleared(empty_like(array, dtype, device=device))


def ones_like(array: Any, dtype: DTypeLike | None = None, *, device: Where = None) -> Array:
    """As `empty_like`, full of ones."""
    return full_like(array, 1, dtype, device=device)


def full_like(
    array: Any, fill_value: Any, dtype: DTypeLike | None = None, *, device: Where = None
) -> Array:
    """As `empty_like`, with `fill_value` everywhere."""
    result = empty_like(array, dtype, device=device)
    copies.assign(result, fill_value)
    return result


def copy(
    dst: Array | NDArray[Any], src: Array | NDArray[Any], stream: Stream | None = None
) -> None:
    """Copy between arrays of one shape and dtype, ours or NumPy's, with any strides.

    When it returns, a NumPy source may be reused and a NumPy destination is filled.
    """
    for name, array in (("dst", dst), ("src", src)):
        if not isinstance(array, Array | np.ndarray):
            message = f"copy's {name} must be an Array or NumPy's, not a {type(array).__name__}"
            raise refusal(Error, TypeError, message)
    if dst.shape != src.shape:
        message = f"copy's dst has the shape {dst.shape}, but its src has the shape {src.shape}"
        raise refusal(Error, ValueError, message)
    if dst.dtype != src.dtype:
        message = (
            f"copy's dst is of {dst.dtype}, but its src is of {src.dtype}. dst[...] = src converts."
        )
        raise refusal(Error, TypeError, message)
    if isinstance(dst, np.ndarray) and not dst.flags.writeable:
        raise refusal(Error, ValueError, "copy's dst is read-only")

    stream = named_stream(stream, Error)
    device = next((array.device for array in (dst, src) if isinstance(array, Array)), None)
    if stream is not None and device not in (None, stream.device):
        message = f"the copy runs on {device}, but its stream is on {stream.device}"
        raise refusal(Error, ValueError, message)
    if isinstance(dst, Array):
        copies.assign(dst, src, stream)
    elif isinstance(src, Array):
        copies.read_into(dst, src, stream)
    else:
        dst[...] = src


def _cleared(array: Array) -> Array:
    """Zero is all zero bytes in every dtype, so nothing needs converting."""
    if 0 not in array.shape:
        transfer.fill_range(array.device._default_stream(), array, b"\0")
    return array


def _on_host(values: Any, dtype: dtypes.DType | None) -> NDArray[Any]:
    with dtypes.converting(f"an array can't be made of this {type(values).__name__}"):
        if values is None:
            raise TypeError("it is None")
        return np.asarray(values, dtype)


def _device_like(model: Any, device: Where) -> Device:
    return model.device if device is None and isinstance(model, Array) else discovery.device(device)


def _dtype_like(model: Any, dtype: DTypeLike | None) -> dtypes.DType:
    if dtype is None:
        dtype = (model if isinstance(model, Array) else _on_host(model, None)).dtype
        dtype = dtype if dtype.isnative else dtype.newbyteorder("=")
    return dtypes.supported(dtype)
