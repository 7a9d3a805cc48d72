"""Indexing with arrays, as in `x[cell]`, `v[[2, 0, 1]]` or `v[v < 0] = 0`. Reading gives a copy."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial, reduce

from lanewise.compiler.frontend.core import Context, SourceError, Value
from lanewise.compiler.frontend.core.dtypes import kind_of
from lanewise.compiler.frontend.core.numbers import Number, integer
from lanewise.compiler.frontend.core.values import NONE, Array, Slice, Tuple
from lanewise.compiler.frontend.operations import (
    array_assignment,
    broadcasting,
    elementwise,
    indexing,
)
from lanewise.compiler.frontend.scalars import memory, small_arrays
from lanewise.compiler.frontend.scalars.small_arrays import Index

_WHOLE = Slice(NONE, NONE, NONE)


def _items(key: Value) -> tuple[Value, ...]:
    return key.items if isinstance(key, Tuple) and issubclass(key.kind, tuple) else (key,)


def is_gather(key: Value) -> bool:
    return any(map(elementwise.is_array_like, _items(key)))


def get(cx: Context, array: Array, key: Value) -> Array:
    result, element = _plan(cx, array, key)
    return small_arrays.fill(cx, result, lambda index: memory.load(cx, element(index)))


def put(cx: Context, array: Array, key: Value, value: Value) -> None:
    is_mask = elementwise.has_axes(key) and key.dtype.kind == "b"
    if is_mask and not elementwise.is_array_like(value):
        _put_where(cx, array, elementwise.new_array(cx, key), value)
        return
    values, element = _plan(cx, array, key)
    array_assignment.assign(cx, values, value)

    def store(index: Index) -> None:
        memory.store(cx, element(index), memory.load(cx, small_arrays.element(cx, values, index)))

    small_arrays.each_index(cx, values.shape, store)


def _put_where(cx: Context, array: Array, mask: Array, value: Value) -> None:
    if len(mask.shape) > len(array.shape):
        raise SourceError(
            IndexError, f"too many indices: {len(mask.shape)} for a {array.describe()}"
        )
    b, number = cx.b, value.as_number(cx) or value
    fits = [b.eq(x, y) for x, y in zip(mask.shape, array.shape, strict=False)]
    ok = reduce(b.and_, fits)
    problem = "a mask of shape {} doesn't match an array of shape {}"
    cx.check(ok, IndexError, problem, indexing.shape_of(mask), indexing.shape_of(array))

    def store(index: Index) -> None:
        with b.when(memory.load(cx, small_arrays.element(cx, mask, index)).value):
            array_assignment.assign(cx, reduce(partial(small_arrays.row, cx), index, array), number)

    small_arrays.each_index(cx, mask.shape, store)


def _plan(cx: Context, array: Array, key: Value) -> tuple[Array, Callable[[Index], Array]]:
    """A new array with the result's shape, and the element of `array` at each of its indices."""
    if not kind_of(array.dtype):
        raise SourceError(TypeError, f"an array of indices can't index a {array.describe()}")

    def picks(item: Value) -> bool:
        return elementwise.is_array_like(item) or isinstance(item, Number | Array)

    items = indexing.expand_key(array, key)
    axes = [axis for axis, item in enumerate(items) if picks(item)]
    whole = indexing.view(cx, array, Tuple(tuple(_WHOLE if picks(x) else x for x in items)))
    indices = [_indices(cx, items[axis]) for axis in axes]
    picked = reduce(partial(broadcasting.together, cx), [each.shape for each in indices])
    readers = [elementwise.reader(cx, each, picked) for each in indices]
    # As in NumPy, the picked axes come first if anything stands between the indices.
    written = [position for position, item in enumerate(_items(key)) if picks(item)]
    first = axes[0] if written[-1] - written[0] < len(written) else 0
    others = [size for axis, size in enumerate(whole.shape) if axis not in axes]
    shape = *others[:first], *picked, *others[first:]

    def element(index: Index) -> Array:
        last = first + len(picked)
        rest = iter((*index[:first], *index[last:]))
        chosen = {axis: read(index[first:last]) for axis, read in zip(axes, readers, strict=True)}
        at = [chosen.get(axis) or integer(next(rest)) for axis in range(len(whole.shape))]
        return indexing.view(cx, whole, Tuple(tuple(at)))

    return small_arrays.allocate(cx, shape, array.dtype, "the indexed elements"), element


def _indices(cx: Context, item: Value) -> Array:
    """A copy, as an assignment may overwrite the indices."""
    dtype = elementwise.type_of(cx, item).dtype
    if dtype.kind not in "iu":
        fix = "A mask would give a shape that varies: use np.where." if dtype.kind == "b" else ""
        raise SourceError(IndexError, f"an array of indices must have integers, not {dtype}", fix)
    return elementwise.new_array(cx, item)
