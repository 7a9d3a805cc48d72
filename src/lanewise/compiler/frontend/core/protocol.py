"""`Value`: what an expression stands for while a kernel is translated.

A *kind* is a subclass of `Value`. The front end reaches a value only through these methods, so a
new kind is one dataclass in one file. `registry.builtin` gives it a constructor, and
`registry.method` its methods. `kinds/enums.py` is a small example.

A value's *parts* are the IR values in it, and the rest is its type, so any value can stand for its
own type. The defaults find the parts as JAX flattens a pytree: in each field that is an IR value, a
`Value`, or a tuple or a list of those. All other fields are part of the type. A kind that hides IR
values elsewhere, as in a closure, derives from `Opaque`. Only `Object`s are mutable.
"""

from __future__ import annotations

import copy
from collections import abc
from collections.abc import Callable, Hashable, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeAlias, TypeVar

import numpy as np

from lanewise.compiler import ir
from lanewise.compiler.constant_keys import constant_key
from lanewise.compiler.frontend.core.errors import SourceError

if TYPE_CHECKING:
    from lanewise.compiler.frontend.core import numbers, values
    from lanewise.compiler.frontend.core.context import Context

Parts: TypeAlias = abc.Iterator[ir.Value]

V = TypeVar("V", bound="Value")
_NESTED = tuple, list


class Value:
    """A method that may return `None` does so to decline. Another value is then asked, if any."""

    hint: ClassVar[str] = ""
    """The advice in the error for an operator that doesn't work on it."""
    strict_equality: ClassVar[bool] = False
    """Whether `==` with another type is an error, not `False`, if `compare` declines."""

    def __init_subclass__(cls) -> None:
        if "__slots__" in vars(cls):
            raise TypeError(f"{cls.__name__} can't have slots: its parts are found in its __dict__")

    def describe(self) -> str:
        """Its type, for an error message."""
        return type(self).__name__.lower()

    def python_type(self) -> type:
        """For `type` and `isinstance`."""
        return object

    # Control flow and calls. The defaults serve most kinds.

    def children(self) -> Sequence[Value]:
        return [leaf for leaf in _leaves(self) if isinstance(leaf, Value)]

    def map_children(self, function: Callable[[Value], Value]) -> Self:
        return _mapped(self, function, lambda part: part) if self.children() else self

    def split(self) -> list[ir.Value]:
        """Its parts."""
        return [p for x in _leaves(self) for p in (x.split() if isinstance(x, Value) else [x])]

    def rebuild(self, parts: Parts) -> Value:
        """The inverse of `split`: a value of this type, which takes its parts from `parts`."""
        return _mapped(self, lambda child: child.rebuild(parts), lambda _: next(parts))

    def type_key(self) -> Hashable:
        """Equal for values of the same type, which may share an outlined function."""
        return _skeleton(self, lambda child: child.type_key())

    def join(self, cx: Context, other: Value) -> Value | None:
        """A type that holds both, where control flow joins.

        It must be `self` itself if that will do, as that tells that a loop's types have settled.
        """
        if _skeleton(self, lambda _: None) != _skeleton(other, lambda _: None):
            return None
        others = iter(other.children())
        joined = self.map_children(lambda child: unify(cx, child, next(others)))
        pairs = zip(joined.children(), self.children(), strict=True)
        return self if all(new is old for new, old in pairs) else joined

    def coerce(self, cx: Context, value: Value) -> list[ir.Value]:
        """The parts of `value` once it is converted to this type, which `join` gave for it."""
        pairs = zip(_leaves(self), _leaves(value), strict=True)
        return [p for x, y in pairs for p in (x.coerce(cx, y) if isinstance(x, Value) else [y])]

    # Operations. `name` is one of `symbols.SYMBOLS`, and `self` is either `x` or `y`.

    def as_number(self, cx: Context) -> numbers.Number | None:
        """The scalar that stands for it wherever a number is needed."""
        return None

    def truth(self, cx: Context) -> ir.Value:
        raise SourceError(ValueError, f"the truth of a {self.describe()} is ambiguous", self.hint)

    def unary(self, cx: Context, name: str) -> Value | None:
        return None

    def binary(self, cx: Context, name: str, x: Value, y: Value) -> Value | None:
        return None

    def compare(self, cx: Context, name: str, x: Value, y: Value) -> Value | None:
        return None

    def update_in_place(self, cx: Context, name: str, operand: Value) -> bool:
        """For `+=` and its like. If it returns False, the target is assigned `binary`'s result."""
        return False

    def identical(self, cx: Context, other: Value) -> ir.Value | None:
        return None

    def contains(self, cx: Context, item: Value) -> ir.Value | None:
        """If it declines, `in` iterates over it."""
        return None

    def get_attribute(self, cx: Context, name: str) -> Value | None:
        """If it declines, the name is looked up among the kind's registered methods."""
        return None

    def set_attribute(self, cx: Context, name: str, value: Value) -> None:
        raise SourceError(AttributeError, f"a kernel can't assign '{name}' of {self.describe()}")

    def get_item(self, cx: Context, key: Value) -> Value:
        raise SourceError(TypeError, f"{self.describe()} can't be indexed in a kernel")

    def set_item(self, cx: Context, key: Value, value: Value) -> None:
        raise SourceError(TypeError, f"a kernel can't assign the items of {self.describe()}")

    def as_iterable(self, cx: Context) -> Value:
        """What a loop over it iterates over instead, such as the result of its `__iter__`."""
        return self

    def iterate(self, cx: Context) -> values.Iterator:
        raise SourceError(TypeError, f"a kernel can't iterate over {self.describe()}")

    def count(self, cx: Context) -> ir.Value:
        """For `len`."""
        return self.iterate(cx).length

    def call(self, cx: Context, args: list[Value], kwargs: dict[str, Value]) -> Value | None:
        return None

    def override(
        self, cx: Context, function: object, args: list[Value], kwargs: dict[str, Value]
    ) -> Value | None:
        """Take over a call such as `abs(self)` or `np.sum(self)`, as `__array_function__` does."""
        return None

    # `print`, f-strings and exceptions.

    def snapshot(self, cx: Context) -> Value:
        """Load what `to_host` needs from memory."""
        return self.map_children(lambda child: child.snapshot(cx))

    def to_host(self) -> values.HostObject:
        """How the host makes the Python object that it stands for. See `messages.applied`."""
        fix = "Show its elements or its shape."
        raise SourceError(TypeError, f"a message can't show a {self.describe()}", fix)


