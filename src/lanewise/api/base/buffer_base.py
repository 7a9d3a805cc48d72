"""What a launch needs of a `Buffer`, which is in a higher layer as its copies launch kernels."""

from __future__ import annotations

from abc import ABC, abstractmethod

from lanewise._native import Lock, View
from lanewise.api.base.dtypes import DType
from lanewise.runtime.base.layout import Shape
from lanewise.runtime.contexts.device_context import ContextImpl, DeviceContext
from lanewise.runtime.streams.stream_impl import StreamImpl


class BufferBase(ABC):
    _shape: Shape
    _dtype: DType
    _context: ContextImpl
    _lock: Lock
    """Held from before its data is moved until the launch that needs it is queued."""

    @abstractmethod
    def _move_to(self, stream: StreamImpl, needed: bool) -> View:
        """Its allocation on the stream's device, up to date if its elements are `needed`."""

    @abstractmethod
    def _mark_written(self, devctx: DeviceContext) -> None:
        """Leave that device context's copy as the only valid one."""
