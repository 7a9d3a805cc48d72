"""Brings Python objects into a kernel as constants, and evaluates calls at compile time."""

from __future__ import annotations

import dataclasses
import enum
import functools
import math
import operator
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from types import MethodType
from typing import Any

import numpy as np

from lanewise.compiler import guards, ir, limits
from lanewise.compiler.constant_keys import is_number
from lanewise.compiler.frontend.core import Context, SourceError, Value, dtypes, messages
from lanewise.compiler.frontend.core.dtypes import DType
from lanewise.compiler.frontend.core.host_numbers import number_of
from lanewise.compiler.frontend.core.numbers import Number
from lanewise.compiler.frontend.core.objects import Object
from lanewise.compiler.frontend.core.values import (
    Array,
    Method,
    PythonBuffer,
    Slice,
    Static,
    Tuple,
    within,
)
from lanewise.compiler.frontend.core.varying import Expression, is_passed
from lanewise.compiler.frontend.scalars import encoded, precision
from lanewise.compiler.frontend.scalars.conversion import literal, python_scalar
from lanewise.compiler.frontend.scalars.guarding import guard_class, guarded_attribute, guarded_call
from lanewise.compiler.hostcall_requests import by_keywords
from lanewise.compiler.ir import ops
from lanewise.compiler.ir.builder import integer
from lanewise.compiler.signature import ArrayType
from lanewise.compiler.subclasses import overridden

_BARE = np.ndarray, tuple, list, int, float, complex, functools.partial

_SETTINGS = 64
"""The longest list whose numbers may vary. A longer one is a table."""


class Instances:
    """Dataclasses and named tuples from outside the kernel may have more than their fields."""

    def __init__(self) -> None:
        self.constants: dict[int, object] = {}
        self.extra_attributes: set[tuple[type, str]] = set()
        """The attributes besides fields that the arguments have, with their classes."""


def lift(cx: Context, thing: Any) -> Value:
    if weak := dtypes.WEAK.get(type(thing)):
        return python_scalar(cx, literal(weak, thing))
    if isinstance(thing, enum.Enum | str | bytes):
        return Static(thing)
    guard_class(cx, thing)
    _check_subclass(thing)
    if is_passed(thing):
        return _global_array(cx, cx.varying.reference(thing), "an array in a constant")
    if isinstance(thing, np.void) and is_passed(view := np.asarray(thing)):
        return own_table(cx, view)
    if isinstance(thing, np.ndarray | np.void):
        return _table(cx, thing)
    if isinstance(thing, np.generic):
        if dtypes.is_encoded(element_type(thing.dtype)):
            return encoded.literal(cx, thing)
        precision.require(cx, thing.dtype, "a constant of")
        return literal(dtypes.strong(thing.dtype), thing)
    for kind in dtypes.WEAK:
        if isinstance(thing, kind):
            return lift(cx, kind(thing))
    if isinstance(thing, tuple | list) and not hasattr(thing, "n_fields"):  # as sys.float_info has
        return _sequence(cx, thing)
    if isinstance(thing, slice):
        return Slice(lift(cx, thing.start), lift(cx, thing.stop), lift(cx, thing.step))
    if isinstance(thing, range):
        return cx.call(range, *[lift(cx, n) for n in (thing.start, thing.stop, thing.step)])
    if isinstance(thing, MethodType):
        return Method(Static(thing.__func__), (lift(cx, thing.__self__),))
    if isinstance(thing, functools.partial):
        cx.guard(id(thing), guards.Entries(thing.keywords))
        keywords = {name: lift(cx, value) for name, value in thing.keywords.items()}
        return Method(lift(cx, thing.func), tuple(lift(cx, a) for a in thing.args), keywords)
    if dataclasses.is_dataclass(thing) and not isinstance(thing, type):
        names = tuple(field.name for field in dataclasses.fields(thing))
        return _instance(cx, thing, tuple(attribute(cx, thing, name) for name in names), names)
    return Static(thing)


def varying(
    cx: Context, reader: Callable[..., Any], owner: object, key: object, name: str = ""
) -> Value | None:
    """`reader(owner, key)`, if the host reads it before each launch. It then needs no guard."""
    if not (expression := cx.varying.read(reader, owner, key)):
        return None
    if is_number(expression.value):
        lift(cx, expression.value)  # for its errors
        return number_of(expression)
    _check_subclass(expression.value)
    return _global_array(cx, expression, f"the array {name or key!r}")


