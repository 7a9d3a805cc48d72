"""Proves that two parts of one argument share no byte, as `s[i, :3]` and `s[i, 3:]` don't."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from lanewise.compiler import ir, limits
from lanewise.compiler.frontend.core.values import Array
from lanewise.compiler.ir import ops
from lanewise.compiler.ir.folding import are_equal, displaced


class Footprint(NamedTuple):
    """The bytes at `offsets` from a base, which is a pointer plus a sum of products."""

    base: list[ir.Value]
    offsets: set[int]

    def is_apart_from(self, other: Footprint) -> bool:
        if len(self.base) != len(other.base) or not all(map(are_equal, self.base, other.base)):
            return False
        return all(map(is_fixed, self.base)) and self.offsets.isdisjoint(other.offsets)


def is_fixed(value: ir.Value) -> bool:
    """Whether it is the same throughout a work-item's run."""
    if not isinstance(value, ir.Op):
        return value.code is not ops.ARGUMENT
    return value.code.is_pure and bool(value.args) and all(map(is_fixed, value.args))


def of_view(view: Array) -> Footprint | None:
    """None unless it is small, with a constant shape and constant strides."""
    base, start = _split(view.offset)
    starts = [start]
    for size, stride in zip(view.shape, view.strides, strict=True):
        if not (isinstance(size, ir.Const) and isinstance(stride, ir.Const)):
            return None
        if len(starts) * size.value > limits.ARRAY_ELEMENTS:
            return None
        starts = [x + k * stride.value for x in starts for k in range(size.value)]
    offsets = {x + k for x in starts for k in range(view.dtype.itemsize)}
    return Footprint([view.pointer, *base], offsets)


def of_write(op: ir.Statement) -> Footprint:
    """The bytes of a store or an atomic."""
    base, start = _split_element(op.args)
    start += op.access.displacement
    return Footprint([ir.pointer_of(op), *base], set(range(start, start + op.args[-1].type.size)))


def _split(offset: ir.Value) -> tuple[list[ir.Value], int]:
    """The operands of an offset's terms that vary, and the sum of its constant terms."""
    offset, constant = displaced(offset)
    if offset.code is not ops.OFFSET:
        return [] if isinstance(offset, ir.Const) else [offset], constant
    base, start = _split_element(offset.args)
    return base, start + constant


def _split_element(args: Sequence[ir.Value]) -> tuple[list[ir.Value], int]:
    """As `_split`, for an array and its indices."""
    array, *indices = args
    base, start = _split(array.args[1])
    for index, stride in zip(indices, array.args[2 + ir.rank_of(array) :], strict=False):
        if isinstance(index, ir.Const) and isinstance(stride, ir.Const):
            start += index.value * stride.value
        elif not (isinstance(index, ir.Const) and index.value == 0):
            base += index, stride
    return base, start
