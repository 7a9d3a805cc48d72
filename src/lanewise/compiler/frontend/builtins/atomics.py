"""`lw.atomic`."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from lanewise.compiler.frontend.core import Context, SourceError, Value, builtin
from lanewise.compiler.frontend.core.dtypes import is_half, kind_of, memory_type, strong
from lanewise.compiler.frontend.core.numbers import Number
from lanewise.compiler.frontend.core.values import Array
from lanewise.compiler.frontend.operations import (
    arithmetic,
    array_assignment,
    atomic_access,
    elementwise,
    indexing,
)
from lanewise.compiler.frontend.scalars import memory, operands, small_arrays
from lanewise.compiler.frontend.scalars.conversion import stored
from lanewise.compiler.frontend.scalars.small_arrays import Index
from lanewise.compiler.ir import ops
from lanewise.language import atomic

_KINDS = {
    "add": "iufc",
    "sub": "iufc",
    "min": "biuf",
    "max": "biuf",
    "and_": "biu",
    "or_": "biu",
    "xor": "biu",
    **dict.fromkeys(("exchange", "compare_exchange", "load", "store"), "biuf"),
}
"""The dtype kinds that each atomic takes."""

_ON_HALVES: dict[str, np.ufunc] = {"add": np.add, "min": np.fmin, "max": np.fmax}
"""Halves have no such atomics, so a compare-and-swap loop applies these ufuncs."""


def _element(cx: Context, name: str, array: Value, index: Value) -> Array:
    element = indexing.view(cx, operands.array(array, f"what lw.atomic.{name} works on"), index)
    dtype = element.dtype
    if not kind_of(dtype) or kind_of(dtype) not in _KINDS[name]:
        raise SourceError(TypeError, f"lw.atomic.{name} doesn't work on {array.describe()}")
    if element.alignment < memory_type(dtype).size:
        raise SourceError(
            TypeError,
            f"an atomic needs aligned elements, and those of this {array.describe()} may not be",
            "Make a record's dtype with align=True.",
        )
    if name != "load":
        memory.check_writable(element)
    return element


def _on_each(cx: Context, view: Array, atomic: Callable[..., Number], *values: Value) -> Value:
    """Apply an atomic to each element of a view, by itself. Gives what they held before."""
    if not view.shape:
        return atomic(view, *values)
    # The values are read first, as they may overlap the view.
    given = [elementwise.new_array(cx, x) if elementwise.is_array_like(x) else x for x in values]
    for array in filter(elementwise.has_axes, given):
        view = replace(view, shape=array_assignment.common_shape(cx, array, view))
    old = small_arrays.allocate(cx, view.shape, view.dtype, "what an atomic works on")
    readers = [elementwise.reader(cx, x, old.shape) for x in given]

    def element(index: Index) -> Number:
        return atomic(small_arrays.element(cx, view, index), *[read(index) for read in readers])

    return small_arrays.fill(cx, old, element)


def _update(name: str, cx: Context, array: Value, index: Value, value: Value) -> Value | None:
    old = _on_each(cx, _element(cx, name, array, index), partial(_update_one, cx, name), value)
    return None if name == "store" else old


def _update_one(cx: Context, name: str, element: Array, value: Value) -> Number:
    number = stored(cx, operands.number(cx, value, "an atomic's value"), strong(element.dtype))
    operation = name.rstrip("_")
    if operation == "sub":
        operation, number = "add", arithmetic.unary(cx, "neg", number)
    if is_half(element.dtype) and operation in _ON_HALVES:
        combine = _ON_HALVES[operation]
        return atomic_access.compare_and_swap(
            cx, element, lambda old: operands.number(cx, cx.call(combine, old, number), "it")
        )
    return atomic_access.apply(cx, element, ops.TABLE[operation], number)


for _name in _KINDS.keys() - {"load", "compare_exchange"}:
    builtin(getattr(atomic, _name))(partial(_update, _name))


@builtin(atomic.load)
def _load(cx: Context, array: Value, index: Value) -> Value:
    view = _element(cx, "load", array, index)
    return _on_each(cx, view, lambda element: atomic_access.apply(cx, element, ops.LOAD))


@builtin(atomic.compare_exchange)
def _swap(cx: Context, array: Value, index: Value, expected: Value, value: Value) -> Value:
    def swap(element: Array, *values: Value) -> Number:
        numbers = [operands.number(cx, given, "an atomic's value") for given in values]
        return atomic_access.apply(cx, element, ops.COMPARE_EXCHANGE, *numbers)

    return _on_each(cx, _element(cx, "compare_exchange", array, index), swap, expected, value)
