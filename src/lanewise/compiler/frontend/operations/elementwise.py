"""Elementwise operations on arrays: operators, ufuncs and their like.

A result with a constant shape is computed at once, into a small array. Any other is an
`Expression`, which an assignment or a reduction computes element by element, with no temporary.
Whatever else needs an expression's elements, such as an index or a write to its operands before
they are read, specialises the kernel on its shape. The next attempt then computes it at once.
"""

from __future__ import annotations

import math
import weakref
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import TypeAlias, TypeGuard, TypeVar

import numpy as np

from lanewise.compiler import ir, limits
from lanewise.compiler.frontend.core import Context, SourceError, Value
from lanewise.compiler.frontend.core.dtypes import DType, is_encoded, strong
from lanewise.compiler.frontend.core.numbers import Number
from lanewise.compiler.frontend.core.values import Array, Opaque, Range, Tuple, is_sequence
from lanewise.compiler.frontend.operations import broadcasting, iteration
from lanewise.compiler.frontend.scalars import (
    encoded,
    memory,
    operands,
    precision,
    sizes,
    small_arrays,
)
from lanewise.compiler.frontend.scalars.conversion import cast, stored
from lanewise.compiler.frontend.scalars.sizes import Shape
from lanewise.compiler.frontend.scalars.small_arrays import Index
from lanewise.compiler.ir.builder import integer
from lanewise.compiler.signature import ScalarType

H = TypeVar("H")

TAKES_EXPRESSIONS: set[object] = set()
"""The handlers of built-ins that may be given an `Expression`. Any other gets an `Array`."""


def takes_expressions(handler: H) -> H:
    TAKES_EXPRESSIONS.add(handler)
    return handler


@dataclass(eq=False)
class Expression(Opaque):
    """An array that isn't computed yet. `compute` gets an element of each array in `operands`."""

    cx: Context
    dtype: DType
    shape: Shape
    compute: Callable[..., Value]
    operands: tuple[Value, ...]
    arrays: tuple[Array, ...]
    """Those that it reads, directly or not."""
    writes: int
    """The length of `cx.written` when it was made."""
    barriers: int
    loop_depth: int

    def children(self) -> Sequence[Value]:
        return ()

    def computed(self) -> Array:
        """An array that stands for it until the end of this attempt, which must not be the last."""
        array = _computed(self.cx, self)
        assert self.cx.needs_retry
        return array

    def escapes(self, serial: int) -> bool:
        if super().escapes(serial):
            with suppress(SourceError):
                sizes.require(self.cx, self.shape, "it")
        return super().escapes(serial)


Operand: TypeAlias = Array | Expression


def _computed(cx: Context, value: Expression) -> Array:
    array = small_arrays.allocate(cx, value.shape, value.dtype, "a temporary array")
    return small_arrays.fill(cx, array, scalar_reader(cx, value, array.shape))


def has_axes(value: Value) -> TypeGuard[Operand]:
    return isinstance(value, Array | Expression) and bool(value.shape)


def is_array_like(value: Value) -> bool:
    return has_axes(value) or isinstance(value, Range) or is_sequence(value)


def current(cx: Context, value: Operand) -> Operand:
    """The array, in a form whose elements may be read here."""
    if not isinstance(value, Expression):
        return value
    writes = cx.written[value.writes :]
    is_stale = any(
        memory.may_overlap(array, written) for array in value.arrays for written in writes
    )
    is_later = cx.barriers > value.barriers or cx.loop_depth > value.loop_depth
    return value.computed() if is_stale or is_later else value


def operand(cx: Context, value: Value) -> Operand:
    """As `np.asarray`, for an operation that is about to read the elements."""
    if isinstance(value, Array | Expression) and value.dtype.names:
        raise SourceError(TypeError, f"a kernel can't compute with a {value.describe()}")
    if isinstance(value, Array):
        return replace(value, shape=sizes.if_short(cx, value))
    return current(cx, value) if isinstance(value, Expression) else new_array(cx, value)


def reused(cx: Context, value: Value) -> Operand:
    """As `operand`, for an operation that reads each element several times."""
    array = operand(cx, value)
    is_held = isinstance(array, Array) and array.pointer.type is ir.PRIVATE
    return array if is_held or not small_arrays.is_unrolled(array.shape) else new_array(cx, array)


def as_array(cx: Context, value: Value) -> Array:
    if isinstance(value, Array):
        return value
    return value.computed() if isinstance(value, Expression) else new_array(cx, value)


def arrays_in(value: Value) -> tuple[Array, ...]:
    if isinstance(value, Expression):
        return value.arrays
    return (value,) if isinstance(value, Array) and value.shape else ()


def reader(cx: Context, value: Value, shape: Shape) -> Callable[[Index], Number]:
    """As `scalar_reader`, for an operation that needs numbers."""
    type_of(cx, value)  # for its error
    read = scalar_reader(cx, value, shape)
    return lambda index: operands.number(cx, read(index), "an element")


def scalar_reader(cx: Context, value: Value, shape: Shape) -> Callable[[Index], Value]:
    """Gives the elements of a value that is known to broadcast to `shape`."""
    views = {array: broadcasting.stretched(cx, array, shape) for array in arrays_in(value)}

    def read(index: Index) -> Value:
        at = partial(small_arrays.element, cx, index=index)
        found: dict[Value, Value] = {a: encoded.read(cx, at(view)) for a, view in views.items()}
        return _evaluate(cx, value, found)

    return read


