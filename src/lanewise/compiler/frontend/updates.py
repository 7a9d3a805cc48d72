"""Augmented assignments to elements that other work-items may update too.

Each is built in a plain form and in an atomic one, and `passes/updates/` keeps one of them.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from lanewise.compiler import ir
from lanewise.compiler.builder import FALSE, integer
from lanewise.compiler.frontend import arithmetic, atomic_access, memory
from lanewise.compiler.frontend.context import Context
from lanewise.compiler.frontend.conversion import cast, convert, fits
from lanewise.compiler.frontend.junctions import STATELESS, Junction
from lanewise.compiler.frontend.promotion import is_half, kind_of, promote, stored_as, strong
from lanewise.compiler.frontend.values import Array, Number, Value

_NATIVE = {"add": "iufc", "sub": "iufc", "and": "biu", "or": "biu", "xor": "biu"}
"""The kinds of element that the hardware has an atomic for, by operator."""

_SMALL_TERM = 2**20
"""One that overflows is taken back. Until then others see the wrapped sum, so large ones wait."""


class Operator(NamedTuple):
    name: str
    apply: Callable[[Number, Value], Number]
    """Gives what is stored, from the element's old value and the operand."""


def update(cx: Context, element: Array, old: Number, operator: Operator, operand: Value) -> None:
    """`old` was read before the operand was evaluated, as in Python."""
    is_built = False

    def plainly() -> None:
        nonlocal is_built
        memory.store(cx, element, operator.apply(old, operand))
        is_built = True

    def atomically() -> None:
        if is_built:
            _atomically(cx, element, operator, operand)
        else:  # the operator always raises
            plainly()

    is_argument = element.pointer.type is ir.GLOBAL and element.leaves
    if not cx.options.atomic_updates or not (is_argument or element.pointer.type is ir.SHARED):
        plainly()
        return
    place = element.pointer, element.offset, integer(element.dtype.itemsize)
    is_exclusive = cx.b.op("is_exclusive", ir.BOOL, *place, attr=memory.access(element))
    Junction(cx, STATELESS).branch(is_exclusive, plainly, atomically)


def _atomically(cx: Context, element: Array, operator: Operator, operand: Value) -> None:
    def change(old: Number) -> Number:
        return operator.apply(old, operand)

    part, key = stored_as(element.dtype), (element.leaves, element.dtype)
    has_atomics = element.alignment >= part.size and (part.bits < 64 or cx.has_atomic64)
    is_native = _is_native(element, operator.name, operand)
    if element.dtype.kind == "c" and not is_native and key not in cx.lessons.locked:
        cx.lessons.locked.add(key)  # as an add to each part wouldn't heed the lock
        cx.outdated = True
    if not has_atomics or key in cx.lessons.locked:
        atomic_access.under_lock(cx, element, change)
    elif is_native:
        assert isinstance(operand, Number)
        atomic_access.apply(cx, element, *_native(cx, element, operator, operand), is_update=True)
    else:
        atomic_access.swap_in(cx, element, change, partial(_add, cx, element, operator, operand))


def _native(cx: Context, element: Array, operator: Operator, operand: Number) -> tuple[str, Number]:
    """The hardware's operation, and its operand."""
    type = strong(element.dtype)
    term = cast(cx, convert(cx, operand, promote(type, operand.type)), type)
    if operator.name == "sub":
        return "add", arithmetic.unary(cx, "neg", term)
    return operator.name, term


def _add(cx: Context, element: Array, operator: Operator, operand: Value, done: ir.Block) -> None:
    """Add a wider operand with the hardware's atomic, once work-items are seen to meet.

    Swaps let only one through at a time. Their order is open, and so is a float sum's rounding.
    """
    b, kind = cx.b, element.dtype.kind
    if operator.name not in ("add", "sub") or not isinstance(operand, Number) or operand.origins:
        return
    if kind == "f" and operand.kind != "c" and not is_half(element.dtype):
        atomic_access.apply(cx, element, *_native(cx, element, operator, operand))
        b.exit(done)
    elif kind == "i" and operand.kind in "iu":
        with b.when(b.within(operand.value, -_SMALL_TERM, _SMALL_TERM)):
            _, term = _native(cx, element, operator, operand)
            new = operator.apply(atomic_access.apply(cx, element, "add", term), operand)
            with b.when(b.invert(fits(cx, new, term.type)) if cx.options.checks else FALSE):
                atomic_access.apply(cx, element, "add", arithmetic.unary(cx, "neg", term))
            memory.stored_parts(cx, element, new)
            b.exit(done)


def _is_native(element: Array, name: str, operand: Value) -> bool:
    """Whether the hardware's atomic gives the plain update's value, which then can't fail."""
    kind, type = kind_of(element.dtype), strong(element.dtype)
    if not isinstance(operand, Number) or kind not in _NATIVE.get(name, ""):
        return False
    common = promote(type, operand.type)
    wraps = kind == "u" and common.dtype.kind in "iu" and not operand.origins
    return (common == type or wraps) and not is_half(element.dtype)
