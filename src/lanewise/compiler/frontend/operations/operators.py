"""Python's operators and truth, on values of every kind."""

from __future__ import annotations

import dataclasses
import enum
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from lanewise.compiler import ir
from lanewise.compiler.frontend import prelude
from lanewise.compiler.frontend.core import messages
from lanewise.compiler.frontend.core.context import Context
from lanewise.compiler.frontend.core.dtypes import INT
from lanewise.compiler.frontend.core.errors import SourceError
from lanewise.compiler.frontend.core.numbers import Number, boolean
from lanewise.compiler.frontend.core.symbols import MIRRORED, mismatch, python_operator
from lanewise.compiler.frontend.core.values import (
    Array,
    EnumMember,
    HostObject,
    Keywords,
    Method,
    Range,
    Static,
    StringChoice,
    Tuple,
    Value,
    is_text,
)
from lanewise.compiler.frontend.flow import merging
from lanewise.compiler.frontend.flow.path_types import on_each_path
from lanewise.compiler.frontend.operations import arithmetic, comparison
from lanewise.compiler.frontend.operations.iteration import is_sequence, iterator
from lanewise.compiler.frontend.operations.showing import contents
from lanewise.compiler.frontend.scalars import conversion
from lanewise.compiler.frontend.scalars.constants import is_constant, lift, python_value
from lanewise.compiler.frontend.scalars.guarding import class_member, guarded_call, guarded_lookup
from lanewise.compiler.frontend.scalars.operands import maybe_number
from lanewise.compiler.guards import MISSING
from lanewise.compiler.hostcall_requests import by_keywords
from lanewise.compiler.ir import ops
from lanewise.compiler.ir.builder import FALSE, TRUE
from lanewise.compiler.source.libraries import is_helper
from lanewise.compiler.source.trees import is_generated

_ELEMENTWISE = "A kernel works on one element at a time: index the array, in a loop if need be."


def special_method(cx: Context, value: Value, name: str) -> Method | None:
    """The method `__name__`, if the user's class defines it."""
    if isinstance(value, Tuple):
        kind = value.kind
    elif isinstance(value, Static) and not isinstance(value.object, type | enum.Enum):
        kind = type(value.object)
    else:
        return None
    method = class_member(cx, kind, f"__{name}__")
    if not is_helper(method) or is_generated(method):
        return None
    return Method(Static(method), (value,))


def truth(cx: Context, value: Value) -> ir.Value:
    if number := maybe_number(cx, value):
        return conversion.truth(cx.b, number)
    if method := special_method(cx, value, "bool") or special_method(cx, value, "len"):
        return truth(cx, cx.call(method))
    match value:
        case Array():
            raise SourceError(ValueError, "the truth of a whole array is ambiguous", _ELEMENTWISE)
        case Tuple():
            return ir.Const(
                ir.BOOL, bool(value.items) or not (is_sequence(value) or value.kind is Keywords)
            )
        case Range():
            return cx.b.ne(iterator(cx, value).length, 0)
        case Static():
            return truth(cx, at_compile_time(cx, bool, value))
        case StringChoice() if value.is_among_constants:
            return truth(
                cx, merging.for_each(cx, value, lambda text: at_compile_time(cx, bool, text))
            )
        case HostObject():
            raise SourceError(
                TypeError, f"only the host knows whether this {value.describe()} is true"
            )
    return TRUE


def at_compile_time(
    cx: Context, function: object, /, *arguments: Value, **keywords: Value
) -> Value:
    """Call a function that has no effects, while compiling."""
    assert callable(function)
    role = f"an argument of {getattr(function, '__name__', 'the function')}"
    for argument in (*arguments, *keywords.values()):
        _check_frozen(argument)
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
    """Call a function that makes text: now if its arguments are known, and else when it is read."""
    if all(map(is_constant, (*values, *named.values()))):
        return at_compile_time(cx, function, *values, **named)
    if named:
        function = partial(by_keywords, function, tuple(named))
    return messages.applied(function, *[contents(cx, v) for v in (*values, *named.values())])


