"""Integer narrowing: does in 32 bits the 64-bit arithmetic whose values fit there.

    a = add i 1                     a = add (cast i) 1                      in 32 bits
    c = lt a n                ->    c = lt a (cast n)
    load p (mul a 4)                load p (add (mul (cast i) 4) 4)         in 64

An address stays in 64 bits, as a sum of products of 32-bit factors, each of which is one
instruction on a GPU. Its constant comes last, where the access can take it as an immediate.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce

from lanewise.compiler import ir
from lanewise.compiler.ir import BOOL, I32, I64, U32, Body, Const, Op, Value, Variable, ops
from lanewise.compiler.ir.builder import Builder, integer
from lanewise.compiler.ir.ops import Opcode
from lanewise.compiler.passes.analysis.interval_map import IntervalMap
from lanewise.compiler.passes.analysis.intervals import Interval, fits, union
from lanewise.compiler.passes.cleanup.dead_code import remove_dead_code
from lanewise.compiler.passes.cleanup.simplify import simplify

_MODULAR = {ops.ADD, ops.SUB, ops.MUL, ops.NEG, ops.AND, ops.OR, ops.XOR, ops.SELECT, ops.SHL}
"""The low bits of their results depend only on those of their operands."""

_COMPARISONS = ops.BELOW, ops.EQ, ops.NE, ops.LT, ops.LE
_ORDERED = {ops.MIN, ops.MAX, ops.ABS, ops.FLOORDIV, ops.MOD, ops.SHR, ops.WRAP, *_COMPARISONS}
"""These narrow only if their operands fit too."""

_TERMS = 16
"""The most additions in an address that are reassociated."""


def narrow_integers(
    kernel: ir.Kernel,
    keep: Callable[[Value | Variable], bool] = lambda _: False,
    signed_offsets: bool = False,
) -> None:
    """The values that `keep` picks stay as they are. Each cast back to 64 bits is marked `EXACT`.

    An address's factors are unsigned where they can be, unless `signed_offsets`.
    """
    _Narrower(IntervalMap(kernel), keep, signed_offsets).body(kernel.body)
    simplify(kernel)
    remove_dead_code(kernel)


def _type_for(*intervals: Interval) -> ir.Type | None:
    whole = reduce(union, intervals)
    return next((type for type in (I32, U32) if fits(whole, type)), None)


def _is_64_bit(type: ir.Type) -> bool:
    return type.is_integer and type.bits == 64


class _Narrower:
    def __init__(
        self, ranges: IntervalMap, keep: Callable[[Value | Variable], bool], signed_offsets: bool
    ) -> None:
        self._signed_offsets = signed_offsets
        self._ranges = ranges
        self._keep = keep
        self._b = Builder([])
        self._new: dict[Value, Value] = {}
        self._old: dict[Value, tuple[Value, ...]] = {}
        """Each operation's operands before narrowing."""
        self._variables: dict[Variable, Variable] = {}

    def body(self, body: Body) -> None:
        with self._b.inside([]) as out:
            for statement in body:
                old = statement.args
                statement.args = tuple(self._new.get(arg, arg) for arg in old)
                if not isinstance(statement, Op):
                    self._compound(statement)
                    continue
                self._b.location, self._old[statement] = statement.location, old
                if (new := self._operation(statement)) is None:
                    out.append(statement)
                else:
                    self._new[statement] = new
        body[:] = out

    def _compound(self, statement: ir.Statement) -> None:
        first = Builder([])
        if isinstance(statement, ir.For) and self._counts_in_32_bits(statement):
            statement.args = tuple(self._truncated(arg, I32) for arg in statement.args)
            old, statement.index = statement.index, Op(ops.COUNTER, I32)
            self._new[old] = first.op(ops.CAST, I64, statement.index, attr=ir.Flag.EXACT)
        for inner in statement.bodies:
            self.body(inner)
        statement.bodies[0][:0] = first.body
        self._b.body.append(statement)

    def _counts_in_32_bits(self, loop: ir.For) -> bool:
        start, stop, step = self._ranges.operands[loop]
        after = stop[0] + 1 + min(step[0], -1), stop[1] - 1 + max(step[1], 1)
        return _type_for(start, stop, step, after) is I32 and not self._keep(loop.index)

    def _truncated(self, value: Value, type: ir.Type) -> Value:
        if value.code is ops.CAST and value.args[0].type in (I32, U32):
            value = value.args[0]
        return self._b.cast(value, type)

    def _extended(self, value: Value, type: ir.Type) -> Value:
        return self._b.op(ops.CAST, type, value, attr=ir.Flag.EXACT)

    def _operation(self, op: Op) -> Value | None:
        """The replacement of `op`. With `None` it stays, perhaps with other operands."""
        if op.code in (ops.DECLARE, ops.GET, ops.SET):
            return self._variable(op)
        if op.code in ops.ACCESSES:
            op.args = op.args[0], self._address(self._old[op][1]), *op.args[2:]
            return None
        if not op.args or not _is_64_bit(op.args[-1].type) or not op.code.is_pure or self._keep(op):
            return None
        operands, result = self._ranges.operands[op], self._ranges.results.get(op, (0, 1))
        if op.code in (ops.SHL, ops.SHR) and not 0 <= operands[1][0] <= operands[1][1] < 32:
            return None
        if op.code is ops.CAST and op.type.kind == "f" and (type := _type_for(*operands)):
            op.args = (self._truncated(op.args[0], type),)
        elif op.code in _MODULAR and (type := _type_for(result)):
            return self._narrowed(op, type)
        elif op.code in _ORDERED and (type := _type_for(result, *operands)):
            return self._narrowed(op, type) if op.code is not ops.WRAP or type is I32 else None
        return None

    def _narrowed(self, op: Op, type: ir.Type) -> Value:
        b = self._b
        args = [arg if arg.type is BOOL else self._truncated(arg, type) for arg in op.args]
        if op.type is BOOL:
            return b.op(op.code, BOOL, *args)
        if op.code is ops.WRAP:
            # Unsigned, `index + size` is the lesser just when the index is negative and in range.
            index, size = (b.cast(arg, U32) for arg in args)
            wrapped = b.binary(ops.MIN, index, b.add(index, size))
            return self._extended(b.cast(wrapped, I32), op.type)
        return self._extended(b.op(op.code, type, *args, attr=op.attr), op.type)

    def _variable(self, op: Op) -> Value | None:
        if op.code is ops.DECLARE and _is_64_bit(op.variable.type) and not self._keep(op.variable):
            interval = self._ranges.variables.get(op.variable)
            if interval and (type := _type_for(interval)):
                self._variables[op.variable] = Variable(type)
        if (variable := self._variables.get(op.variable)) is None:
            return None
        if op.code is ops.GET:
            return self._extended(self._b.get(variable), op.type)
        op.attr, op.args = variable, tuple(self._truncated(arg, variable.type) for arg in op.args)
        return None

    def _address(self, offset: Value) -> Value:
        """Rebuild an offset from its original, 64-bit operands."""
        b = self._b
        total: list[Value] = [integer(0)]
        constant, pending = 0, [offset]
        while pending:
            term = pending.pop()
            if isinstance(term, Const):
                constant += term.value
            elif self._is(term, ops.ADD) and len(total) + len(pending) < _TERMS:
                pending += reversed(self._old[term])
            elif self._is(term, ops.MUL):
                part, extra = self._product(term)
                total.append(part)
                constant += extra
            else:
                total.append(self._new.get(term, term))
        return b.add(reduce(b.add, total), constant)

    def _product(self, op: Value) -> tuple[Value, int]:
        """`(i + c) * stride` as `i * stride`, and the constant `c * stride`."""
        (index, stride), (indices, strides) = self._old[op], self._ranges.operands[op]
        shift = 0
        while isinstance(stride, Const) and self._is(index, ops.ADD, ops.SUB):
            inner, step = self._old[index]
            if not isinstance(step, Const):
                break
            shift += step.value if index.code is ops.ADD else -step.value
            indices = self._ranges.operands[index][0]
            index = inner
        factors = [self._new.get(factor, factor) for factor in (index, stride)]
        is_non_negative = fits(union(indices, strides), U32) and not self._signed_offsets
        if type := U32 if is_non_negative else _type_for(indices, strides):
            factors = [self._extended(self._truncated(factor, type), I64) for factor in factors]
        return self._b.mul(*factors), shift and shift * strides[0]

    def _is(self, value: Value, *codes: Opcode) -> bool:
        return value.code in codes and not self._keep(value)
