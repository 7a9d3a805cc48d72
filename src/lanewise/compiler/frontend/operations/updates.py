"""Augmented assignments to elements that other work-items may update too.

Each is built both as a plain update and as an atomic one, and `passes/updates/` keeps one of them.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from lanewise.compiler import ir
from lanewise.compiler.frontend.core import Context, Value
from lanewise.compiler.frontend.core.dtypes import is_half, kind_of, memory_type, strong
from lanewise.compiler.frontend.core.numbers import Number
from lanewise.compiler.frontend.core.symbols import mismatch
from lanewise.compiler.frontend.core.values import Array
from lanewise.compiler.frontend.flow.joins import JoinPoint
from lanewise.compiler.frontend.operations import arithmetic, atomic_access, operators
from lanewise.compiler.frontend.scalars import encoded, memory, operands
from lanewise.compiler.frontend.scalars.conversion import cast, convert, fits
from lanewise.compiler.frontend.scalars.encoded import Encoded
from lanewise.compiler.ir import ops
from lanewise.compiler.ir.builder import FALSE, Builder, integer, rewrite
from lanewise.compiler.passes.analysis.loops import may_alias

_NATIVE = {"add": "iufc", "sub": "iufc", "and": "biu", "or": "biu", "xor": "biu"}
"""The kinds of element that the hardware has an atomic for, by operator."""

_SMALL_TERM, _FAR_FROM_ENDS = 2**10, 2**30
"""An int32 within the second bound can take such a term from a million work-items at once."""


class Operator(NamedTuple):
    name: str
    """It is empty if no atomic of the hardware's could do the update."""
    apply: Callable[[Number, Value], Number]
    """Gives what is stored, from the element's old value and the operand."""


def update(
    cx: Context,
    element: Array,
    old: Number,
    operator: Operator,
    operand: Value,
    start: int | None = None,
) -> None:
    """As in Python, `old` was loaded before the operand, whose statements begin at `start`."""
    is_built = False

    def plainly() -> None:
        nonlocal is_built
        memory.store(cx, element, operator.apply(old, operand))
        is_built = True

    def atomically() -> None:
        if is_built:
            sides = plainly, partial(_atomically, cx, element, operator, operand)
            JoinPoint(cx).branch(is_stale, *sides)
        else:  # the operator always raises
            plainly()

    is_argument = element.pointer.type is ir.GLOBAL and element.leaves
    if not cx.options.atomic_updates or not (is_argument or element.pointer.type is ir.SHARED):
        plainly()
        return
    is_stale = FALSE if start is None else _is_written(cx, element, start)
    size = integer(element.dtype.itemsize)
    is_exclusive = memory.access(cx.b, ops.ARRAY_IS_EXCLUSIVE, ir.BOOL, element, size)
    JoinPoint(cx).branch(is_exclusive, plainly, atomically)


def update_encoded(
    cx: Context, element: Array, old: Encoded, name: str, operand: Value, start: int | None = None
) -> None:
    """As `update`, on the word that holds a time or a float8."""

    def apply(word: Number, term: Value) -> Number:
        new = operators.binary(cx, name, replace(old, words=word.parts), term)
        return encoded.convert(cx, new, element.dtype).raw

    if len(words := encoded.words_in(cx, element)) > 1:
        raise mismatch(name, old.describe(), operand.describe(), fix=old.hint)
    memory.check_writable(element)
    update(cx, words[0], old.raw, Operator("", apply), operand, start)


def updated(cx: Context, name: str, element: Number, operand: Value) -> Number:
    result = operators.binary(cx, name, element, operand)
    return operands.number(cx, result, f"what is stored in an array of {element.dtype}")


def _is_written(cx: Context, element: Array, start: int) -> ir.Value:
    """Whether the operand has written the element, which Python's update then overwrites."""
    operand = cx.b.body[start:]
    updated = ir.Op(ops.STORE, ir.VOID, (element.pointer,), ir.Access(element.leaves, 1))
    accesses = ir.operations(operand, ops.ARRAY_STORE, ops.ARRAY_ATOMIC)
    writes = {op for op in accesses if op.access.operation != ops.LOAD and may_alias(op, updated)}
    if not writes:
        return FALSE
    del cx.b.body[start:]
    flag, size = cx.b.variable(FALSE), element.dtype.itemsize

    def flag_writes(b: Builder, op: ir.Statement) -> None:
        b.body.append(op)
        if op in writes:
            at = b.op(ops.OFFSET, ir.I64, *op.args[: 1 + ir.rank_of(op.args[0])])
            written = ir.pointer_of(op), b.add(at, op.access.displacement)
            distance = b.sub(b.address(*written), b.address(element.pointer, element.offset))
            hits = b.within(distance, 1 - op.args[-1].type.size, size - 1)
            b.set(flag, b.or_(b.get(flag), hits))

    rewrite(operand, flag_writes)
    cx.b.body += operand
    return cx.b.get(flag)


