"""Subgroup operations. A subgroup is one vector, so they are shuffles under the mask."""

from __future__ import annotations

from lanewise.compiler import ir
from lanewise.compiler.passes.convergence.subgroups import neutral
from lanewise.compiler.targets.cpu.values import Values
from lanewise.compiler.targets.cpu.vectors import Vectors
from lanewise.compiler.targets.writer import Operand

UNIFORM = ("ballot", "sum", "min", "max")


def operation(f: Vectors, values: Values, op: ir.Op) -> Operand:
    name = op.attr
    if name == "ballot":
        return f.cast(f.op("and", values.mask(op.args[0]), f.mask), ir.U64)
    vector = values.vector(op.args[0])
    if name == "shuffle":
        source = f.op("and", f.cast(values.narrowest(op.args[1]), ir.U32), f.lanes - 1)
        if source.lanes:
            moved = f.gathered([f.extract(vector, f.extract(source, k)) for k in range(f.lanes)])
        else:
            moved = f.extract(vector, source)
        is_here = f.op("and", f.op("shr", f.cast(f.mask, ir.U32), source), 1)
        return f.select(f.op("ne", is_here, 0), moved, vector)
    if name != "cumsum":
        return combined(f, name, vector)
    nothing = f.wide(f.constant(op.type, neutral(name, op.type).value))
    total = f.blend(vector, nothing)
    for power in range(f.lanes.bit_length() - 1):
        lower = [k - (1 << power) if k >> power else f.lanes for k in range(f.lanes)]
        total = f.op("add", f.shuffle(total, nothing, lower), total)
    return total


def combined(f: Vectors, name: str, vector: Operand) -> Operand:
    """The `sum`, `min` or `max` of the active lanes."""
    vector = f.blend(vector, neutral(name, vector.type).value)
    while (half := vector.lanes // 2) > 0:
        low, high = (f.shuffle(vector, vector, list(range(k, k + half))) for k in (0, half))
        if name != "sum" and vector.type.kind == "f":
            vector = f.math(f"{name}imum", low, high)
        else:
            vector = f.op("add" if name == "sum" else name, low, high)
    return f.extract(vector, 0)
