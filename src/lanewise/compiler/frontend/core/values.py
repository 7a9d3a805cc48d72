"""What an expression stands for while a kernel is compiled."""

from __future__ import annotations

import ast
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from lanewise.compiler import ir
from lanewise.compiler.failures import HostExpression
from lanewise.compiler.frontend.core.dtypes import DType
from lanewise.compiler.frontend.core.errors import SourceError
from lanewise.compiler.frontend.core.protocol import Value as Value

if TYPE_CHECKING:
    from lanewise.compiler.frontend.flow.joins import Variables
    from lanewise.compiler.frontend.syntax.frame import Frame


@dataclass(eq=False)
class Tuple(Value):
    """A tuple, a list, a named tuple, a dataclass or a record that was passed by value."""

    items: tuple[Value, ...]
    kind: type = tuple
    names: tuple[str, ...] | None = None
    allocation_sites: frozenset[int] = frozenset({0})
    """For a dataclass, the places in the kernel that may have made it.

    0 is outside the kernel, and a negative one is in an earlier iteration of a loop.
    """
    source: Any = None
    """The constant dataclass that it is, which may have more attributes than its fields."""

    def describe(self) -> str:
        return self.kind.__name__ if self.names else f"{self.kind.__name__} of {len(self.items)}"


class Keywords:
    """The kind of `Tuple` that a `**` parameter holds. It can only be passed on."""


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
    writable: bool = True
    handle: ir.Value | None = None
    """If it may come from `lw.malloc`: which block that gave, and which use of that block."""

    @property
    def is_record(self) -> bool:
        return not self.shape and self.dtype.names is not None

    def describe(self) -> str:
        if self.is_record:
            return "record"
        space = "" if self.pointer.type is ir.GLOBAL else f"{self.pointer.type} "
        element = "records" if self.dtype.names else self.dtype
        return f"{len(self.shape)}-D {space}array of {element}"


@dataclass(eq=False)
class Static(Value):
    """An object that exists only while compiling, such as None, a function or a dtype."""

    object: Any

    def describe(self) -> str:
        return "None" if self.object is None else type(self.object).__name__


@dataclass(eq=False)
class EnumMember(Value):
    """The member of an enum that is picked at run time, by its place in `members`."""

    members: tuple[Any, ...]
    index: ir.Value

    def describe(self) -> str:
        return type(self.members[0]).__name__


@dataclass(eq=False, kw_only=True)
class Opaque(Value):
    """A value that holds on to others where they can't be merged. It stays where it was made."""

    serial: int = field(default_factory=ir.next_serial)


@dataclass(eq=False, kw_only=True)
class OneShot(Opaque):
    """Items that can be gone through only once."""

    held: tuple[Value, ...] = ()
    is_used: bool = False
    loop_depth: int | None = None
    """Where it was first assigned to a variable."""


@dataclass(eq=False)
class Closure(Opaque):
    """A function or a lambda that is defined inside a kernel."""

    node: ast.FunctionDef | ast.Lambda
    parent: Frame
    defaults: dict[str, Value]

    def describe(self) -> str:
        return "function"


@dataclass(eq=False)
class Method(Opaque):
    """A function with its first arguments given."""

    function: Value
    arguments: tuple[Value, ...]
    keywords: dict[str, Value] = field(default_factory=dict)


@dataclass(eq=False)
class Slice(Opaque):
    start: Value
    stop: Value
    step: Value


@dataclass(eq=False)
class Range(Value):
    start: ir.Value
    stop: ir.Value
    step: ir.Value


@dataclass(eq=False)
class Iterator(OneShot):
    """Items that are had by their places. If `unrolled`, each place must be a constant."""

    length: ir.Value
    item: Callable[[ir.Value], Value]
    unrolled: bool = False


@dataclass(eq=False)
class Generator(OneShot):
    each: Callable[[Variables, Callable[[Value], None]], None]
    """Builds the loops that give each item to a consumer, whose variables are in the state."""


@dataclass(eq=False)
class HostObject(Opaque):
    """An object, such as a message, that the host makes from `values` if a work-item fails."""

    expression: HostExpression
    values: tuple[ir.Value, ...] = ()

    def describe(self) -> str:
        return "message"


@dataclass(eq=False, kw_only=True)
class StringChoice(HostObject):
    """One of several strings or messages. Its values are a place, and then those of each option."""

    options: dict[Hashable, HostObject]
    """A constant string is under itself, and a message under its serial number."""

    @property
    def is_among_constants(self) -> bool:
        return all(isinstance(key, str) for key in self.options)

    def describe(self) -> str:
        return "run-time str"


@dataclass(eq=False)
class MaybeUnbound(Value):
    """What a variable holds where only some paths have assigned it."""

    value: Value
    assigned: ir.Value


@dataclass(eq=False)
class Conflict(Value):
    """What a variable holds where paths disagree on its type. Reading it is refused."""

    error: SourceError


NONE = Static(None)
UNASSIGNED = Value()


def within(value: Value) -> Iterable[Value]:
    """The value, and all that it is known to hold."""
    yield value
    inner: tuple[Value, ...] = ()
    match value:
        case Tuple():
            inner = value.items
        case MaybeUnbound():
            inner = (value.value,)
        case Method():
            inner = (value.function, *value.arguments, *value.keywords.values())
        case OneShot():
            inner = value.held
    for item in inner:
        yield from within(item)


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
