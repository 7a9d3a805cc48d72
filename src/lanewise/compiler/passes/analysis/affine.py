"""Which integer operations are linear. Uniformity, affine offsets and polynomials share this."""

from __future__ import annotations

from lanewise.compiler.ir import Const, Op, ops

_FACTORS = {ops.ADD: (1, 1), ops.SUB: (1, -1), ops.NEG: (-1,)}


def factors_of(op: Op) -> tuple[int, ...] | None:
    """The coefficients of the operands, if the result is linear in them modulo its width."""
    if not op.type.is_integer or not op.args:
        return None
    first, last = op.args[0], op.args[-1]
    match op.code:
        case ops.MUL if isinstance(last, Const):
            return last.value, 0
        case ops.MUL if isinstance(first, Const):
            return 0, first.value
        case ops.SHL if isinstance(last, Const):
            return 1 << last.value % op.type.bits, 0
        case ops.CAST if first.type.is_integer and op.type.bits <= first.type.bits:
            return (1,)
    return _FACTORS.get(op.code)
