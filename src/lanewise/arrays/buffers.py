"""`Buffer`: an array that moves to whichever of its context's devices uses it."""

from __future__ import annotations

import math
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray

from lanewise._contract import MAX_EXTENT
from lanewise._native import Lock, View
from lanewise.api.base import dtypes, pickle_version
from lanewise.api.base.buffer_base import BufferBase
from lanewise.api.base.sizes import Sizes, sizes
from lanewise.api.interop import importing
from lanewise.arrays import copies, creation
from lanewise.arrays.arithmetic import refuse_updates
from lanewise.errors import Error, OutOfMemoryError, error_of
from lanewise.runtime.base import scope
from lanewise.runtime.base.layout import Shape
from lanewise.runtime.contexts.context import current_context
from lanewise.runtime.contexts.device import Device
from lanewise.runtime.contexts.device_context import ContextImpl, DeviceContext
from lanewise.runtime.memory import host_access, transfer
from lanewise.runtime.streams.stream_impl import StreamImpl


@refuse_updates
class Buffer(BufferBase):
    """A copy of some values, which kernels on any of the context's devices may take as an array.

    Devices that read it share valid copies, and one that writes it invalidates the others.
    """

    _initial: NDArray[Any] | None = None
    """The values that it was made from, until something writes it."""

    def __init__(self, array: Any) -> None:
        scope.forbid("making a Buffer")
        given, array = array, creation.asarray(array) if importing.is_foreign(array) else array
        if isinstance(array, View):
            self._start(array.shape, array.dtype, array._devctx.context)
            stream = array._devctx.current_stream()
            copies.assign(self._move_to(stream, needed=False), array, stream)
            self._mark_written(array._devctx)
            importing.order_producer(given, array)
        else:
            values = copies.on_host(array, None)
            self._start(values.shape, creation.dtype_like(values, None), current_context()._impl)
            self._initial = np.array(values, self._dtype, order="C")

    @classmethod
    def empty(cls, shape: Sizes, dtype: DTypeLike | None = np.float64) -> Self:
        """A buffer that has no values, and no memory, until a kernel uses it."""
        buffer = object.__new__(cls)
        buffer._start(sizes(shape, "the shape"), dtypes.supported(dtype), current_context()._impl)
        return buffer

    def _start(self, shape: Shape, dtype: dtypes.DType, context: ContextImpl) -> None:
        context.require_open()
        self._shape, self._dtype, self._context = shape, dtype, context
        if (extent := math.prod(size or 1 for size in shape) * dtype.itemsize) > MAX_EXTENT:
            raise OutOfMemoryError(f"the shape {shape} of {dtype} comes to {extent:,} bytes")
        self._keep_alive = context.keep_alive()
        self._lock = Lock()
        self._copies: dict[DeviceContext, View] = {}
        self._valid: list[DeviceContext] = []
        """Where the valid copies are. The last writer comes first."""
        self._moves: dict[DeviceContext, list[tuple[StreamImpl, int]]] = {}
        """For each copy that may still be on its way, the commands that bring it."""

    @property
    def shape(self) -> Shape:
        """The number of elements along each axis."""
        return self._shape

    @property
    def dtype(self) -> dtypes.DType:
        """The elements' NumPy dtype."""
        return self._dtype

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self._shape)

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self._shape)

    @property
    def nbytes(self) -> int:
        """The bytes in all the elements."""
        return self.size * self._dtype.itemsize

    @property
    def locations(self) -> frozenset[Device]:
        """The devices that have a valid copy, or will have once their queued work is done."""
        return frozenset(devctx.device for devctx in self._valid)

    def numpy(self) -> NDArray[Any]:
        """Wait for the work that writes the buffer, and give a NumPy copy of it."""
        with self._lock:
            self._drop_cancelled_copies()
            initial, valid, every = self._initial, self._valid, list(self._copies.values())
        if initial is not None:
            return initial.copy()
        for copy in every:  # a launch that wrote it on an earlier device may have failed
            host_access.await_writers(copy)
        return copies.read(self._copies[valid[0]]) if valid else np.zeros(self._shape, self._dtype)

    def __len__(self) -> int:
        if not self._shape:
            raise error_of(Error, TypeError, "a Buffer with no axes has no length")
        return self._shape[0]

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise error_of(Error, ValueError, "NumPy can only get a copy of a Buffer")
        return np.asarray(self.numpy(), dtype)

    def __repr__(self) -> str:
        where = ", ".join(map(str, self._valid)) or "no device"
        return f"<lanewise.Buffer of {self._dtype}, shape {self._shape}, on {where}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled_buffer, (pickle_version.VERSION, self.numpy())

    def _move_to(self, stream: StreamImpl, needed: bool) -> View:
        devctx = stream.devctx
        self._drop_cancelled_copies()
        if devctx not in self._copies:
            self._copies[devctx] = transfer.allocate(stream, self._shape, self._dtype)
        copy = self._copies[devctx]
        if needed and devctx not in self._valid:
            streams = [stream]
            if self._valid:
                peers = (each for each in self._valid if each.driver.is_compatible(devctx.driver))
                copies.assign(copy, self._copies[source := next(peers, self._valid[0])], stream)
                streams.append(source.current_stream())
            elif self._initial is not None:
                copies.assign(copy, self._initial, stream)
            self._valid = [*self._valid, devctx]
            moves = [(each, each.submitted) for each in streams if each.submitted > each.cancelled]
            self._moves[devctx] = moves + (self._moves.get(source, []) if streams[1:] else [])
        return copy

    def _drop_cancelled_copies(self) -> None:
        for devctx, moves in list(self._moves.items()):
            if any(stream.cancelled >= number for stream, number in moves):
                self._valid = [each for each in self._valid if each is not devctx]
                del self._moves[devctx], self._copies[devctx]
            elif all(stream.finished >= number for stream, number in moves):
                del self._moves[devctx]

    def _mark_written(self, devctx: DeviceContext) -> None:
        self._valid, self._initial, self._moves = [devctx], None, {}


def _unpickled_buffer(version: int, values: NDArray[Any]) -> Buffer:
    pickle_version.require_known(version)
    return Buffer(values)
