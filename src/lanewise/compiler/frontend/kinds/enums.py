"""Members of enums that are chosen at run time. A constant member is a `Static`."""

from __future__ import annotations

import enum
import inspect
from dataclasses import dataclass
from typing import Any

from lanewise.compiler import ir
from lanewise.compiler.frontend.core import Context, Value, messages
from lanewise.compiler.frontend.core.dtypes import INT
from lanewise.compiler.frontend.core.numbers import Number, boolean, integer
from lanewise.compiler.frontend.core.values import HostObject, Static
from lanewise.compiler.frontend.flow import merging
from lanewise.compiler.frontend.operations import operators
from lanewise.compiler.frontend.scalars import operands
from lanewise.compiler.frontend.scalars.constants import at_compile_time, is_constant, lift
from lanewise.compiler.frontend.scalars.conversion import convert, literal
from lanewise.compiler.ir.builder import FALSE
from lanewise.compiler.source.libraries import is_helper


@dataclass(eq=False)
class EnumMember(Value):
    members: tuple[Any, ...]
    index: ir.Value

    def describe(self) -> str:
        return self.python_type().__name__

    def python_type(self) -> type:
        return type(self.members[0])

    def join(self, cx: Context, other: Value) -> Value | None:
        return join(cx, self, other)

    def coerce(self, cx: Context, value: Value) -> list[ir.Value]:
        if isinstance(value, Static):
            return [integer(self.members.index(value.object)).value]
        return value.split()

    def as_number(self, cx: Context) -> Number | None:
        if not isinstance(self.members[0], int):
            return None
        return integer(operands.pick(cx, self.index, [integer(int(m)).value for m in self.members]))

    def truth(self, cx: Context) -> ir.Value:
        return operands.pick(cx, self.index, [Static(m).truth(cx) for m in self.members])

    def identical(self, cx: Context, other: Value) -> ir.Value | None:
        if _members(other) != self.members:
            return FALSE if other.python_type() is self.python_type() else None
        return cx.b.eq(self.index, *self.coerce(cx, other))

    def compare(self, cx: Context, name: str, x: Value, y: Value) -> Value | None:
        equal = self.identical(cx, y if x is self else x) if name in ("eq", "ne") else None
        return boolean(equal if name == "eq" else cx.b.invert(equal)) if equal else None

    def get_attribute(self, cx: Context, name: str) -> Value | None:
        if is_helper(inspect.getattr_static(self.members[0], name, None)):
            return operators.class_attribute(cx, self, self.python_type(), name)
        options = [operators.get_attribute(cx, Static(member), name) for member in self.members]
        return merging.pick(cx, self.index, options, f"the member's {name}")

    def to_host(self) -> HostObject:
        return messages.applied(self.members.__getitem__, integer(self.index))


def join(cx: Context, a: EnumMember | Static, b: Value) -> Value | None:
    if (members := _members(a)) and members == _members(b):
        return a if isinstance(a, EnumMember) else EnumMember(members, integer(0).value)
    return None if as_integer(a) is a else as_integer(a).join(cx, b)


def as_integer(value: Value) -> Value:
    """An `IntEnum`'s member joins other numbers as a Python int."""
    is_member = isinstance(value, EnumMember | Static) and issubclass(value.python_type(), int)
    return integer(0) if is_member else value


def member_of(cx: Context, kind: type[enum.Enum], value: Value) -> Value:
    """An enum's member, by its value."""
    if is_constant(value):
        return at_compile_time(cx, kind, value)
    b, members = cx.b, tuple(kind)
    number = operands.number(cx, value, f"the value of a {kind.__name__}")
    if issubclass(kind, enum.IntFlag):
        return convert(cx, operands.whole_number(cx, number, "a flag's value"), INT)
    index, found = literal(INT, 0).value, boolean(False).value
    for position, member in enumerate(members):
        equal = operators.truth(cx, operators.compare(cx, "eq", number, lift(cx, member.value)))
        index, found = b.select(equal, position, index), b.or_(found, equal)
    problem = Static(f" is not a valid {kind.__name__}")
    cx.check(found, ValueError, "{}{}", number, problem)
    return EnumMember(members, index)


def _members(value: Value) -> tuple[object, ...]:
    if isinstance(value, Static) and isinstance(value.object, enum.Enum):
        members = tuple(type(value.object))
        return members if value.object in members else ()
    return value.members if isinstance(value, EnumMember) else ()
