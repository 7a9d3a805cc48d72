"""The values of a kernel in each lane of a coarsened thread.

What depends on neither memory nor variables is computed in the prologue, where it can be tested
before any side effect. All else stays in its place in the body.
"""

from __future__ import annotations

from functools import reduce

from lanewise.compiler import ir
from lanewise.compiler.ir import BOOL, I64, Const, Value, Variable, ops
from lanewise.compiler.ir.builder import TRUE, Builder
from lanewise.compiler.ir.ops import Opcode
from lanewise.compiler.passes.gpu.coarsening.offsets import AffineOffset


class Lanes:
    """A list of values has one for each lane, or just one if they all have the same."""

    def __init__(self, width: int) -> None:
        self.width = width
        self.count = max(width, 2)
        """The length of a varying list. At a width of 1 it is 2, to tell it from a uniform one."""
        self.prologue, self.body = Builder([]), Builder([])
        self.values: dict[Value, list[Value]] = {}
        self.affines: dict[Value, AffineOffset] = {}
        self.in_body: set[Value] = set()
        self._variables: dict[Variable, list[Variable]] = {}
        self._varying: set[Variable] = set()

    def of(self, value: Value) -> list[Value]:
        if isinstance(value, ir.Input) and value not in self.values:
            self.values[value] = [value]
            if (value.code, value.attr) == (ops.INDEX, 0):
                self.affines[value] = AffineOffset(1, 0, {})
                lanes = range(self.count)
                self.values[value] = [self.prologue.add(value, k % self.width) for k in lanes]
        return [value] if isinstance(value, Const) else self.values[value]

    def varies(self, value: Value) -> bool:
        return len(self.of(value)) > 1

    def affine(self, value: Value) -> AffineOffset | None:
        if value.type is I64 and not self.varies(value) and value not in self.affines:
            return AffineOffset.of(self.of(value)[0])
        return self.affines.get(value)

    def builder_for(self, *operands: Value) -> Builder:
        return self.prologue if self.in_body.isdisjoint(operands) else self.body

    def each(
        self, opcode: Opcode, type: ir.Type, *args: list[Value], attr: ir.Attribute | None = None
    ) -> list[Value]:
        """An operation in each lane."""
        results = []
        for k in range(max(map(len, args))):
            operands = [arg[k % len(arg)] for arg in args]
            b = self.builder_for(*operands) if opcode.is_pure else self.body
            count = b.count
            results.append(b.op(opcode, type, *operands, attr=attr))
            if b is self.body and b.count > count:  # it wasn't folded to an older value
                self.in_body.add(results[-1])
        return results

    def all(self, conditions: list[Value]) -> Value:
        return reduce(lambda a, b: self.each(ops.AND, BOOL, [a], [b])[0], conditions)

    def invert(self, conditions: list[Value]) -> list[Value]:
        return self.each(ops.XOR, BOOL, conditions, [TRUE])

    def declare(self, variable: Variable) -> None:
        self._variables[variable] = [Variable(variable.type) for _ in range(self.count)]
        for copy in self._variables[variable]:
            self.body.effect(ops.DECLARE, attr=copy)

    def get(self, variable: Variable) -> list[Value]:
        """There is no loop, so every assignment that reaches here has been seen."""
        copies = self._variables[variable][: None if variable in self._varying else 1]
        values = [self.body.get(copy) for copy in copies]
        self.in_body.update(values)
        return values

    def set(self, variable: Variable, values: list[Value]) -> None:
        if len(values) > 1:
            self._varying.add(variable)
        for k, copy in enumerate(self._variables[variable]):
            self.body.set(copy, values[k % len(values)])
