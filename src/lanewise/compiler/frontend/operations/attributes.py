"""`value.name`, for values of every kind."""

from __future__ import annotations

import inspect
import math
from dataclasses import replace
from functools import cached_property, reduce
from types import FunctionType

import numpy as np

from lanewise.compiler.frontend.core import dtypes, hints
from lanewise.compiler.frontend.core.context import Context
from lanewise.compiler.frontend.core.errors import SourceError
from lanewise.compiler.frontend.core.numbers import Number, integer
from lanewise.compiler.frontend.core.registry import METHODS
from lanewise.compiler.frontend.core.values import (
    Array,
    EnumMember,
    Method,
    Range,
    Static,
    Tuple,
    Value,
)
from lanewise.compiler.frontend.flow import merging
from lanewise.compiler.frontend.operations import array_assignment, indexing
from lanewise.compiler.frontend.scalars.constants import Instances, lift
from lanewise.compiler.frontend.scalars.conversion import cast, literal
from lanewise.compiler.frontend.scalars.guarding import (
    class_member,
    guarded_attribute,
    own_attribute,
)
from lanewise.compiler.frontend.syntax.ownership import is_mutable
from lanewise.compiler.guards import MISSING
from lanewise.compiler.signature import ScalarType
from lanewise.compiler.source.libraries import is_helper


def get(cx: Context, owner: Value, name: str) -> Value:
    found: Value | None = None
    match owner:
        case Array():
            found = _of_array(cx, owner, name)
        case Number():
            found = _of_number(cx, owner, name)
        case Tuple() if owner.names and name in owner.names:
            found = owner.items[owner.names.index(name)]
        case Tuple() if issubclass(owner.kind, tuple) and (Tuple, name) in METHODS:
            pass
        case Tuple() if owner.source is not None:
            found = _of_object(cx, Static(owner.source), name)
        case Tuple() if (Tuple, name) not in METHODS:
            _check_shared(cx, owner, name)
            found = _of_class(cx, owner, owner.kind, name)
        case Range() if name in ("start", "stop", "step"):
            found = integer(getattr(owner, name))
        case EnumMember() if is_helper(inspect.getattr_static(owner.members[0], name, None)):
            found = _of_class(cx, owner, type(owner.members[0]), name)
        case EnumMember():
            options = [get(cx, Static(member), name) for member in owner.members]
            found = merging.pick(cx, owner.index, options, f"the member's {name}")
        case Static() if name != "get" or not isinstance(owner.object, dict):
            found = _of_object(cx, owner, name)
    if found is None and (method := METHODS.get((type(owner), name))):
        found = Method(Static(method), (owner,))
    if found is None:
        is_named = isinstance(owner, Static) and hasattr(owner.object, "__name__")
        what = owner.object.__name__ if isinstance(owner, Static) and is_named else owner.describe()
        raise SourceError(AttributeError, f"{what} has no attribute '{name}' in a kernel")
    return found


def view(cx: Context, owner: Value, name: str) -> Array | None:
    """The memory that an attribute stands for, if it is a record's field or an array's part."""
    if not isinstance(owner, Array):
        return None
    if name in (owner.dtype.names or ()) and (owner.is_record or name not in ("shape", "size")):
        return indexing.field(cx, owner, name)
    if name == "real" or (name == "imag" and owner.dtype.kind == "c"):
        part = dtypes.part_of(owner.dtype)
        offset = cx.b.add(owner.offset, part.itemsize if name == "imag" else 0)
        return replace(owner, dtype=part, offset=offset, alignment=math.gcd(owner.alignment, 8))
    return None


def set(cx: Context, owner: Value, name: str, value: Value) -> None:
    if target := view(cx, owner, name):
        array_assignment.assign(cx, target, value)
        return
    fix = ""
    if isinstance(owner, Tuple) and owner.names:
        is_tuple = issubclass(owner.kind, tuple)
        call = f"x._replace({name}=...)" if is_tuple else f"dataclasses.replace(x, {name}=...)"
        fix = f"Make a changed copy, with {call}."
    raise SourceError(AttributeError, f"a kernel can't assign '{name}' of {owner.describe()}", fix)


