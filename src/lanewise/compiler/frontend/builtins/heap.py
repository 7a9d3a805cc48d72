"""`lw.malloc` and `lw.free`."""

from __future__ import annotations

from functools import reduce

from lanewise import language
from lanewise.compiler import areas
from lanewise.compiler.code import Area, Setting, Source
from lanewise.compiler.frontend.core import Context, SourceError, Value, builtin
from lanewise.compiler.frontend.core.numbers import integer
from lanewise.compiler.frontend.core.values import Array, Static, Tuple
from lanewise.compiler.frontend.operations import iteration
from lanewise.compiler.frontend.operations.operators import truth
from lanewise.compiler.frontend.scalars import operands
from lanewise.compiler.frontend.scalars.constants import dtype_of
from lanewise.compiler.frontend.services import malloc
from lanewise.compiler.frontend.services.primitives import pointer_to, run
from lanewise.compiler.ir import ops
from lanewise.errors import OutOfMemoryError

_NO_ROOM = (
    "lw.malloc() has no room for an array of shape {} and dtype {} in its heap of {:,} bytes, "
    "which LANEWISE_HEAP_BYTES sets"
)
_NOT_FROM_MALLOC = "lw.free() takes an array that lw.malloc() gave"
_NO_BLOCK = "lw.free() was given an array that is already free (a double free), or a part of one"


@builtin(language.malloc)
def _malloc(cx: Context, shape: Value, dtype: Value) -> Value:
    b, element = cx.b, dtype_of(dtype)
    given = iteration.listed(cx, shape) if isinstance(shape, Tuple) else [shape]
    sizes = [operands.int64(cx, size, "a size") for size in given]
    asked = Tuple(tuple(map(integer, sizes)))
    natural = reduce(b.and_, [b.le(0, size) for size in sizes], b.le(0, 0))
    problem = "lw.malloc() was given a shape with a negative size: {}"
    cx.check(natural, ValueError, problem, asked, always=True)

    total, strides, most = integer(element.itemsize).value, [], areas.MAX_HEAP_BYTES
    for size in reversed(sizes):
        strides.append(total)
        fits = b.le(size, b.binary(ops.FLOORDIV, most, b.binary(ops.MAX, total, 1)))
        total = b.select(b.or_(fits, b.eq(total, 0)), b.mul(total, size), most + 1)
    offset = operands.int64(cx, run(cx, malloc.allocate, integer(total)), "it")
    pages = cx.b.parameter(Source.SETTING, axis=Setting.HEAP_PAGES.value)
    capacity = integer(b.mul(pages, areas.PAGE_BYTES))
    shown = asked, Static(element), capacity
    cx.check(b.le(0, offset), OutOfMemoryError, _NO_ROOM, *shown, always=True)
    pointer = pointer_to(cx, Area.HEAP)
    handle = operands.int64(cx, run(cx, malloc.handle_for, integer(offset)), "it")
    layout = tuple(sizes), tuple(reversed(strides)), element.alignment
    return Array(element, pointer, offset, *layout, handle=handle)


@builtin(language.free)
def _free(cx: Context, array: Value) -> None:
    freed = operands.array(array, "what lw.free() is given")
    if freed.handle is None:
        cx.defer(SourceError(ValueError, f"{_NOT_FROM_MALLOC}, and not this {freed.describe()}"))
    handle = integer(freed.handle)
    cx.check(cx.b.le(0, handle.value), ValueError, _NOT_FROM_MALLOC, always=True)
    released = truth(cx, run(cx, malloc.release, integer(freed.offset), handle))
    cx.check(released, ValueError, _NO_BLOCK, always=True)
