"""A thread's private copies of the elements that it updates atomically.

They are applied as the call returns, so threads that meet at few elements seldom wait for each
other. A tally is a list of addresses, each with the sum of its updates, and a table from an
address's low bits to a place in the list. Such a place is believed only if the list has that
address there, so the table needs no clearing, and a short call pays only for what it uses. Once the
list is full, other elements are updated at once.

Updates that are spread thinly over a large array gain nothing, and would pay for each search. So a
tally has a credit, which grows as it finds an element and shrinks as elements crowd each other out.
When that is spent, it stands aside for the rest of the call.
"""

from __future__ import annotations

from collections.abc import Callable

from lanewise.compiler import ir
from lanewise.compiler.ir import GLOBAL, I64, U16, ops
from lanewise.compiler.ir.ops import Opcode
from lanewise.compiler.targets.cpu.lanes.vectors import Vectors
from lanewise.compiler.targets.emitters.writer import FALSE, Operand

_ENTRIES = 1 << 13
_ENTRY_BYTES = 16
_TABLE_AT = 64
_LIST_AT = _TABLE_AT + _ENTRIES * U16.size
_BYTES = _LIST_AT + _ENTRIES * _ENTRY_BYTES
_MOST = 4
_FIRST_CREDIT = 16
_REWARD = 4
"""The searches in vain that one find makes up for, as it spares an atomic that may be contended."""

Update = Callable[[Operand, Operand], None]
"""Takes an element's address, and a value."""


class Tally:
    """For one operation on one type. Its first words are the list's length and the credit."""

    def __init__(self, f: Vectors, start: Operand, operation: Opcode, type: ir.Type) -> None:
        self._f = f
        self._start = start
        self._operation = operation
        self._type = type

    def clear(self) -> None:
        f = self._f
        f.store(f.constant(I64, 0), self._start)
        f.store(f.constant(I64, _FIRST_CREDIT), self._credit())

    def take(self, count: Operand, updates: Callable[[Update], None]) -> None:
        """`updates` makes `count` of them, with the function that it is given."""
        f = self._f

        def searching() -> None:
            # Each is rewarded now, and gives that back if it isn't found, so a find costs no more.
            self._earn(f.op(ops.MUL, count, _REWARD))
            updates(self._search)

        has_credit = f.op(ops.LT, 0, f.load(I64, self._credit()))
        f.either(has_credit, searching, lambda: updates(self._at_once))

    def _search(self, pointer: Operand, value: Operand) -> None:
        f = self._f
        address = f.convert("ptrtoint", pointer, I64)
        row = self._row(address)
        hint = f.offset(f.offset(self._start, _TABLE_AT), f.op(ops.MUL, row, U16.size))
        place, length = f.cast(f.load(U16, hint), I64), f.load(I64, self._start)
        entry = self._entry(place)

        def combine() -> None:
            total = f.offset(entry, 8)
            f.store(f.updated(self._operation, f.load(self._type, total), [value]), total)

        def append(is_taken: Operand) -> None:
            self._earn(f.op(ops.SUB, -_REWARD, f.cast(is_taken, I64)))
            f.store(f.cast(length, U16), hint)
            f.store(pointer, last := self._entry(length))
            f.store(value, f.offset(last, 8))
            f.store(f.op(ops.ADD, length, 1), self._start)

        def overflow() -> None:
            self._earn(f.constant(I64, -_REWARD - 1))
            self._at_once(pointer, value)

        def missing(is_taken: Operand) -> None:
            f.either(f.op(ops.LT, length, _ENTRIES), lambda: append(is_taken), overflow)

        def compare() -> None:
            listed = f.load(I64, entry)
            is_found = f.op(ops.EQ, listed, address)
            f.either(is_found, combine, lambda: missing(f.op(ops.EQ, self._row(listed), row)))

        f.either(f.op(ops.LT, place, length), compare, lambda: missing(FALSE))

    def _at_once(self, pointer: Operand, value: Operand) -> None:
        self._f.atomic(self._operation, self._type, pointer, [value])

    def apply(self) -> None:
        f = self._f
        length = f.load(I64, self._start)
        with f.when(f.op(ops.NE, length, 0)), f.counting(f.constant(I64, 0), length, 1) as place:
            entry = self._entry(place)
            total = f.load(self._type, f.offset(entry, 8))
            f.atomic(self._operation, self._type, f.load(GLOBAL, entry), [total])

    def _earn(self, amount: Operand) -> None:
        f = self._f
        f.store(f.op(ops.ADD, f.load(I64, self._credit()), amount), self._credit())

    def _credit(self) -> Operand:
        return self._f.offset(self._start, 8)

    def _row(self, address: Operand) -> Operand:
        """Where the table has an address's place."""
        f = self._f
        return f.op(ops.AND, f.op(ops.SHR, address, self._type.size.bit_length() - 1), _ENTRIES - 1)

    def _entry(self, place: Operand) -> Operand:
        f = self._f
        return f.offset(f.offset(self._start, _LIST_AT), f.op(ops.MUL, place, _ENTRY_BYTES))


class Tallies:
    """Those of a kernel, which take `size` bytes of the scratch, from `at`."""

    def __init__(self, f: Vectors, kernel: ir.Kernel, scratch: Operand, at: int) -> None:
        self._tallies: dict[tuple[Opcode, ir.Type], Tally] = {}
        self._of: dict[ir.Op, Tally] = {}
        self.size = 0
        for op in ir.operations(kernel.body, ops.ATOMIC):
            assert op.access.operation
            kind, leaves = (op.access.operation, op.type), op.access.leaves
            if not leaves or not leaves <= kernel.no_alias.keys():
                continue
            if kind not in self._tallies and len(self._tallies) < _MOST:
                with f.in_prologue():
                    self._tallies[kind] = Tally(f, f.offset(scratch, at + self.size), *kind)
                    self._tallies[kind].clear()
                self.size += _BYTES
            if kind in self._tallies:
                self._of[op] = self._tallies[kind]

    def of(self, op: ir.Op) -> Tally | None:
        return self._of.get(op)

    def apply(self) -> None:
        for tally in self._tallies.values():
            tally.apply()
