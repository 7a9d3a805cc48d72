"""Privatised atomics: each thread accumulates its updates, and flushes them as its chunk ends.

That removes the contention when threads update few elements. The accumulators are a sparse set: a
dense list of (address, total) entries, and a hash table from an address's low bits to an index in
that list. An index counts only if the list has that address there, so the table needs no clearing,
and a short chunk pays only for what it uses. Once the list is full, further elements get real
atomics.

Updates that are spread over a large array gain nothing, and would pay for each lookup. So a set has
a credit, which hits raise and collisions lower. When it runs out, the rest of the chunk uses real
atomics.
"""

from __future__ import annotations

from collections.abc import Callable

from lanewise.compiler import ir
from lanewise.compiler.ir import GLOBAL, I64, U16, ops
from lanewise.compiler.ir.ops import Opcode
from lanewise.compiler.targets.cpu.lanes.vectors import VectorWriter
from lanewise.compiler.targets.emitters.writer import FALSE, Operand

_ENTRIES = 1 << 13
_SKEW = 421
"""Keeps apart the buckets of a stencil's planes, where their stride is a large power of two."""
_ENTRY_BYTES = 16
_TABLE_AT = 64
_LIST_AT = _TABLE_AT + _ENTRIES * U16.size
_BYTES = _LIST_AT + _ENTRIES * _ENTRY_BYTES
_MAX_SETS = 4
_FIRST_CREDIT = 16
_HIT_CREDIT = 4
"""The misses that one hit pays for, as it saves an atomic that may be contended."""

Update = Callable[[Operand, Operand], None]
"""Takes an element's address, and a value."""


class Accumulators:
    """A sparse set for one operation and type. Its header has the list's length and the credit."""

    def __init__(self, f: VectorWriter, start: Operand, operation: Opcode, type: ir.Type) -> None:
        self._f = f
        self._start = start
        self._operation = operation
        self._type = type
        self.is_shared = False
        """Whether several atomics use it, as a stencil's do. The skew would slow a histogram."""

    def clear(self) -> None:
        f = self._f
        f.store(f.constant(I64, 0), self._start)
        f.store(f.constant(I64, _FIRST_CREDIT), self._credit())

    def update(self, count: Operand, updates: Callable[[Update], None]) -> None:
        """`updates` emits `count` updates, by calling the function that it is given."""
        f = self._f

        def searching() -> None:
            # Credit all as hits now, and debit each miss, so that a hit does no bookkeeping.
            self._add_credit(f.op(ops.MUL, count, _HIT_CREDIT))
            updates(self._look_up)

        has_credit = f.op(ops.LT, 0, f.load(I64, self._credit()))
        f.if_else(has_credit, searching, lambda: updates(self._real_atomic))

    def _look_up(self, pointer: Operand, value: Operand) -> None:
        f = self._f
        address = f.convert("ptrtoint", pointer, I64)
        bucket = self._bucket(address)
        index_at = f.offset(f.offset(self._start, _TABLE_AT), f.op(ops.MUL, bucket, U16.size))
        index, length = f.cast(f.load(U16, index_at), I64), f.load(I64, self._start)
        entry = self._entry(index)

        def combine() -> None:
            total = f.offset(entry, 8)
            f.store(f.updated(self._operation, f.load(self._type, total), [value]), total)

        def append(is_collision: Operand) -> None:
            self._add_credit(f.op(ops.SUB, -_HIT_CREDIT, f.cast(is_collision, I64)))
            f.store(f.cast(length, U16), index_at)
            f.store(pointer, last := self._entry(length))
            f.store(value, f.offset(last, 8))
            f.store(f.op(ops.ADD, length, 1), self._start)

        def overflow() -> None:
            self._add_credit(f.constant(I64, -_HIT_CREDIT - 1))
            self._real_atomic(pointer, value)

        def missing(is_collision: Operand) -> None:
            f.if_else(f.op(ops.LT, length, _ENTRIES), lambda: append(is_collision), overflow)

        def compare() -> None:
            listed = f.load(I64, entry)
            is_found = f.op(ops.EQ, listed, address)
            f.if_else(
                is_found, combine, lambda: missing(f.op(ops.EQ, self._bucket(listed), bucket))
            )

        f.if_else(f.op(ops.LT, index, length), compare, lambda: missing(FALSE))

    def _real_atomic(self, pointer: Operand, value: Operand) -> None:
        self._f.atomic(self._operation, self._type, pointer, [value])

    def flush(self) -> None:
        f = self._f
        length = f.load(I64, self._start)
        is_used, zero = f.op(ops.NE, length, 0), f.constant(I64, 0)
        with f.if_then(is_used), f.counted_loop(zero, length, 1) as index:
            entry = self._entry(index)
            total = f.load(self._type, f.offset(entry, 8))
            f.atomic(self._operation, self._type, f.load(GLOBAL, entry), [total])

    def _add_credit(self, amount: Operand) -> None:
        f = self._f
        f.store(f.op(ops.ADD, f.load(I64, self._credit()), amount), self._credit())

    def _credit(self) -> Operand:
        return self._f.offset(self._start, 8)

    def _bucket(self, address: Operand) -> Operand:
        """An address's bucket in the hash table."""
        f = self._f
        element = f.op(ops.SHR, address, self._type.size.bit_length() - 1)
        if self.is_shared:
            laps = f.op(ops.SHR, element, _ENTRIES.bit_length() - 1)
            element = f.op(ops.ADD, element, f.op(ops.MUL, laps, _SKEW))
        return f.op(ops.AND, element, _ENTRIES - 1)

    def _entry(self, index: Operand) -> Operand:
        f = self._f
        return f.offset(f.offset(self._start, _LIST_AT), f.op(ops.MUL, index, _ENTRY_BYTES))


class PrivatisedAtomics:
    """A kernel's accumulators, which take `size` bytes of the scratch from the offset `at`."""

    def __init__(self, f: VectorWriter, kernel: ir.Kernel, scratch: Operand, at: int) -> None:
        self._by_kind: dict[tuple[Opcode, ir.Type], Accumulators] = {}
        self.by_op: dict[ir.Op, Accumulators] = {}
        self.size = 0
        for op in ir.operations(kernel.body, ops.ATOMIC):
            assert op.access.operation
            kind, leaves = (op.access.operation, op.type), op.access.leaves
            if not leaves or not leaves <= kernel.no_alias.keys():
                continue
            if kind in self._by_kind:
                self._by_kind[kind].is_shared = True
            elif len(self._by_kind) < _MAX_SETS:
                with f.in_prologue():
                    self._by_kind[kind] = Accumulators(f, f.offset(scratch, at + self.size), *kind)
                    self._by_kind[kind].clear()
                self.size += _BYTES
            if kind in self._by_kind:
                self.by_op[op] = self._by_kind[kind]

    def flush(self) -> None:
        for accumulators in self._by_kind.values():
            accumulators.flush()
