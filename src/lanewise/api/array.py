"""`Array`: strided elements in a device's memory."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from lanewise._native import View
from lanewise.api import copies, dtypes, indexing
from lanewise.api.indexing import Part
from lanewise.compiler.code import MAX_EXTENT
from lanewise.errors import Error, OutOfMemoryError, refusal
from lanewise.runtime import discovery, layout
from lanewise.runtime.device import Device
from lanewise.runtime.layout import Shape


class Array(View):
    """An array on a device. Make one with `asarray`, `empty`, `zeros`, `ones` or `full`.

    Views share its memory, as NumPy's do. Only what hands values to the host waits.
    """

    __slots__ = ()

    if TYPE_CHECKING:

        @property
        def device(self) -> Device: ...

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def nbytes(self) -> int:
        return layout.byte_count(self)

    @property
    def T(self) -> Array:
        return self.transpose()

    def transpose(self, *axes: Any) -> Array:
        """A view with the axes in the order given, or reversed."""
        return self._part(indexing.transposed(self, axes[0] if len(axes) == 1 else axes or None))

    def reshape(self, *shape: Any) -> Array:
        """The same elements in another shape: a view where the strides allow, else a copy."""
        wanted = indexing.new_shape(self, shape[0] if len(shape) == 1 else shape)
        if (strides := layout.reshaped_strides(self, wanted)) is None:
            return self.copy().reshape(wanted)
        return self._part(Part(0, wanted, strides, self.dtype))

    def view(self, dtype: DTypeLike | None = None) -> Array:
        """The same bytes as another dtype. If that has another size, the last axis changes."""
        wanted = self.dtype if dtype is None else dtypes.supported(dtype)
        return self._part(indexing.reinterpreted(self, wanted))

    def copy(self) -> Array:
        """A contiguous copy on the same device."""
        return filled(self.device, self.shape, self.dtype, self)

    def fill(self, value: Any) -> None:
        """Set every element to a scalar."""
        if isinstance(value, View | np.ndarray | list) and np.shape(value):
            message = f"fill takes a scalar, not values of the shape {np.shape(value)}"
            raise refusal(Error, ValueError, message)
        copies.assign(self, value)

    def to(self, device: Device | str) -> Array:
        """A copy on another device, or the array itself if it is there already."""
        target = discovery.device(device)
        return self if target is self.device else filled(target, self.shape, self.dtype, self)

    def numpy(self) -> NDArray[Any]:
        """Wait for the work that writes this array, and give a NumPy copy of it."""
        return copies.read(self)

    def item(self) -> Any:
        """The only element, as a Python scalar."""
        return self._only(ValueError).item()

    def __getitem__(self, key: Any) -> Any:
        part, scalar = indexing.indexed(self, key)
        return self._part(part).numpy()[()] if scalar else self._part(part)

    def __setitem__(self, key: Any, value: Any) -> None:
        copies.assign(self._part(indexing.indexed(self, key)[0]), value)

    def __len__(self) -> int:
        if not self.shape:
            raise refusal(Error, TypeError, "an array with no axes has no length; use .item()")
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        return iter(self.numpy()) if self.ndim == 1 else map(self.__getitem__, range(len(self)))

    def __contains__(self, value: object) -> bool:
        return _on_host(value) in self.numpy()

    def __eq__(self, other: object) -> Any:
        return self.numpy() == _on_host(other)

    def __ne__(self, other: object) -> Any:
        return self.numpy() != _on_host(other)

    def __lt__(self, other: object) -> Any:
        return self.numpy() < _on_host(other)

    def __le__(self, other: object) -> Any:
        return self.numpy() <= _on_host(other)

    def __gt__(self, other: object) -> Any:
        return self.numpy() > _on_host(other)

    def __ge__(self, other: object) -> Any:
        return self.numpy() >= _on_host(other)

    def __bool__(self) -> bool:
        return bool(self._only(ValueError))

    def __int__(self) -> int:
        return int(self._only(TypeError))

    def __float__(self) -> float:
        return float(self._only(TypeError))

    def __complex__(self) -> complex:
        return complex(self._only(TypeError))

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise refusal(
                Error, ValueError, f"NumPy can only get a copy of an array on {self.device}"
            )
        return np.asarray(self.numpy(), dtype)

    def __repr__(self) -> str:
        return f"<lanewise.Array of {self.dtype}, shape {self.shape}, on {self.device}>"

    def __str__(self) -> str:
        return str(self.numpy())

    def __format__(self, spec: str) -> str:
        return format(self._only(TypeError), spec) if spec else str(self)

    def __copy__(self) -> Array:
        return self.copy()

    def __deepcopy__(self, memo: object) -> Array:
        return self.copy()

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (self.numpy(),)

    def _part(self, part: Part) -> Array:
        return Array(self._lease, self.ptr + part.offset, part.shape, part.strides, part.dtype)

    def _only(self, builtin: type[Exception]) -> Any:
        if self.size != 1:
            message = f"an array of the shape {self.shape} has {self.size} elements, not just one"
            raise refusal(Error, builtin, message)
        return self.numpy().reshape(())[()]


def allocate(device: Device, shape: Shape, dtype: dtypes.DType) -> Array:
    strides = layout.c_strides(shape, dtype.itemsize)
    extent = (shape[0] or 1) * strides[0] if shape else dtype.itemsize
    if extent > MAX_EXTENT:
        raise OutOfMemoryError(f"the shape {shape} of {dtype} comes to {extent:,} bytes")
    lease = device._pool.lease(0 if 0 in shape else extent)
    return Array(lease, lease.block.address, shape, strides, dtype)


def filled(device: Device, shape: Shape, dtype: dtypes.DType, values: object) -> Array:
    array = allocate(device, shape, dtype)
    copies.assign(array, values)
    return array


def _on_host(value: object) -> Any:
    return value.numpy() if isinstance(value, Array) else value


def _unpickled(values: NDArray[Any]) -> Array:
    return filled(discovery.device(), values.shape, values.dtype, values)