def _check_frozen(value: Value) -> None:
    if isinstance(value, Static) and isinstance(value.object, dict | set | bytearray):
        problem = f"a {value.describe()} could change after the kernel is compiled"
        raise SourceError(TypeError, problem, "Use a tuple or a frozenset.")


def _are_flags(*values: Value) -> bool:
    return all(isinstance(x, Static) and isinstance(x.object, enum.Flag) for x in values)


def unary(cx: Context, name: str, x: Value) -> Value:
    if _are_flags(x):
        return at_compile_time(cx, python_operator(name), x)
    if number := maybe_number(cx, x):
        return on_each_path(cx, name, partial(arithmetic.unary, cx, name), number)
    if method := special_method(cx, x, name):
        return cx.call(method)
    raise mismatch(name, x.describe(), fix=_ELEMENTWISE if isinstance(x, Array) else "")


def binary(cx: Context, name: str, x: Value, y: Value) -> Value:
    if not _are_flags(x, y) and (p := maybe_number(cx, x)) and (q := maybe_number(cx, y)):
        return on_each_path(cx, name, partial(arithmetic.binary, cx, name), p, q)
    if result := _overloaded(cx, x, name, y) or _overloaded(cx, y, f"r{name}", x):
        return result
    if is_text(x) or is_text(y):
        return as_text(cx, python_operator(name), x, y)
    if name == "add" and is_sequence(x) and is_sequence(y):
        assert isinstance(x, Tuple) and isinstance(y, Tuple)
        cx.spend(len(x.items) + len(y.items))
        return Tuple(x.items + y.items, list if x.kind is list else tuple)
    for items, count in ((x, y), (y, x)):
        if (
            name == "mul"
            and is_sequence(items)
            and isinstance(count, Number)
            and count.kind in "iu"
        ):
            assert isinstance(items, Tuple)
            copies = max(int(python_value(count, "the number of repeats")), 0) if items.items else 0
            cx.spend(len(items.items) * copies)
            return Tuple(items.items * copies, list if items.kind is list else tuple)
    if isinstance(x, Static) and isinstance(y, Static):
        return at_compile_time(cx, python_operator(name), x, y)
    raise _mismatch(name, x, y)


def compare(cx: Context, name: str, x: Value, y: Value) -> Value:
    if (p := maybe_number(cx, x)) and (q := maybe_number(cx, y)):
        return on_each_path(cx, "compare", partial(comparison.compare, cx, name), p, q)
    if result := _overloaded(cx, x, name, y) or _overloaded(cx, y, MIRRORED[name], x):
        return result
    if name == "ne" and (result := _overloaded(cx, x, "eq", y)):
        return boolean(cx.b.invert(truth(cx, result)))
    if isinstance(x, Tuple) and isinstance(y, Tuple) and _family(x) is _family(y):
        return boolean(_compare_items(cx, name, _compared(name, x), _compared(name, y)))
    if is_constant(x) and is_constant(y):
        return at_compile_time(cx, python_operator(name), x, y)
    if isinstance(x, StringChoice) and x.is_among_constants:
        return merging.for_each(cx, x, lambda text: compare(cx, name, text, y))
    if isinstance(y, StringChoice) and y.is_among_constants:
        return merging.for_each(cx, y, lambda text: compare(cx, name, x, text))
    if (
        name not in ("eq", "ne")
        or isinstance(x, Array | HostObject)
        or isinstance(y, Array | HostObject)
    ):
        raise _mismatch(name, x, y)
    equal = _is_same_member(cx, x, y) or FALSE
    return boolean(equal if name == "eq" else cx.b.invert(equal))


def identical(cx: Context, x: Value, y: Value) -> ir.Value:
    if equal := _is_same_member(cx, x, y):
        return equal
    is_open = is_text(x) and is_text(y) and not (is_constant(x) and is_constant(y))
    if (isinstance(x, Static) or isinstance(y, Static)) and not is_open:
        both = isinstance(x, Static) and isinstance(y, Static) and x.object is y.object
        return ir.Const(ir.BOOL, both)
    if isinstance(x, Number) and isinstance(y, Number) and x.kind == y.kind == "b":
        return cx.b.and_(cx.b.eq(x.value, y.value), x.type == y.type)
    if x is y and not isinstance(x, Number):
        return TRUE
    raise SourceError(
        TypeError, f"`is` can't compare {x.describe()} with {y.describe()}", "Use ==."
    )


