"""`@`, `np.matmul`, `np.dot`, and the ufuncs for stacks of vectors."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from lanewise.compiler import ir
from lanewise.compiler.frontend.builtins.array_creation import array_method
from lanewise.compiler.frontend.builtins.folds import Elements, add_up, elements_of, summed_as
from lanewise.compiler.frontend.core import Context, SourceError, Value, builtin
from lanewise.compiler.frontend.core.numbers import Number
from lanewise.compiler.frontend.core.registry import implements
from lanewise.compiler.frontend.core.values import NONE, is_none
from lanewise.compiler.frontend.operations import (
    arithmetic,
    array_assignment,
    broadcasting,
    elementwise,
)
from lanewise.compiler.frontend.operations.elementwise import takes_expressions, type_of
from lanewise.compiler.frontend.prelude import products
from lanewise.compiler.frontend.scalars import precision, sizes, small_arrays
from lanewise.compiler.frontend.scalars.conversion import cast
from lanewise.compiler.frontend.scalars.sizes import Shape
from lanewise.compiler.frontend.scalars.small_arrays import Index
from lanewise.compiler.signature import ScalarType

_IN_ORDER = 32
"""The longest sum in a product of matrices that isn't compensated."""


def _inner_size(cx: Context, a: Shape, b: Shape) -> ir.Value:
    """The length of the sums: of the last axis of `a`, and of the last but one of `b`."""
    left, right = a[-1], b[-min(len(b), 2)]
    problem = "the shapes {} and {} don't match for a matrix product"
    broadcasting.check_shapes(cx, cx.b.eq(left, right), problem, a, b)
    return right if isinstance(right, ir.Const) else left


def _contract(
    cx: Context,
    type: ScalarType,
    shape: Shape,
    inner: ir.Value,
    factors: Callable[[Index, ir.Value], tuple[Number, Number]],
) -> Value:
    """Each element is the sum of the products of `factors(index, k)`, for `k` up to `inner`."""
    wide, length = summed_as(type), sizes.known([inner])

    def element(index: Index) -> Number:
        def term(k: Index) -> Number:
            x, y = (cast(cx, factor, wide) for factor in factors(index, *k))
            arithmetic.mark_term(cx, product := arithmetic.binary(cx, "mul", x, y), ir.Flag.TERM)
            return product

        in_order = bool(shape and length and length[0] <= _IN_ORDER)
        return cast(cx, add_up(cx, Elements((inner,), term), wide, in_order), type)

    if not shape:
        return element(())
    dtype = precision.computed_as(cx, type.dtype).dtype
    return small_arrays.fill(cx, small_arrays.allocate(cx, shape, dtype, "a product"), element)


@builtin(np.matmul)
@takes_expressions
def _matmul(cx: Context, x1: Value, x2: Value, /, out: Value = NONE) -> Value:
    if not is_none(out):
        return array_assignment.assign_out(cx, out, _matmul(cx, x1, x2))
    if not (elementwise.is_array_like(x1) and elementwise.is_array_like(x2)):
        problem = f"a matrix product takes two arrays, not {x1.describe()} and {x2.describe()}"
        raise SourceError(ValueError, problem, "Multiply by a number with *.")
    a, b = elementwise.reused(cx, x1), elementwise.reused(cx, x2)
    inner = _inner_size(cx, a.shape, b.shape)
    batch = broadcasting.together(cx, a.shape[:-2], b.shape[:-2])
    rows, columns = a.shape[-2:-1], b.shape[-1:] if len(b.shape) > 1 else ()
    left = elementwise.reader(cx, a, (*batch, *rows, inner))
    right = elementwise.reader(cx, b, (*batch, inner, *columns))

    def factors(index: Index, k: ir.Value) -> tuple[Number, Number]:
        split = len(batch) + len(rows)
        return left((*index[:split], k)), right((*index[: len(batch)], k, *index[split:]))

    type = cx.rules.promote(type_of(cx, a), type_of(cx, b))
    return _contract(cx, type, (*batch, *rows, *columns), inner, factors)


@builtin(np.dot)
@array_method("dot")
def _dot(cx: Context, a: Value, b: Value, /) -> Value:
    type = cx.rules.promote(type_of(cx, a), type_of(cx, b))
    if not (elementwise.is_array_like(a) and elementwise.is_array_like(b)):
        typed = [cast(cx, x, type) if isinstance(x, Number) else x for x in (a, b)]
        return cx.call(np.multiply, *typed)
    left, right = (elements_of(cx, elementwise.reused(cx, x)) for x in (a, b))
    inner, split = _inner_size(cx, left.shape, right.shape), len(left.shape) - 1
    columns = right.shape[-1:] if len(right.shape) > 1 else ()

    def factors(index: Index, k: ir.Value) -> tuple[Number, Number]:
        end = len(index) - len(columns)
        return left.at((*index[:split], k)), right.at((*index[split:end], k, *index[end:]))

    return _contract(cx, type, (*left.shape[:-1], *right.shape[:-2], *columns), inner, factors)


for _name in ("vecdot", "matvec", "vecmat"):
    if hasattr(np, _name):  # NumPy 2.2 added the last two
        takes_expressions(implements(getattr(np, _name), getattr(products, _name)))
