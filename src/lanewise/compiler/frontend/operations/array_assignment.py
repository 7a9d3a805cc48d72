"""Assigns to a view as NumPy does: with broadcasting, and as if the source were read first."""

from __future__ import annotations

import itertools
import math
from dataclasses import replace
from functools import partial, reduce
from typing import TypeAlias

import numpy as np

from lanewise.compiler import ir
from lanewise.compiler.frontend.core import Context, SourceError, Value
from lanewise.compiler.frontend.core.dtypes import is_encoded, strong
from lanewise.compiler.frontend.core.numbers import Number
from lanewise.compiler.frontend.core.numbers import integer as python_int
from lanewise.compiler.frontend.core.values import Array, Tuple
from lanewise.compiler.frontend.operations import indexing, updates
from lanewise.compiler.frontend.operations.indexing import row, shape_of
from lanewise.compiler.frontend.scalars import encoded, memory, operands
from lanewise.compiler.frontend.scalars.conversion import cast, checked
from lanewise.compiler.ir import ops
from lanewise.compiler.ir.builder import FALSE, TRUE, Builder, integer

Combine: TypeAlias = updates.Operator | None
"""The operator of an augmented assignment, or None for a plain one."""

_IN_REGISTERS = 16
"""A source of at most this many elements is loaded first, so that any overlap is harmless."""

_BROADCAST = "could not broadcast input array from shape {} into shape {}"


def assign(cx: Context, target: Array, source: Value, combine: Combine = None) -> None:
    memory.check_writable(target)
    if isinstance(source, Array) and source.shape:
        _copy(cx, target, _broadcast(cx, source, target), combine)
    elif isinstance(source, Tuple) and target.shape and _depth(source, target) >= len(target.shape):
        _assign_items(cx, target, source, combine)
    elif target.shape:
        if isinstance(source, Array) and not source.is_record:
            source = _read(cx, source, target, combine)
        with cx.b.counting(target.shape[0]) as index:
            assign(cx, row(cx, target, index), source, combine)
    elif target.is_record:
        _assign_record(cx, target, source)
    elif is_encoded(target.dtype):
        if combine and isinstance(old := encoded.read(cx, target), encoded.Encoded):
            updates.update_encoded(cx, target, old, combine.name, source)
        else:
            encoded.store(cx, target, source)
    else:
        source = _read(cx, source, target, combine) if isinstance(source, Array) else source
        number = operands.number(cx, source, f"what is stored in an array of {target.dtype}")
        if combine:
            updates.update(cx, target, memory.load(cx, target), combine, number)
        else:
            memory.store(cx, target, number)


def _read(cx: Context, source: Array, target: Array, combine: Combine) -> Value:
    """Load an element for an array copy. NumPy wraps it, where a scalar's store would raise."""
    return indexing.read(cx, source) if combine else _wrapped(cx, indexing.read(cx, source), target)


def _wrapped(cx: Context, value: Value, target: Array) -> Value:
    if isinstance(value, Number) and target.dtype.kind in "iu":
        return cast(cx, value, strong(target.dtype))
    return value


def _depth(source: Value, target: Array) -> int:
    """The number of axes that nested tuples represent. Among records, a tuple is a record."""
    if isinstance(source, Array):
        return len(source.shape)
    if not isinstance(source, Tuple) or (target.dtype.names and source.kind is not list):
        return 0
    return 1 + (_depth(source.items[0], target) if source.items else 0)


def _assign_items(cx: Context, target: Array, source: Tuple, combine: Combine) -> None:
    b, count = cx.b, len(source.items)
    if count == 1:
        assign(cx, target, source.items[0], combine)
        return
    given = Tuple((python_int(count),))
    cx.check(b.eq(target.shape[0], count), ValueError, _BROADCAST, given, shape_of(target))
    for index, item in enumerate(source.items):
        assign(cx, row(cx, target, integer(index)), item, combine)


def _assign_record(cx: Context, target: Array, source: Value) -> None:
    names = target.dtype.names or ()
    if isinstance(source, Array) and source.dtype.names:
        items = [indexing.read(cx, indexing.field(cx, source, n)) for n in source.dtype.names]
    else:
        items = list(source.items) if isinstance(source, Tuple) else [source] * len(names)
    if len(items) != len(names):
        problem = f"a record of {len(names)} fields can't take {len(items)} values"
        raise SourceError(ValueError, problem)
    for name, item in zip(names, items, strict=True):
        field = indexing.field(cx, target, name)
        if isinstance(source, Array) or (isinstance(source, Tuple) and source.kind is np.void):
            item = _wrapped(cx, item, field)
        elif isinstance(item, Number) and isinstance(source, Tuple) and field.dtype.kind == "u":
            item = checked(cx, item, strong(field.dtype))  # NumPy checks all of a tuple's numbers
        assign(cx, field, item)


