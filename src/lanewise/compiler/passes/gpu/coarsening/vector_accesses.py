"""The accesses whose lanes are adjacent, written so that the target's compiler can merge them.

Each lane's offset is a constant from a common base, and states all the alignment that it has.
"""

from __future__ import annotations

import math
from collections.abc import Hashable
from functools import reduce

from lanewise.compiler import ir
from lanewise.compiler.ir import I64, Op, Value, ops
from lanewise.compiler.passes.gpu.coarsening.alignment import (
    Multiples,
    aligning,
    merged,
    parameter_of,
)
from lanewise.compiler.passes.gpu.coarsening.lanes import Lanes
from lanewise.compiler.passes.gpu.coarsening.offsets import AffineOffset

ACCESS_BYTES = 16

_LONGEST_STEP = 64


class VectorAccesses:
    def __init__(self, lanes: Lanes, skew: int) -> None:
        self._lanes, self._skew = lanes, skew
        self._index = ir.Input(ops.INDEX, I64, 0)
        self._bases: dict[Hashable, Value] = {}
        self.rows: dict[Hashable, int] = {}
        """The bytes that a lane moves along each row that it reads or writes."""
        self.loads: list[AffineOffset] = []
        self.stores: list[AffineOffset] = []
        self.multiples: Multiples = {}
        self.has_vectors = False
        """Whether any access has become a vector access."""

    def affine_offset(self, access: Op) -> AffineOffset | None:
        """The offset of an access to an argument, if its lanes' elements are close together."""
        affine = self._lanes.affine(access.args[1])
        is_near = affine and 0 < abs(affine.step) <= _LONGEST_STEP
        return affine if is_near and parameter_of(access.args[0]) else None

    def lane_offsets(
        self, access: Op, affine: AffineOffset
    ) -> list[tuple[Value, ir.Access]] | None:
        """Each lane's offset with its alignment, unless no launch could promise that."""
        is_store, pointer, width = access.code is ops.STORE, access.args[0], self._lanes.width
        size = (access.args[2] if is_store else access).type.size
        alignment = math.gcd(affine.step * width, ACCESS_BYTES)
        needs = [aligning(term, alignment, n) for term, n in affine.terms.items()]
        multiples = merged(self.multiples, aligning(pointer, alignment), *needs)
        if multiples is None or access.access.alignment < size:
            return None
        self.multiples = multiples
        self.has_vectors |= alignment > size
        self.rows[is_store, pointer, affine.base] = abs(affine.step)
        (self.stores if is_store else self.loads).append(affine)

        base, offsets = self._base(affine), []
        for k in range(width):
            constant = affine.constant + k * affine.step
            known = max(math.gcd(constant - self._skew * affine.step, alignment), size)
            offset = self._lanes.body.add(base, constant)
            offsets.append((offset, access.access._replace(alignment=known)))
        return offsets

    def _base(self, affine: AffineOffset) -> Value:
        if base := self._bases.get(affine.base):
            return base
        b = self._lanes.builder_for(*affine.terms)
        parts = (b.mul(term, n) for term, n in affine.terms.items())
        base = reduce(b.add, parts, b.mul(self._index, affine.step))
        if b is self._lanes.prologue:  # one in the body may be inside a branch
            self._bases[affine.base] = base
        return base


def element_of(access: Op, affine: AffineOffset) -> Hashable:
    """A key that is equal for two accesses only if each lane's element is."""
    pointer = parameter_of(access.args[0])
    return pointer, affine.base, affine.constant, access.type, access.args[-1].type
