"""Arrays, kernels and launches: what joins the compiler to the runtime."""

from lanewise.api.adapters import adapt
from lanewise.api.array import Array
from lanewise.api.creation import (
    asarray,
    copy,
    empty,
    empty_like,
    full,
    full_like,
    ones,
    ones_like,
    zeros,
    zeros_like,
)
from lanewise.api.kernels import Compiled, Kernel, kernel
from lanewise.runtime.device import Device
from lanewise.runtime.discovery import device, devices, set_device
from lanewise.runtime.waiting import default_stream, elapsed, synchronize, synchronized

__all__ = [
    "Array",
    "Compiled",
    "Device",
    "Kernel",
    "adapt",
    "asarray",
    "copy",
    "default_stream",
    "device",
    "devices",
    "elapsed",
    "empty",
    "empty_like",
    "full",
    "full_like",
    "kernel",
    "ones",
    "ones_like",
    "set_device",
    "synchronize",
    "synchronized",
    "zeros",
    "zeros_like",
]