def _of_array(cx: Context, array: Array, name: str) -> Value | None:
    if part := view(cx, array, name):
        return indexing.read(cx, part)
    match name:
        case "shape":
            return indexing.shape_of(array)
        case "strides":
            return Tuple(tuple(map(integer, array.strides)))
        case "size" | "nbytes":
            unit = integer(1 if name == "size" else array.dtype.itemsize).value
            return integer(reduce(cx.b.mul, array.shape, unit))
        case "ndim":
            return integer(len(array.shape))
        case "dtype":
            return Static(array.dtype)
        case "itemsize":
            return integer(array.dtype.itemsize)
        case "T":
            return replace(array, shape=array.shape[::-1], strides=array.strides[::-1])
        case "imag" if not array.dtype.names:
            zeros = lift(cx, np.zeros(1, array.dtype))
            assert isinstance(zeros, Array)
            return replace(zeros, shape=array.shape, strides=(zeros.offset,) * len(array.shape))
    return None


def _of_number(cx: Context, number: Number, name: str) -> Value | None:
    if name in ("real", "imag"):
        if number.type == dtypes.BOOL:
            number = cast(cx, number, dtypes.INT)
        if name == "real" and number.kind != "c":
            return number
        if number.is_python_int:
            return integer(0)
        type = ScalarType(dtypes.part_of(number.dtype), number.type.weak)
        parts = (*number.parts, literal(type, 0).value)
        return Number(type, (parts[name == "imag"],))
    if not number.type.weak and name in ("dtype", "itemsize", "nbytes", "ndim", "shape", "size"):
        return lift(cx, getattr(number.dtype.type(0), name))
    return None


def _check_shared(cx: Context, value: Tuple, name: str) -> None:
    """Only the fields of this value are known, so no instance that it may be can own the name."""
    if 0 not in value.allocation_sites:
        return
    shared = class_member(cx, value.kind, name)
    is_cached = isinstance(shared, cached_property)
    if is_cached and not is_mutable(value):
        return  # its fields can't have changed since, so it is computed again
    instances = cx.state(Instances)
    alike = [each for each in instances.constants.values() if type(each) is value.kind]
    owned = [own_attribute(cx, each, name) for each in alike]
    is_owned = any(each is not MISSING and each is not shared for each in owned)
    if is_owned or (value.kind, name) in instances.extra_attributes:
        raise SourceError(
            TypeError,
            f"a {value.describe()} has its own '{name}', which isn't a field, and only fields are "
            "known of one that is an argument or is picked at run time",
            "Use @property, or make the class frozen."
            if is_cached
            else f"Annotate {name} in the class to make it a field.",
        )


def _of_class(cx: Context, instance: Value, kind: type, name: str) -> Value | None:
    """What an instance gets from its class: a method, a property or a constant."""
    if name == "__class__":
        return Static(kind)
    member = class_member(cx, kind, name)
    if isinstance(member, property | cached_property):
        return cx.call(
            Static(member.fget if isinstance(member, property) else member.func), instance
        )
    if isinstance(member, FunctionType):
        return Method(Static(member), (instance,))
    is_wrapper = isinstance(member, staticmethod | classmethod)
    if member is MISSING or (hasattr(type(member), "__get__") and not is_wrapper):
        return None
    return lift(cx, getattr(kind, name))


def _of_object(cx: Context, owner: Static, name: str) -> Value | None:
    thing = owner.object
    hints.check_name(thing, name)
    # Inlined, a property is guarded by what it reads. A library's own is just asked for its value.
    member = inspect.getattr_static(type(thing), name, None)
    if isinstance(member, property) and is_helper(member.fget):
        return _of_class(cx, owner, type(thing), name)
    if _is_made_by_getattr(thing, name):
        own_attribute(cx, thing, name)
        class_member(cx, type(thing), name)
        return cx.call(Static(class_member(cx, type(thing), "__getattr__")), owner, Static(name))
    try:
        found = guarded_attribute(cx, thing, name)
    except AttributeError:
        return None
    return lift(cx, found)


def _is_made_by_getattr(thing: object, name: str) -> bool:
    """Whether the user's `__getattr__` gives a new object for the name at each call."""
    fallback = inspect.getattr_static(type(thing), "__getattr__", None)
    if not is_helper(fallback) or inspect.getattr_static(thing, name, MISSING) is not MISSING:
        return False
    return getattr(thing, name, None) is not getattr(thing, name, None)
