"""PyTorch's tensors on a GPU, read for a launch without DLPack, which is slow there."""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import cache, partial
from typing import Any

from lanewise._native import View
from lanewise.api import dtypes
from lanewise.errors import Error
from lanewise.runtime import loans
from lanewise.runtime.context import site_of

_CUDA, _ROCM = 2, 10
"""DLPack's types of device. PyTorch calls both "cuda"."""


def view_of(value: Any) -> View | None:
    """For a plain tensor on the current device. Anything else is left to DLPack."""
    torch = sys.modules.get("torch")
    if torch is None or type(value) not in (torch.Tensor, torch.nn.Parameter):
        return None
    if not value.is_cuda or value.layout is not torch.strided or value.is_nested:
        return None
    number, dtype, site = value.get_device(), _dtype(value.dtype), site_of(None)
    here = site.driver.dlpack_device == (_ROCM if torch.version.hip else _CUDA, number)
    if not here or dtype is None or value.is_conj() or value.is_neg() or site.context.closed:
        return None
    try:
        address, storage = value.data_ptr(), value.untyped_storage()
    except RuntimeError:  # as under vmap, where a tensor has no memory of its own
        return None
    lease = loans.borrow(site, address, storage, current_stream(number), True)
    size = dtype.itemsize
    return View(
        lease, address, tuple(value.shape), tuple([size * n for n in value.stride()]), dtype
    )


@cache
def current_stream(number: int) -> Callable[[], int]:
    """What gives the handle of PyTorch's current stream on a GPU."""
    torch = sys.modules["torch"]
    if quick := getattr(torch._C, "_cuda_getCurrentRawStream", None):
        return partial(quick, number)
    return lambda: torch.cuda.current_stream(number).cuda_stream


@cache
def _dtype(kind: object) -> dtypes.DType | None:
    try:
        return dtypes.supported(str(kind).removeprefix("torch."))
    except Error:
        return None
