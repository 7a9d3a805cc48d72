"""Subgroup operations. A subgroup is one vector, so they are shuffles under the mask."""

from __future__ import annotations

from lanewise.compiler import ir
from lanewise.compiler.ir import ops
from lanewise.compiler.ir.ops import Opcode
from lanewise.compiler.passes.convergence.subgroups import combiner, neutral
from lanewise.compiler.targets.cpu.lanes.values import Values
from lanewise.compiler.targets.cpu.lanes.vectors import VectorWriter
from lanewise.compiler.targets.emitters.writer import Operand

REDUCTIONS = {ops.ADD: ops.SUBGROUP_SUM, ops.MIN: ops.SUBGROUP_MIN, ops.MAX: ops.SUBGROUP_MAX}


def operation(f: VectorWriter, values: Values, op: ir.Op) -> Operand:
    opcode = op.code
    if opcode is ops.SUBGROUP_BALLOT:
        return f.cast(f.op(ops.AND, values.mask(op.args[0]), f.mask), ir.U64)
    vector = values.vector(op.args[0])
    if opcode is ops.SUBGROUP_SHUFFLE:
        source = f.op(ops.AND, f.cast(values.scalar_or_vector(op.args[1]), ir.U32), f.lanes - 1)
        if source.lanes:
            sources = (f.extract(source, k) for k in range(f.lanes))
            moved = f.build_vector([f.extract(vector, lane) for lane in sources])
        else:
            moved = f.extract(vector, source)
        is_here = f.op(ops.AND, f.op(ops.SHR, f.cast(f.mask, ir.U32), source), 1)
        return f.select(f.op(ops.NE, is_here, 0), moved, vector)
    if opcode is not ops.SUBGROUP_CUMSUM:
        return reduce_lanes(f, opcode, vector)
    nothing = f.broadcast(f.constant(op.type, neutral(opcode, op.type).value))
    total = f.blend(vector, nothing)
    for power in range(f.lanes.bit_length() - 1):
        lower = [k - (1 << power) if k >> power else f.lanes for k in range(f.lanes)]
        total = f.op(ops.ADD, f.shuffle(total, nothing, lower), total)
    return total


def reduce_lanes(f: VectorWriter, opcode: Opcode, vector: Operand) -> Operand:
    """Reduce the active lanes to their sum, minimum or maximum."""
    vector = f.blend(vector, neutral(opcode, vector.type).value)
    while (half := vector.lanes // 2) > 0:
        low, high = (f.shuffle(vector, vector, list(range(k, k + half))) for k in (0, half))
        step = combiner(opcode, vector.type)
        vector = f.math(step, low, high) if step in ops.MATH else f.op(step, low, high)
    return f.extract(vector, 0)
