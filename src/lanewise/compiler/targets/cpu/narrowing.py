"""Narrows varying 64-bit integers to 32-bit lanes, where their ranges allow.

Uniform values and those that are usually affine are held as scalars, so they stay as they are.
"""

from __future__ import annotations

from lanewise.compiler import ir
from lanewise.compiler.ir import ops
from lanewise.compiler.passes.analysis.uniformity import Uniformity
from lanewise.compiler.passes.bounds.narrowing import narrow_integers
from lanewise.compiler.targets.cpu.lanes.affine import step_of

_AFFINE = {ops.ADD, ops.SUB, ops.NEG, ops.CAST, ops.SELECT, ops.WRAP, ops.MIN, ops.MAX}
_BY_UNIFORM = frozenset({ops.MUL, ops.SHL, ops.SHR, ops.AND, ops.FLOORDIV, ops.MOD})
"""These may keep a value affine if their other operand is uniform."""


def narrow_lanes(kernel: ir.Kernel) -> None:
    uniformity = Uniformity(kernel, step_of)
    in_vectors: set[ir.Value | ir.Variable] = set()
    for statement in ir.walk(kernel.body):
        op = statement.index if isinstance(statement, ir.For) else statement
        if not isinstance(op, ir.Op):
            continue
        made = op.variable if op.code is ops.DECLARE else op
        if uniformity.step(made) is None and not _may_be_affine(op, uniformity, in_vectors):
            in_vectors.add(made)
    if any(value.type.is_integer and value.type.bits == 64 for value in in_vectors):
        narrow_integers(kernel, keep=lambda value: value not in in_vectors, signed_offsets=True)


def _may_be_affine(
    op: ir.Op, uniformity: Uniformity, in_vectors: set[ir.Value | ir.Variable]
) -> bool:
    if not in_vectors.isdisjoint(op.args) or op.type.kind == "f":
        return False
    if op.code in _BY_UNIFORM and 0 in map(uniformity.step, op.args):
        return True
    return op.code in _AFFINE or (op.type is ir.BOOL and op.code.is_pure)
