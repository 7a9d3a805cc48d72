"""What DLPack omits about PyTorch's tensors, and a fast path to import GPU tensors."""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import cache, lru_cache, partial
from typing import Any

from lanewise._native import View
from lanewise.api.base import dtypes
from lanewise.errors import Error
from lanewise.runtime.contexts.context import devctx_of
from lanewise.runtime.handles import borrowed_memory

_devices: dict[int, tuple[int, int]] = {}
"""DLPack's type and number for each of PyTorch's "cuda" devices, which may be AMD's."""


LAZY = "is a view with PyTorch's lazy conjugation or negation, which its memory doesn't hold"
RESOLVE = "Use its .resolve_conj().resolve_neg(), which is a copy."


def is_tensor(value: object) -> bool:
    return isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))


def is_lazy(value: Any) -> bool:
    """Whether its elements are the conjugates or the negatives of what its memory holds."""
    return is_tensor(value) and bool(value.is_conj() or value.is_neg())


def storage_bounds(tensor: Any) -> tuple[int, int]:
    storage = tensor.untyped_storage()
    return storage.data_ptr(), storage.data_ptr() + storage.nbytes()


def version_bumper(tensor: Any) -> Callable[[], object]:
    """A function that tells autograd that the tensor has been modified in place."""
    return partial(sys.modules["torch"].autograd.graph.increment_version, tensor)


def view_of(value: Any) -> View | None:
    """For a plain tensor on the current device. Anything else is left to DLPack."""
    torch: Any = sys.modules.get("torch")  # which another thread may still be importing
    if not hasattr(torch, "nn") or type(value) not in (torch.Tensor, torch.nn.Parameter):
        return None
    if not value.is_cuda or value.layout is not torch.strided or value.is_nested:
        return None
    number, dtype, devctx = value.get_device(), _dtype(value.dtype), devctx_of(None)
    if dtype is None or value.is_conj() or value.is_neg() or devctx.context.closed:
        return None
    try:
        address, storage = value.data_ptr(), value.untyped_storage()
        device = _devices.get(number) or _devices.setdefault(number, value.__dlpack_device__())
    except RuntimeError:  # as under vmap, where a tensor has no memory of its own
        return None
    if device != devctx.driver.dlpack_device or not address:
        return None
    storage = borrowed_memory.borrow(
        devctx, address, storage, current_stream(number), True, version_bumper(value)
    )
    strides = _in_bytes(value.stride(), dtype.itemsize)
    return View(storage, address, tuple(value.shape), strides, dtype)


@cache
def current_stream(number: int) -> Callable[[], int]:
    """A function that gives the handle of PyTorch's current stream on a GPU."""
    torch = sys.modules["torch"]
    if quick := getattr(torch._C, "_cuda_getCurrentRawStream", None):
        return partial(quick, number)
    return lambda: torch.cuda.current_stream(number).cuda_stream


@lru_cache(256)
def _in_bytes(steps: tuple[int, ...], size: int) -> tuple[int, ...]:
    return tuple(size * step for step in steps)


@cache
def _dtype(kind: object) -> dtypes.DType | None:
    try:
        return dtypes.supported(str(kind).removeprefix("torch."))
    except Error:
        return None
