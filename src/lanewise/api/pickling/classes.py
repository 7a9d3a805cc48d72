"""Classes by their bases and members. Generated methods are generated anew."""

from __future__ import annotations

import collections
import dataclasses
import enum
import types
import typing
from collections.abc import Callable
from functools import cached_property
from typing import Any

from lanewise.api.pickling import hints, names
from lanewise.compiler.source.trees import is_generated

_OPTIONS = "init", "repr", "eq", "order", "unsafe_hash", "frozen"
_FIELD_OPTIONS = "default", "default_factory", "init", "repr", "hash", "compare", "kw_only"
_METHODS = types.FunctionType, classmethod, staticmethod, property, cached_property
_MISSING = type(dataclasses.MISSING)
"""A field's "no default" is told by its type, as cloudpickle makes more of its kind."""
_MACHINERY = "collections", "dataclasses", "enum", "reprlib", "typing"
"""The modules that put methods of their own in a class."""


def describe(kind: type) -> tuple[Callable[..., type], tuple[Any, ...], Any]:
    """A maker, its arguments, and the state for `fill`."""
    own = vars(kind)
    # `Generic` can't be a base without its type variables, which no kernel reads.
    bases = tuple(base for base in kind.__bases__ if base is not typing.Generic) or (object,)
    head = kind.__module__, kind.__qualname__, bases
    members = {name: value for name, value in own.items() if _is_written(name, value)}
    if issubclass(kind, enum.Enum):
        return make_enum, (*head, _enum_values(kind)), _enum_state(kind, members)
    if tuple in bases and "_fields" in own:
        fields, defaults = own["_fields"], tuple(own["_field_defaults"].values())
        for name in (*fields, "_fields", "_field_defaults"):
            members.pop(name, None)
        members["__annotations__"] = hints.needed(kind)
        arguments: tuple[Any, ...] = kind.__module__, kind.__qualname__, fields, defaults
        return make_named_tuple, arguments, [(kind, members)]
    if "__dataclass_fields__" in own:
        options = {name: getattr(own["__dataclass_params__"], name) for name in _OPTIONS}
        options["slots"] = "__slots__" in own
        arguments = *head, _fields(kind), options, "__post_init__" in own
        return make_dataclass, arguments, [(kind, members)]
    return make_class, (*head, type(kind), own.get("__slots__")), [(kind, members)]


def fill(kind: type, state: list[tuple[Any, dict[str, Any]]]) -> None:
    """Set the attributes of a class, and of an enum's members."""
    for owner, members in state:
        for name, value in members.items():
            setattr(owner, name, value)
            if isinstance(value, cached_property):
                value.__set_name__(owner, name)


def make_class(
    module: str, qualname: str, bases: tuple[type, ...], metaclass: type, slots: object
) -> type:
    """An exception's class is the receiver's if that has one, so that its `except` catches it."""
    own = names.lookup(module, qualname)
    if isinstance(own, type) and all(issubclass(each, BaseException) for each in (own, bases[0])):
        return own
    namespace = {} if slots is None else {"__slots__": slots}
    return _new(module, qualname, bases, namespace, metaclass=metaclass)


def make_enum(module: str, qualname: str, bases: tuple[type, ...], values: dict[str, Any]) -> type:
    return _new(module, qualname, bases, values)


def make_named_tuple(
    module: str, qualname: str, fields: tuple[str, ...], defaults: tuple[Any, ...]
) -> type:
    make: Any = collections.namedtuple
    kind: type = make(_short(qualname), fields, rename=True, defaults=defaults, module=module)
    kind.__qualname__ = qualname
    return kind


def make_dataclass(
    module: str,
    qualname: str,
    bases: tuple[type, ...],
    fields: list[tuple[str, bool, dict[str, Any]]],
    options: dict[str, bool],
    has_post_init: bool,
) -> type:
    """Each field has its name, whether it is an `InitVar`, and the keywords of `field`."""
    namespace = {name: dataclasses.field(**keywords) for name, _, keywords in fields}
    kinds = {name: dataclasses.InitVar if is_passed else object for name, is_passed, _ in fields}
    namespace["__annotations__"] = kinds
    if has_post_init:
        namespace["__post_init__"] = None  # so that `__init__` calls the one that `fill` sets
    return dataclasses.dataclass(**options)(_new(module, qualname, bases, namespace))


def _new(
    module: str, qualname: str, bases: tuple[type, ...], members: dict[str, Any], **keywords: type
) -> type:
    def body(namespace: dict[str, Any]) -> None:
        for name, value in {"__module__": module, "__qualname__": qualname, **members}.items():
            namespace[name] = value  # one at a time, which is how an enum learns of its members

    return types.new_class(_short(qualname), bases, keywords, body)


def _short(qualname: str) -> str:
    return qualname.rpartition(".")[2]


def _is_written(name: str, value: object) -> bool:
    """Whether a member is the user's own, and not what Python or a decorator has put there."""
    if isinstance(value, types.MemberDescriptorType) or name in ("_abc_impl", "__annotate_func__"):
        return False
    function = getattr(value, "__func__", value)
    while isinstance(inner := getattr(function, "__wrapped__", None), types.FunctionType):
        function = inner
    if isinstance(function, types.FunctionType):
        return not is_generated(function) and function.__globals__.get("__name__") not in _MACHINERY
    return isinstance(value, _METHODS) or not (name.startswith("__") and name.endswith("__"))


def _fields(kind: Any) -> list[tuple[str, bool, dict[str, Any]]]:
    """The fields that a dataclass declares itself, as `make_dataclass` takes them."""
    stored = {field.name for field in dataclasses.fields(kind)}
    of_bases = [getattr(base, "__dataclass_fields__", {}) for base in kind.__bases__]
    found = []
    for name, field in kind.__dataclass_fields__.items():
        is_inherited = any(each.get(name) is field for each in of_bases)
        is_passed = name not in stored and "InitVar" in str(field.type)
        if (name in stored or is_passed) and not is_inherited:
            options = {option: getattr(field, option) for option in _FIELD_OPTIONS}
            given = {key: each for key, each in options.items() if not isinstance(each, _MISSING)}
            found.append((name, is_passed, given))
    return found


def _enum_values(kind: type[enum.Enum]) -> dict[str, Any]:
    for member in kind.__members__.values():
        if isinstance(member, int | float | str) and member != member.value:
            raise TypeError(f"{member!r} doesn't equal its own value, so it can't be made from it")
    return {name: member.value for name, member in kind.__members__.items()}


def _enum_state(kind: type[enum.Enum], members: dict[str, Any]) -> list[tuple[Any, Any]]:
    """Its methods, and the attributes that its `__init__` or `__new__` has given each member."""

    def is_own(name: str) -> bool:
        is_reserved = name.startswith("_") and name.endswith("_") and name != "_missing_"
        return name not in kind.__members__ and not is_reserved

    def is_method(name: str) -> bool:
        return is_own(name) or (name.startswith("__") and name not in ("__new__", "__new_member__"))

    state: list[tuple[Any, Any]] = [
        (kind, {name: value for name, value in members.items() if is_method(name)})
    ]
    for member in kind:
        if attributes := {name: value for name, value in vars(member).items() if is_own(name)}:
            state.append((member, attributes))
    return state