def passed_array(cx: Context, leaf: int, type: ArrayType) -> Array:
    dtype = element_type(type.dtype)
    alignment = dtype.alignment if type.aligned else 1
    array = Array(dtype, *cx.b.array_argument(leaf, type), alignment, frozenset({leaf}))
    cx.arguments[leaf] = array
    return array


def _global_array(cx: Context, expression: Expression, name: str) -> Array:
    if expression.value.dtype.names:  # which can be set in place
        guarded_attribute(cx, expression.value.dtype, "names")
    leaf, type = cx.varying.array_leaf(expression, name)
    cx.global_shapes[leaf] = expression.value.shape
    return passed_array(cx, leaf, type)


def attribute(cx: Context, owner: object, name: str) -> Value:
    return varying(cx, getattr, owner, name) or lift(cx, guarded_attribute(cx, owner, name))


def is_constant(value: Value) -> bool:
    if isinstance(value, Tuple):
        return not isinstance(value, Object) and all(map(is_constant, value.items))
    return isinstance(value, Static) or (isinstance(value, Number) and value.known is not None)


def python_value(value: Value, role: str) -> Any:
    """The object that a constant stands for."""
    if not is_constant(value):
        could_be = all(isinstance(x, Number | Static) or type(x) is Tuple for x in within(value))
        raise SourceError(
            TypeError,
            f"{role} must be a constant, known while compiling, but this {value.describe()} isn't",
            "Use a literal, a global, or a parameter that is annotated lw.Const[...]." * could_be,
        )
    if isinstance(value, Tuple):
        items = [python_value(item, role) for item in value.items]
        return assemble(value.kind, value.names, *items)
    return value.to_host().expression[0]


def assemble(kind: Any, names: tuple[str, ...] | None, *items: object) -> object:
    """The Python object that a `Tuple` stands for."""
    if issubclass(kind, tuple):
        return tuple.__new__(kind, items)
    if names is None or kind is np.void:
        return list(items) if kind is list else items
    made = object.__new__(kind)
    for name, item in zip(names, items, strict=True):
        object.__setattr__(made, name, item)
    return made


def at_compile_time(
    cx: Context, function: object, /, *arguments: Value, **keywords: Value
) -> Value:
    """Call a pure function on constants, at compile time."""
    assert callable(function)
    role = f"an argument of {getattr(function, '__name__', 'the function')}"
    for argument in (*arguments, *keywords.values()):
        check_frozen(argument)
    given = [python_value(argument, role) for argument in arguments]
    named = {name: python_value(argument, role) for name, argument in keywords.items()}
    try:
        result = guarded_call(cx, function, *given, **named)
    except SourceError:
        raise
    except Exception as error:
        builtin = next(kind for kind in type(error).__mro__ if kind.__module__ == "builtins")
        raise SourceError(builtin, str(error)) from None
    return own_table(cx, result) if is_passed(result) else lift(cx, result)


def as_text(cx: Context, function: Callable[..., Any], /, *values: Value, **named: Value) -> Value:
    """Call a function that makes text: at compile time if possible, and else on the host."""
    given = *values, *named.values()
    varies = any(isinstance(x, Number) and x.varies for each in given for x in within(each))
    if not varies and all(map(is_constant, given)):
        return at_compile_time(cx, function, *values, **named)
    if named:
        function = partial(by_keywords, function, tuple(named))
    return messages.applied(function, *[v.snapshot(cx) for v in given])


def check_frozen(value: Value) -> None:
    if isinstance(value, Static) and isinstance(value.object, dict | set | bytearray):
        problem = f"a {value.describe()} could change after the kernel is compiled"
        raise SourceError(TypeError, problem, "Use a tuple or a frozenset.")


def dtype_of(value: Value) -> DType:
    thing = python_value(value, "a dtype")
    try:
        dtype = np.dtype(thing)
    except (TypeError, ValueError):
        problem = f"{thing!r}, of the type {type(thing).__name__}, is not a dtype"
        raise SourceError(TypeError, problem, "Use one of NumPy's, such as np.float32.") from None
    return element_type(dtype)


def element_type(dtype: DType) -> DType:
    """`dtype`, if a kernel supports it. A record's fields are checked when they are used."""
    is_known = dtypes.is_time(dtype) or dtypes.is_float8(dtype) or dtype.char == "S"
    if dtypes.is_encoded(dtype) and not (is_known and dtype.itemsize):
        raise SourceError(TypeError, f"a kernel can't use the dtype {dtype}")
    return dtype


