"""Tuples, lists, named tuples, record scalars, and the dataclasses that a kernel never changes."""

from __future__ import annotations

import dataclasses
import operator
from collections.abc import Hashable, Sequence
from functools import cached_property, partial, reduce

import numpy as np

from lanewise.compiler import ir
from lanewise.compiler.frontend.core import Context, SourceError, Value, messages, values
from lanewise.compiler.frontend.core.errors import unsupported
from lanewise.compiler.frontend.core.host_numbers import call, is_within, on_host
from lanewise.compiler.frontend.core.numbers import Number, boolean, integer
from lanewise.compiler.frontend.core.objects import Object
from lanewise.compiler.frontend.core.protocol import implement, unify
from lanewise.compiler.frontend.core.registry import METHODS
from lanewise.compiler.frontend.core.symbols import mismatch, python_operator
from lanewise.compiler.frontend.core.values import Iterator, Keywords, Slice, Static, Tuple
from lanewise.compiler.frontend.core.varying import is_static
from lanewise.compiler.frontend.flow import merging
from lanewise.compiler.frontend.kinds import array_operators, objects
from lanewise.compiler.frontend.kinds.text import StringChoice
from lanewise.compiler.frontend.operations import indexing, operators
from lanewise.compiler.frontend.operations.operators import compare, truth
from lanewise.compiler.frontend.scalars import operands
from lanewise.compiler.frontend.scalars.constants import Instances, assemble, python_value
from lanewise.compiler.frontend.scalars.guarding import class_member, own_attribute
from lanewise.compiler.guards import MISSING
from lanewise.compiler.ir.builder import FALSE

_UNROLLED = 32
"""A longer tuple of numbers of one type is looped over, not unrolled."""


@implement
class _Tuple(Tuple):
    override = array_operators.override

    def describe(self) -> str:
        return self.kind.__name__ if self.names else f"{self.kind.__name__} of {len(self.items)}"

    def python_type(self) -> type:
        return self.kind

    def children(self) -> Sequence[Value]:
        return self.items

    def type_key(self) -> Hashable:
        items = [item.type_key() for item in self.items]
        return self.kind, self.names, self.is_local, id(self.source), *items

    def join(self, cx: Context, other: Value) -> Value | None:
        layout = self.kind, self.names, len(self.items)
        if not isinstance(other, Tuple) or layout != (other.kind, other.names, len(other.items)):
            return None
        if isinstance(other, Object):
            return None
        items = tuple(map(partial(unify, cx), self.items, other.items))
        is_local = self.is_local and other.is_local
        is_known = self.source is None or self.source is other.source
        if (items, is_local) == (self.items, self.is_local) and is_known:
            return self
        return Tuple(items, self.kind, self.names, is_local)

    def truth(self, cx: Context) -> ir.Value:
        has_length = values.is_sequence(self) or self.kind is Keywords
        return ir.Const(ir.BOOL, bool(self.items) or not has_length)

    def binary(self, cx: Context, name: str, x: Value, y: Value) -> Value | None:
        if name == "add" and values.is_sequence(x) and values.is_sequence(y):
            cx.spend(len(x.items) + len(y.items))
            return _like(x, x.items + y.items)
        count = y if x is self else x
        is_integer = isinstance(count, Number) and count.kind in "iu"
        if name == "mul" and is_integer and values.is_sequence(self):
            copies = max(int(python_value(count, "the number of repeats")), 0) if self.items else 0
            cx.spend(len(self.items) * copies)
            return _like(self, self.items * copies)
        return None

    def compare(self, cx: Context, name: str, x: Value, y: Value) -> Value | None:
        if isinstance(x, Tuple) and isinstance(y, Tuple) and _family(x) is _family(y):
            return boolean(
                _compare_items(cx, name, *[_compared(cx, name, each) for each in (x, y)])
            )
        return None

    def identical(self, cx: Context, other: Value) -> ir.Value | None:
        if not self.is_local or other is self or not isinstance(other, Tuple):
            return None
        if other.kind is not self.kind:
            return FALSE
        objects.retry_as_object(cx, self.kind)

    def update_in_place(self, cx: Context, name: str, operand: Value) -> bool:
        if self.kind is list:
            fix = "Use a tuple, or an array from lw.private(...)."
            raise unsupported("a change to a list", fix)
        return False

    def contains(self, cx: Context, item: Value) -> ir.Value | None:
        if not values.is_sequence(self):
            return None
        if isinstance(item, StringChoice) and item.is_among_constants:
            return truth(cx, item.for_each(cx, lambda s: boolean(operators.contains(cx, self, s))))
        return reduce(cx.b.or_, [truth(cx, compare(cx, "eq", item, x)) for x in self.items], FALSE)

    def get_attribute(self, cx: Context, name: str) -> Value | None:
        if self.names and name in self.names:
            return self.items[self.names.index(name)]
        if (Tuple, name) in METHODS and issubclass(self.kind, tuple):
            return None
        if self.source is not None:
            return Static(self.source).get_attribute(cx, name)
        _check_not_shadowed(cx, self, name)
        return operators.class_attribute(cx, self, self.kind, name)

    def set_attribute(self, cx: Context, name: str, value: Value) -> None:
        is_tuple = issubclass(self.kind, tuple)
        is_instance = self.is_local or dataclasses.is_dataclass(self.kind)
        if is_instance and not values.is_frozen(self.kind):
            if own := operators.special_method(cx, self, "setattr"):
                cx.call(own, Static(name), value)
            else:
                objects.store(cx, self, name, value)
            return
        call = f"x._replace({name}=...)" if is_tuple else f"dataclasses.replace(x, {name}=...)"
        fix = f"Make a changed copy, with {call}." if self.names else ""
        problem = f"a kernel can't assign '{name}' of {self.describe()}"
        raise SourceError(AttributeError, problem, fix)

    def get_item(self, cx: Context, key: Value) -> Value:
        items, names = self.items, self.names or ()
        if not values.is_sequence(self):
            return Value.get_item(self, cx, key)
        if isinstance(key, Slice):
            bounds = [python_value(v, "a tuple's slice") for v in key.children()]
            if bounds[2] == 0 or not all(isinstance(n, int | np.integer | None) for n in bounds):
                raise SourceError(ValueError, f"{slice(*bounds)} is not a valid slice")
            return _like(self, items[slice(*bounds)])
        if self.kind is np.void and isinstance(key, Static) and key.object in names:
            return items[names.index(key.object)]
        index = operands.whole_number(cx, key, "an index")
        if index.varies and (item := _at_varying_index(cx, items, index)):
            return item
        if not items or (index.known is not None and not -len(items) <= index.known < len(items)):
            shown = "any index" if index.known is None else f"index {index.known}"
            raise SourceError(IndexError, f"{shown} is out of range for a {self.describe()}")
        position = indexing.checked_index(cx, index, integer(len(items)), self.kind.__name__)
        return merging.pick(cx, position, items, "the item at a run-time index")

    def set_item(self, cx: Context, key: Value, value: Value) -> None:
        problem = f"the items of a {self.describe()} can't be assigned in a kernel"
        raise SourceError(TypeError, problem, "Use an array from lw.private(shape, dtype).")

    def as_iterable(self, cx: Context) -> Value:
        return self if self.kind in (tuple, list) else operators.own_iterator(cx, self)

    def iterate(self, cx: Context) -> Iterator:
        if (own := self.as_iterable(cx)) is not self:
            return own.iterate(cx)
        if not values.is_sequence(self):
            return Value.iterate(self, cx)
        items = self.items
        types = {item.type if isinstance(item, Number) else None for item in items}
        unrolled = len(items) <= _UNROLLED or len(types) > 1 or None in types
        item = partial(merging.pick, cx, options=items, role="the item")
        return Iterator(integer(len(items)).value, item, unrolled, held=items)

    def to_host(self) -> values.HostObject:
        return messages.applied(partial(assemble, self.kind, self.names), *self.items)


