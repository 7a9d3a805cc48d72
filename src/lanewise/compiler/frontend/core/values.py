"""The kinds of value that every layer handles. `kinds/` implements most of their methods."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from types import FunctionType
from typing import TYPE_CHECKING, Any, Self, TypeGuard

import numpy as np

from lanewise.compiler import ir
from lanewise.compiler.failures import HostExpression
from lanewise.compiler.frontend.core.dtypes import DType
from lanewise.compiler.frontend.core.errors import unsupported
from lanewise.compiler.frontend.core.protocol import Atom, Value
from lanewise.compiler.ir.builder import TRUE

if TYPE_CHECKING:
    from lanewise.compiler.frontend.core.context import Context


@dataclass(eq=False)
class Tuple(Value):
    """A tuple, a list, a named tuple, a dataclass or a record that was passed by value."""

    items: tuple[Value, ...]
    kind: type = tuple
    names: tuple[str, ...] | None = None
    is_local: bool = False
    """Whether it is an instance of a user's class that the kernel has made, on every path."""
    source: Any = None
    """The Python object, for a constant that may have more attributes than its fields."""


class Keywords:
    """The `Tuple.kind` of a `**` parameter. It can only be passed on."""


@dataclass(eq=False)
class Array(Value):
    """A view of memory. Offset and strides are in bytes. A record has no axes."""

    dtype: DType
    pointer: ir.Value
    offset: ir.Value
    shape: tuple[ir.Value, ...]
    strides: tuple[ir.Value, ...]
    alignment: int
    leaves: frozenset[int] = frozenset()
    """The arguments that it may view. A private array has `~offset` here."""
    writable: bool = True
    handle: ir.Value | None = None
    """If it may come from `lw.malloc`, the block and its generation, which `lw.free` checks."""

    @property
    def is_record(self) -> bool:
        return not self.shape and self.dtype.names is not None


@dataclass(eq=False)
class PythonBuffer(Value):
    """`bytes`, a `memoryview`, a long tuple or their like. Its items are Python's numbers."""

    array: Array
    kind: type

    @property
    def holds_bytes(self) -> bool:
        is_string = issubclass(self.kind, bytes | bytearray | memoryview)
        return is_string and self.array.dtype == np.uint8 and len(self.array.shape) == 1


@dataclass(eq=False)
class Static(Atom):
    """A Python object that exists only at compile time, such as None, a function or a dtype."""

    object: Any


@dataclass(eq=False)
class Range(Value):
    start: ir.Value
    stop: ir.Value
    step: ir.Value


@dataclass(eq=False, kw_only=True)
class Opaque(Atom):
    """Its IR values can't be split off, so it can't leave the branch or the loop that made it."""

    serial: int = field(default_factory=ir.next_serial)

    def escapes(self, serial: int) -> bool:
        """Whether it is invalid after a branch that began at `serial`. A back edge passes 0."""
        return self.serial > serial

    def truth(self, cx: Context) -> ir.Value:
        return TRUE


@dataclass(eq=False)
class Method(Opaque):
    """A bound method or a `functools.partial`."""

    function: Value
    arguments: tuple[Value, ...]
    keywords: dict[str, Value] = field(default_factory=dict)

    def python_type(self) -> type:
        return FunctionType

    def children(self) -> Sequence[Value]:
        return self.function, *self.arguments, *self.keywords.values()

    def call(self, cx: Context, args: list[Value], kwargs: dict[str, Value]) -> Value:
        return cx.apply(cx, self.function, [*self.arguments, *args], self.keywords | kwargs)


@dataclass(eq=False)
class Slice(Opaque):
    start: Value
    stop: Value
    step: Value

    def python_type(self) -> type:
        return slice


@dataclass(eq=False, kw_only=True)
class OneShot(Opaque):
    """An iterable that is exhausted after one pass. `held` has the values that it reads."""

    held: tuple[Value, ...] = ()
    is_used: bool = False
    loop_depth: int | None = None
    """The depth at which it was first assigned to a variable. A deeper loop would reuse it."""

    def use_up(self, cx: Context) -> Self:
        if self.is_used or (self.loop_depth is not None and self.loop_depth < cx.loop_depth):
            raise unsupported(f"one {self.describe()} more than once", "Make it where it is used.")
        self.is_used = True
        return self


@dataclass(eq=False)
class Iterator(OneShot):
    """Items with random access. If `unrolled`, `item` is only given constant indices."""

    length: ir.Value
    item: Callable[[ir.Value], Value]
    unrolled: bool = False

    def iterate(self, cx: Context) -> Iterator:
        return replace(self.use_up(cx), is_used=False, loop_depth=None)


@dataclass(eq=False)
class HostObject(Opaque):
    """A string or an exception that the host makes from the `values` that a work-item sends."""

    expression: HostExpression
    values: tuple[ir.Value, ...] = ()


NONE = Static(None)
UNASSIGNED = Atom()


def within(value: Value) -> Iterable[Value]:
    """The value and all its descendants."""
    yield value
    for child in value.children():
        yield from within(child)


def is_sequence(value: Value) -> TypeGuard[Tuple]:
    return isinstance(value, Tuple) and issubclass(value.kind, tuple | list | np.void)


def is_frozen(kind: type) -> bool:
    """Whether it is a frozen dataclass."""
    return getattr(getattr(kind, "__dataclass_params__", None), "frozen", False)


def note_kept(value: Value, loop_depth: int) -> None:
    """A variable or a field has been assigned the value."""
    for item in within(value):
        if isinstance(item, OneShot) and item.loop_depth is None:
            item.loop_depth = loop_depth


def has_private_array(value: Value, offset: int) -> bool:
    """Whether it may hold a private array that lies at this offset or after it."""
    arrays = [item for item in within(value) if isinstance(item, Array)]
    return any(~leaf >= offset for array in arrays for leaf in array.leaves)


def is_none(value: Value) -> bool:
    return isinstance(value, Static) and value.object is None


def is_string(value: Value) -> bool:
    """Whether it is a constant `str`."""
    return isinstance(value, Static) and isinstance(value.object, str)


def is_text(value: Value) -> bool:
    """Whether it is a constant `str`, or something that the host will make."""
    return isinstance(value, HostObject) or is_string(value)
