"""NumPy's functions that make arrays, and the methods that copy one."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import numpy as np

from lanewise.compiler import ir
from lanewise.compiler.frontend.core import Context, SourceError, Value, builtin, method
from lanewise.compiler.frontend.core.dtypes import WEAK, DType, kind_of, strong
from lanewise.compiler.frontend.core.numbers import Number, boolean, integer
from lanewise.compiler.frontend.core.values import NONE, Array, Iterator, Static, Tuple, is_none
from lanewise.compiler.frontend.kinds.arrays import elements
from lanewise.compiler.frontend.operations import (
    array_assignment,
    elementwise,
    iteration,
    operators,
)
from lanewise.compiler.frontend.operations.elementwise import Expression, takes_expressions
from lanewise.compiler.frontend.scalars import encoded, operands, precision, small_arrays
from lanewise.compiler.frontend.scalars.constants import dtype_of, lift, python_value
from lanewise.compiler.frontend.scalars.conversion import cast, checked
from lanewise.compiler.frontend.scalars.sizes import Shape
from lanewise.compiler.ir.folding import distance

H = TypeVar("H", bound=Callable[..., Value])

_ZERO, _ONE, _TRUE = integer(0), integer(1), boolean(True)


def array_method(*names: str) -> Callable[[H], H]:
    """Register a method of arrays, whose handler takes an `Expression` too."""
    return lambda handler: method(Array, *names)(
        method(Expression, *names)(takes_expressions(handler))
    )


def given_dtype(cx: Context, dtype: Value, default: DType) -> DType:
    """What a `dtype=` argument asks for. Python's `float` and `complex` are the kernel's own."""
    if is_none(dtype):
        return default
    if isinstance(dtype, Static) and (dtype.object is float or dtype.object is complex):
        return precision.default_dtype(cx, WEAK[dtype.object])
    return dtype_of(dtype)


def _dtype_for(cx: Context, value: Value) -> DType:
    if isinstance(value, Array | Expression | encoded.Encoded):
        return value.dtype
    return precision.computed_as(cx, elementwise.type_of(cx, value).dtype).dtype


def _sizes(cx: Context, shape: Value) -> Shape:
    given = iteration.listed(cx, shape) if elementwise.is_array_like(shape) else [shape]
    return tuple(operands.int64(cx, size, "a size") for size in given)


def _filled(cx: Context, shape: Shape, dtype: DType, value: Value) -> Array:
    array = small_arrays.allocate(cx, shape, dtype, "a new array")
    if isinstance(value, Number) and kind_of(dtype):
        is_checked = value.is_python_int
        value = (checked if is_checked else cast)(cx, value, strong(dtype))
    array_assignment.assign(cx, array, value)
    return array


def _constant(value: Value, cx: Context, shape: Value, dtype: Value = NONE) -> Value:
    element = given_dtype(cx, dtype, precision.default_dtype(cx))
    return _filled(cx, _sizes(cx, shape), element, value)


@builtin(np.full)
def _full(cx: Context, shape: Value, fill_value: Value, dtype: Value = NONE) -> Value:
    element = given_dtype(cx, dtype, _dtype_for(cx, fill_value))
    return _filled(cx, _sizes(cx, shape), element, fill_value)


@builtin(np.full_like)
def _full_like(
    cx: Context, a: Value, fill_value: Value, dtype: Value = NONE, *, shape: Value = NONE
) -> Value:
    own = _dtype_for(cx, a)
    like = elementwise.shape_of(cx, a) if is_none(shape) else _sizes(cx, shape)
    return _filled(cx, like, given_dtype(cx, dtype, own), fill_value)


def _constant_like(
    value: Value, cx: Context, a: Value, dtype: Value = NONE, *, shape: Value = NONE
) -> Value:
    return _full_like(cx, a, value, dtype, shape=shape)


# An empty array is filled too, which costs nothing once it is in registers.
for _name, _value in {"zeros": _ZERO, "empty": _ZERO, "ones": _ONE}.items():
    builtin(getattr(np, _name))(partial(_constant, _value))
    builtin(getattr(np, f"{_name}_like"))(partial(_constant_like, _value))


@builtin(np.eye)
def _eye(cx: Context, N: Value, M: Value = NONE, k: Value = _ZERO, dtype: Value = NONE) -> Value:
    shape = _sizes(cx, Tuple((N, N if is_none(M) else M)))
    b, above = cx.b, operands.int64(cx, k, "`k`")
    element = given_dtype(cx, dtype, precision.default_dtype(cx))
    array = small_arrays.allocate(cx, shape, element, "a new array")
    return small_arrays.fill(cx, array, lambda at: boolean(b.eq(b.sub(at[1], at[0]), above)))


@builtin(np.identity)
def _identity(cx: Context, n: Value, dtype: Value = NONE) -> Value:
    return _eye(cx, n, dtype=dtype)


@builtin(np.arange)
def _arange(
    cx: Context, start: Value, stop: Value = NONE, step: Value = _ONE, dtype: Value = NONE
) -> Value:
    given = (_ZERO, start, step) if is_none(stop) else (start, stop, step)
    numbers = [operands.number(cx, value, "an argument of np.arange") for value in given]
    element = given_dtype(cx, dtype, _dtype_for(cx, Tuple((_ZERO, *numbers))))
    if all(number.kind in "biu" for number in numbers):
        items = cx.call(range, *numbers).iterate(cx)
        array = small_arrays.allocate(cx, [_length(cx, numbers, items)], element, "a new array")
        return small_arrays.fill(cx, array, lambda at: operands.number(cx, items.item(*at), "it"))
    first, last, stride = (python_value(x, "a float in np.arange") for x in numbers)
    if not stride:
        raise SourceError(ZeroDivisionError, "np.arange's step is zero")
    count = int(np.clip(np.ceil((last - first) / stride), 0, 2**62))
    array = small_arrays.allocate(cx, [integer(count).value], element, "a new array")
    array_assignment.assign(cx, array, lift(cx, np.arange(first, last, stride, dtype=element)))
    return array


def _length(cx: Context, bounds: list[Number], items: Iterator) -> ir.Value:
    """The length of a range. That of `range(i, i + 3)` is a constant, though its ends aren't."""
    if (span := distance(bounds[0].value, bounds[1].value)) is None:
        return items.length
    length = cx.call(range, _ZERO, integer(span), bounds[2]).count(cx)
    cx.check(cx.b.eq(length, items.length), OverflowError, "an end of this np.arange overflows")
    return length