def _atomically(cx: Context, element: Array, operator: Operator, operand: Value) -> None:
    def change(old: Number) -> Number:
        return operator.apply(old, operand)

    part = memory_type(element.dtype)
    has_atomics = element.alignment >= part.size and (part.bits < 64 or cx.has_atomic64)
    is_native = _is_native(cx, element, operator.name, operand)
    is_sum = operator.name in ("add", "sub") and isinstance(operand, Number)
    if _is_locked(cx, element, element.dtype.kind == "c" and not is_sum) or not has_atomics:
        atomic_access.under_lock(cx, element, change)
    elif is_native:
        assert isinstance(operand, Number)
        atomic_access.apply(cx, element, *_native(cx, element, operator, operand), is_update=True)
    elif element.dtype.kind == "c" and isinstance(operand, Number):
        _by_parts(cx, element, operator, operand)
    else:
        add = partial(_add, cx, element, operator, operand)
        atomic_access.compare_and_swap(cx, element, change, on_contention=add)


def _is_locked(cx: Context, element: Array, needs_lock: bool) -> bool:
    """If one update of an array needs the lock, all take it, as an atomic would bypass it."""
    arrays, locked = element.leaves or {element.pointer.type}, cx.inferred.locked
    if needs_lock and not arrays <= locked:
        locked.update(arrays)
        cx.needs_retry = True
    if not locked.isdisjoint(arrays):
        return True
    may_be_alias = bool(locked and element.leaves) and element.dtype.kind in "fc"
    cx.kernel.assumes_no_alias |= may_be_alias and cx.no_alias
    return may_be_alias and not cx.no_alias


def _by_parts(cx: Context, element: Array, operator: Operator, operand: Number) -> None:
    terms = [operand.part(0), operand.part(1)] if operand.kind == "c" else [operand]
    for part, term in zip(memory.parts_of(cx, element), terms, strict=False):
        _atomically(cx, part, operator, term)


def _native(
    cx: Context, element: Array, operator: Operator, operand: Number
) -> tuple[ops.Opcode, Number]:
    """The native atomic's opcode, and its operand."""
    type = strong(element.dtype)
    common = cx.rules.operand_type(operator.name, type, operand.type)
    term = cast(cx, convert(cx, operand, common), type)
    if operator.name == "sub":
        return ops.ADD, arithmetic.unary(cx, "neg", term)
    return ops.TABLE[operator.name], term


def _add(
    cx: Context, element: Array, operator: Operator, operand: Value, seen: ir.Value, done: ir.Block
) -> None:
    """After a failed compare-and-swap, add a wider operand with a native atomic.

    Compare-and-swap loops serialise under contention. The order of updates is unspecified, and so
    is a float sum's rounding.
    """
    b, kind = cx.b, element.dtype.kind
    if operator.name not in ("add", "sub") or not isinstance(operand, Number):
        return
    if kind == "f" and operand.kind != "c" and not is_half(element.dtype):
        atomic_access.apply(cx, element, *_native(cx, element, operator, operand))
        b.exit(done)
    elif element.dtype == np.int32 and operand.kind in "iu" and not operand.path_types:
        has_room = b.within(seen, -_FAR_FROM_ENDS, _FAR_FROM_ENDS)
        with b.when(b.and_(has_room, b.within(operand.value, -_SMALL_TERM, _SMALL_TERM))):
            _, term = _native(cx, element, operator, operand)
            new = operator.apply(atomic_access.apply(cx, element, ops.ADD, term), operand)
            is_checked = cx.rules.checks(OverflowError)
            with b.when(b.invert(fits(cx, new, term.type)) if is_checked else FALSE):
                # Another work-item has added a large term. Undo this one, and fail.
                atomic_access.apply(cx, element, ops.ADD, arithmetic.unary(cx, "neg", term))
            memory.stored_parts(cx, element, new)
            b.exit(done)


def _is_native(cx: Context, element: Array, name: str, operand: Value) -> bool:
    """Whether a native atomic gives the same value as the plain update, which can't fail."""
    kind, type = kind_of(element.dtype), strong(element.dtype)
    if not isinstance(operand, Number) or kind not in _NATIVE.get(name, ""):
        return False
    common = cx.rules.operand_type(name, type, operand.type)
    wraps = kind == "u" and common.dtype.kind in "iu" and not operand.path_types
    return (common == type or wraps) and not is_half(element.dtype)
