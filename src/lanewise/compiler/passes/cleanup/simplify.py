"""Constant folding, CSE, forwarding of variables, and if-conversion of short branches.

    if c                            a = mul x 2
      a = mul x 2; set v a    ->    b = select c a x
    else                            set v b
      set v x                       store p b
    b = get v; store p b

CSE is scoped: an operation is reused only in the rest of its own body, and the bodies inside.
"""

from __future__ import annotations

from collections.abc import Hashable

from lanewise.compiler import ir
from lanewise.compiler.ir import Body, Const, Op, Value, Variable, ops
from lanewise.compiler.ir.builder import Builder
from lanewise.compiler.ir.folding import fold, identity

_SPECULATED = 12
"""The most operations that are worth running needlessly to save a branch."""


def simplify(kernel: ir.Kernel, replacements: dict[Value, Value] | None = None) -> None:
    """`replacements` maps operations to values that an analysis has found equal to them."""
    kernel.body[:] = _Simplifier(replacements or {}).body(kernel.body)


class _Simplifier:
    def __init__(self, replacements: dict[Value, Value]) -> None:
        self.replacements = replacements
        self.available: dict[Hashable, Op] = {}

    def resolve(self, value: Value) -> Value:
        while value in self.replacements:
            value = self.replacements[value]
        return value

    def body(self, body: Body) -> Body:
        outer = len(self.available)
        out: Body = []
        self.extend(out, body, {})
        while len(self.available) > outer:
            self.available.popitem()
        return out

    def extend(self, out: Body, body: Body, stored: dict[Variable, Value]) -> None:
        """Append `body` to `out`. `stored` has the variables set since the last branch."""
        for statement in body:
            if out and ir.jumps(out[-1]):
                return
            if not self.replacements.keys().isdisjoint(statement.args):
                statement.args = tuple(map(self.resolve, statement.args))
            if isinstance(statement, Op):
                self.operation(out, statement, stored)
            elif isinstance(statement, ir.If) and isinstance(statement.args[0], Const):
                self.extend(out, statement.bodies[not statement.args[0].value], stored)
            else:
                statement.bodies = tuple(map(self.body, statement.bodies))
                if isinstance(statement, ir.If) and (flat := _if_convert(statement)) is not None:
                    self.extend(out, flat, stored)
                else:
                    stored.clear()
                    out.append(statement)

    def operation(self, out: Body, op: Op, stored: dict[Variable, Value]) -> None:
        if op in self.replacements:
            return
        known: Value | None = None
        if op.code.is_pure:
            key = (op.code, op.type, op.attr, *map(identity, op.args))
            known = fold(op.code, op.type, op.args) or self.available.setdefault(key, op)
        elif op.code is ops.GET:
            known = stored.get(op.variable)
        elif op.code is ops.SET:
            stored[op.variable] = op.args[0]
        elif op.code is ops.CHECK and isinstance(op.args[0], Const) and op.args[0].value:
            return
        if known is None or known is op:
            out.append(op)
        else:
            self.replacements[op] = known


def _if_convert(branch: ir.If) -> Body | None:
    """The branch as straight-line code, if both sides compute little and set the same variables."""
    flat: Body = []
    sides: list[dict[Variable, Value]] = [{}, {}]
    for body, assigned in zip(branch.bodies, sides, strict=True):
        for op in body:
            if op.code.cost > 1 or len(flat) > _SPECULATED:
                return None
            if op.code is ops.SET:
                assigned[op.variable] = op.args[0]
            elif op.code.is_pure or op.code is ops.DECLARE:
                flat.append(op)
            else:
                return None
    inner = {op.variable for op in flat if op.code is ops.DECLARE}
    then, otherwise = ({v: x for v, x in side.items() if v not in inner} for side in sides)
    if then.keys() != otherwise.keys():
        return None
    builder = Builder([op for op in flat if op.code.is_pure])
    for variable, value in then.items():
        builder.set(variable, builder.select(branch.args[0], value, otherwise[variable]))
    return builder.body