@builtin(np.array)
def _array(cx: Context, object: Value, dtype: Value = NONE, *, copy: Value = _TRUE) -> Value:
    if not python_value(copy, "`copy`"):
        return _asarray(cx, object, dtype)
    own = _dtype_for(cx, object)
    if kind_of(element := given_dtype(cx, dtype, own)):
        return elementwise.new_array(cx, object, element)
    source = elementwise.as_array(cx, object) if isinstance(object, Expression) else object
    source = operands.array(source, f"what np.array makes an array of {element} from")
    return _filled(cx, source.shape, element, source)


@builtin(np.asarray, np.asanyarray)
@takes_expressions
def _asarray(cx: Context, a: Value, dtype: Value = NONE) -> Value:
    is_one = isinstance(a, Array | Expression) and given_dtype(cx, dtype, a.dtype) == a.dtype
    return a if is_one else _array(cx, a, dtype)


def copy(cx: Context, array: Value) -> Array:
    return operands.array(_array(cx, array), "the copy")


@builtin(np.copy)
@method(Array, "copy")
def _copy(cx: Context, a: Value) -> Value:
    """A record's fields are loaded, so that they can be assigned to another record later."""
    return elements(cx, a) if isinstance(a, Array) and a.is_record else copy(cx, a)


@array_method("astype")
@method(Number, "astype")
@method(encoded.Encoded, "astype")
def _astype(cx: Context, x: Value, dtype: Value, /, *, copy: Value = _TRUE) -> Value:
    element = given_dtype(cx, dtype, precision.default_dtype(cx))
    precision.ask_for(cx, element)
    if element.names:
        raise SourceError(TypeError, "a number can't become a record")
    if not python_value(copy, "`copy`") and _dtype_for(cx, x) == element:
        return x
    convert = partial(encoded.astype, cx, dtype=element)
    return elementwise.apply(cx, convert, x) if elementwise.has_axes(x) else convert(x)


if hasattr(np, "astype"):
    builtin(np.astype)(_astype)


@method(Array, "tolist")
def _tolist(cx: Context, array: Array) -> Value:
    def item(value: Value) -> Value:
        return cx.call(operators.get_attribute(cx, value, "tolist"))

    if number := array.as_number(cx):
        return item(number)
    return Tuple(tuple(map(item, iteration.listed(cx, array))), list if array.shape else tuple)


def _through(function: Any, cx: Context, array: Value, *args: Value, **named: Value) -> Value:
    return cx.call(function, array, *args, **named)


@array_method("conj", "conjugate")
def _conjugate(cx: Context, array: Array | Expression) -> Value:
    """Unlike `np.conj`, the method gives a real array itself."""
    return array if kind_of(array.dtype) in ("b", "i", "u", "f") else cx.call(np.conj, array)


for _name, _function in {"clip": np.clip, "round": np.round}.items():
    array_method(_name)(partial(_through, _function))
builtin(np.shape)(
    takes_expressions(lambda cx, a: Tuple(tuple(map(integer, elementwise.shape_of(cx, a)))))
)
builtin(np.ndim)(takes_expressions(lambda cx, a: integer(len(elementwise.shape_of(cx, a)))))
