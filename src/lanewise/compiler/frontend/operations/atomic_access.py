"""Atomic accesses to an element: native, by compare-and-swap, or under a lock."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias

from lanewise.compiler import ir
from lanewise.compiler.frontend.core import Context
from lanewise.compiler.frontend.core.dtypes import memory_type, strong
from lanewise.compiler.frontend.core.numbers import Number
from lanewise.compiler.frontend.core.values import Array
from lanewise.compiler.frontend.flow.joins import replace_checks
from lanewise.compiler.frontend.scalars import memory
from lanewise.compiler.frontend.scalars.conversion import literal
from lanewise.compiler.ir import U32, U64, ops
from lanewise.compiler.ir.builder import FALSE, TRUE, Builder, integer
from lanewise.compiler.ir.folding import constant

Change: TypeAlias = Callable[[Number], Number]
"""Gives an element's new value from its old one."""

_LOCK_BITS = 12
_GOLDEN = 0x9E3779B97F4A7C15


def apply(
    cx: Context, element: Array, operation: ops.Opcode, *numbers: Number, is_update: bool = False
) -> Number:
    """Do an operation on each part of the element, and give the old value."""
    b, dtype = cx.b, element.dtype
    given = [memory.stored_parts(cx, element, number) for number in numbers]
    old = [
        _atomic(b, part, operation, *values, is_update=is_update)
        for part, *values in zip(memory.parts_of(cx, element), *given, strict=True)
    ]
    return memory.from_memory(b, dtype, *old)


def _atomic(
    b: Builder, element: Array, operation: ops.Opcode, *values: ir.Value, is_update: bool = False
) -> ir.Value:
    type = memory_type(element.dtype)
    if operation not in (ops.ADD, ops.MIN, ops.MAX):
        type = ir.NUMBERS["u", type.bits]
    args = [b.bitcast(value, type) for value in values]
    old = memory.access(
        b, ops.ARRAY_ATOMIC, type, element, *args, atomic=operation, is_update=is_update
    )
    return b.bitcast(old, memory_type(element.dtype))


def compare_and_swap(
    cx: Context,
    element: Array,
    change: Change,
    on_contention: Callable[[ir.Value, ir.Block], None] | None = None,
) -> Number:
    """Update the element in a compare-and-swap loop, and give the old value.

    `on_contention` gets the value that a failed swap found. It may make the update in another way,
    and then exit the block that it is given.
    """
    b, dtype = cx.b, element.dtype
    bits = ir.NUMBERS["u", memory_type(dtype).bits]
    seen, attempts = b.variable(constant(memory_type(dtype), 0)), b.variable(integer(0))
    with b.block() as done, b.looping():
        b.set(seen, expected := _atomic(b, element, ops.LOAD))
        new = change(memory.from_memory(b, dtype, expected))
        given = expected, *memory.stored_parts(cx, element, new)
        found = _atomic(b, element, ops.COMPARE_EXCHANGE, *given)
        with b.when(b.eq(b.bitcast(found, bits), b.bitcast(expected, bits))):
            b.exit(done)
        if on_contention:
            on_contention(found, done)
        _back_off(b, attempts)
    return memory.from_memory(b, dtype, b.get(seen))


def under_lock(cx: Context, element: Array, change: Change) -> None:
    """Update an element that no atomic covers. Its address hashes to one of the kernel's locks.

    A lock covers 16 bytes, and so both parts of a complex number.

    Lanes in lockstep leave a loop together, so a lane acquires and releases in one iteration. The
    exit tests a word that was loaded there, or LLVM would sink the critical section after the loop.
    """
    b, locks = cx.b, cx.b.input(ops.LOCKS, 2**_LOCK_BITS + 1, ir.GLOBAL)
    address = b.cast(b.address(element.pointer, element.offset), U64)
    own = b.cast(b.mul(b.shr(b.mul(b.shr(address, 4), _GOLDEN), 64 - _LOCK_BITS), 4), ir.I64)

    def on_lock(operation: ops.Opcode, offset: ir.Value, *values: int) -> ir.Value:
        access = ir.Access(frozenset(), 4, operation)
        operands = [constant(U32, n) for n in values]
        return b.op(ops.ATOMIC, U32, locks, offset, *operands, attr=access)

    attempts, visits, is_stored = map(b.variable, (integer(0), constant(U32, 0), FALSE))
    seen = [b.variable(part) for part in literal(strong(element.dtype), 0).parts]
    with b.block() as done, b.looping():
        zero = on_lock(ops.LOAD, integer(4 << _LOCK_BITS))
        with b.when(b.eq(on_lock(ops.EXCHANGE, own, 1), zero)):
            b.effect(ops.FENCE)
            old = memory.load(cx, element)
            for variable, part in zip(seen, old.parts, strict=True):
                b.set(variable, part)
            with b.block() as section:
                memory.store(cx, element, change(old))
                b.set(is_stored, TRUE)
            ir.make_critical([section])
            may_fail = any(ir.operations([section], ops.CHECK))
            replace_checks(section.bodies[0], lambda b, _: b.exit(section))
            b.effect(ops.FENCE)
            on_lock(ops.STORE, own, 0)
            b.set(visits, constant(U32, 1))
        with b.when(b.eq(b.get(visits), b.add(zero, 1))):
            b.exit(done)
        _back_off(b, attempts)
    if may_fail:  # the same value fails again, now that no lock is held
        with b.when(b.invert(b.get(is_stored))):
            memory.stored_parts(cx, element, change(Number(old.type, tuple(map(b.get, seen)))))


def _back_off(b: Builder, attempts: ir.Variable) -> None:
    b.effect(ops.BACK_OFF, count := b.get(attempts))
    b.set(attempts, b.add(count, 1))
