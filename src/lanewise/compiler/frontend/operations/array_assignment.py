"""Assigns to a view as NumPy does: with broadcasting, and as if the source were read first."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import is_dataclass, replace
from functools import reduce
from itertools import accumulate
from typing import TypeAlias

import numpy as np

from lanewise.compiler import ir, limits
from lanewise.compiler.frontend.core import Context, SourceError, Value
from lanewise.compiler.frontend.core.dtypes import DType, is_encoded, kind_of, strong
from lanewise.compiler.frontend.core.numbers import Number
from lanewise.compiler.frontend.core.numbers import integer as python_int
from lanewise.compiler.frontend.core.objects import Object
from lanewise.compiler.frontend.core.values import Array, Tuple
from lanewise.compiler.frontend.flow.stale_copies import Copies, Copy
from lanewise.compiler.frontend.operations import elementwise, indexing, updates
from lanewise.compiler.frontend.operations.broadcasting import stretched
from lanewise.compiler.frontend.operations.elementwise import Operand
from lanewise.compiler.frontend.operations.indexing import shape_of
from lanewise.compiler.frontend.scalars import encoded, memory, operands, sizes, small_arrays
from lanewise.compiler.frontend.scalars.conversion import cast, checked
from lanewise.compiler.frontend.scalars.sizes import Shape
from lanewise.compiler.frontend.scalars.small_arrays import Index, each_index, element, row
from lanewise.compiler.ir import ops
from lanewise.compiler.ir.builder import FALSE, TRUE, integer
from lanewise.compiler.ir.folding import are_equal

Combine: TypeAlias = updates.Operator | None
"""The operator of an augmented assignment, or None for a plain one."""

_COPIED = 64
"""A source of up to so many elements is copied first, if it may overlap the target awkwardly."""

_OVERLAP = "the source and the target overlap with different strides; copy through another array"
_BROADCAST = "could not broadcast input array from shape {} into shape {}"


def assign(cx: Context, target: Array, source: Value, combine: Combine = None) -> None:
    memory.check_writable(target)
    if isinstance(source, Object) and not is_dataclass(source.kind):
        raise SourceError(
            TypeError, f"an array can't hold a {source.describe()}", "Store its fields."
        )
    if combine:
        target = replace(target, shape=sizes.if_short(cx, target))
    if elementwise.has_axes(source):
        _copy(cx, target, elementwise.current(cx, source), combine)
    elif isinstance(source, Tuple) and target.shape and _depth(source, target) >= len(target.shape):
        _assign_items(cx, target, source, combine)
    elif target.shape:
        if isinstance(source, Array) and not source.is_record:
            source = _read(cx, source, target, combine)
        each_index(cx, target.shape, lambda k: assign(cx, element(cx, target, k), source, combine))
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


def assign_result(cx: Context, target: Array, result: Value) -> None:
    """Assign as a ufunc does to its `out`."""
    check_cast(elementwise.type_of(cx, result).dtype, target.dtype)
    assign(cx, target, result)


def assign_out(cx: Context, out: Value, result: Value) -> Array:
    """As `assign_result`, for the argument `out` itself, which the ufunc then returns."""
    out = out.computed() if isinstance(out, elementwise.Expression) else out
    assign_result(cx, target := operands.array(out, "`out`"), result)
    return target


def check_cast(result: DType, target: DType) -> None:
    if kind_of(result) != kind_of(target) and not np.can_cast(result, target, "same_kind"):
        raise SourceError(TypeError, f"an array of {target} can't take {result} in place")


def _read(cx: Context, source: Array, target: Array, combine: Combine) -> Value:
    """Load an element for an array copy. NumPy wraps it, where a scalar's store would raise."""
    return indexing.read(cx, source) if combine else _wrapped(cx, indexing.read(cx, source), target)


def _wrapped(cx: Context, value: Value, target: Array) -> Value:
    if isinstance(value, Number) and target.dtype.kind in "iu":
        return cast(cx, value, strong(target.dtype))
    return value


