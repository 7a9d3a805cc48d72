"""Python objects that exist only at compile time. What is read from one is guarded."""

from __future__ import annotations

import enum
import inspect
from collections.abc import Hashable, Sequence
from functools import partial

import numpy as np

from lanewise.compiler import ir
from lanewise.compiler.constant_keys import constant_key
from lanewise.compiler.failures import Fixed
from lanewise.compiler.frontend.core import Context, SourceError, Value, hints, values
from lanewise.compiler.frontend.core.dtypes import FLOAT, INT
from lanewise.compiler.frontend.core.numbers import Number
from lanewise.compiler.frontend.core.protocol import implement
from lanewise.compiler.frontend.core.registry import primitive
from lanewise.compiler.frontend.core.symbols import python_operator
from lanewise.compiler.frontend.core.values import NONE, HostObject, Iterator, Method, Static
from lanewise.compiler.frontend.kinds import buffers, byte_strings, enums, text
from lanewise.compiler.frontend.operations import operators
from lanewise.compiler.frontend.scalars import constants, guarding
from lanewise.compiler.frontend.scalars.constants import at_compile_time, lift, python_value
from lanewise.compiler.frontend.scalars.conversion import literal
from lanewise.compiler.guards import MISSING
from lanewise.compiler.ir.builder import FALSE, TRUE
from lanewise.compiler.source.libraries import is_helper


@implement
class _Static(Static):
    def describe(self) -> str:
        return "None" if self.object is None else type(self.object).__name__

    def python_type(self) -> type:
        return type(self.object)

    def children(self) -> Sequence[Value]:
        return ()

    def type_key(self) -> Hashable:
        return Static, constant_key(self.object)

    def join(self, cx: Context, other: Value) -> Value | None:
        if isinstance(other, Static) and self.type_key() == other.type_key():
            return self
        return (
            enums.join(cx, self, other)
            or text.join(self, other)
            or byte_strings.join(cx, self, other)
        )

    def as_number(self, cx: Context) -> Number | None:
        if not isinstance(self.object, int | float):
            return None
        return literal(INT if isinstance(self.object, int) else FLOAT, self.object)

    def truth(self, cx: Context) -> ir.Value:
        return operators.truth(cx, at_compile_time(cx, bool, self))

    def unary(self, cx: Context, name: str) -> Value | None:
        is_flag = isinstance(self.object, enum.Flag)
        return at_compile_time(cx, python_operator(name), self) if is_flag else None

    def binary(self, cx: Context, name: str, x: Value, y: Value) -> Value | None:
        if values.is_string(self) or (isinstance(x, Static) and isinstance(y, Static)):
            return constants.as_text(cx, python_operator(name), x, y)
        return None

    def contains(self, cx: Context, item: Value) -> ir.Value | None:
        if isinstance(self.object, dict):
            if _varying_item(cx, self, item):
                return TRUE
            return FALSE if _look_up(cx, self, item) is MISSING else TRUE
        if not constants.is_constant(item) and (table := buffers.of_bytes(cx, self)):
            return table.contains(cx, item)
        constants.check_frozen(self)
        is_in = partial(at_compile_time, cx, python_operator("contains"), self)
        if isinstance(item, text.StringChoice) and item.is_among_constants:
            return operators.truth(cx, item.for_each(cx, is_in))
        return operators.truth(cx, is_in(item)) if constants.is_constant(item) else None

    def get_attribute(self, cx: Context, name: str) -> Value | None:
        thing, kind = self.object, type(self.object)
        if name == "get" and isinstance(thing, dict):
            return Method(Static(_get), (self,))
        hints.check_name(thing, name)
        # A user's property is inlined, and so is guarded by what it reads. A library's is called.
        member = inspect.getattr_static(kind, name, None)
        if isinstance(member, property) and is_helper(member.fget):
            return operators.class_attribute(cx, self, kind, name)
        if _is_made_by_getattr(thing, name):
            guarding.own_attribute(cx, thing, name)
            guarding.class_member(cx, kind, name)
            return cx.call(guarding.class_member(cx, kind, "__getattr__"), self, Static(name))
        if number := constants.varying(cx, getattr, thing, name):
            return number
        try:
            found = guarding.guarded_attribute(cx, thing, name)
        except AttributeError:
            return None
        return lift(cx, found)

    def get_item(self, cx: Context, key: Value) -> Value:
        if isinstance(self.object, dict):
            if number := _varying_item(cx, self, key):
                return number
            if (found := _look_up(cx, self, key)) is MISSING:
                problem = f"the dictionary has no key {python_value(key, 'it')!r}"
                raise SourceError(LookupError, problem)
            return lift(cx, found)
        if not constants.is_constant(key) and (table := buffers.of_bytes(cx, self)):
            return table.get_item(cx, key)
        if isinstance(self.object, str | bytes | type | np.dtype):
            return at_compile_time(cx, python_operator("getitem"), self, key)
        raise _not_indexable(self)

    def set_attribute(self, cx: Context, name: str, value: Value) -> None:
        problem = (
            f"a kernel can't assign '{name}' of a {self.describe()} that comes from outside it"
        )
        raise SourceError(AttributeError, problem, "Keep the value in an array.")

    def set_item(self, cx: Context, key: Value, value: Value) -> None:
        raise _not_indexable(self)

    def as_iterable(self, cx: Context) -> Value:
        return operators.own_iterator(cx, self)

    def iterate(self, cx: Context) -> Iterator:
        thing = self.object
        if (own := self.as_iterable(cx)) is not self:
            return own.iterate(cx)
        if not isinstance(thing, str | bytes | frozenset | enum.EnumMeta):
            return Value.iterate(self, cx)
        items = sorted(thing, key=repr) if isinstance(thing, frozenset) else thing
        return lift(cx, tuple(items)).iterate(cx)

    def to_host(self) -> HostObject:
        return HostObject(Fixed(self.object))


@primitive
def _get(cx: Context, table: Static, key: Value, default: Value = NONE, /) -> Value:
    is_there = operators.contains(cx, table, key) is TRUE
    return operators.get_item(cx, table, key) if is_there else default


def _varying_item(cx: Context, table: Static, key: Value) -> Value | None:
    return constants.varying(cx, dict.get, table.object, python_value(key, "a dictionary's key"))


def _look_up(cx: Context, table: Static, key: Value) -> object:
    return guarding.guarded_lookup(cx, table.object, python_value(key, "a dictionary's key"))


def _is_made_by_getattr(thing: object, name: str) -> bool:
    """Whether the user's `__getattr__` gives a new object for the name at each call."""
    fallback = inspect.getattr_static(type(thing), "__getattr__", None)
    if not is_helper(fallback) or inspect.getattr_static(thing, name, MISSING) is not MISSING:
        return False
    return getattr(thing, name, None) is not getattr(thing, name, None)


def _not_indexable(container: Static) -> SourceError:
    is_array = hasattr(container.object, "shape")
    fix = "Pass the array to the kernel as an argument, or use an lw.Array." if is_array else ""
    fix = hints.for_index(container.object) or fix
    what = f"a global {container.describe()}" if is_array else container.describe()
    return SourceError(TypeError, f"{what} can't be indexed in a kernel", fix)
