"""Lays out a worker thread's scratch memory.

In order, it holds the failure records, the shared and private arrays, the privatised atomics, a
frame for each vector of the group, and the dynamic shared memory. A frame holds what its vector
keeps across barriers (PoCL's context arrays), so with barriers the private arrays are in it.
"""

from __future__ import annotations

from functools import partial, reduce

from lanewise.compiler import ir
from lanewise.compiler.code import Scratch
from lanewise.compiler.ir import GLOBAL, I64, ops
from lanewise.compiler.targets.cpu.lanes.vectors import VectorWriter
from lanewise.compiler.targets.cpu.launch import reports
from lanewise.compiler.targets.cpu.memory.privatised_atomics import PrivatisedAtomics
from lanewise.compiler.targets.emitters.writer import Operand

_CACHE_LINE = 64


def _rounded_up(size: int, unit: int = _CACHE_LINE) -> int:
    return size + -size % unit


class ScratchLayout:
    def __init__(self, f: VectorWriter, kernel: ir.Kernel, start: Operand) -> None:
        self._f = f
        self._start = start
        self._has_barriers = has_barriers = any(s.code is ops.REGION for s in kernel.body)
        self._private_at = reports.BYTES + _rounded_up(kernel.shared_bytes)
        private = _rounded_up(kernel.private_bytes * f.lanes)
        atomics_at = self._private_at + (0 if has_barriers else private)
        self.privatised = PrivatisedAtomics(f, kernel, start, atomics_at)
        self._frames_at = atomics_at + self.privatised.size
        self._per_vector = private if has_barriers else 0
        self._spill_offsets: dict[ir.Variable, int] = {}
        self._frame: Operand
        """The current vector's frame."""
        self._frame_size = f.emit_like(f.constant(I64, 0))
        """Defined by `finish`, once all spill slots are known."""

    def finish(self) -> Scratch:
        f, per_vector = self._f, _rounded_up(self._per_vector)
        with f.in_prologue():
            f.append(f"{self._frame_size.text} = add i64 {per_vector}, 0")
        return Scratch(self._frames_at, per_vector, f.lanes)

    def first_frame(self) -> Operand:
        """A cursor for `next_frame`."""
        f = self._f
        cursor = f.alloca("ptr")
        f.store(f.offset(self._start, self._frames_at), cursor)
        return cursor

    def next_frame(self, cursor: Operand) -> None:
        f = self._f
        self._frame = f.load(GLOBAL, cursor)
        f.store(f.offset(self._frame, self._frame_size), cursor)

    def spill_slot(self, variable: ir.Variable, size: int) -> Operand:
        """The address at which the current vector keeps a variable across barriers."""
        if variable not in self._spill_offsets:
            self._spill_offsets[variable] = _rounded_up(self._per_vector, min(size, _CACHE_LINE))
            self._per_vector = self._spill_offsets[variable] + size
        return self._f.offset(self._frame, self._spill_offsets[variable])

    def shared(self, offset: int) -> Operand:
        return self._f.offset(self._start, reports.BYTES + offset)

    def private(self, offset: int) -> Operand:
        f = self._f
        base = self._frame if self._has_barriers else f.offset(self._start, self._private_at)
        return f.offset(base, offset * f.lanes)

    def dynamic_shared(self, group_size: list[Operand]) -> Operand:
        f, (x, y, z) = self._f, group_size
        across = f.op(ops.QUOT, f.op(ops.ADD, x, f.lanes - 1), f.lanes)
        frames = reduce(partial(f.op, ops.MUL), (across, y, z, self._frame_size))
        return f.offset(self._start, f.op(ops.ADD, frames, self._frames_at))