def _depth(source: Value, target: Array) -> int:
    """The number of axes that nested tuples represent. Among records, a tuple is a record."""
    if elementwise.has_axes(source):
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


def common_shape(cx: Context, source: Operand, target: Array) -> Shape:
    """The target's shape, with the source's constants. The source must broadcast to it."""
    b, shape = cx.b, list(target.shape)
    if not shape:
        raise SourceError(ValueError, f"an element can't be set to a {source.describe()}")
    ok: ir.Value = TRUE
    for axis, size in enumerate(source.shape, -len(source.shape)):
        wanted = shape[axis] if -axis <= len(shape) else integer(1)
        ok = b.and_(ok, b.or_(b.eq(size, wanted), sizes.is_one(cx, size)))
        if isinstance(size, ir.Const) and size.value != 1 and not isinstance(wanted, ir.Const):
            shape[axis] = size
    cx.check(
        ok, ValueError, _BROADCAST, Tuple(tuple(map(python_int, source.shape))), shape_of(target)
    )
    return tuple(shape)


def _copy(cx: Context, target: Array, source: Operand, combine: Combine) -> None:
    target = replace(target, shape=(shape := common_shape(cx, source, target)))
    if small_arrays.is_unrolled(shape) and not target.dtype.names:  # any overlap is then harmless
        read, loaded = _reader(cx, source, target, combine), list[tuple[Index, Value]]()
        each_index(cx, shape, lambda index: loaded.append((index, read(index))))
        start = len(cx.b.body)
        for index, value in loaded:
            assign(cx, element(cx, target, index), value, combine)
        _note_stores(cx, start, target, source, combine)
        return
    views = {array: stretched(cx, array, shape) for array in _overlapping(cx, source, target)}
    overlapping = [view for view in views.values() if not memory.is_same_view(view, target)]
    is_awkward = len(overlapping) > 1 or any(not _is_parallel(x, target) for x in overlapping)
    is_awkward |= any(sizes.is_one_in_launch(cx, n) for array in views for n in array.shape)
    is_small = target.pointer.type is ir.PRIVATE and small_arrays.is_small(cx, target)
    if overlapping and (is_awkward or is_small) and not source.dtype.names:
        if _is_copied(cx, target, overlapping, source.shape):
            source, overlapping = elementwise.new_array(cx, source), []
        elif is_small and (copied := _copied_for_part(cx, source, target)):
            source, overlapping = copied, []
    b, backwards = cx.b, _direction(cx, target, overlapping) if overlapping else None
    read = _reader(cx, source, target, combine)

    def in_order(index: ir.Value, size: ir.Value, stride: ir.Value) -> ir.Value:
        flipped = b.binary(ops.XOR, backwards, b.lt(stride, 0)) if backwards else FALSE
        return b.select(flipped, b.sub(b.sub(size, 1), index), index)

    def copy(index: Index) -> None:
        index = tuple(map(in_order, index, shape, target.strides))
        assign(cx, element(cx, target, index), read(index), combine)

    start = len(b.body)
    each_index(cx, shape, copy)
    _note_stores(cx, start, target, source, combine)
    cx.state(Copies).loops |= {x: target for x in b.body[start:] if x.code is ops.BLOCK}


def _note_stores(cx: Context, start: int, target: Array, source: Operand, combine: Combine) -> None:
    """Tell `stale_copies` that the statements from `start` on only copy an array, if they do."""
    if isinstance(source, Array) and source.dtype == target.dtype and not combine:
        copy_back = Copy(stretched(cx, source, target.shape), target, cx.b.location)
        cx.state(Copies).assignments |= dict.fromkeys(ir.walk(cx.b.body[start:]), copy_back)