class Atom(Value):
    """A value with no parts."""

    def map_children(self, function: Callable[[Value], Value]) -> Self:
        return self

    def split(self) -> list[ir.Value]:
        return []

    def rebuild(self, parts: Parts) -> Value:
        return self

    def join(self, cx: Context, other: Value) -> Value | None:
        return self if other is self else None

    def coerce(self, cx: Context, value: Value) -> list[ir.Value]:
        return []


def unify(cx: Context, a: Value, b: Value) -> Value:
    """The join of two types. The error's message follows the name of what has them."""
    if joined := a.join(cx, b) or b.join(cx, a):
        return joined
    first, second = a.describe(), b.describe()
    kinds = f"{first} on one path and {second if first != second else 'a different one'} on another"
    fix = "Which path runs isn't known while compiling."
    types = {a.python_type(), b.python_type()}
    if type(None) in types:
        fix += " In place of None, use a value of the other type, such as -1 or np.inf, or a flag."
    elif types == {np.ndarray}:
        fix += " Give it one shape on both."
    elif np.ndarray in types:
        fix += " Make it an array on both, as by starting from np.zeros(3, np.float32)."
    raise SourceError(TypeError, f"is {kinds}", fix)


def implement(methods: type[Value]) -> type[Value]:
    """Add a class's methods to its base, for a kind that is declared below the code they need."""
    for name, member in vars(methods).items():
        if not name.startswith("__"):
            setattr(methods.__base__, name, member)
    return methods


def _walk(field: Any, leaf: Callable[[Any], Any]) -> Any:
    return type(field)([_walk(x, leaf) for x in field]) if type(field) in _NESTED else leaf(field)


def _leaves(value: Value) -> list[Any]:
    found: list[Any] = []
    _walk(list(vars(value).values()), found.append)
    return [leaf for leaf in found if isinstance(leaf, Value | ir.Value)]


def _mapped(value: V, child: Callable[[Value], Value], part: Callable[[Any], ir.Value]) -> V:
    def leaf(x: Any) -> Any:
        return child(x) if isinstance(x, Value) else part(x) if isinstance(x, ir.Value) else x

    made = copy.copy(value)
    vars(made).update({name: _walk(field, leaf) for name, field in vars(value).items()})
    return made


def _skeleton(value: Value, child: Callable[[Value], Hashable]) -> tuple[Any, ...]:
    def key(x: Any) -> Any:
        if type(x) in _NESTED:
            return tuple(map(key, x))
        if isinstance(x, ir.Value):
            return x.type
        return child(x) if isinstance(x, Value) else constant_key(x)

    return type(value), key(list(vars(value).values()))
