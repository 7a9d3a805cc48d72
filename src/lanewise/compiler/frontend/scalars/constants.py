"""Brings Python objects into a kernel as constants, and evaluates calls at compile time."""

from __future__ import annotations

import dataclasses
import enum
import functools
import math
import operator
from collections.abc import Callable
from functools import partial
from types import MethodType
from typing import Any

import numpy as np

from lanewise.compiler import guards, ir, limits
from lanewise.compiler.frontend.core import Context, SourceError, Value, dtypes, messages
from lanewise.compiler.frontend.core.dtypes import DType
from lanewise.compiler.frontend.core.host_numbers import number_of
from lanewise.compiler.frontend.core.numbers import Number
from lanewise.compiler.frontend.core.values import Array, Method, Slice, Static, Tuple, within
from lanewise.compiler.frontend.scalars import precision
from lanewise.compiler.frontend.scalars.conversion import literal, python_scalar
from lanewise.compiler.frontend.scalars.guarding import guard_class, guarded_attribute, guarded_call
from lanewise.compiler.hostcall_requests import by_keywords
from lanewise.compiler.ir import ops
from lanewise.compiler.ir.builder import integer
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
    if isinstance(thing, enum.Enum | str):
        return Static(thing)
    guard_class(cx, thing)
    _check_subclass(thing)
    if isinstance(thing, np.ndarray | np.void):
        return _table(cx, thing)
    if isinstance(thing, np.generic):
        precision.require(cx, thing.dtype, "a constant of")
        return literal(dtypes.strong(element_type(thing.dtype)), thing)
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


def varying(cx: Context, reader: Callable[..., Any], owner: object, key: object) -> Number | None:
    """`reader(owner, key)`, if it is a number that keeps changing. It then needs no guard."""
    if expression := cx.varying.read(reader, owner, key):
        lift(cx, expression.value)  # for its errors
        return number_of(expression)
    return None


def attribute(cx: Context, owner: object, name: str) -> Value:
    return varying(cx, getattr, owner, name) or lift(cx, guarded_attribute(cx, owner, name))


def is_constant(value: Value) -> bool:
    if isinstance(value, Tuple):
        return all(map(is_constant, value.items))
    return isinstance(value, Static) or (isinstance(value, Number) and value.known is not None)


def python_value(value: Value, role: str) -> Any:
    """The object that a constant stands for."""
    if not is_constant(value):
        raise SourceError(
            TypeError,
            f"{role} must be a constant, known while compiling, but this {value.describe()} isn't",
            "Use a literal, a global, or a parameter that is annotated lw.Const[...].",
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
    return lift(cx, result)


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
    if dtype.names is None and not dtypes.kind_of(dtype):
        raise SourceError(TypeError, f"a kernel can't use the dtype {dtype}")
    return dtype


def contiguous(shape: tuple[int, ...], itemsize: int) -> tuple[tuple[ir.Value, ...], ...]:
    """The shape and the strides of an array in C order."""
    strides = [itemsize * math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    return tuple(map(integer, shape)), tuple(map(integer, strides))


def _sequence(cx: Context, thing: tuple[Any, ...] | list[Any]) -> Tuple:
    _check_size(8 * len(thing))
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
    _check_size(array.nbytes)
    dtype, guard = element_type(array.dtype), guards.Contents(array, is_own=array is not thing)
    cx.guard(id(array), guard)
    if dtype.names:
        guarded_attribute(cx, dtype, "names")
    shape, strides = contiguous(array.shape, dtype.itemsize)
    pointer = cx.b.input(ops.CONSTANT_TABLE, guard.contents, ir.GLOBAL)
    return Array(dtype, pointer, integer(0), shape, strides, dtype.alignment, writable=False)


def _check_size(size: int) -> None:
    if size > limits.TABLE_BYTES:
        problem = f"a constant table of {size:,} bytes is above the limit of {limits.TABLE_BYTES:,}"
        raise SourceError(ValueError, problem, "Pass it to the kernel as an argument.")
