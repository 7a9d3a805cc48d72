"""NumPy's reductions of a whole array, with its types and its accuracy, in one work-item."""

from __future__ import annotations

import math
from functools import partial, reduce

import numpy as np

from lanewise.compiler import ir
from lanewise.compiler.frontend import prelude
from lanewise.compiler.frontend.builtins.reductions import fold, or_else, search
from lanewise.compiler.frontend.core import Context, SourceError, Value, builtin, method
from lanewise.compiler.frontend.core.dtypes import FLOAT, is_half, kind_of, strong
from lanewise.compiler.frontend.core.numbers import Number, boolean, integer
from lanewise.compiler.frontend.core.values import UNASSIGNED, Array, Iterator, Range, Tuple
from lanewise.compiler.frontend.core.varying import is_static, pinned
from lanewise.compiler.frontend.flow.joins import Variables
from lanewise.compiler.frontend.operations import arithmetic, iteration, operators
from lanewise.compiler.frontend.operations.iteration import Consume, Generator
from lanewise.compiler.frontend.scalars import operands, precision
from lanewise.compiler.frontend.scalars.conversion import cast, convert, literal
from lanewise.compiler.ir import ops
from lanewise.compiler.signature import ScalarType

_BLOCK = 16
"""Floats are summed in blocks of this size, as in NumPy. The blocks' sums are compensated."""


def _type_of(cx: Context, value: Value) -> ScalarType:
    """The element type of the array that NumPy would make of the value."""
    if isinstance(value, Tuple):
        types = [_type_of(cx, item) for item in value.items]
        return reduce(cx.rules.promote, types) if types else strong(FLOAT.dtype)
    if isinstance(value, Array) and not value.dtype.names:
        return strong(value.dtype)
    number = operands.number(cx, value, "an element")
    may_be_python_int = number.kind == "i" or (number.kind == "u" and number.dtype != np.uint64)
    if may_be_python_int and any(path.type.weak for path in number.path_types):
        return strong(np.int64)
    return precision.as_numpy(cx, number.type)


def _summed_as(type: ScalarType) -> ScalarType:
    return strong(np.float32) if is_half(type.dtype) else type


def _has_axes(value: Value) -> bool:
    return isinstance(value, Tuple) or (isinstance(value, Array) and bool(value.shape))


def _vector(cx: Context, row: Value, type: ScalarType) -> Iterator:
    def element(item: Value) -> Number:
        return convert(cx, operands.number(cx, item, "an element"), type)

    if isinstance(row, Tuple):
        return Tuple(tuple(map(element, row.items))).iterate(cx)
    items = row.iterate(cx)
    return Iterator(items.length, lambda index: element(items.item(index)), items.unrolled)


def _rows(cx: Context, value: Value, type: ScalarType) -> Generator:
    """The 1-D slices along the last axis of an array or of nested tuples, in C order."""

    def each(part: Value, variables: Variables, consume: Consume) -> None:
        is_nested = isinstance(part, Tuple) and any(map(_has_axes, part.items))
        if is_nested or (isinstance(part, Array) and len(part.shape) > 1):
            iteration.each(cx, part, variables, lambda item: each(item, variables, consume))
        else:
            consume(_vector(cx, part if _has_axes(part) else Tuple((part,)), type))

    return Generator(partial(each, value))


def _elements(cx: Context, rows: Value) -> Generator:
    def each(variables: Variables, consume: Consume) -> None:
        iteration.each(cx, rows, variables, lambda row: iteration.each(cx, row, variables, consume))

    return Generator(each)


def _is_short(value: Value) -> bool:
    if isinstance(value, Array):
        shape = map(pinned, value.shape) if all(map(is_static, value.shape)) else value.shape
        return math.prod(n.value if isinstance(n, ir.Const) else math.inf for n in shape) <= _BLOCK
    items = value.items if isinstance(value, Tuple) else ()
    return len(items) <= _BLOCK and not any(map(_has_axes, items))