def contiguous(shape: tuple[int, ...], itemsize: int) -> tuple[tuple[ir.Value, ...], ...]:
    """The shape and the strides of an array in C order."""
    strides = [itemsize * math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    return tuple(map(integer, shape)), tuple(map(integer, strides))


def own_table(cx: Context, array: np.ndarray[Any, Any]) -> Array:
    """A read-only array that the compiler has made, and so never changes."""
    if is_passed(array):
        name = f"a constant of {array.nbytes:,} bytes"
        return replace(_global_array(cx, cx.varying.constant(array), name), writable=False)
    return _compiled_in(cx, array, array.tobytes())


def _long_sequence(cx: Context, thing: tuple[Any, ...] | list[Any]) -> PythonBuffer:
    """One that is too long to hold item by item."""
    kinds = set(map(type, thing))
    array = np.array(thing) if len(kinds) == 1 and kinds <= dtypes.WEAK.keys() else None
    if array is None or array.dtype != dtypes.WEAK[kinds.pop()].dtype:
        problem = (
            f"a constant {type(thing).__name__} of {len(thing):,} items is above the limit of "
            f"{limits.TABLE_BYTES // 8:,}, unless they are Python's numbers of one type"
        )
        raise SourceError(ValueError, problem, "Make a NumPy array or an lw.Array of it.")
    if isinstance(thing, list):
        cx.guard(id(thing), guards.Items(thing))
    table = own_table(cx, array.astype(precision.computed_as(cx, array.dtype).dtype))
    return PythonBuffer(table, list if isinstance(thing, list) else tuple)


def _sequence(cx: Context, thing: tuple[Any, ...] | list[Any]) -> Value:
    if 8 * len(thing) > limits.TABLE_BYTES:
        return _long_sequence(cx, thing)
    depth = cx.depth
    cx.descend()
    changing = {}
    if isinstance(thing, list):
        for index in range(len(thing)) if len(thing) <= _SETTINGS else ():
            if number := varying(cx, operator.getitem, thing, index):
                changing[index] = number
        cx.guard(id(thing), guards.Items(thing, set(changing)))
    items = tuple([changing.get(index) or lift(cx, item) for index, item in enumerate(thing)])
    cx.depth = depth
    if isinstance(thing, tuple) and hasattr(thing, "_fields"):
        if hasattr(thing, "__dict__"):
            return _instance(cx, thing, items, thing._fields)
        return Tuple(items, type(thing), thing._fields)
    return Tuple(items, list if isinstance(thing, list) else tuple)


def _instance(cx: Context, thing: Any, items: tuple[Value, ...], names: tuple[str, ...]) -> Tuple:
    cx.state(Instances).constants[id(thing)] = thing
    return Tuple(items, type(thing), names, source=thing)


def _check_subclass(thing: object) -> None:
    """Reject a subclass whose overrides a kernel would ignore. A named tuple keeps its methods."""
    kind: type = type(thing)
    base = next((base for base in _BARE if issubclass(kind, base)), kind)
    if base is kind or (base is tuple and hasattr(kind, "_fields")):
        return
    if base is np.ndarray and isinstance(thing, np.ma.MaskedArray):
        problem = "a kernel can't use a masked array, as its arrays have no mask"
        raise SourceError(TypeError, problem, "Use its .filled(value), or its .data and its .mask.")
    if name := overridden(kind, base):
        problem = f"a kernel can't use a constant {kind.__name__}: its own {name} would be ignored"
        plain = "np.asarray(...) of it" if base is np.ndarray else f"a plain {base.__name__}"
        raise SourceError(TypeError, problem, f"Use {plain}.")


def _table(cx: Context, thing: Any) -> Array:
    array = thing if isinstance(thing, np.ndarray) else np.asarray(thing)
    dtype, guard = element_type(array.dtype), guards.Contents(array, is_own=array is not thing)
    cx.guard(id(array), guard)
    if dtype.names:
        guarded_attribute(cx, dtype, "names")
    return _compiled_in(cx, array, guard.contents)


def _compiled_in(cx: Context, array: np.ndarray[Any, Any], contents: bytes) -> Array:
    dtype, (shape, strides) = array.dtype, contiguous(array.shape, array.itemsize)
    pointer = cx.b.input(ops.CONSTANT_TABLE, contents, ir.GLOBAL)
    return Array(dtype, pointer, integer(0), shape, strides, dtype.alignment, writable=False)
