"""Loads and stores elements. An element is an `Array` with no axes."""

from __future__ import annotations

from collections.abc import Iterable, Set
from dataclasses import replace
from functools import reduce

from lanewise.compiler import ir
from lanewise.compiler.frontend.core import Context, SourceError, dtypes
from lanewise.compiler.frontend.core.dtypes import DType, memory_type, register_type, strong
from lanewise.compiler.frontend.core.numbers import Number
from lanewise.compiler.frontend.core.values import Array
from lanewise.compiler.frontend.scalars import precision
from lanewise.compiler.frontend.scalars.conversion import stored
from lanewise.compiler.ir import ops
from lanewise.compiler.ir.builder import Builder
from lanewise.compiler.ir.folding import are_equal, displaced


class WriteToTable(SourceError):
    """The kernel is translated again with its global NumPy arrays passed at run time."""


def from_memory(b: Builder, dtype: DType, *parts: ir.Value) -> Number:
    """The number whose parts have these representations in memory."""
    return Number(strong(dtype), tuple(b.cast(part, register_type(dtype)) for part in parts))


def load(cx: Context, element: Array) -> Number:
    b, dtype = cx.b, strong(element.dtype).dtype
    parts = [access(b, ops.ARRAY_LOAD, memory_type(dtype), part) for part in parts_of(cx, element)]
    return from_memory(b, dtype, *parts)


def store(cx: Context, element: Array, number: Number) -> None:
    check_writable(element)
    values = stored_parts(cx, element, number)
    for part, value in zip(parts_of(cx, element), values, strict=True):
        access(cx.b, ops.ARRAY_STORE, ir.VOID, part, value)


def access(
    b: Builder,
    opcode: ops.Opcode,
    type: ir.Type,
    element: Array,
    *values: ir.Value,
    atomic: ops.Opcode | None = None,
    is_update: bool = False,
) -> ir.Value:
    """An operation on an element. It keeps the array and the indices as operands, if known."""
    offset, displacement = displaced(element.offset)
    if offset.code is ops.OFFSET and ir.pointer_of(offset) is element.pointer:
        index = offset.args
    else:  # it has no axes, or was picked at run time
        index, displacement = (b.array(element.pointer, element.offset, (), ()),), 0
    alignment = min(element.alignment, memory_type(element.dtype).size)
    how = ir.Access(element.leaves, alignment, atomic, False, is_update, displacement)
    return b.op(opcode, type, *index, *values, attr=how)


def stored_parts(cx: Context, element: Array, number: Number) -> list[ir.Value]:
    cx.written.append(element)
    parts = stored(cx, number, strong(element.dtype)).parts
    return [cx.b.cast(part, memory_type(element.dtype)) for part in parts]


def is_written_since(cx: Context, count: int, read: Iterable[tuple[ir.Type, Set[int]]]) -> bool:
    """Whether a write after the first `count` may touch these address spaces and leaves."""
    return any(
        element.pointer.type is space and (space is ir.SHARED or element.leaves & leaves)
        for space, leaves in read
        for element in cx.written[count:]
    )


def may_overlap(a: Array, b: Array) -> bool:
    """Whether a write to `b` may change `a`. Two arguments may be views of one array."""
    space = a.pointer.type
    if space is ir.GLOBAL and not (a.writable or a.leaves):  # a constant table
        return False
    return space is b.pointer.type and (space is not ir.PRIVATE or bool(a.leaves & b.leaves))


def is_same_view(a: Array, b: Array) -> bool:
    """Whether it is plain that each index gives the same bytes in both, if it is in range."""
    first, second = ((x.pointer, x.offset, *x.strides) for x in (a, b))
    is_alike = a.dtype.itemsize == b.dtype.itemsize and len(first) == len(second)
    return is_alike and all(map(are_equal, first, second))


def extent(b: Builder, array: Array) -> tuple[ir.Value, ir.Value, ir.Value]:
    """The first element's address, and the bounds of all the bytes."""
    low = high = first = b.address(array.pointer, array.offset)
    for size, stride in zip(array.shape, array.strides, strict=True):
        span = b.mul(b.sub(size, 1), stride)
        low, high = b.add(low, b.binary(ops.MIN, span, 0)), b.add(high, b.binary(ops.MAX, span, 0))
    return first, low, b.add(high, array.dtype.itemsize)


def are_disjoint(b: Builder, x: Array, y: Array) -> ir.Value:
    (_, x_low, x_high), (_, y_low, y_high) = extent(b, x), extent(b, y)
    empty = [b.eq(size, 0) for size in (*x.shape, *y.shape)]
    return reduce(b.or_, empty, b.or_(b.le(x_high, y_low), b.le(y_high, x_low)))


def share_no_byte(b: Builder, x: Array, y: Array) -> ir.Value:
    """As `are_disjoint`, and also for arrays whose rows interleave, as records' fields do."""
    apart = are_disjoint(b, x, y)
    for axes in range(1, min(len(x.shape), len(y.shape)) + 1):
        rows = (replace(a, shape=a.shape[axes:], strides=a.strides[axes:]) for a in (x, y))
        (_, x_low, x_high), (_, y_low, y_high) = (extent(b, row) for row in rows)
        period = b.binary(ops.MAX, b.unary(ops.ABS, x.strides[axes - 1]), 1)
        gap = b.binary(ops.MOD, b.sub(y_low, x_low), period)
        tests = [b.eq(b.binary(ops.MOD, s, period), 0) for a in (x, y) for s in a.strides[:axes]]
        tests += b.le(b.sub(x_high, x_low), gap), b.le(b.add(gap, b.sub(y_high, y_low)), period)
        apart = b.or_(apart, reduce(b.and_, tests))
    return apart


def parts_of(cx: Context, element: Array) -> list[Array]:
    """The element itself, or the real and the imaginary part of a complex one."""
    precision.require(cx, element.dtype, "an element of")
    if element.dtype.kind != "c":
        return [element]
    part = dtypes.part_of(element.dtype)
    offsets = element.offset, cx.b.add(element.offset, part.itemsize)
    return [replace(element, dtype=part, offset=offset) for offset in offsets]


def check_writable(array: Array) -> None:
    if not array.writable:
        problem = "this array is a constant table, which a kernel can't write"
        raise WriteToTable(ValueError, problem, "Pass it to the kernel as an argument.")