def _add_up(cx: Context, rows: Value, type: ScalarType, is_short: bool) -> Number:
    b, zero = cx.b, literal(type, 0)
    plus = partial(operators.binary, cx, "or" if zero.kind == "b" else "add")

    def in_order(items: Value) -> Value:
        return fold(cx, items, zero, plus)

    def blocks(variables: Variables, consume: Consume, row: Value) -> None:
        assert isinstance(row, Iterator)

        def block(first: Value) -> None:
            start = operands.int64(cx, first, "an index")
            stop = b.binary(ops.MIN, b.add(start, _BLOCK), row.length)
            indices = Range(start, stop, integer(1).value)
            consume(in_order(iteration.mapped(cx, term, indices)))

        def term(index: Value) -> Value:
            return row.item(operands.int64(cx, index, "an index"))

        if row.unrolled:
            consume(in_order(row))
        else:
            starts = Range(integer(0).value, row.length, integer(_BLOCK).value)
            iteration.each(cx, starts, variables, block)

    def sums(variables: Variables, consume: Consume) -> None:
        iteration.each(cx, rows, variables, partial(blocks, variables, consume))

    if is_short or kind_of(type.dtype) in "biu":
        total = in_order(_elements(cx, rows))
    else:
        add = partial(cx.call, prelude.add_compensated)
        total = iteration.listed(cx, fold(cx, Generator(sums), Tuple((zero, zero)), add))[0]
    return operands.number(cx, total, "the sum")


def _total(name: str, cx: Context, a: Value, /) -> Value:
    """NumPy's `sum` and `prod`, which widen narrow integers."""
    type = _type_of(cx, a)
    type = type if kind_of(type.dtype) in "fc" else strong(np.zeros(0, type.dtype).sum().dtype)
    wide = _summed_as(type)
    if name == "add":
        return cast(cx, _add_up(cx, _rows(cx, a, wide), wide, _is_short(a)), type)
    factors = _elements(cx, _rows(cx, a, wide))
    product = fold(cx, factors, literal(wide, 1), partial(operators.binary, cx, "mul"))
    return cast(cx, operands.number(cx, product, "the product"), type)


def _extreme(function: np.ufunc, cx: Context, a: Value, /) -> Value:
    elements = _elements(cx, _rows(cx, a, _type_of(cx, a)))
    result = fold(cx, elements, UNASSIGNED, partial(cx.call, function))
    return or_else(cx, result, None, ValueError, f"an empty array has no {function.__name__}")


def _search(wanted: bool, cx: Context, a: Value, /) -> Value:
    elements = _elements(cx, _rows(cx, a, strong(np.bool_)))
    return boolean(operators.truth(cx, search(wanted, cx, elements)), weak=False)


for _name, _handler in {
    "sum": partial(_total, "add"),
    "prod": partial(_total, "mul"),
    "min": partial(_extreme, np.minimum),
    "max": partial(_extreme, np.maximum),
    "any": partial(_search, True),
    "all": partial(_search, False),
}.items():
    builtin(getattr(np, _name))(method(Array, _name)(_handler))


@builtin(np.dot)
@method(Array, "dot")
def _dot(cx: Context, a: Value, b: Value, /) -> Value:
    for vector in (a, b):
        if isinstance(vector, Array) and len(vector.shape) != 1:
            problem = f"np.dot takes two vectors in a kernel, not a {vector.describe()}"
            raise SourceError(TypeError, problem)
    type = cx.rules.promote(_type_of(cx, a), _type_of(cx, b))
    wide = _summed_as(type)
    pairs = cx.call(zip, _vector(cx, a, wide), _vector(cx, b, wide), strict=boolean(True))
    assert isinstance(pairs, Iterator)

    def product(index: ir.Value) -> Value:
        x, y = (operands.number(cx, n, "") for n in iteration.listed(cx, pairs.item(index)))
        arithmetic.mark_term(cx, result := arithmetic.binary(cx, "mul", x, y), ir.Flag.TERM)
        return result

    products = Tuple((Iterator(pairs.length, product, pairs.unrolled),))
    return cast(cx, _add_up(cx, products, wide, _is_short(a) or _is_short(b)), type)
