"""The storage of the arrays that a kernel makes, and the loops over their elements.

A small array is a view of private memory of its own, so views, mutation and aliasing are NumPy's.
`passes/cleanup/registers.py` then replaces that memory with values.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeAlias

from lanewise.compiler import ir, limits
from lanewise.compiler.frontend.core import Context, SourceError, Value
from lanewise.compiler.frontend.core.dtypes import DType
from lanewise.compiler.frontend.core.values import Array
from lanewise.compiler.frontend.scalars import encoded, sizes
from lanewise.compiler.frontend.scalars.constants import contiguous
from lanewise.compiler.ir import ops
from lanewise.compiler.ir.builder import Builder, integer

Index: TypeAlias = tuple[ir.Value, ...]

_ALIGNMENT = 16
_LIMITS = {"shared": limits.SHARED_BYTES, "private": limits.PRIVATE_BYTES}


class Storage:
    def __init__(self) -> None:
        self.in_registers = 0
        """The private bytes that don't count against the limit."""
        self.made: dict[ir.Node, int] = {}
        """An operation at each place that makes a small array, with the array's leaf."""


def reserve(
    cx: Context, space: ir.Type, shape: tuple[int, ...], dtype: DType, is_small: bool = False
) -> Array:
    """New shared or private memory, which isn't initialised."""
    start, size = getattr(cx.kernel, f"{space}_bytes"), math.prod(shape) * dtype.itemsize
    padded, storage = max(size + -size % _ALIGNMENT, _ALIGNMENT), cx.state(Storage)
    is_free = is_small and math.prod(shape) <= limits.UNROLLED_ELEMENTS and not dtype.names
    used = start + size - (storage.in_registers if space is ir.PRIVATE else 0)
    if is_free:
        storage.in_registers += padded
    elif used > (limit := _LIMITS[space.name]):
        problem = f"the {space} arrays take {used:,} bytes, above the limit of {limit:,}"
        fix = "lw.dynamic_shared() can give more." if space is ir.SHARED else "Pass an array in."
        raise SourceError(ValueError, problem, fix)
    setattr(cx.kernel, f"{space}_bytes", start + padded)
    pointer = cx.b.input(ops.TABLE[space.name], ir.Allocation(start, padded), space)
    lengths, strides = contiguous(shape, dtype.itemsize)
    leaves = frozenset({~start} if space is ir.PRIVATE else ())
    return Array(dtype, pointer, integer(0), lengths, strides, dtype.alignment, leaves)


def allocate(cx: Context, shape: Sequence[ir.Value], dtype: DType, role: str) -> Array:
    """A new small array. The caller must write all its elements."""
    array = reserve(cx, ir.PRIVATE, sizes.require(cx, shape, role), dtype, is_small=True)
    offset = array.pointer.allocation.offset
    cx.kernel.small_arrays[offset] = math.prod(sizes.known(array.shape) or ()) * dtype.itemsize
    cx.state(Storage).made[cx.b.copy(integer(0))] = ~offset
    return array


def is_small(cx: Context, array: Array) -> bool:
    """Whether it may view a small array."""
    return any(~leaf in cx.kernel.small_arrays for leaf in array.leaves)


def is_unrolled(shape: Sequence[ir.Value]) -> bool:
    constants = sizes.known(shape)
    return constants is not None and math.prod(constants) <= limits.UNROLLED_ELEMENTS


def each_index(cx: Context, shape: Sequence[ir.Value], body: Callable[[Index], object]) -> None:
    """Build `body` for each index in C order: unrolled if there are few, and else in loops."""

    def loops(*outer: ir.Value) -> None:
        if len(outer) == len(shape):
            body(outer)
            return
        with cx.b.counting(shape[len(outer)]) as index:
            loops(*outer, index)

    if not is_unrolled(shape):
        loops()
        return
    for index in itertools.product(*map(range, sizes.known(shape) or ())):
        body(tuple(map(integer, index)))


def offset_of(b: Builder, array: Array, *index: ir.Value) -> ir.Value:
    """An element's offset. A join keeps one that is a constant, so a private array's is folded."""
    parts = array.offset, *array.strides, *index
    if array.pointer.type is ir.PRIVATE and all(isinstance(part, ir.Const) for part in parts):
        terms = [b.mul(*pair) for pair in zip(index, array.strides, strict=True)]
        return integer(sum(vars(term)["value"] for term in (array.offset, *terms)))
    whole = b.array(array.pointer, array.offset, array.shape, array.strides)
    return b.op(ops.OFFSET, ir.I64, whole, *index)


def row(cx: Context, array: Array, index: ir.Value) -> Array:
    """`array[index]`, for an index that is known to be in range."""
    offset = offset_of(cx.b, array, index, *[integer(0)] * (len(array.shape) - 1))
    return replace(array, offset=offset, shape=array.shape[1:], strides=array.strides[1:])


def element(cx: Context, array: Array, index: Index) -> Array:
    """As `row`, with an index for each axis."""
    return replace(array, offset=offset_of(cx.b, array, *index), shape=(), strides=())


def fill(cx: Context, array: Array, compute: Callable[[Index], Value]) -> Array:
    """Set each element, converting as `astype` does."""

    def store(index: Index) -> None:
        value = encoded.astype(cx, compute(index), array.dtype)
        encoded.store(cx, element(cx, array, index), value)

    each_index(cx, array.shape, store)
    return array


def copy_into(cx: Context, target: Array, source: Array) -> Array:
    """For arrays of one shape that don't overlap."""
    return fill(cx, target, lambda index: encoded.read(cx, element(cx, source, index)))
