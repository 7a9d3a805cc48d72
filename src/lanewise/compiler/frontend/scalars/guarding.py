"""Reads Python objects at compile time, with guards that fail once a read would differ."""

from __future__ import annotations

import dataclasses
import enum
import gc
import operator
import threading
import types
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from lanewise.compiler import guards
from lanewise.compiler.constant_keys import constant_key, identities
from lanewise.compiler.frontend.core import Context, SourceError

_IMMUTABLE_TYPE = 1 << 8
_METHODS = (
    types.FunctionType,
    classmethod,
    types.MethodDescriptorType,
    types.ClassMethodDescriptorType,
)
_BOUND = types.MethodType, types.BuiltinMethodType
_UNCHANGING = str, bytes, frozenset, np.dtype, np.finfo, np.iinfo, np.ufunc


def guarded_lookup(cx: Context, namespace: dict[Any, Any], key: object) -> Any:
    found = dict.get(namespace, key, guards.MISSING)
    cx.guard((id(namespace), "item", key), guards.Lookup(namespace, key, found))
    return found


def class_member(cx: Context, kind: type, name: str) -> Any:
    """What a class or one of its bases defines under a name, unbound, or else `MISSING`."""
    for base in kind.__mro__:
        if base.__flags__ & _IMMUTABLE_TYPE:
            found = vars(base).get(name, guards.MISSING)
        else:  # `vars` gives only a proxy, and a guard needs the dictionary behind it
            found = guarded_lookup(cx, gc.get_referents(vars(base))[0], name)
        if found is not guards.MISSING:
            return found
    return guards.MISSING


def guard_class(cx: Context, instance: object) -> None:
    kind = type(instance)
    if not kind.__flags__ & _IMMUTABLE_TYPE and not isinstance(instance, type | enum.Enum):
        cx.guard((id(instance), "type"), guards.Class(instance))


def own_attribute(cx: Context, owner: object, name: str) -> Any:
    """What an instance's dictionary has under a name, or else `MISSING`."""
    own = None if isinstance(owner, type) else getattr(owner, "__dict__", None)
    if not isinstance(own, dict):
        return guards.MISSING
    if _has_plain_dict(type(owner)):
        found = dict.get(own, name, guards.MISSING)
        cx.guard((id(owner), "own", name), guards.Own(owner, name, found))
        return found
    if not type(owner).__flags__ & _IMMUTABLE_TYPE:
        cx.guard((id(owner), "__dict__"), guards.Attribute(owner, "__dict__", own))
    return guarded_lookup(cx, own, name)


def guarded_attribute(cx: Context, owner: object, name: str) -> Any:
    """`getattr`. If the attribute is missing, that is guarded too."""
    # A property that the class gains later would take precedence over the instance's attribute.
    shared = class_member(cx, owner if isinstance(owner, type) else type(owner), name)
    try:
        found = getattr(owner, name)
    except AttributeError:
        own_attribute(cx, owner, name)
        has_fallback = hasattr(type(owner), "__getattr__") or hasattr(owner, "__getattr__")
        if shared is not guards.MISSING or has_fallback or isinstance(owner, threading.local):
            cx.guard((id(owner), name), guards.Attribute(owner, name, guards.MISSING))
        raise
    own = own_attribute(cx, owner, name)  # only now has a `cached_property` stored its value
    stored = shared if own is guards.MISSING else own
    if isinstance(owner, threading.local) or found is not stored:
        _guard_computed(cx, owner, name, found, shared)
    return found


def guarded_call(cx: Context, function: Callable[..., Any], /, *given: Any, **named: Any) -> Any:
    """Call a pure function, and guard its result if its arguments are mutable."""
    result = function(*given, **named)
    has_callback = any(isinstance(each, types.FunctionType) for each in named.values())  # as `key=`
    if has_callback or not all(map(_is_immutable, identities((*given, *named.values())))):
        what = f"{getattr(function, '__name__', 'the call')}()"
        if named:
            function, given = operator.call, (partial(function, **named), *given)
        _guard_result(cx, function, given, result, what)
    return result


def _has_plain_dict(kind: Any) -> bool:
    """Whether C++ finds an instance's `__dict__` as Python does."""
    own = next((vars(base)["__dict__"] for base in kind.__mro__ if "__dict__" in vars(base)), None)
    is_generic = kind.__getattribute__ is object.__getattribute__
    return is_generic and isinstance(own, types.GetSetDescriptorType)


def _guard_computed(cx: Context, owner: object, name: str, found: object, shared: object) -> None:
    if isinstance(found, _BOUND) and isinstance(shared, _METHODS):
        return  # the class's function has a guard already
    if getattr(owner, name) is found:
        cx.guard((id(owner), name), guards.Attribute(owner, name, found))
    elif not isinstance(owner, _UNCHANGING):
        _guard_result(cx, getattr, (owner, name), found, f"{type(owner).__name__}.{name}")


def _guard_result(
    cx: Context, function: Callable[..., Any], given: tuple[Any, ...], result: object, what: str
) -> None:
    # Only a mutable object of the user's may be freed: any other is a copy that was just made.
    first, mutable = given[0], [each for each in identities(given) if not _is_immutable(each)]
    is_users = len(mutable) == 1 and mutable[0] is first and function is not operator.call
    if first is None:
        function, given = operator.call, (function, *given)
    guard = guards.Result(function, given, result, None if is_users else given)
    if cx.rules.guards_globals and not guard.holds():
        raise SourceError(
            TypeError,
            f"{what} gives another object each time, so a kernel can't tell when it has changed",
            "Compute it outside the kernel, and keep it in a variable or pass it as an argument.",
        )
    cx.guard(constant_key((function, *given)), guard)


def _is_immutable(value: object) -> bool:
    """Whether its truth, its comparisons and its text never change."""
    # Lists and dataclasses are copies here, made from values that have guards already.
    is_copy = isinstance(value, list) or dataclasses.is_dataclass(value)
    by_identity = type, enum.Enum, types.FunctionType, types.ModuleType
    return is_copy or isinstance(value, (*_UNCHANGING, *by_identity))