def _evaluate(cx: Context, value: Value, found: dict[Value, Value]) -> Value:
    """`found` has the elements so far, so that an operand of several operations is built once."""
    if isinstance(value, Expression) and value not in found:
        result = value.compute(*[_evaluate(cx, each, found) for each in value.operands])
        found[value] = encoded.astype(cx, result, value.dtype)
    return found.get(value, value)


def apply(cx: Context, compute: Callable[..., Value], *values: Value) -> Value:
    """Broadcast a function of numbers. If that gives a tuple, so does this."""
    given = tuple(
        operand(cx, x) if is_array_like(x) else encoded.scalar(cx, x) or x for x in values
    )
    shape = reduce(partial(broadcasting.together, cx), [x.shape for x in given if has_axes(x)])
    if small_arrays.is_unrolled(shape):
        is_stretched = [has_axes(x) and sizes.known(x.shape) != sizes.known(shape) for x in given]
        given = tuple(reused(cx, x) if s else x for x, s in zip(given, is_stretched, strict=True))
    arrays = tuple(dict.fromkeys(array for each in given for array in arrays_in(each)))
    with cx.b.inside([]):
        sample = compute(*[_any_element(cx, x.dtype) if has_axes(x) else x for x in given])
    rules, location = cx.rules, cx.b.location

    def result(sample: Value, pick: Callable[[Value], Value]) -> Value:
        def as_written(*elements: Value) -> Value:
            outer, cx.b.location = cx.b.location, location
            with cx.under(rules):
                element = pick(compute(*elements))
            cx.b.location = outer
            return element

        if isinstance(sample, encoded.Encoded):
            dtype = sample.dtype
        else:
            dtype = precision.computed_as(cx, operands.number(cx, sample, "an element").dtype).dtype
        state = arrays, len(cx.written), cx.barriers, cx.loop_depth
        made = Expression(weakref.proxy(cx), dtype, shape, as_written, given, *state)
        constants = sizes.known(shape)
        is_small = constants is not None and math.prod(constants) <= limits.ARRAY_ELEMENTS
        return _computed(cx, made) if is_small else made

    if not isinstance(sample, Tuple):
        return result(sample, lambda element: element)
    parts = enumerate(sample.items)
    return Tuple(tuple(result(part, partial(_item, position)) for position, part in parts))


def _item(position: int, results: Value) -> Value:
    return results.children()[position]


def _any_element(cx: Context, dtype: DType) -> Value:
    nowhere = ir.Input(ir.ops.ARGUMENT, ir.PRIVATE, 0)
    return encoded.read(cx, Array(dtype, nowhere, integer(0), (), (), dtype.alignment))


def type_of(cx: Context, value: Value) -> ScalarType:
    """The element type of the array that NumPy would make of the value."""
    if is_sequence(value):
        types = [type_of(cx, item) for item in value.items]
        return reduce(cx.rules.promote, types) if types else strong(precision.default_dtype(cx))
    if isinstance(value, Array | Expression) and not value.dtype.names:
        return strong(value.dtype)
    if isinstance(value, Range):
        return strong(np.int64)
    number = operands.number(cx, value, "an element")
    may_be_python_int = number.kind == "i" or (number.kind == "u" and number.dtype != np.uint64)
    if may_be_python_int and any(path.type.weak for path in number.path_types):
        return strong(np.int64)
    return precision.as_numpy(cx, number.type)


def shape_of(cx: Context, value: Value) -> Shape:
    """The shape of the array that NumPy would make of the value."""
    if isinstance(value, Array | Expression):
        return value.shape
    if not is_array_like(value):
        return ()
    items = iteration.listed(cx, value)
    shapes = list(dict.fromkeys(sizes.require(cx, shape_of(cx, x), "an item") for x in items))
    if len(shapes) > 1:
        problem = f"an array's items must have one shape, but there are {shapes[0]} and {shapes[1]}"
        raise SourceError(ValueError, problem)
    return tuple(map(integer, (len(items), *(shapes[0] if shapes else ()))))


def new_array(cx: Context, value: Value, dtype: DType | None = None) -> Array:
    """As `np.array`, for numbers."""
    if dtype is None and has_axes(value) and is_encoded(value.dtype):
        dtype = value.dtype
    elif dtype is None:
        dtype = precision.computed_as(cx, type_of(cx, value).dtype).dtype

    def write(target: Array, source: Value) -> None:
        if isinstance(source, Array | Expression):
            small_arrays.fill(cx, target, scalar_reader(cx, current(cx, source), target.shape))
        elif is_array_like(source):
            for position, item in enumerate(iteration.listed(cx, source)):
                write(small_arrays.row(cx, target, integer(position)), item)
        else:
            number = operands.number(cx, source, "an element")
            convert = cast if source is value and not number.type.weak else stored
            memory.store(cx, target, convert(cx, number, strong(target.dtype)))

    array = small_arrays.allocate(cx, shape_of(cx, value), dtype, "a new array")
    write(array, value)
    return array
