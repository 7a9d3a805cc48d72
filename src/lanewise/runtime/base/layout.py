"""Arithmetic on addresses, shapes and strides. Strides are in bytes."""

from __future__ import annotations

import math
from typing import Any, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

Shape: TypeAlias = tuple[int, ...]


class Strided(Protocol):
    """An array of ours or of NumPy's."""

    @property
    def shape(self) -> Shape: ...
    @property
    def strides(self) -> Shape: ...
    @property
    def dtype(self) -> np.dtype[Any]: ...


class RawBytes:
    """Shows NumPy a range of addresses, and keeps alive the view that it belongs to, if any."""

    def __init__(self, interface: dict[str, Any], view: Any) -> None:
        self.__array_interface__, self.view = interface, view


def bytes_at(address: int, size: int, view: Any = None, writable: bool = True) -> NDArray[np.uint8]:
    interface = {"version": 3, "shape": (size,), "typestr": "|u1", "data": (address, not writable)}
    return np.asarray(RawBytes(interface, view))


def byte_count(array: Strided) -> int:
    return math.prod(array.shape) * array.dtype.itemsize


def c_strides(shape: Shape, itemsize: int) -> Shape:
    strides = []
    for size in reversed(shape):
        strides.append(itemsize)
        itemsize *= size or 1
    return tuple(reversed(strides))


def steps(array: Strided) -> list[tuple[int, int]]:
    """The absolute stride and the size of each axis longer than 1, innermost first."""
    pairs = zip(array.strides, array.shape, strict=True)
    return sorted((abs(stride), size) for stride, size in pairs if size > 1)


def is_dense(array: Strided) -> bool:
    """Whether the elements cover one range of bytes, each byte once, in whatever order."""
    expected = array.dtype.itemsize
    for stride, size in steps(array):
        if stride != expected:
            return False
        expected *= size
    return True


def orders(array: Strided) -> tuple[bool, bool]:
    """Whether the elements are contiguous in C order, and whether in Fortran order."""
    if 0 in array.shape:
        return True, True
    axes = [pair for pair in zip(array.strides, array.shape, strict=True) if pair[1] > 1]
    dense, ascending = is_dense(array), steps(array)
    return dense and ascending == axes[::-1], dense and ascending == axes


def is_one_to_one(array: Strided) -> bool:
    """Whether the strides show that no two elements overlap."""
    reach = array.dtype.itemsize
    for stride, size in steps(array):
        if stride < reach:
            return False
        reach += stride * (size - 1)
    return True


def same_order(first: Strided, second: Strided) -> bool:
    """Whether arrays of one shape have their elements at the same offsets."""
    axes = zip(first.shape, first.strides, second.strides, strict=True)
    return all(size <= 1 or one == other for size, one, other in axes)


def reshaped_strides(array: Strided, shape: Shape) -> Shape | None:
    """The strides of a view with `shape` and the same elements in C order, if there is one."""
    if 0 in shape:
        return c_strides(shape, array.dtype.itemsize)
    runs: list[list[int]] = []  # the size and stride of each evenly spaced run, outermost first
    for size, stride in zip(array.shape, array.strides, strict=True):
        if size > 1 and runs and runs[-1][1] == size * stride:
            runs[-1] = [runs[-1][0] * size, stride]
        elif size > 1:
            runs.append([size, stride])

    strides, left, stride = [], 1, array.dtype.itemsize
    for size in reversed(shape):
        if left == 1 and runs:
            left, stride = runs.pop()
        if left % size:
            return None
        strides.append(stride)
        left, stride = left // size, stride * size
    return tuple(reversed(strides))


def broadcast_strides(array: Strided, shape: Shape) -> Shape | None:
    """The strides that repeat the array to fill `shape`, as NumPy's assignment does, if any do."""
    extra = len(array.shape) - len(shape)
    if any(size != 1 for size in array.shape[: max(extra, 0)]):
        return None
    strides = [0] * len(shape)
    for axis in range(max(-extra, 0), len(shape)):
        if array.shape[axis + extra] == shape[axis]:
            strides[axis] = array.strides[axis + extra]
        elif array.shape[axis + extra] != 1:
            return None
    return tuple(strides)