def _reader(
    cx: Context, source: Operand, target: Array, combine: Combine
) -> Callable[[Index], Value]:
    if isinstance(source, Array) and source.dtype.names:
        view = stretched(cx, source, target.shape)
        return lambda index: indexing.read(cx, element(cx, view, index))
    read = elementwise.scalar_reader(cx, source, target.shape)
    return read if combine else lambda index: _wrapped(cx, read(index), target)


def _overlapping(cx: Context, source: Operand, target: Array) -> list[Array]:
    """The arrays that are read, and that the target may overlap."""
    read = [x for x in elementwise.arrays_in(source) if memory.may_overlap(x, target)]
    are_arguments = cx.no_alias and target.leaves
    apart = [x for x in read if are_arguments and x.leaves and x.leaves.isdisjoint(target.leaves)]
    cx.kernel.assumes_no_alias |= bool(apart)
    return [array for array in read if array not in apart]


def _is_copied(cx: Context, target: Array, overlapping: list[Array], shape: Shape) -> bool:
    """Whether to copy a source first. An overlap of two arguments is too rare to be worth that."""
    if not any(array.leaves & target.leaves or not target.leaves for array in overlapping):
        return False
    most = limits.ARRAY_ELEMENTS if small_arrays.is_small(cx, target) else _COPIED
    return sizes.specialise(cx, shape, most, first_axis=1) is not None


def _copied_for_part(cx: Context, source: Operand, target: Array) -> Array | None:
    """A copy for a part of a small array, whose shape varies but which the whole array bounds."""
    lengths = [cx.kernel.small_arrays.get(~leaf) for leaf in target.leaves]
    if None in lengths or not kind_of(source.dtype):
        return None
    count = max(filter(None, lengths), default=0) // target.dtype.itemsize
    room = small_arrays.allocate(cx, [integer(count)], source.dtype, "a temporary array")
    assign(cx, room, python_int(0))
    strides = accumulate(reversed(target.shape[1:]), cx.b.mul, initial=room.strides[0])
    copied = replace(room, shape=target.shape, strides=tuple(strides)[::-1])
    return small_arrays.fill(cx, copied, elementwise.scalar_reader(cx, source, target.shape))


def _is_parallel(view: Array, target: Array) -> bool:
    """Whether the strides are the same, unless broadcasting makes one 0 at run time."""
    strides = [x.args[2] if x.code is ops.SELECT else x for x in view.strides]
    return all(map(are_equal, strides, target.strides))


def _direction(cx: Context, target: Array, sources: list[Array]) -> ir.Value:
    """Whether to copy from high addresses to low. It fails if neither order is safe."""
    b, to = cx.b, cx.b.address(target.pointer, target.offset)
    ordered: ir.Value = TRUE
    inner: ir.Value = integer(0)
    for size, stride in zip(reversed(target.shape), reversed(target.strides), strict=True):
        distance = b.unary(ops.ABS, stride)
        ordered = b.and_(ordered, b.or_(b.le(size, 1), b.lt(inner, distance)))
        inner = b.add(inner, b.mul(distance, b.sub(size, 1)))
    safe, backwards, forwards = TRUE, FALSE, FALSE
    for source in sources:
        axes = zip(target.shape, target.strides, source.strides, strict=True)
        alike = reduce(b.and_, [b.or_(b.le(n, 1), b.eq(x, y)) for n, x, y in axes])
        disjoint = memory.are_disjoint(b, target, source)
        start = b.address(source.pointer, source.offset)
        safe = b.and_(safe, b.or_(disjoint, b.and_(alike, b.or_(ordered, b.eq(to, start)))))
        backwards = b.or_(backwards, b.select(disjoint, FALSE, b.lt(start, to)))
        forwards = b.or_(forwards, b.select(disjoint, FALSE, b.lt(to, start)))
    cx.check(safe, ValueError, _OVERLAP, always=True)
    if len(sources) > 1:
        problem = "the source overlaps both ends of the target; compute it into another array"
        cx.check(b.invert(b.and_(backwards, forwards)), ValueError, problem, always=True)
    return backwards
