"""Lowers subgroup operations to a GPU's `ballot` and `shuffle`, which all its lanes must reach.

    if c: s = subgroup_sum x     ->    active = c; v = select active x 0
                                       v = add (shuffle v (sub lane 1)) v; likewise by 2, 4, ...

A reduction is an inclusive scan, whose result is then read from the last lane.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from lanewise.compiler import ir
from lanewise.compiler.ir import I32, U32, U64, Op, Value, Variable, ops
from lanewise.compiler.ir.builder import TRUE, Builder
from lanewise.compiler.ir.folding import constant
from lanewise.compiler.ir.ops import Opcode
from lanewise.compiler.passes.convergence.predication import ExecutionScope, Predicator, predicate
from lanewise.compiler.passes.convergence.regions import inline_regions


def expand_subgroups(kernel: ir.Kernel, size: int) -> None:
    """The kernel has been split at its barriers, and its regions inlined."""
    if not any(ir.operations(kernel.body, *ops.SUBGROUP)):
        return
    lane = ir.Input(ops.LANE, ir.I64, size)

    def emit(predicator: Predicator, op: Op, waiting: bool) -> Value:
        b, regions = predicator.builder, predicator.regions
        regions.close()
        if op.code in (ops.VOTE, ops.SUBGROUP_VOTE):
            regions.make_live_out(op.variable)
        if op.code is ops.SUBGROUP_VOTE:
            return _vote(b, op.variable)
        if op.code not in ops.SUBGROUP:
            b.body.append(op)
            return op
        lanes = _Lanes(b, b.cast(lane, I32), size, b.get(regions.active))
        return lanes.operation(op.code, *regions.operands(op))

    predicate(kernel, ExecutionScope(ops.COLLECTIVES, (ops.LOCAL_ID, ops.LANE), _vote, emit))
    inline_regions(kernel.body)


def _vote(b: Builder, active: Variable) -> Value:
    return b.ne(b.op(ops.BALLOT, U64, b.get(active)), 0)


def combiner(opcode: Opcode, type: ir.Type) -> Opcode:
    """The operation on two lanes, for a reduction or a scan."""
    if type.kind == "f" and opcode in (ops.SUBGROUP_MIN, ops.SUBGROUP_MAX):
        return ops.MINIMUM if opcode is ops.SUBGROUP_MIN else ops.MAXIMUM
    return {ops.SUBGROUP_MIN: ops.MIN, ops.SUBGROUP_MAX: ops.MAX}.get(opcode, ops.ADD)


def neutral(opcode: Opcode, type: ir.Type) -> ir.Const:
    """What an inactive lane contributes to a sum, a minimum or a maximum."""
    least, greatest = (-math.inf, math.inf) if type.kind == "f" else type.bounds
    return constant(type, {ops.SUBGROUP_MIN: greatest, ops.SUBGROUP_MAX: least}.get(opcode, -0.0))


class _Lanes(NamedTuple):
    b: Builder
    lane: Value
    size: int
    active: Value

    def operation(self, opcode: Opcode, value: Value, source: Value | None = None) -> Value:
        b = self.b
        if opcode is ops.SUBGROUP_BALLOT:
            return b.op(ops.BALLOT, U64, b.and_(self.active, value))
        if source is not None:
            here = b.op(ops.BALLOT, U64, self.active)
            lane = b.cast(source, I32)
            is_active = b.ne(b.and_(b.shr(here, b.cast(lane, U64)), 1), 0)
            return b.select(is_active, self.shuffle(value, lane), value)
        # A group's last subgroup may lack its upper lanes, so all of this reads from lower ones.
        value = b.select(self.active, value, neutral(opcode, value.type))
        for power in range(self.size.bit_length() - 1):
            lower = b.sub(self.lane, 1 << power)
            combined = b.binary(combiner(opcode, value.type), self.shuffle(value, lower), value)
            value = b.select(b.le(0, lower), combined, value)
        if opcode is ops.SUBGROUP_CUMSUM:
            return value
        count = b.cast(b.unary(ops.POPCOUNT, b.op(ops.BALLOT, U64, TRUE)), I32)
        return self.shuffle(value, b.sub(count, 1))

    def shuffle(self, value: Value, lane: Value) -> Value:
        b, type = self.b, value.type
        unsigned = ir.NUMBERS["u", type.bits]
        bits = b.bitcast(value, unsigned)
        moved = b.cast(b.op(ops.SHUFFLE, U32, b.cast(bits, U32), lane), unsigned)
        if type.bits == 64:
            high = b.op(ops.SHUFFLE, U32, b.cast(b.shr(bits, 32), U32), lane)
            moved = b.or_(moved, b.shl(b.cast(high, U64), 32))
        return b.bitcast(moved, type)
