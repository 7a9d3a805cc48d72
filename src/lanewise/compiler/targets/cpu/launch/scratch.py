"""Lays out a worker thread's scratch memory.

It holds the failure's record, shared and private arrays, tallies, a block for each vector of the
group, and last the dynamic shared memory. A block has what its vector keeps from one region to the
next, so with barriers the private arrays are there.
"""

from __future__ import annotations

from functools import partial, reduce

from lanewise.compiler import ir
from lanewise.compiler.code import Scratch
from lanewise.compiler.ir import GLOBAL, I64, ops
from lanewise.compiler.targets.cpu.lanes.vectors import Vectors
from lanewise.compiler.targets.cpu.launch import reports
from lanewise.compiler.targets.cpu.memory.privatised_atomics import Tallies
from lanewise.compiler.targets.emitters.writer import Operand

_CACHE_LINE = 64


def _rounded_up(size: int, unit: int = _CACHE_LINE) -> int:
    return size + -size % unit


class Layout:
    def __init__(self, f: Vectors, kernel: ir.Kernel, start: Operand, has_barriers: bool) -> None:
        self._f = f
        self._start = start
        self._has_barriers = has_barriers
        self._private_at = reports.BYTES + _rounded_up(kernel.shared_bytes)
        private = _rounded_up(kernel.private_bytes * f.lanes)
        tallies_at = self._private_at + (0 if has_barriers else private)
        self.tallies = Tallies(f, kernel, start, tallies_at)
        self._blocks_at = tallies_at + self.tallies.size
        self._per_vector = private if has_barriers else 0
        self._homes: dict[ir.Variable, int] = {}
        self._block: Operand
        """The current vector's."""
        self._block_size = f.like(f.constant(I64, 0))
        """Defined by `finish`, when all that the regions keep is known."""

    def finish(self) -> Scratch:
        f, per_vector = self._f, _rounded_up(self._per_vector)
        with f.in_prologue():
            f.do(f"{self._block_size.text} = add i64 {per_vector}, 0")
        return Scratch(self._blocks_at, per_vector, f.lanes)

    def first_block(self) -> Operand:
        """A cursor for `next_block`."""
        f = self._f
        cursor = f.slot("ptr")
        f.store(f.offset(self._start, self._blocks_at), cursor)
        return cursor

    def next_block(self, cursor: Operand) -> None:
        f = self._f
        self._block = f.load(GLOBAL, cursor)
        f.store(f.offset(self._block, self._block_size), cursor)

    def home(self, variable: ir.Variable, size: int) -> Operand:
        """Where the current vector keeps a variable from one region to the next."""
        if variable not in self._homes:
            self._homes[variable] = _rounded_up(self._per_vector, min(size, _CACHE_LINE))
            self._per_vector = self._homes[variable] + size
        return self._f.offset(self._block, self._homes[variable])

    def shared(self, offset: int) -> Operand:
        return self._f.offset(self._start, reports.BYTES + offset)

    def private(self, offset: int) -> Operand:
        f = self._f
        base = self._block if self._has_barriers else f.offset(self._start, self._private_at)
        return f.offset(base, offset * f.lanes)

    def dynamic_shared(self, group_size: list[Operand]) -> Operand:
        f, (x, y, z) = self._f, group_size
        across = f.op(ops.QUOT, f.op(ops.ADD, x, f.lanes - 1), f.lanes)
        blocks = reduce(partial(f.op, ops.MUL), (across, y, z, self._block_size))
        return f.offset(self._start, f.op(ops.ADD, blocks, self._blocks_at))
