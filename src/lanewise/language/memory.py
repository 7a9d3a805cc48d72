"""Arrays that a kernel makes, and the calls that order accesses to memory."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from lanewise.language._outside import outside_kernel


def private(shape: int | tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
    """An array private to the work-item. Its shape is a constant, and it starts uninitialised."""
    return np.empty(shape, dtype)


def shared(shape: int | tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
    """An array that the group shares. Its shape is a constant, and it starts uninitialised."""
    raise outside_kernel("shared")


def dynamic_shared(dtype: DTypeLike) -> NDArray[Any]:
    """The launch's `shared_bytes` as an array of one axis. Every call gives the same memory."""
    raise outside_kernel("dynamic_shared")


def malloc(shape: int | tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
    """An array of a size that is known only at run time. It starts uninitialised.

    It lasts until `free`, or until the launch ends. With no room in the heap, this raises
    `MemoryError`.
    """
    return np.empty(shape, dtype)


def free(array: NDArray[Any]) -> None:
    """Free an array from `malloc`. Neither it nor any view of it may be used again."""


def barrier() -> None:
    """Wait until all work-items of the group are here, and see what they wrote before.

    Those that have returned or failed don't count. All others must reach the same barrier.
    """
    raise outside_kernel("barrier")


def fence() -> None:
    """Make the whole device see this work-item's earlier accesses before its later ones."""
