"""`Array`: strided elements in a device's memory."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from lanewise._contract import GRANULE, MAX_EXTENT
from lanewise._native import Storage, View, fast_alloc, traits
from lanewise.api.base import dtypes, pickle_version
from lanewise.api.interop import dlpack, exporting
from lanewise.arrays import copies, indexing
from lanewise.arrays.arithmetic import in_place, refuse_arithmetic
from lanewise.arrays.flags import Flags
from lanewise.arrays.indexing import Part
from lanewise.drivers.protocol import Memory
from lanewise.errors import Error, OutOfMemoryError, error_of, private_constructor
from lanewise.runtime.base import layout, process
from lanewise.runtime.base.layout import Shape
from lanewise.runtime.contexts import discovery
from lanewise.runtime.contexts.context import devctx_of
from lanewise.runtime.contexts.device import Device
from lanewise.runtime.contexts.device_context import DeviceContext, fast_pools
from lanewise.runtime.memory import host_access
from lanewise.runtime.memory.allocator import Allocator


def _on_host(value: object) -> Any:
    return value.numpy() if isinstance(value, Array) else value


def _on_host_copies(compare: Callable[[Any, Any], Any]) -> Callable[[Array, object], Any]:
    return lambda array, other: compare(array.numpy(), _on_host(other))


@refuse_arithmetic
@private_constructor(
    "an Array comes from lw.asarray(values), or from lw.empty, zeros, ones or full"
)
class Array(View):
    """An array on a device. Make one with `asarray`, `empty`, `zeros`, `ones` or `full`.

    Views share its memory, as NumPy's do. Only calls that return values to the host block.
    """

    __slots__ = ("_base",)
    _base: object

    @property
    def device(self) -> Device:
        """The device whose memory holds the elements, or that host memory was allocated for."""
        device: Device = self._devctx.device
        return device

    @property
    def memory(self) -> Memory:
        """`"device"`, `"host"` or `"shared"`."""
        return host_access.memory_of(self)

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def itemsize(self) -> int:
        """The bytes in one element."""
        return self.dtype.itemsize

    @property
    def nbytes(self) -> int:
        """The bytes in all the elements."""
        return layout.byte_count(self)

    @property
    def flags(self) -> Flags:
        """Whether it is contiguous, aligned and writeable, under NumPy's names."""
        c_order, f_order = layout.orders(self)
        aligned = 0 in self.shape or traits(self)[1] >= self.dtype.alignment
        return Flags(c_order, f_order, self.base is None, self._storage.writable, aligned)

    @property
    def base(self) -> Any:
        """The array that owns the memory, or `None` if this one does."""
        return getattr(self, "_base", None)

    @property
    def real(self) -> Array:
        """A view of the real parts."""
        return self._component(0) if self.dtype.kind == "c" else self

    @real.setter
    def real(self, value: Any) -> None:
        copies.assign(self.real, value)

    @property
    def imag(self) -> Array:
        """A view of the imaginary parts, or zeros that are read-only if there are none."""
        if self.dtype.kind == "c":
            return self._component(1)
        zeros = filled(self._devctx, self.shape, self.dtype, np.zeros((), self.dtype)[()])
        storage = Storage(zeros._storage.block, None, zeros, writable=False)
        return Array(storage, zeros.ptr, zeros.shape, zeros.strides, zeros.dtype)

    @imag.setter
    def imag(self, value: Any) -> None:
        if self.dtype.kind != "c":
            message = f"an array of {self.dtype} has no imaginary part to set"
            raise error_of(Error, TypeError, message)
        copies.assign(self.imag, value)

    @property
    def T(self) -> Array:
        """A view with the axes reversed."""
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
        return filled(self._devctx, self.shape, self.dtype, self)

    def fill(self, value: Any) -> None:
        """Set every element to a scalar."""
        if isinstance(value, View | np.ndarray | list) and np.shape(value):
            message = f"fill takes a scalar, not values of the shape {np.shape(value)}"
            raise error_of(Error, ValueError, message)
        copies.assign(self, value)

    def to(self, device: Device | str) -> Array:
        """A copy on another device, or the array itself if it is there already."""
        target = self._devctx.context.devctx(discovery.device(device))
        return self if target is self._devctx else filled(target, self.shape, self.dtype, self)

    def numpy(self) -> NDArray[Any]:
        """Wait for the work that writes this array, and give a NumPy copy of it."""
        return copies.read(self)

    def host_view(self) -> NDArray[Any]:
        """Wait for the work that uses this array, and give a NumPy array on the same memory."""
        if not host_access.host_reaches(self):
            message = (
                f"the host can't reach the memory of {self.device}. Use .numpy() for a copy, or "
                'allocate with memory="host" or memory="shared".'
            )
            raise error_of(Error, ValueError, message)
        exporting.await_idle(self)
        return host_access.in_place(self)

    def item(self) -> Any:
        """The only element, as a Python scalar."""
        return self._only(ValueError).item()

    def __getitem__(self, key: Any) -> Any:
        part, scalar = indexing.indexed(self, key)
        return self._part(part)._snapshot()[()] if scalar else self._part(part)

    def __setitem__(self, key: Any, value: Any) -> None:
        copies.assign(self._part(indexing.indexed(self, key)[0]), value)

    __iadd__ = in_place(np.add, "+=")
    __isub__ = in_place(np.subtract, "-=")
    __imul__ = in_place(np.multiply, "*=")
    __imatmul__ = in_place(np.matmul, "@=")
    __itruediv__ = in_place(np.divide, "/=")
    __ifloordiv__ = in_place(np.floor_divide, "//=")
    __imod__ = in_place(np.remainder, "%=")
    __ipow__ = in_place(np.power, "**=")
    __ilshift__ = in_place(np.left_shift, "<<=")
    __irshift__ = in_place(np.right_shift, ">>=")
    __iand__ = in_place(np.bitwise_and, "&=")
    __ior__ = in_place(np.bitwise_or, "|=")
    __ixor__ = in_place(np.bitwise_xor, "^=")

    def __len__(self) -> int:
        if not self.shape:
            raise error_of(Error, TypeError, "an array with no axes has no length; use .item()")
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._snapshot()) if self.ndim == 1 else map(self.__getitem__, range(len(self)))

    def __contains__(self, value: object) -> bool:
        return _on_host(value) in self.numpy()

    __eq__, __ne__ = _on_host_copies(operator.eq), _on_host_copies(operator.ne)
    __lt__, __le__ = _on_host_copies(operator.lt), _on_host_copies(operator.le)
    __gt__, __ge__ = _on_host_copies(operator.gt), _on_host_copies(operator.ge)

    def __bool__(self) -> bool:
        return bool(self._only(ValueError))

    def __int__(self) -> int:
        return int(self._only(TypeError))

    def __float__(self) -> float:
        return float(self._only(TypeError))

    def __complex__(self) -> complex:
        return complex(self._only(TypeError))

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False and host_access.host_reaches(self) and dtype in (None, self.dtype):
            return self.host_view()
        if copy is False:
            message = f"NumPy can only get a copy of an array on {self.device}"
            raise error_of(Error, ValueError, message)
        return np.asarray(self.numpy(), dtype)

    def __dlpack_device__(self) -> tuple[int, int]:
        return exporting.device_of(self)

    def __dlpack__(
        self,
        *,
        stream: Any = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        if dl_device is not None and tuple(dl_device) != exporting.device_of(self):
            if tuple(dl_device) != dlpack.CPU or copy is False:
                message = (
                    f"an array on {self.device} can't be shared with DLPack's device {dl_device}"
                )
                raise error_of(Error, BufferError, message)
            return self.numpy().__dlpack__(max_version=max_version)
        versioned = max_version is not None and max_version[0] >= 1
        return exporting.capsule_of(self.copy() if copy else self, stream, versioned, bool(copy))

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        return exporting.interface_of(self)

    def __repr__(self) -> str:
        kind = "" if self.memory == "device" else f", in {self.memory} memory"
        return f"<lanewise.Array of {self.dtype}, shape {self.shape}, on {self.device}{kind}>"

    def __str__(self) -> str:
        return str(self.numpy())

    def __format__(self, spec: str) -> str:
        return format(self._only(TypeError), spec) if spec else str(self)

    def __copy__(self) -> Array:
        return self.copy()

    def __deepcopy__(self, memo: object) -> Array:
        return self.copy()

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled_array, (pickle_version.VERSION, self.numpy())

    def _part(self, part: Part) -> Array:
        view = Array(self._storage, self.ptr + part.offset, part.shape, part.strides, part.dtype)
        view._base = getattr(self, "_base", self)
        return view

    def _snapshot(self) -> NDArray[Any]:
        """Read-only, as NumPy's records are views: `a[0]["x"] = 1` must not change a copy."""
        values = self.numpy()
        values.flags.writeable = False
        return values

    def _component(self, number: int) -> Array:
        half = np.dtype(f"f{self.itemsize // 2}")
        return self._part(Part(number * half.itemsize, self.shape, self.strides, half))

    def _only(self, builtin: type[Exception]) -> Any:
        if self.size != 1:
            message = f"an array of the shape {self.shape} has {self.size} elements, not just one"
            raise error_of(Error, builtin, message)
        return self.numpy().reshape(())[()]


def allocate(
    devctx: DeviceContext,
    shape: Shape,
    dtype: dtypes.DType,
    allocator: Allocator | None = None,
    alignment: int = GRANULE,
) -> Array:
    """A contiguous array, by default from the device context's own pool."""
    devctx.require_open()
    allocator = allocator or devctx.allocators["device"]
    reusable = (
        allocator is devctx.allocators["device"]
        and alignment <= GRANULE
        and not process.pending_releases
    )
    if reusable and (array := fast_alloc(Array, fast_pools, devctx, shape, dtype)) is not None:
        return array
    strides = layout.c_strides(shape, dtype.itemsize)
    extent = (shape[0] or 1) * strides[0] if shape else dtype.itemsize
    if extent > MAX_EXTENT:
        raise OutOfMemoryError(f"the shape {shape} of {dtype} comes to {extent:,} bytes")
    size = 0 if 0 in shape else extent
    storage = allocator.allocate(
        devctx, size, devctx.current_stream(), alignment, reusable and size > 0
    )
    return Array(storage, storage.block.address, shape, strides, dtype)


def filled(devctx: DeviceContext, shape: Shape, dtype: dtypes.DType, values: object) -> Array:
    array = allocate(devctx, shape, dtype)
    copies.assign(array, values)
    return array


def _unpickled_array(version: int, values: NDArray[Any]) -> Array:
    pickle_version.require_known(version)
    return filled(devctx_of(None), values.shape, values.dtype, values)
