"""Built-ins that ask about types, and others that run while compiling."""

from __future__ import annotations

import typing
from functools import partial
from typing import Any

import numpy as np

from lanewise.compiler.frontend.core import (
    Context,
    SourceError,
    Value,
    builtin,
    dtypes,
    hints,
    method,
)
from lanewise.compiler.frontend.core.numbers import Number, boolean
from lanewise.compiler.frontend.core.values import Array, HostObject, Static
from lanewise.compiler.frontend.kinds import objects
from lanewise.compiler.frontend.operations import operators
from lanewise.compiler.frontend.scalars.constants import (
    as_text,
    at_compile_time,
    is_constant,
    python_value,
)

_TEXT_METHODS = (
    *("capitalize", "lower", "swapcase", "title", "upper", "center", "ljust", "rjust", "zfill"),
    *("lstrip", "rstrip", "strip", "removeprefix", "removesuffix", "replace", "format", "join"),
)
"""The methods of `str` that return a string."""


@builtin(type)
def _type(cx: Context, value: Value, /) -> Static:
    return Static(value.python_type())


@builtin(isinstance)
def _isinstance(cx: Context, value: Value, kinds: Value, /) -> Value:
    return at_compile_time(cx, issubclass, _type(cx, value), kinds)


@builtin(callable)
def _callable(cx: Context, value: Value, /) -> Value:
    return boolean("__call__" in dir(_type(cx, value).object))


@builtin(getattr)
def _getattr(cx: Context, owner: Value, name: Value, default: Value | None = None, /) -> Value:
    text = str(python_value(name, "an attribute's name"))
    if default and (found := objects.field_or(cx, owner, text, lambda: default)):
        return found
    try:
        return operators.get_attribute(cx, owner, text)
    except SourceError as error:
        if default and error.builtin is AttributeError:
            return default
        raise


@builtin(hasattr)
def _hasattr(cx: Context, owner: Value, name: Value, /) -> Value:
    if known := objects.has_field(cx, owner, str(python_value(name, "an attribute's name"))):
        return known
    missing = Value()
    return boolean(_getattr(cx, owner, name, missing) is not missing)


def _of_types(function: object, cx: Context, *values: Value, **named: Value) -> Value:
    """Call a function that looks only at its arguments' types."""

    def stand_in(value: Value) -> Value:
        if isinstance(value, Number) and value.type.weak and value.fixed is None:
            return Static(dtypes.PYTHON_TYPES[value.type](0))
        is_typed = isinstance(value, Array) or (isinstance(value, Number) and not value.type.weak)
        return Static(value.dtype) if isinstance(value, Number | Array) and is_typed else value

    return at_compile_time(cx, function, *map(stand_in, values), **named)


def _of_constants(function: Any, cx: Context, *values: Value, **named: Value) -> Value:
    if not all(map(is_constant, values)):
        problem = f"a kernel can call {function.__name__}() only on constants"
        raise SourceError(TypeError, problem, hints.for_call(function))
    return at_compile_time(cx, function, *values, **named)


def _of_text(name: str, cx: Context, text: Value, /, *values: Value, **named: Value) -> Value:
    return as_text(cx, getattr(str, name), text, *values, **named)


builtin(typing.cast)(lambda cx, kind, value: value)
for _function in (np.finfo, np.iinfo, np.result_type, np.promote_types, np.can_cast):
    builtin(_function)(partial(_of_types, _function))
for _other in (np.dtype, np.issubdtype, issubclass, ord):
    builtin(_other)(lambda cx, *values, f=_other, **named: at_compile_time(cx, f, *values, **named))
for _container in (sorted, frozenset):
    builtin(_container)(partial(_of_constants, _container))
for _maker in (str, repr, format, chr, hex, bin, oct):
    builtin(_maker)(partial(lambda f, cx, *values: as_text(cx, f, *values), _maker))
for _name in _TEXT_METHODS:
    method(HostObject, _name)(partial(_of_text, _name))
