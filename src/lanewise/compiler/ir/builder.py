"""Appends statements to a body of the IR, folding what is known."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TypeAlias

from lanewise.compiler import ir
from lanewise.compiler.ir import BOOL, VOID, Body, Const, Op, Type, Value, Variable, ops
from lanewise.compiler.ir.folding import constant, fold
from lanewise.compiler.ir.ops import Opcode
from lanewise.compiler.source.locations import Location

Operand: TypeAlias = Value | int | float
"""A Python number stands for a constant of the other operand's type."""

TRUE: Value = Const(BOOL, True)
FALSE: Value = Const(BOOL, False)


def integer(value: int) -> Const:
    return Const(ir.I64, value)


class Builder:
    def __init__(self, body: Body) -> None:
        self.body = body
        self.location: Location | None = None
        self.count = 0

    @contextmanager
    def inside(self, body: Body) -> Iterator[Body]:
        outer, self.body = self.body, body
        try:
            yield body
        finally:
            self.body = outer

    @contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        """Build the body of an `if` that has no `else`."""
        with self.inside([]) as body:
            yield
        self.body.append(ir.If(condition, body, []))

    @contextmanager
    def block(self) -> Iterator[ir.Block]:
        block = ir.Block([])
        self.body.append(block)
        with self.inside(block.bodies[0]):
            yield block

    @contextmanager
    def looping(self) -> Iterator[ir.Loop]:
        """Build the body of a loop that only an exit ends."""
        self.body.append(loop := ir.Loop([]))
        with self.inside(loop.bodies[0]):
            yield loop

    @contextmanager
    def counting(self, count: Value) -> Iterator[Value]:
        """Build the body of `for index in range(count)`."""
        with self.block() as block:
            loop = ir.For(integer(0), count, integer(1), [], [Op(ops.EXIT, VOID, (), block)])
            self.body.append(loop)
            with self.inside(loop.bodies[0]):
                yield loop.index

    def op(
        self, opcode: Opcode, type: Type, *args: Value, attr: ir.Attribute | None = None
    ) -> Value:
        if opcode.is_pure and (known := fold(opcode, type, args)) is not None:
            return known
        op = Op(opcode, type, args, attr, self.location)
        self.body.append(op)
        self.count += 1
        return op

    def copy(self, value: Value) -> Op:
        """The same value as an operation of its own, until `simplify` folds that."""
        self.body.append(op := Op(ops.CAST, value.type, (value,), None, self.location))
        return op

    def effect(self, opcode: Opcode, *args: Value, attr: ir.Attribute | None = None) -> None:
        self.op(opcode, VOID, *args, attr=attr)

    def exit(self, block: ir.Block) -> None:
        self.effect(ops.EXIT, attr=block)

    def variable(self, initial: Value) -> Variable:
        variable = Variable(initial.type)
        self.effect(ops.DECLARE, attr=variable)
        self.set(variable, initial)
        return variable

    def get(self, variable: Variable) -> Value:
        return self.op(ops.GET, variable.type, attr=variable)

    def set(self, variable: Variable, value: Value) -> None:
        self.effect(ops.SET, value, attr=variable)

    def binary(self, opcode: Opcode, a: Operand, b: Operand) -> Value:
        left, right = _values(a, b)
        return self.op(opcode, BOOL if opcode.result == "bool" else left.type, left, right)

    def add(self, a: Operand, b: Operand) -> Value:
        return self.binary(ops.ADD, a, b)

    def sub(self, a: Operand, b: Operand) -> Value:
        return self.binary(ops.SUB, a, b)

    def mul(self, a: Operand, b: Operand) -> Value:
        return self.binary(ops.MUL, a, b)

    def and_(self, a: Operand, b: Operand) -> Value:
        return self.binary(ops.AND, a, b)

    def or_(self, a: Operand, b: Operand) -> Value:
        return self.binary(ops.OR, a, b)

    def shl(self, a: Operand, b: Operand) -> Value:
        return self.binary(ops.SHL, a, b)

    def shr(self, a: Operand, b: Operand) -> Value:
        return self.binary(ops.SHR, a, b)

    def eq(self, a: Operand, b: Operand) -> Value:
        return self.binary(ops.EQ, a, b)

    def ne(self, a: Operand, b: Operand) -> Value:
        return self.binary(ops.NE, a, b)

    def lt(self, a: Operand, b: Operand) -> Value:
        return self.binary(ops.LT, a, b)

    def le(self, a: Operand, b: Operand) -> Value:
        return self.binary(ops.LE, a, b)

    def within(self, value: Value, low: int, high: int) -> Value:
        """Whether an integer is in a range, which may reach beyond its type's."""
        least, greatest = value.type.bounds
        if low <= least:
            return TRUE if high >= greatest else self.le(value, high)
        if high >= greatest:
            return self.le(low, value)
        if high - low >= greatest:
            return self.and_(self.le(low, value), self.le(value, high))
        return self.binary(ops.BELOW, self.sub(value, low), high - low + 1)

    def invert(self, value: Value) -> Value:
        return self.binary(ops.XOR, value, -1)

    def unary(self, opcode: Opcode, value: Value) -> Value:
        return self.op(opcode, BOOL if opcode.result == "bool" else value.type, value)

    def select(self, condition: Value, chosen: Operand, other: Operand) -> Value:
        a, b = _values(chosen, other)
        # As `and` and `or`, conditions tell the range analysis more.
        if a.type is BOOL and isinstance(b, Const):
            return self.or_(self.invert(condition), a) if b.value else self.and_(condition, a)
        if a.type is BOOL and isinstance(a, Const):
            return self.or_(condition, b) if a.value else self.and_(self.invert(condition), b)
        return self.op(ops.SELECT, a.type, condition, a, b)

    def cast(self, value: Value, type: Type) -> Value:
        if type is BOOL and value.type is not BOOL:
            return self.ne(value, 0)
        return self.op(ops.CAST, type, value)

    def bitcast(self, value: Value, type: Type) -> Value:
        if value.type.is_integer and type.is_integer:
            return self.cast(value, type)
        return self.op(ops.BITCAST, type, value)

    def widened(self, value: Value) -> Value:
        """A half as a float32, and any other value as it is."""
        return self.cast(value, ir.F32) if value.type in ir.HALVES else value

    def address(self, pointer: Value, offset: Value) -> Value:
        return self.add(self.op(ops.ADDRESS, ir.I64, pointer), offset)

    def array(
        self, pointer: Value, offset: Value, shape: Iterable[Value], strides: Iterable[Value]
    ) -> Value:
        return self.op(ops.ARRAY, ir.ARRAY, pointer, offset, *shape, *strides)


def rewrite(
    body: Body,
    rule: Callable[[Builder, ir.Statement], Value | None],
    replacements: dict[ir.Node, Value] | None = None,
) -> None:
    """Put what `rule` builds in place of each statement, inner ones first.

    A value that `rule` gives replaces the statement in all its uses.
    """
    b, new = Builder([]), {} if replacements is None else replacements
    for statement in body:
        if new and not new.keys().isdisjoint(statement.args):
            statement.args = tuple([new.get(arg, arg) for arg in statement.args])
        for inner in statement.bodies:
            rewrite(inner, rule, new)
        b.location = statement.location
        if value := rule(b, statement):
            new[statement] = value
    body[:] = b.body


def _values(a: Operand, b: Operand) -> tuple[Value, Value]:
    type = a.type if isinstance(a, Value) else b.type if isinstance(b, Value) else ir.I64
    return (
        a if isinstance(a, Value) else constant(type, a),
        b if isinstance(b, Value) else constant(type, b),
    )
