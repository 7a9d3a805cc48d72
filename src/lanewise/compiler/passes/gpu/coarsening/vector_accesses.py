"""The accesses whose lanes lie side by side, written so that the target's compiler can join them.

Each lane's offset is a constant from a common base, and states all the alignment that it has.
"""

from __future__ import annotations

import math
from collections.abc import Hashable
from functools import reduce

from lanewise.compiler import ir
from lanewise.compiler.ir import I64, Op, Value, ops
from lanewise.compiler.passes.gpu.coarsening.alignment import Multiples, aligning, merged, word_of
from lanewise.compiler.passes.gpu.coarsening.lanes import Lanes
from lanewise.compiler.passes.gpu.coarsening.offsets import Line

ACCESS_BYTES = 16

_LONGEST_STEP = 64


class Neighbours:
    def __init__(self, lanes: Lanes, lead: int) -> None:
        self._lanes, self._lead = lanes, lead
        self._index = ir.Input(ops.INDEX, I64, 0)
        self._bases: dict[Hashable, Value] = {}
        self._streams: dict[Hashable, int] = {}
        """The bytes that a lane moves along each row that it reads or writes."""
        self.loads: list[Line] = []
        self.stores: list[Line] = []
        self.multiples: Multiples = {}
        self.joins = False
        """Whether any access has become wider."""

    @property
    def bytes_moved(self) -> int:
        return sum(self._streams.values())

    def line_of(self, access: Op) -> Line | None:
        """That of its offset, if it is in an argument and its lanes lie side by side."""
        line = self._lanes.line(access.args[1])
        is_near = line and 0 < abs(line.step) <= _LONGEST_STEP
        return line if is_near and word_of(access.args[0]) else None

    def places(self, access: Op, line: Line) -> list[tuple[Value, ir.Access]] | None:
        """Each lane's offset with its alignment, unless no launch could promise that."""
        is_store, pointer, width = access.code is ops.STORE, access.args[0], self._lanes.width
        size = (access.args[2] if is_store else access).type.size
        alignment = math.gcd(line.step * width, ACCESS_BYTES)
        needs = [aligning(term, alignment, n) for term, n in line.terms.items()]
        multiples = merged(self.multiples, aligning(pointer, alignment), *needs)
        if multiples is None or access.access.alignment < size:
            return None
        self.multiples = multiples
        self.joins |= alignment > size
        self._streams[is_store, pointer, line.base] = abs(line.step)
        (self.stores if is_store else self.loads).append(line)

        base, places = self._base(line), []
        for k in range(width):
            constant = line.constant + k * line.step
            known = max(math.gcd(constant - self._lead * line.step, alignment), size)
            offset = self._lanes.body.add(base, constant)
            places.append((offset, access.access._replace(alignment=known)))
        return places

    def _base(self, line: Line) -> Value:
        if base := self._bases.get(line.base):
            return base
        b = self._lanes.builder_for(*line.terms)
        parts = (b.mul(term, n) for term, n in line.terms.items())
        base = reduce(b.add, parts, b.mul(self._index, line.step))
        if b is self._lanes.head:  # a late one may be inside a branch
            self._bases[line.base] = base
        return base


def element_of(access: Op, line: Line) -> Hashable:
    """What is the same for two accesses only if each lane's element is."""
    pointer = word_of(access.args[0])
    return pointer, line.base, line.constant, access.type, access.args[-1].type