def contains(cx: Context, container: Value, item: Value) -> ir.Value:
    b = cx.b
    if method := special_method(cx, container, "contains"):
        return truth(cx, cx.call(method, item))
    if isinstance(container, Static) and isinstance(container.object, dict):
        found = guarded_lookup(cx, container.object, python_value(item, "a dictionary's key"))
        return FALSE if found is MISSING else TRUE
    _check_frozen(container)
    if isinstance(container, Static) and is_constant(item):
        return truth(cx, at_compile_time(cx, python_operator("contains"), container, item))
    if isinstance(item, StringChoice) and item.is_among_constants:
        return truth(cx, merging.for_each(cx, item, lambda s: boolean(contains(cx, container, s))))
    if isinstance(container, Range) and isinstance(item, Number) and item.kind in "iu":
        is_int64, value = conversion.fits(cx, item, INT), conversion.cast(cx, item, INT).value
        return b.and_(is_int64, _is_in_range(cx, value, container))
    if isinstance(container, Tuple) and is_sequence(container):
        matches = [truth(cx, compare(cx, "eq", item, other)) for other in container.items]
        return reduce(b.or_, matches, FALSE)
    return truth(cx, cx.call(prelude.contains, container, item))


def _is_in_range(cx: Context, value: ir.Value, span: Range) -> ir.Value:
    b, start, stop = cx.b, span.start, span.stop
    up = b.and_(b.le(start, value), b.lt(value, stop))
    down = b.and_(b.lt(stop, value), b.le(value, start))
    is_falling = b.lt(span.step, 0)
    # Only a uint64 holds every distance between two int64s.
    distance = b.cast(b.select(is_falling, b.sub(start, value), b.sub(value, start)), ir.U64)
    on_step = b.eq(b.binary(ops.MOD, distance, b.cast(b.unary(ops.ABS, span.step), ir.U64)), 0)
    return b.and_(b.select(is_falling, down, up), on_step)


def _overloaded(cx: Context, x: Value, name: str, y: Value) -> Value | None:
    method = special_method(cx, x, name)
    result = cx.call(method, y) if method else None
    return None if isinstance(result, Static) and result.object is NotImplemented else result


def _mismatch(name: str, x: Value, y: Value) -> SourceError:
    has_array = isinstance(x, Array) or isinstance(y, Array)
    return mismatch(name, x.describe(), y.describe(), fix=_ELEMENTWISE if has_array else "")


def _family(value: Tuple) -> type:
    return tuple if issubclass(value.kind, tuple | np.void) else value.kind


def _compared(name: str, value: Tuple) -> Tuple:
    """The items that a comparison looks at."""
    options = getattr(value.kind, "__dataclass_params__", None)
    if options is None:
        return value
    option = "eq" if name in ("eq", "ne") else "order"
    if not getattr(options, option):
        raise mismatch(name, value.describe(), fix=f"Declare it with @dataclass({option}=True).")
    pairs = zip(dataclasses.fields(value.kind), value.items, strict=True)
    return Tuple(tuple(item for field, item in pairs if field.compare))


def _compare_items(cx: Context, name: str, x: Tuple, y: Tuple) -> ir.Value:
    """Compare as Python does tuples: by the first items that differ."""
    b = cx.b
    result: ir.Value = ir.Const(ir.BOOL, python_operator(name)(len(x.items), len(y.items)))
    for p, q in reversed(list(zip(x.items, y.items, strict=False))):
        equal = truth(cx, compare(cx, "eq", p, q))
        if name in ("eq", "ne"):
            result = b.select(equal, result, name == "ne")
        else:
            result = b.select(equal, result, truth(cx, compare(cx, name, p, q)))
    return result


def _is_same_member(cx: Context, x: Value, y: Value) -> ir.Value | None:
    if isinstance(x, EnumMember) or isinstance(y, EnumMember):
        joined = merging.join(cx, x, y)
        if isinstance(joined, EnumMember):
            return cx.b.eq(*merging.parts(cx, x, joined), *merging.parts(cx, y, joined))
    return None