def _broadcast(cx: Context, source: Array, target: Array) -> Array:
    b = cx.b
    extra = len(source.shape) - len(target.shape)
    if not target.shape:
        raise SourceError(ValueError, f"an element can't be set to a {source.describe()}")
    ok: ir.Value = TRUE
    for size in source.shape[: max(extra, 0)]:
        ok = b.and_(ok, b.eq(size, 1))
    strides: list[ir.Value] = [integer(0)] * len(target.shape)
    for axis in range(-min(len(source.shape), len(target.shape)), 0):
        equal = b.eq(source.shape[axis], target.shape[axis])
        ok = b.and_(ok, b.or_(equal, b.eq(source.shape[axis], 1)))
        strides[axis] = b.select(equal, source.strides[axis], 0)
    cx.check(ok, ValueError, _BROADCAST, shape_of(source), shape_of(target))
    return replace(source, shape=target.shape, strides=tuple(strides))


def _copy(cx: Context, target: Array, source: Array, combine: Combine) -> None:
    sizes = [size.value for size in target.shape if isinstance(size, ir.Const)]
    is_small = len(sizes) == len(target.shape) and math.prod(sizes) <= _IN_REGISTERS
    if is_small and not target.dtype.names:
        indices = list(itertools.product(*map(range, sizes)))
        values = [_read(cx, _element(cx, source, index), target, combine) for index in indices]
        for index, value in zip(indices, values, strict=True):
            assign(cx, _element(cx, target, index), value, combine)
        return
    backwards: ir.Value | None = None
    if source.pointer.type is target.pointer.type and source.writable:
        backwards = _direction(cx, target, source)
    _copy_in_order(cx, target, source, combine, backwards)


def _element(cx: Context, array: Array, index: tuple[int, ...]) -> Array:
    return reduce(partial(row, cx), map(integer, index), array)


def _copy_in_order(
    cx: Context, target: Array, source: Array, combine: Combine, backwards: ir.Value | None
) -> None:
    b = cx.b
    if not target.shape:
        assign(cx, target, source, combine)
        return
    with b.counting(target.shape[0]) as index:
        if backwards:
            flipped = b.binary(ops.XOR, backwards, b.lt(target.strides[0], 0))
            index = b.select(flipped, b.sub(b.sub(target.shape[0], 1), index), index)
        _copy_in_order(cx, row(cx, target, index), row(cx, source, index), combine, backwards)


def _direction(cx: Context, target: Array, source: Array) -> ir.Value:
    """Whether to copy from high addresses to low. It fails if neither order is safe."""
    b = cx.b
    (to, to_low, to_high), (start, low, high) = _extent(b, target), _extent(b, source)
    disjoint = b.or_(b.le(to_high, low), b.le(high, to_low))
    alike: ir.Value = TRUE
    ordered: ir.Value = TRUE
    inner: ir.Value = integer(0)
    for axis in reversed(range(len(target.shape))):
        size, stride = target.shape[axis], b.unary(ops.ABS, target.strides[axis])
        single = b.le(size, 1)
        disjoint = b.or_(disjoint, b.eq(size, 0))
        alike = b.and_(alike, b.or_(single, b.eq(target.strides[axis], source.strides[axis])))
        ordered = b.and_(ordered, b.or_(single, b.lt(inner, stride)))
        inner = b.add(inner, b.mul(stride, b.sub(size, 1)))
    problem = "the source and the target overlap with different strides; copy through another array"
    safe = b.or_(disjoint, b.and_(alike, b.or_(ordered, b.eq(to, start))))
    cx.check(safe, ValueError, problem, always=True)
    return b.select(disjoint, FALSE, b.lt(start, to))


def _extent(b: Builder, array: Array) -> tuple[ir.Value, ir.Value, ir.Value]:
    """The first element's address, and the bounds of all the bytes."""
    low = high = first = b.address(array.pointer, array.offset)
    for size, stride in zip(array.shape, array.strides, strict=True):
        span = b.mul(b.sub(size, 1), stride)
        low, high = b.add(low, b.binary(ops.MIN, span, 0)), b.add(high, b.binary(ops.MAX, span, 0))
    return first, low, b.add(high, array.dtype.itemsize)
