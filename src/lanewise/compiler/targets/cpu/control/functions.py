"""Emits calls of non-inlined helpers, specialised for their uniform and consecutive arguments."""

from __future__ import annotations

from collections.abc import Callable

from lanewise.compiler import ir
from lanewise.compiler.ir import ops
from lanewise.compiler.passes.analysis.uniformity import Step, Uniformity
from lanewise.compiler.targets.cpu.lanes import subgroups
from lanewise.compiler.targets.cpu.lanes.affine import Affine
from lanewise.compiler.targets.cpu.lanes.values import Values
from lanewise.compiler.targets.cpu.lanes.vectors import VectorWriter
from lanewise.compiler.targets.emitters.writer import Operand, struct_type

Emit = Callable[[VectorWriter, ir.Function, Uniformity, Values], None]
"""Writes a function's body."""


def step_of(op: ir.Op, operands: list[Step]) -> Step:
    """The step between lanes of an impure operation's result."""
    if op.code is ops.LOAD:
        is_uniform = operands == [0, 0] and op.args[0].type is not ir.PRIVATE
    else:
        is_uniform = op.code is ops.VOTE or op.code in subgroups.UNIFORM
    return 0 if is_uniform else None


def call(
    f: VectorWriter, uniformity: Uniformity, values: Values, op: ir.Op, number: int, emit: Emit
) -> list[Operand]:
    """`number` is the callee's index among the kernel's functions."""
    steps = [step if step in (0, 1) else None for step in map(uniformity.step, op.args)]
    given = [
        values.vector(arg) if step is None else values.base(arg)
        for arg, step in zip(op.args, steps, strict=True)
    ]
    results = [f.module.operand(type, "", f.lanes) for type in op.callee.results]
    name = f"helper.{number}.{''.join('v' if step is None else str(step) for step in steps)}"
    if name not in f.module.items:
        g = VectorWriter(f.module, f.instructions, f.lanes, f.fast_math)
        own = [g.emit_like(arg) for arg in (*given, f.mask)]
        g.mask = own[-1]

        def step(value: ir.Op | ir.Input, operands: list[Step]) -> Step:
            return steps[value.number] if isinstance(value, ir.Input) else step_of(value, operands)

        def held(value: ir.Input) -> tuple[Affine | None, Operand | None]:
            argument, step = own[value.number], steps[value.number]
            return (None, argument) if step is None else (Affine(argument, step), None)

        emit(g, op.callee, Uniformity(op.callee, step), Values(g, held))
        signature = f"{struct_type(results)} @{name}({', '.join(map(str, own))})"
        g.finish(name, f"internal {signature} nounwind noinline")
    return f.call_struct(name, results, *given, f.mask)
