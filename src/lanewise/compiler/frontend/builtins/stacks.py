"""Loops over the leading axes of small arrays, for functions of their last one or two."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from lanewise.compiler.frontend.core import Context, Value, builtin
from lanewise.compiler.frontend.core.numbers import Number, integer
from lanewise.compiler.frontend.core.values import Array, Tuple
from lanewise.compiler.frontend.flow.joins import Variables
from lanewise.compiler.frontend.operations import iteration
from lanewise.compiler.frontend.prelude import loops
from lanewise.compiler.frontend.scalars import operands, small_arrays


@builtin(loops.indices)
def _indices(cx: Context, size: Number, start: Number, stop: Number) -> Value:
    if size.known is None or size.known > loops.UNROLLED:
        return cx.call(range, start, stop)
    return Tuple(tuple(map(integer, range(start.known, stop.known))))


def for_each(
    cx: Context, function: Callable[..., Any], axes: int, arrays: Sequence[Value], *options: Value
) -> None:
    """Call it for each index of the first `axes` axes, which all share. Some may be `None`."""
    if not axes:
        cx.call(function, *arrays, *options)
        return

    def descend(index: Value) -> None:
        at = operands.int64(cx, index, "an index")
        rows = [small_arrays.row(cx, x, at) if isinstance(x, Array) else x for x in arrays]
        for_each(cx, function, axes - 1, rows, *options)

    size = integer(next(x for x in arrays if isinstance(x, Array)).shape[0])
    iteration.each(cx, _indices(cx, size, integer(0), size), Variables({}), descend)


def moved_last(array: Array, *axes: int) -> Array:
    """The view that has these axes at its end."""
    last = [axis % len(array.shape) for axis in axes]
    order = [axis for axis in range(len(array.shape)) if axis not in last] + last
    shape, strides = (tuple(sizes[k] for k in order) for sizes in (array.shape, array.strides))
    return replace(array, shape=shape, strides=strides)
