"""`container[key]`, to read and to assign, for containers of every kind."""

from __future__ import annotations

import operator

import numpy as np

from lanewise.compiler import guards
from lanewise.compiler.frontend.core.context import Context
from lanewise.compiler.frontend.core.errors import SourceError
from lanewise.compiler.frontend.core.numbers import Number, integer
from lanewise.compiler.frontend.core.values import Array, Range, Slice, Static, Tuple, Value
from lanewise.compiler.frontend.flow import merging
from lanewise.compiler.frontend.operations import array_assignment, indexing
from lanewise.compiler.frontend.operations.iteration import is_sequence, iterator, length_of
from lanewise.compiler.frontend.operations.operators import at_compile_time, special_method
from lanewise.compiler.frontend.scalars import operands
from lanewise.compiler.frontend.scalars.constants import lift, python_value
from lanewise.compiler.frontend.scalars.guarding import guarded_lookup
from lanewise.compiler.ir import ops


def get(cx: Context, container: Value, key: Value) -> Value:
    if isinstance(container, Array):
        return indexing.read(cx, indexing.view(cx, container, key))
    if method := special_method(cx, container, "getitem"):
        return cx.call(method, key)
    if isinstance(container, Tuple) and is_sequence(container):
        return _item(cx, container, key)
    if isinstance(container, Range):
        index = _checked(cx, key, integer(length_of(cx, container)), "range")
        return iterator(cx, container).item(index.value)
    if isinstance(container, Static) and isinstance(container.object, dict):
        name = python_value(key, "a dictionary's key")
        if (found := guarded_lookup(cx, container.object, name)) is guards.MISSING:
            raise SourceError(LookupError, f"the dictionary has no key {name!r}")
        return lift(cx, found)
    if isinstance(container, Static) and isinstance(
        container.object, str | bytes | type | np.dtype
    ):
        return at_compile_time(cx, operator.getitem, container, key)
    raise _not_indexable(container)


def set(cx: Context, container: Value, key: Value, value: Value) -> None:
    if isinstance(container, Array):
        array_assignment.assign(cx, indexing.view(cx, container, key), value)
    elif method := special_method(cx, container, "setitem"):
        cx.call(method, key, value)
    elif isinstance(container, Tuple):
        raise SourceError(
            TypeError,
            f"the items of a {container.describe()} can't be assigned in a kernel",
            "Use an array from lw.private(shape, dtype).",
        )
    else:
        raise _not_indexable(container)


def _not_indexable(container: Value) -> SourceError:
    is_array = isinstance(container, Static) and hasattr(container.object, "shape")
    fix = "Pass the array to the kernel as an argument." if is_array else ""
    what = f"a global {container.describe()}" if is_array else container.describe()
    return SourceError(TypeError, f"{what} can't be indexed in a kernel", fix)


def _item(cx: Context, container: Tuple, key: Value) -> Value:
    items, names = container.items, container.names or ()
    if isinstance(key, Slice):
        bounds = [python_value(v, "a tuple's slice") for v in (key.start, key.stop, key.step)]
        if bounds[2] == 0 or not all(isinstance(n, int | np.integer | None) for n in bounds):
            raise SourceError(ValueError, f"{slice(*bounds)} is not a valid slice")
        return Tuple(items[slice(*bounds)], list if container.kind is list else tuple)
    if container.kind is np.void and isinstance(key, Static) and key.object in names:
        return items[names.index(key.object)]
    index = operands.whole_number(cx, key, "an index")
    if not items or (index.known is not None and not -len(items) <= index.known < len(items)):
        shown = "any index" if index.known is None else f"index {index.known}"
        raise SourceError(IndexError, f"{shown} is out of range for a {container.describe()}")
    position = _checked(cx, index, integer(len(items)), container.kind.__name__)
    return merging.pick(cx, position.value, items, "the item at a run-time index")


def _checked(cx: Context, key: Value, length: Number, noun: str) -> Number:
    index = operands.whole_number(cx, key, "an index")
    position = indexing.position(cx, index, length.value)
    problem = f"{noun} index {{}} is out of range for a length of {{}}"
    cx.check(cx.b.binary(ops.BELOW, position, length.value), IndexError, problem, index, length)
    return integer(position)
