"""Demanded-bits analysis: drops the overflow tests of ints whose high bits are never used.

    s = s * 31 + k; out[i] = s & 0xFFFF     16 bits of s are demanded: no test
    s = s * 31 + k; out[i] = s % 1000003    all of s is demanded: both tests stay
    s = s * 31 + k; out[i] = s & mask       the tests set a flag, which matters if mask < 0

The low bits of a sum, a product, a left shift or a bitwise operation depend only on its operands'.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from lanewise.compiler import ir
from lanewise.compiler.ir import ops
from lanewise.compiler.ir.builder import FALSE, TRUE, Builder, rewrite

_Node: TypeAlias = ir.Value | ir.Variable

_ALL_BITS = 65


@dataclass(eq=False)
class IntStep:
    """One operation on Python's ints."""

    operands: tuple[Iterable[ir.Value], ...] = ()
    """The parts of each operand of which it needs only the low bits."""
    test: ir.Op | None = None
    """The overflow check's condition. It is a copy, so that it can be replaced."""
    mask_bits: int | None = None
    shift: int = 0
    """How far the operation shifts right."""
    flags: tuple[ir.Op, ...] = ()
    """For a run-time mask, the placeholders for whether each operand has overflowed."""


class _Demand(NamedTuple):
    bits: int = 0
    flags: frozenset[ir.Op] = frozenset()
    """The flags to set if the value overflows."""


_WHOLE = _Demand(_ALL_BITS)


class DemandedBits:
    def __init__(self) -> None:
        self._steps: dict[_Node, IntStep] = {}
        self._inside: set[ir.Statement] = set()
        self._used: list[ir.Value] = []
        self._sources: defaultdict[_Node, list[_Node]] = defaultdict(list)

    def add(self, step: IntStep, results: Iterable[ir.Value], body: ir.Body) -> None:
        """`body` computes and tests the step. `results` are copies that no other step shares."""
        self._steps.update(dict.fromkeys(results, step))
        self._inside.update(body)

    def use(self, parts: Iterable[ir.Value]) -> None:
        """Demand all bits, even if folding leaves no operation that uses them."""
        self._used += parts

    def may_have_wrapped(self, value: ir.Value) -> bool:
        return value in self._steps or value.code in (ops.GET, ops.SELECT, ops.RESULT, ops.ARGUMENT)

    def settle(self, kernel: ir.Kernel) -> None:
        tested = dict.fromkeys(step for step in self._steps.values() if step.test)
        if not tested:
            return
        homes = {statement: unit for unit in kernel.units for statement in ir.walk(unit.body)}
        demands = self._spread(list(self._whole_uses(homes)))
        flagging: dict[ir.Statement, frozenset[ir.Op]] = {}
        for step in tested:
            assert step.test
            bits, flags = demands[step]
            if step.test not in homes:
                continue
            if bits < _ALL_BITS and not flags:
                step.test.args = (TRUE,)
            elif bits < _ALL_BITS and all(homes[flag] is homes[step.test] for flag in flags):
                flagging[step.test] = flags
        for unit in kernel.units if flagging else ():
            _set_flags(unit, flagging)

    def _whole_uses(self, statements: Iterable[ir.Statement]) -> Iterator[ir.Value]:
        """The values of which all bits are used. Also records the sources of each copied value."""
        yield from self._used
        for op in statements:
            if op in self._inside:
                continue
            match op:
                case ir.Op(code=ops.SET):
                    self._sources[op.variable] += op.args
                case ir.Op(code=ops.GET):
                    self._sources[op].append(op.variable)
                case ir.Op(code=ops.SELECT):
                    self._sources[op] += op.args[1:]
                    yield op.args[0]
                case ir.Op(code=ops.CALL):
                    for argument, value in zip(op.callee.arguments, op.args, strict=True):
                        self._sources[argument].append(value)
                case ir.Op(code=ops.RESULT, args=(ir.Op() as call,)):
                    self._sources[op].append(call.callee.body[-1].args[op.number])
                case ir.Op(code=ops.RETURN):
                    pass
                case _:
                    yield from op.args

    def _spread(self, uses: list[ir.Value]) -> defaultdict[_Node | IntStep, _Demand]:
        demands: defaultdict[_Node | IntStep, _Demand] = defaultdict(_Demand)
        pending: list[tuple[_Node, _Demand]] = [(value, _WHOLE) for value in uses]
        while pending:
            node, demand = pending.pop()
            step = self._steps.get(node)
            before = demands[step or node]
            after = _Demand(max(before.bits, demand.bits), before.flags | demand.flags)
            if after == before:
                continue
            demands[step or node] = after
            if step:
                for index, parts in enumerate(step.operands):
                    pending += [(part, _passed_on(step, index, after)) for part in parts]
            else:
                pending += [(source, after) for source in self._sources.get(node, ())]
        return demands


def _passed_on(step: IntStep, index: int, demand: _Demand) -> _Demand:
    """What is demanded of an operand."""
    bits, flags = demand
    if step.mask_bits is not None:
        return _Demand(min(bits, step.mask_bits))
    if step.flags and (flags or bits == _ALL_BITS):
        return _Demand(min(bits, 64), frozenset({step.flags[index]}))
    return demand if bits == _ALL_BITS else _Demand(min(bits + step.shift, _ALL_BITS), flags)


def _set_flags(unit: ir.Kernel, flagging: dict[ir.Statement, frozenset[ir.Op]]) -> None:
    """Make these overflow tests set flags, and not fail."""
    start = Builder([])
    wanted = {flag for flags in flagging.values() for flag in flags}
    variables = {op: start.variable(FALSE) for op in ir.walk(unit.body) if op in wanted}

    def divert(b: Builder, op: ir.Statement) -> None:
        for flag, variable in variables.items() if op in flagging else ():
            if flag in flagging[op]:
                b.set(variable, b.or_(b.get(variable), b.invert(op.args[0])))
        if op in flagging or op in variables:
            op.args = (b.get(variables[op]) if op in variables else TRUE,)
        b.body.append(op)

    rewrite(unit.body, divert)
    unit.body[:0] = start.body
