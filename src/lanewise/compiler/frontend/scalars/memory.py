"""Loads and stores the number that a view with no axes stands for."""

from __future__ import annotations

from collections.abc import Iterable, Set

from lanewise.compiler import ir
from lanewise.compiler.frontend.core.context import Context
from lanewise.compiler.frontend.core.errors import Refusal
from lanewise.compiler.frontend.core.promotion import stored_as, strong
from lanewise.compiler.frontend.core.values import Array, Number
from lanewise.compiler.frontend.scalars import precision
from lanewise.compiler.frontend.scalars.conversion import from_stored, stored, to_stored
from lanewise.compiler.ir import ops


def load(cx: Context, element: Array) -> Number:
    b, dtype = cx.b, element.dtype
    parts = [
        b.op(ops.LOAD, stored_as(dtype), element.pointer, offset, attr=access(element))
        for offset in part_offsets(cx, element)
    ]
    return Number(strong(dtype), tuple(from_stored(b, part, dtype) for part in parts))


def store(cx: Context, element: Array, number: Number) -> None:
    check_writable(element)
    parts = stored_parts(cx, element, number)
    for offset, part in zip(part_offsets(cx, element), parts, strict=True):
        cx.b.effect(ops.STORE, element.pointer, offset, part, attr=access(element))


def stored_parts(cx: Context, element: Array, number: Number) -> list[ir.Value]:
    cx.written.append(element)
    parts = stored(cx, number, strong(element.dtype)).parts
    return [to_stored(cx.b, part, element.dtype) for part in parts]


def is_written_since(cx: Context, count: int, read: Iterable[tuple[ir.Type, Set[int]]]) -> bool:
    """Whether an array in one of these spaces, with these leaves, has had a later write."""
    return any(
        element.pointer.type is space and (space is ir.SHARED or element.leaves & leaves)
        for space, leaves in read
        for element in cx.written[count:]
    )


def part_offsets(cx: Context, element: Array) -> list[ir.Value]:
    precision.require(cx, element.dtype, "an element of")
    size = stored_as(element.dtype).size
    return [cx.b.add(element.offset, start) for start in range(0, element.dtype.itemsize, size)]


def access(element: Array, operation: ops.Opcode | None = None) -> ir.Access:
    alignment = min(element.alignment, stored_as(element.dtype).size)
    return ir.Access(element.leaves, alignment, operation)


def check_writable(array: Array) -> None:
    if not array.writable:
        raise Refusal(
            ValueError,
            "a global or captured array is a constant, which a kernel can't write",
            "Pass it to the kernel as an argument.",
        )
