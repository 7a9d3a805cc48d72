"""NumPy's broadcasting, of shapes that may be known only at run time."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import zip_longest

from lanewise.compiler import ir
from lanewise.compiler.frontend.core import Context, SourceError
from lanewise.compiler.frontend.core.numbers import integer as python_int
from lanewise.compiler.frontend.core.values import Array, Tuple
from lanewise.compiler.frontend.scalars import sizes
from lanewise.compiler.frontend.scalars.sizes import Shape
from lanewise.compiler.ir.builder import TRUE, integer
from lanewise.compiler.ir.folding import are_equal

_TOGETHER = "operands could not be broadcast together with shapes {} and {}"


def check_shapes(cx: Context, ok: ir.Value, problem: str, *shapes: Shape) -> None:
    """A `ValueError` unless `ok`, while compiling if possible. The shapes fill the braces."""
    constants = list(map(sizes.known, shapes))
    if isinstance(ok, ir.Const) and not ok.value and None not in constants:
        raise SourceError(ValueError, problem.format(*constants))
    cx.check(ok, ValueError, problem, *[Tuple(tuple(map(python_int, shape))) for shape in shapes])


def together(cx: Context, first: Shape, second: Shape) -> Shape:
    """The shape of the result of an elementwise operation."""
    b, ok, shape = cx.b, TRUE, list[ir.Value]()
    for x, y in zip_longest(reversed(first), reversed(second), fillvalue=integer(1)):
        x, y = (y, x) if isinstance(y, ir.Const) else (x, y)
        x_is_one, y_is_one = sizes.is_one(cx, x), sizes.is_one(cx, y)
        is_same = TRUE if are_equal(x, y) else b.eq(x, y)
        ok = b.and_(ok, b.or_(is_same, b.or_(x_is_one, y_is_one)))
        shape.insert(0, x if is_same is TRUE else b.select(x_is_one, y, x))
    check_shapes(cx, ok, _TOGETHER, first, second)
    return tuple(shape)


def stretched(cx: Context, array: Array, shape: Sequence[ir.Value]) -> Array:
    """The view with a shape that the array is known to broadcast to."""
    strides: list[ir.Value] = [integer(0)] * len(shape)
    for axis in range(-min(len(array.shape), len(shape)), 0):
        size, stride = array.shape[axis], array.strides[axis]
        is_whole = are_equal(size, shape[axis])
        strides[axis] = stride if is_whole else cx.b.select(sizes.is_one(cx, size), 0, stride)
    return replace(array, shape=tuple(shape), strides=tuple(strides))
