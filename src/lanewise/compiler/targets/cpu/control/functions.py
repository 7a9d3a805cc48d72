"""Calls the helpers that aren't inlined. Each is emitted once for each choice of its uniform and
consecutive arguments."""

from __future__ import annotations

from collections.abc import Callable

from lanewise.compiler import ir
from lanewise.compiler.ir import ops
from lanewise.compiler.passes.analysis.uniformity import Step, Uniformity
from lanewise.compiler.targets.cpu.lanes import subgroups
from lanewise.compiler.targets.cpu.lanes.affine import Line
from lanewise.compiler.targets.cpu.lanes.values import Values
from lanewise.compiler.targets.cpu.lanes.vectors import Vectors
from lanewise.compiler.targets.emitters.writer import Operand, structure

Emit = Callable[[Vectors, ir.Function, Uniformity, Values], None]
"""Writes a function's body."""


def step_of(op: ir.Op, operands: list[Step]) -> Step:
    """How the result of an impure operation differs between lanes."""
    if op.code is ops.LOAD:
        is_uniform = operands == [0, 0] and op.args[0].type is not ir.PRIVATE
    else:
        is_uniform = op.code is ops.VOTE or op.code in subgroups.UNIFORM
    return 0 if is_uniform else None


def call(
    f: Vectors, uniformity: Uniformity, values: Values, op: ir.Op, number: int, emit: Emit
) -> list[Operand]:
    """`number` tells the function from the kernel's others."""
    steps = [step if step in (0, 1) else None for step in map(uniformity.step, op.args)]
    given = [
        values.vector(arg) if step is None else values.first(arg)
        for arg, step in zip(op.args, steps, strict=True)
    ]
    results = [f.module.operand(type, "", f.lanes) for type in op.callee.results]
    name = f"helper.{number}.{''.join('v' if step is None else str(step) for step in steps)}"
    if name not in f.module.items:
        g = Vectors(f.module, f.instructions, f.lanes, f.fast_math)
        own = [g.like(arg) for arg in (*given, f.mask)]
        g.mask = own[-1]

        def step(value: ir.Op | ir.Input, operands: list[Step]) -> Step:
            return steps[value.number] if isinstance(value, ir.Input) else step_of(value, operands)

        def held(value: ir.Input) -> tuple[Line | None, Operand | None]:
            argument, step = own[value.number], steps[value.number]
            return (None, argument) if step is None else (Line(argument, step), None)

        emit(g, op.callee, Uniformity(op.callee, step), Values(g, held))
        signature = f"{structure(results)} @{name}({', '.join(map(str, own))})"
        g.finish(name, f"internal {signature} nounwind noinline")
    return f.call_for_several(name, results, *given, f.mask)
