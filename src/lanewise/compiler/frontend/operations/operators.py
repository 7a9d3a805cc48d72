"""Python's operators, attributes and subscripts, on values of every kind.

Each tries the numbers, then the special methods of the user's classes, and then the `Value`s.
"""

from __future__ import annotations

import enum
from functools import cached_property, partial
from types import FunctionType
from typing import NoReturn

from lanewise.compiler import ir
from lanewise.compiler.frontend.core import Context, SourceError, Value, hints
from lanewise.compiler.frontend.core.errors import unsupported
from lanewise.compiler.frontend.core.numbers import Number, boolean
from lanewise.compiler.frontend.core.registry import METHODS
from lanewise.compiler.frontend.core.symbols import MIRRORED, mismatch, python_operator
from lanewise.compiler.frontend.core.values import Method, Static, Tuple, is_text
from lanewise.compiler.frontend.flow.number_joins import on_each_path
from lanewise.compiler.frontend.operations import arithmetic, iteration
from lanewise.compiler.frontend.scalars import conversion
from lanewise.compiler.frontend.scalars.constants import at_compile_time, is_constant, lift, varying
from lanewise.compiler.frontend.scalars.encoded import Encoded
from lanewise.compiler.frontend.scalars.guarding import class_member
from lanewise.compiler.guards import MISSING
from lanewise.compiler.ir.builder import TRUE
from lanewise.compiler.source.libraries import is_helper
from lanewise.compiler.source.trees import is_generated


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


def own_iterator(cx: Context, value: Value) -> Value:
    """What the `__iter__` of the user's class gives, or else the value itself."""
    if not (method := special_method(cx, value, "iter")):
        return value
    if special_method(cx, result := cx.call(method), "next"):
        raise unsupported("an iterator with a __next__ method", "Write __iter__ as a generator.")
    return result


def class_attribute(cx: Context, instance: Value, kind: type, name: str) -> Value | None:
    """What an instance gets from its class: a method, a property or a constant."""
    if name == "__class__":
        return Static(kind)
    if number := varying(cx, getattr, kind, name):
        return number
    member = class_member(cx, kind, name)
    if isinstance(member, property | cached_property):
        getter = member.fget if isinstance(member, property) else member.func
        return cx.call(Static(getter), instance)
    if isinstance(member, FunctionType):
        return Method(Static(member), (instance,))
    is_wrapper = isinstance(member, staticmethod | classmethod)
    if member is MISSING or (hasattr(type(member), "__get__") and not is_wrapper):
        return None
    return lift(cx, getattr(kind, name))


def truth(cx: Context, value: Value) -> ir.Value:
    if number := value.as_number(cx):
        return conversion.truth(cx.b, number)
    if method := special_method(cx, value, "bool") or special_method(cx, value, "len"):
        return truth(cx, cx.call(method))
    return value.truth(cx)


def unary(cx: Context, name: str, x: Value) -> Value:
    if not _have_own_operators(x) and (number := x.as_number(cx)):
        return on_each_path(cx, name, partial(arithmetic.unary, cx, name), number)
    if method := special_method(cx, x, name):
        return cx.call(method)
    return x.unary(cx, name) or _mismatch(name, x)


def binary(cx: Context, name: str, x: Value, y: Value) -> Value:
    if not _have_own_operators(x, y) and (p := x.as_number(cx)) and (q := y.as_number(cx)):
        return on_each_path(cx, name, partial(arithmetic.binary, cx, name), p, q)
    if result := _overloaded(cx, x, name, y) or _overloaded(cx, y, f"r{name}", x):
        return result
    return x.binary(cx, name, x, y) or y.binary(cx, name, x, y) or _mismatch(name, x, y)


def compare(cx: Context, name: str, x: Value, y: Value) -> Value:
    if not _are_encoded(x, y) and (p := x.as_number(cx)) and (q := y.as_number(cx)):
        return on_each_path(cx, "compare", partial(arithmetic.compare, cx, name), p, q)
    if result := _overloaded(cx, x, name, y) or _overloaded(cx, y, MIRRORED[name], x):
        return result
    if name == "ne" and (result := _overloaded(cx, x, "eq", y)):
        return boolean(cx.b.invert(truth(cx, result)))
    if result := x.compare(cx, name, x, y) or y.compare(cx, name, x, y):
        return result
    if is_constant(x) and is_constant(y):
        return at_compile_time(cx, python_operator(name), x, y)
    kinds = {x.python_type(), y.python_type()}
    # Functions compare by identity, but two bound methods may be equal as separate objects.
    by_identity = kinds == {FunctionType} and (x is y or {type(x), type(y)} != {Method})
    may_be_equal = x.strict_equality or y.strict_equality or (len(kinds) == 1 and not by_identity)
    if may_be_equal or name not in ("eq", "ne"):
        _mismatch(name, x, y)
    return boolean((x is y) == (name == "eq"))


def identical(cx: Context, x: Value, y: Value) -> ir.Value:
    if result := x.identical(cx, y) or y.identical(cx, x):
        return result
    is_unknown = is_text(x) and is_text(y) and not (is_constant(x) and is_constant(y))
    if (isinstance(x, Static) or isinstance(y, Static)) and not is_unknown:
        both = isinstance(x, Static) and isinstance(y, Static) and x.object is y.object
        return ir.Const(ir.BOOL, both)
    if x is y and not isinstance(x, Number):
        return TRUE
    problem = f"`is` can't compare {x.describe()} with {y.describe()}"
    raise SourceError(TypeError, problem, "Use ==.")


def contains(cx: Context, container: Value, item: Value) -> ir.Value:
    if method := special_method(cx, container, "contains"):
        return truth(cx, cx.call(method, item))
    matches = iteration.mapped(cx, lambda x: compare(cx, "eq", x, item), container)
    return container.contains(cx, item) or truth(cx, cx.call(any, matches))


def get_attribute(cx: Context, owner: Value, name: str) -> Value:
    if found := owner.get_attribute(cx, name):
        return found
    for kind in type(owner).__mro__:
        if handler := METHODS.get((kind, name)):
            return Method(Static(handler), (owner,))
    thing = owner.object if isinstance(owner, Static) else None
    what = getattr(thing, "__name__", owner.describe())
    fix = hints.for_attribute(owner.python_type(), name)
    raise SourceError(AttributeError, f"{what} has no attribute '{name}' in a kernel", fix)


def get_item(cx: Context, container: Value, key: Value) -> Value:
    method = special_method(cx, container, "getitem")
    return cx.call(method, key) if method else container.get_item(cx, key)


def set_item(cx: Context, container: Value, key: Value, value: Value) -> None:
    if method := special_method(cx, container, "setitem"):
        cx.call(method, key, value)
    else:
        container.set_item(cx, key, value)


def _have_own_operators(*values: Value) -> bool:
    """Whether they aren't just the numbers that stand for them elsewhere."""
    are_flags = all(isinstance(x, Static) and isinstance(x.object, enum.Flag) for x in values)
    return are_flags or _are_encoded(*values)


def _are_encoded(*values: Value) -> bool:
    return any(isinstance(x, Encoded) for x in values)


def _overloaded(cx: Context, x: Value, name: str, y: Value) -> Value | None:
    method = special_method(cx, x, name)
    result = cx.call(method, y) if method else None
    return None if isinstance(result, Static) and result.object is NotImplemented else result


def _mismatch(name: str, *operands: Value) -> NoReturn:
    raise mismatch(name, *[x.describe() for x in operands], fix=max(x.hint for x in operands))
