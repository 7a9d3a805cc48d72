"""Instances of plain classes, and of the dataclasses whose fields a kernel assigns."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from types import FunctionType, MemberDescriptorType, WrapperDescriptorType
from typing import NoReturn, Self

from lanewise.compiler import ir
from lanewise.compiler.frontend.core import Context, SourceError, Value, builtin, messages, values
from lanewise.compiler.frontend.core.errors import Unreachable, unsupported
from lanewise.compiler.frontend.core.numbers import boolean
from lanewise.compiler.frontend.core.objects import OUTSIDE, Object, field_of, objects_in
from lanewise.compiler.frontend.core.protocol import Parts, implement
from lanewise.compiler.frontend.core.values import UNASSIGNED, Method, Opaque, Static, Tuple
from lanewise.compiler.frontend.flow import merging
from lanewise.compiler.frontend.flow.joins import JoinPoint
from lanewise.compiler.frontend.flow.merging import Conflict, MaybeUnbound
from lanewise.compiler.frontend.operations import operators
from lanewise.compiler.frontend.scalars.constants import Instances
from lanewise.compiler.frontend.scalars.guarding import class_member
from lanewise.compiler.guards import MISSING
from lanewise.compiler.ir.builder import FALSE, TRUE, integer


@implement
class _Object(Object):
    def describe(self) -> str:
        return self.kind.__name__

    def map_children(self, function: Callable[[Value], Value]) -> Self:
        return replace(self, items=tuple(map(function, self.items)), key=None)

    def split(self) -> list[ir.Value]:
        return [self.identity, *[part for item in self.items for part in item.split()]]

    def rebuild(self, parts: Parts) -> Value:
        identity = next(parts)
        items = tuple([item.rebuild(parts) for item in self.items])
        return self.heap.adopt(replace(self, identity=identity, items=items))

    def type_key(self) -> Hashable:
        return self.kind, self.names, self.sites, *[item.type_key() for item in self.items]

    def join(self, cx: Context, other: Value) -> Value | None:
        if not isinstance(other, Tuple) or other.kind is not self.kind:
            return None
        names = tuple(dict.fromkeys((*(self.names or ()), *(other.names or ()))))
        items = tuple(merging.join(cx, self.get(name), field_of(other, name)) for name in names)
        sites = self.sites | _sites(other)
        if (names, items, sites) == (self.names, self.items, self.sites):
            return self
        is_local = OUTSIDE not in sites
        return replace(self, names=names, items=items, sites=sites, is_local=is_local, key=None)

    def coerce(self, cx: Context, value: Value) -> list[ir.Value]:
        assert isinstance(value, Tuple)
        fields = zip(self.names or (), self.items, strict=True)
        parts = [part for name, item in fields for part in item.coerce(cx, field_of(value, name))]
        return [_identity(value), *parts]

    def identical(self, cx: Context, other: Value) -> ir.Value | None:
        if not isinstance(other, Tuple):
            return None if isinstance(other, Static) and OUTSIDE in self.sites else FALSE
        if other.kind is self.kind and OUTSIDE in self.sites & _sites(other):
            return None
        return _are_same(cx, self, other)

    def compare(self, cx: Context, name: str, x: Value, y: Value) -> Value | None:
        options = getattr(self.kind, "__dataclass_params__", None)
        if options and (options.eq or name not in ("eq", "ne")):
            return Tuple.compare(self, cx, name, x, y)
        if name not in ("eq", "ne"):
            return None
        return boolean(cx.b.eq(operators.identical(cx, x, y), name == "eq"))

    def get_attribute(self, cx: Context, name: str) -> Value | None:
        cx.note_read((self, name))
        value = self.get(name)
        if isinstance(value, Conflict):
            raise value.error_for(f"the field `{name}` of {self.describe()}")
        if isinstance(value, MaybeUnbound):
            problem = f"'{self.describe()}' object has no attribute '{name}'"
            return field_or(
                cx, self, name, lambda: cx.fail(messages.error(AttributeError, problem))
            )
        if value is not UNASSIGNED:
            return value
        if isinstance(member := class_member(cx, self.kind, name), cached_property):
            assign(cx, self, name, result := cx.call(member.func, self))
            return result
        return Tuple.get_attribute(self, cx, name)

    def snapshot(self, cx: Context) -> Value:
        for name in self.names or ():
            operators.get_attribute(cx, self, name)  # for its errors
        items = [x.value if isinstance(x, MaybeUnbound) else x for x in self.items]
        return Tuple(tuple(item.snapshot(cx) for item in items), self.kind, self.names)


@dataclass(eq=False)
class Super(Opaque):
    """What `super()` gives: the members of `bases`, bound to the instance."""

    instance: Value
    bases: tuple[type, ...]

    def get_attribute(self, cx: Context, name: str) -> Value | None:
        for base in self.bases:
            member = class_member(cx, base, name)
            if name not in vars(base):
                continue
            if isinstance(member, FunctionType | WrapperDescriptorType):
                return Method(Static(member), (self.instance,))
            if isinstance(member, classmethod):
                return Method(Static(member.__func__), (Static(self.instance.python_type()),))
            return operators.class_attribute(cx, self.instance, base, name)
        return None


@builtin(super)
def _super(cx: Context, kind: Value, instance: Value, /) -> Value:
    order = instance.python_type().__mro__
    if not (isinstance(kind, Static) and kind.object in order):
        raise unsupported("super() outside an instance's method", "Name the base class.")
    return Super(instance, order[order.index(kind.object) + 1 :])


builtin(object.__init__)(lambda cx, instance: None)


def create(cx: Context, kind: type) -> Object:
    """An instance with no fields yet."""
    made = cx.heap.allocate(cx.b, kind, may_repeat=cx.loop_depth > 0)
    made.is_local = cx.has_instances = True
    return made


def field_or(cx: Context, owner: Value, name: str, otherwise: Callable[[], Value]) -> Value | None:
    """The field or else `otherwise()`, if only some paths have assigned it."""
    if not (isinstance(owner, Object) and isinstance(value := owner.get(name), MaybeUnbound)):
        return None
    cx.note_read((owner, name))
    inherited = partial(operators.class_attribute, cx, owner, owner.kind, name)
    sides = (lambda: value.value), lambda: inherited() or otherwise()
    return JoinPoint(cx, role=f"the field `{name}`").branch(value.assigned, *sides)


def has_field(cx: Context, owner: Value, name: str) -> Value | None:
    """For `hasattr`, if that depends on the path."""
    if not (isinstance(owner, Object) and isinstance(value := owner.get(name), MaybeUnbound)):
        return None
    member = class_member(cx, owner.kind, name)
    is_inherited = member is not MISSING and not isinstance(member, MemberDescriptorType)
    return boolean(TRUE if is_inherited else value.assigned)


def retry_as_object(cx: Context, kind: type) -> NoReturn:
    """A dataclass is a plain `Tuple` until its instances turn out to need identities."""
    cx.needs_retry = True
    cx.inferred.mutated.add(kind)
    raise Unreachable


def copied(cx: Context, original: Tuple) -> Value:
    """As `copy.copy`."""
    names, cx.has_instances = original.names or (), True
    if not original.is_local:
        instances = cx.state(Instances)
        alike = [each for each in instances.constants.values() if type(each) is original.kind]
        extra = [name for each in alike for name in getattr(each, "__dict__", ())]
        extra += [name for kind, name in instances.extra_attributes if kind is original.kind]
        if lost := [name for name in extra if name not in names]:
            what = f"a copy of a {original.describe()} that has its own '{lost[0]}'"
            raise unsupported(what, f"Annotate {lost[0]} in the class to make it a field.")
    if not isinstance(original, Object) and original.kind not in cx.inferred.mutated:
        return Tuple(original.items, original.kind, names, is_local=True)
    made = create(cx, original.kind)
    for name, item in zip(names, original.items, strict=True):
        made[name] = item
    return made


def store(cx: Context, owner: Tuple, name: str, value: Value) -> None:
    """As `object.__setattr__`."""
    member = class_member(cx, owner.kind, name)
    if isinstance(member, property):
        if member.fset is None:
            problem = f"property '{name}' of '{owner.describe()}' object has no setter"
            raise SourceError(AttributeError, problem)
        cx.call(member.fset, owner, value)
        return
    is_slot = isinstance(member, MemberDescriptorType)
    if hasattr(type(member), "__set__") and not is_slot:
        raise unsupported(f"the descriptor {owner.describe()}.{name}", "Use a property.")
    if not is_slot and class_member(cx, owner.kind, "__dict__") is MISSING:
        raise SourceError(AttributeError, f"'{owner.describe()}' object has no attribute '{name}'")
    if not owner.is_local:
        raise SourceError(
            AttributeError,
            f"a kernel can't assign '{name}' of a {owner.describe()} that may come from outside it",
            "Change a copy, from copy.copy(...), or keep the value in an array.",
        )
    if not isinstance(owner, Object):
        retry_as_object(cx, owner.kind)
    if any(owner.sites & inner.sites for inner in objects_in(value)):
        what = f"a {owner.describe()} whose '{name}' may refer back to it"
        raise unsupported(what, "Keep the nodes in arrays, and link them by index.")
    assign(cx, owner, name, value)


def assign(cx: Context, owner: Object, name: str, value: Value) -> None:
    """Assign a field in all copies of an object."""
    values.note_kept(value, cx.loop_depth)
    for copy in cx.heap.aliases(owner):
        write = partial(copy.__setitem__, name, value)
        JoinPoint(cx).branch(_are_same(cx, owner, copy), write, lambda: None)


def _sites(value: Tuple) -> frozenset[int]:
    if isinstance(value, Object):
        return value.sites
    return frozenset(() if value.is_local else [OUTSIDE])


def _identity(value: Tuple) -> ir.Value:
    return value.identity if isinstance(value, Object) else integer(OUTSIDE)


def _are_same(cx: Context, x: Object, y: Tuple) -> ir.Value:
    if x is y or (x.is_exact and x.sites == _sites(y)):
        return TRUE
    is_possible = x.kind is y.kind and x.sites & _sites(y)
    return cx.b.eq(x.identity, _identity(y)) if is_possible else FALSE