def _like(sequence: Tuple, items: tuple[Value, ...]) -> Tuple:
    return Tuple(items, list if sequence.kind is list else tuple)


def _family(value: Tuple) -> type:
    return tuple if issubclass(value.kind, tuple | np.void) else value.kind


def _compared(cx: Context, name: str, value: Tuple) -> Tuple:
    """The items that a comparison looks at."""
    options = getattr(value.kind, "__dataclass_params__", None)
    if options is None:
        return value
    option = "eq" if name in ("eq", "ne") else "order"
    if not getattr(options, option):
        raise mismatch(name, value.describe(), fix=f"Declare it with @dataclass({option}=True).")
    names = [field.name for field in dataclasses.fields(value.kind) if field.compare]
    return Tuple(tuple(operators.get_attribute(cx, value, each) for each in names))


def _compare_items(cx: Context, name: str, x: Tuple, y: Tuple) -> ir.Value:
    """Compare as Python does tuples: by the first items that differ."""
    b = cx.b
    result: ir.Value = ir.Const(ir.BOOL, python_operator(name)(len(x.items), len(y.items)))
    for p, q in reversed(list(zip(x.items, y.items, strict=False))):
        equal = truth(cx, compare(cx, "eq", p, q))
        if name in ("eq", "ne"):
            result = b.select(equal, result, name == "ne")
        else:
            result = b.select(equal, result, truth(cx, compare(cx, name, p, q)))
    return result


def _at_varying_index(cx: Context, items: tuple[Value, ...], index: Number) -> Value | None:
    """None if the index is needed as a constant, as the items differ in more than their values."""
    numbers = [item for item in items if isinstance(item, Number) and not item.path_types]
    are_alike = len(numbers) == len(items) and len({item.type for item in numbers}) == 1
    if not (are_alike and is_within(index, -len(items), len(items) - 1)):
        return None
    if all(item.fixed is not None for item in numbers):
        table = tuple(python_value(item, "an item") for item in numbers)
        return on_host(operator.getitem, table, call(int, index))
    if any(is_static(item.value) for item in numbers):
        return None
    position = indexing.normalized(cx, index, integer(len(items)).value)
    return merging.pick(cx, cx.b.copy(position), items, "the item")


def _check_not_shadowed(cx: Context, value: Tuple, name: str) -> None:
    """Only its fields are known, so no instance that it may be can shadow the class attribute."""
    if value.is_local:
        return
    shared = class_member(cx, value.kind, name)
    is_cached = isinstance(shared, cached_property)
    if is_cached and values.is_frozen(value.kind):
        return  # its fields can't have changed since, so it is computed again
    instances = cx.state(Instances)
    alike = [each for each in instances.constants.values() if type(each) is value.kind]
    owned = [own_attribute(cx, each, name) for each in alike]
    is_owned = any(each is not MISSING and each is not shared for each in owned)
    if is_owned or (value.kind, name) in instances.extra_attributes:
        fix = f"Annotate {name} in the class to make it a field."
        raise SourceError(
            TypeError,
            f"a {value.describe()} has its own '{name}', which isn't a field, and only fields are "
            "known of one that is an argument or is picked at run time",
            "Use @property, or make the class frozen." if is_cached else fix,
        )
