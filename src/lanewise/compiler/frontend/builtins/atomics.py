"""`lw.atomic`."""

from __future__ import annotations

from functools import partial

import numpy as np

from lanewise.compiler.frontend.core import Context, SourceError, Value, builtin
from lanewise.compiler.frontend.core.dtypes import is_half, kind_of, memory_type, strong
from lanewise.compiler.frontend.core.values import Array
from lanewise.compiler.frontend.operations import arithmetic, atomic_access, indexing
from lanewise.compiler.frontend.scalars import memory, operands
from lanewise.compiler.frontend.scalars.conversion import stored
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
    if element.shape:
        raise SourceError(IndexError, f"an atomic works on one element, not a {element.describe()}")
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


def _update(name: str, cx: Context, array: Value, index: Value, value: Value) -> Value | None:
    element = _element(cx, name, array, index)
    number = stored(cx, operands.number(cx, value, "an atomic's value"), strong(element.dtype))
    operation = name.rstrip("_")
    if operation == "sub":
        operation, number = "add", arithmetic.unary(cx, "neg", number)
    if is_half(element.dtype) and operation in _ON_HALVES:
        combine = _ON_HALVES[operation]
        return atomic_access.compare_and_swap(
            cx, element, lambda old: operands.number(cx, cx.call(combine, old, number), "it")
        )
    old = atomic_access.apply(cx, element, ops.TABLE[operation], number)
    return None if name == "store" else old


for _name in _KINDS.keys() - {"load", "compare_exchange"}:
    builtin(getattr(atomic, _name))(partial(_update, _name))


@builtin(atomic.load)
def _load(cx: Context, array: Value, index: Value) -> Value:
    return atomic_access.apply(cx, _element(cx, "load", array, index), ops.LOAD)


@builtin(atomic.compare_exchange)
def _swap(cx: Context, array: Value, index: Value, expected: Value, value: Value) -> Value:
    element = _element(cx, "compare_exchange", array, index)
    numbers = [operands.number(cx, given, "an atomic's value") for given in (expected, value)]
    return atomic_access.apply(cx, element, ops.COMPARE_EXCHANGE, *numbers)
