"""NumPy's basic indexing: from an array and a key to a view."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from lanewise.compiler import ir
from lanewise.compiler.frontend.core import Context, SourceError, Value, dtypes
from lanewise.compiler.frontend.core.dtypes import WIDE
from lanewise.compiler.frontend.core.host_numbers import is_within
from lanewise.compiler.frontend.core.int_ranges import ANY, INT64
from lanewise.compiler.frontend.core.numbers import Number, integer
from lanewise.compiler.frontend.core.values import NONE, Array, Slice, Static, Tuple, is_none
from lanewise.compiler.frontend.scalars import encoded, ints, operands, small_arrays
from lanewise.compiler.frontend.scalars.constants import contiguous
from lanewise.compiler.ir import ops
from lanewise.compiler.ir.builder import TRUE, Builder
from lanewise.compiler.ir.folding import distance

_WHOLE = Slice(NONE, NONE, NONE)


def read(cx: Context, view: Array) -> Value:
    """The result of indexing: a scalar element is loaded, and anything else stays a view."""
    return view if view.shape or view.is_record else encoded.read(cx, view)


def shape_of(array: Array) -> Tuple:
    return Tuple(tuple(map(integer, array.shape)))


def field(cx: Context, array: Array, name: str) -> Array:
    if name not in (array.dtype.names or ()):
        known = ", ".join(array.dtype.names or ("none",))
        raise SourceError(ValueError, f"there is no field {name!r}; the fields are: {known}")
    assert array.dtype.fields
    dtype, start = array.dtype.fields[name][:2]
    if (element := dtype.base).kind == "O":
        raise SourceError(TypeError, f"a kernel can't use the field {name!r}, of Python's objects")
    shape, strides = contiguous(dtype.shape, element.itemsize)
    alignment = math.gcd(array.alignment, start, element.itemsize if shape else 0)
    first = replace(array, dtype=element, offset=cx.b.add(array.offset, start), alignment=alignment)
    return replace(first, shape=array.shape + shape, strides=array.strides + strides)


def attribute_view(cx: Context, owner: Value, name: str) -> Array | None:
    """The view that an attribute gives: a record's field, or an array's real or imaginary part."""
    if not isinstance(owner, Array):
        return None
    if name in (owner.dtype.names or ()) and (owner.is_record or name not in ("shape", "size")):
        return field(cx, owner, name)
    if name == "real" or (name == "imag" and owner.dtype.kind == "c"):
        part = dtypes.part_of(owner.dtype)
        offset = cx.b.add(owner.offset, part.itemsize if name == "imag" else 0)
        return replace(owner, dtype=part, offset=offset, alignment=math.gcd(owner.alignment, 8))
    return None


def view(cx: Context, array: Array, key: Value) -> Array:
    if isinstance(key, Static) and isinstance(key.object, str):
        return field(cx, array, key.object)
    if array.is_record and isinstance(key, Number) and isinstance(key.known, int):
        names = array.dtype.names or ()
        if not -len(names) <= key.known < len(names):
            problem = f"the record has {len(names)} fields, so none at {key.known}"
            raise SourceError(IndexError, problem)
        return field(cx, array, names[key.known])
    b = cx.b
    starts: list[ir.Value] = []
    shape: list[ir.Value] = []
    strides: list[ir.Value] = []
    axes = iter(range(len(array.shape)))
    indices: list[Value] = []
    in_bounds: ir.Value = TRUE
    for item in expand_key(array, key):
        if is_none(item):
            shape.append(integer(1).value)
            strides.append(integer(0).value)
            continue
        axis = next(axes)
        size, stride = array.shape[axis], array.strides[axis]
        if isinstance(item, Slice):
            start, length, step = resolve_slice(cx, item, size)
            shape.append(length)
            strides.append(b.mul(stride, step))
            indices.append(NONE)
        else:
            index = _index(cx, item)
            start = normalized(cx, index, size)
            in_bounds = b.and_(in_bounds, b.binary(ops.BELOW, start, size))
            indices.append(index)
        starts.append(start)
    is_unmoved = shape and all(isinstance(start, ir.Const) and not start.value for start in starts)
    offset = array.offset if is_unmoved else small_arrays.offset_of(b, array, *starts)
    wraps = Static(cx.rules.wraparound)
    cx.check(in_bounds, IndexError, _bad_index, Tuple(tuple(indices)), shape_of(array), wraps)
    return replace(array, offset=offset, shape=tuple(shape), strides=tuple(strides))


def normalized(cx: Context, index: Number, size: ir.Value) -> ir.Value:
    """An index as an int64, counted from the end if it is negative."""
    if index.type == WIDE:  # one above every int64 stays out of range
        value = cx.b.select(ints.is_large(cx, index), INT64.high, index.value)
    elif index.kind == "u":
        value = cx.b.cast(index.value, ir.I64)
    else:
        value = operands.int64(cx, index, "an index")
    is_static = index.varies or index.known is not None
    if index.kind != "i" or not (cx.rules.wraparound or is_static):
        return value
    if is_static:
        return value if is_within(index, 0, ANY.high) else cx.b.add(size, value)
    return cx.b.binary(ops.WRAP, value, size)


def checked_index(cx: Context, key: Value, length: Number, noun: str) -> ir.Value:
    """An index into a tuple or a range, which `noun` names."""
    index = operands.whole_number(cx, key, "an index")
    position = normalized(cx, index, length.value)
    problem = f"{noun} index {{}} is out of range for a length of {{}}"
    cx.check(cx.b.binary(ops.BELOW, position, length.value), IndexError, problem, index, length)
    return position


def resolve_slice(cx: Context, key: Slice, size: ir.Value) -> tuple[ir.Value, ir.Value, ir.Value]:
    """The start, the length and the step of a slice of `size` items."""
    b = cx.b
    step = integer(1).value if is_none(key.step) else operands.int64(cx, key.step, "a slice's step")
    cx.check(b.ne(step, 0), ValueError, "slice step cannot be zero")
    down = b.lt(step, 0)
    lowest, highest = b.select(down, -1, 0), b.sub(size, b.cast(down, ir.I64))

    def bound(given: Value, default: ir.Value) -> ir.Value:
        if is_none(given):
            return default
        number = operands.whole_number(cx, given, "a slice's bound")
        is_moderate = number.varies and is_within(number, -(2**62), 2**62)
        if not is_moderate and number.known is not None:
            number = integer(max(-(2**62), min(int(number.known), 2**62)))
        value = number.value if number.kind != "u" else b.cast(number.value, ir.U64)
        if number.type == WIDE:
            value = b.select(ints.is_large(cx, number), 2**62, value)
        if number.kind == "u":
            value = b.binary(ops.MIN, value, 2**62)
        wrapped = b.binary(ops.WRAP, b.cast(value, ir.I64), size)
        return b.binary(ops.MAX, b.binary(ops.MIN, wrapped, highest), lowest)

    start = bound(key.start, b.select(down, highest, lowest))
    stop = bound(key.stop, b.select(down, lowest, highest))
    if all(map(is_none, (key.start, key.stop, key.step))):
        return start, size, step
    span = b.binary(ops.MAX, b.select(down, b.sub(start, stop), b.sub(stop, start)), 0)
    return start, _length(cx, key, steps_in(b, span, step)), step


def _length(cx: Context, key: Slice, length: ir.Value) -> ir.Value:
    """That of `k : k + 3` is a constant where one is needed, and the slice must then be whole."""
    ends = [x.value for x in (key.start, key.stop) if isinstance(x, Number) and x.kind in "iu"]
    if len(ends) < 2 or not is_none(key.step) or isinstance(length, ir.Const):
        return length
    if isinstance(ends[0], ir.Const) or (count := distance(*ends)) is None or count < 0:
        return length
    window = cx.b.location and cx.b.location[:-1], count
    if window not in cx.inferred.windows:
        cx.windows[length] = window
        return length
    problem = f"this slice must have {count} elements for a small array, but its end leaves {{}}"
    cx.check(cx.b.eq(length, count), IndexError, problem, integer(length))
    return integer(count).value


def steps_in(b: Builder, span: ir.Value, step: ir.Value) -> ir.Value:
    """`ceil(span / abs(step))`, with `span` taken as unsigned."""
    if isinstance(step, ir.Const) and abs(step.value) == 1:
        return span
    unsigned, stride = b.cast(span, ir.U64), b.cast(b.unary(ops.ABS, step), ir.U64)
    count = b.add(b.binary(ops.FLOORDIV, b.sub(unsigned, 1), stride), 1)
    return b.select(b.eq(span, 0), 0, b.cast(count, ir.I64))


def expand_key(array: Array, key: Value) -> list[Value]:
    """The key with `...` expanded: one item for each axis, and None for each new axis."""
    is_tuple = isinstance(key, Tuple) and issubclass(key.kind, tuple)
    items = list(key.items) if isinstance(key, Tuple) and is_tuple else [key]
    dots = [k for k, item in enumerate(items) if isinstance(item, Static) and item.object is ...]
    used = sum(not is_none(item) for item in items) - len(dots)
    if len(dots) > 1:
        raise SourceError(IndexError, "an index can only have a single ellipsis ('...')")
    if used > len(array.shape):
        raise SourceError(IndexError, f"too many indices: {used} for a {array.describe()}")
    gap = dots[0] if dots else len(items)
    return [*items[:gap], *[_WHOLE] * (len(array.shape) - used), *items[gap + 1 :]]


def _index(cx: Context, item: Value) -> Number:
    index = item.as_number(cx)
    if index is None or index.kind not in "iu":
        fix = "Convert it with int(), or divide with //." if index else "Use integers and slices."
        if item.python_type() in (np.ndarray, list):
            fix = "An update takes no array of indices: loop over them, or index with tuple(...)."
        raise SourceError(TypeError, f"an index must be an integer, not {item.describe()}", fix)
    return index


def _bad_index(indices: tuple[int | None, ...], shape: tuple[int, ...], wraps: bool) -> IndexError:
    given = [(axis, int(index)) for axis, index in enumerate(indices) if index is not None]
    bad = [(axis, index) for axis, index in given if not -shape[axis] <= index < shape[axis]]
    axis, index = (bad or [pair for pair in given if pair[1] < 0] or given)[0]
    message = f"index {index} is out of bounds for axis {axis} of an array of shape {shape}"
    if len(given) == len(shape) > 1:
        message += f", in the index {tuple(index for _, index in given)}"
    return IndexError(message if bad or wraps else f"{message}, as wraparound is off")
