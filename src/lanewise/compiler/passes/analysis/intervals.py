"""Interval arithmetic: the bounds of an integer operation's result, from its operands'."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping
from typing import TypeAlias

from lanewise.compiler import code, ir
from lanewise.compiler.code import Source
from lanewise.compiler.ir import ops
from lanewise.compiler.ir.ops import Opcode

Interval: TypeAlias = tuple[int, int]
AssumedRanges: TypeAlias = Mapping[ir.InputKey, Interval]

_INPUTS: dict[Opcode | Source, Interval] = {
    ops.INDEX: (0, code.MAX_EXTENT - 1),
    ops.LOCAL_ID: (0, code.MAX_GROUP_SIZE - 1),
    ops.SUBGROUP_ID: (0, code.MAX_GROUP_SIZE - 1),
    ops.GROUP_ID: (0, code.MAX_GROUPS - 1),
    ops.GROUP_SIZE: (1, code.MAX_GROUP_SIZE),
    ops.NUM_GROUPS: (1, code.MAX_GROUPS),
    Source.SHAPE: (0, code.MAX_EXTENT),
    Source.EXTENT: (1, code.MAX_EXTENT),
    Source.SHARED_BYTES: (0, code.MAX_EXTENT),
}
_CORNERS: dict[Opcode, Callable[[int, int], int]] = {
    ops.ADD: operator.add,
    ops.SUB: operator.sub,
    ops.MUL: operator.mul,
    ops.MIN: min,
    ops.MAX: max,
}

SMALL = 2**30
"""The assumed limit on sizes, so that an index plus a size fits in an int32."""

_THRESHOLDS = 0, SMALL, 2**31 - 1


def of_input(value: ir.Input, assumed_ranges: AssumedRanges) -> Interval:
    if known := assumed_ranges.get((value.code, value.attr)):
        return known
    if value.code is ops.LANE:
        return 0, value.number - 1
    key = value.parameter.source if value.code is ops.PARAMETER else value.code
    return _INPUTS.get(key, value.type.bounds)


def of_global_size(op: ir.Op, assumed_ranges: AssumedRanges) -> int | None:
    """An upper bound on `num_groups * group_size`, and so on `group_id * group_size`."""
    count, size = op.args
    if not (isinstance(count, ir.Input) and isinstance(size, ir.Input) and count.attr == size.attr):
        return None
    known = size.code is ops.GROUP_SIZE and assumed_ranges.get((ops.GLOBAL_SIZE, size.axis))
    return known[1] if known and count.code in (ops.GROUP_ID, ops.NUM_GROUPS) else None


def widened(before: Interval, after: Interval, type: ir.Type) -> Interval:
    """Widening with thresholds. Without it, a counter would take a pass for each of its values."""
    least, greatest = type.bounds
    low = max([least, *(-limit for limit in _THRESHOLDS if -limit <= after[0])])
    high = min([greatest, *(limit for limit in _THRESHOLDS if limit >= after[1])])
    return before[0] if after[0] == before[0] else low, before[1] if after[1] == before[1] else high


def of_predicate(opcode: Opcode, a: Interval, b: Interval) -> Interval:
    """A comparison's result, or that of an operation on bools."""
    if opcode in (ops.AND, ops.OR):
        pick = min if opcode is ops.AND else max
        return pick(a[0], b[0]), pick(a[1], b[1])
    if opcode in (ops.EQ, ops.NE, ops.XOR):
        are_disjoint = a[1] < b[0] or b[1] < a[0]
        return (int(opcode is not ops.EQ),) * 2 if are_disjoint else (0, 1)
    if opcode not in (ops.LT, ops.LE, ops.BELOW):
        return 0, 1
    gap = int(opcode is not ops.LE)
    is_certain = a[1] + gap <= b[0] and (opcode is not ops.BELOW or a[0] >= 0)
    return int(is_certain), int(a[0] + gap <= b[1])


def union(a: Interval, b: Interval) -> Interval:
    return min(a[0], b[0]), max(a[1], b[1])


def fits(interval: Interval, type: ir.Type) -> bool:
    least, greatest = type.bounds
    return least <= interval[0] and interval[1] <= greatest


def of_operation(op: ir.Op, args: list[Interval]) -> Interval | None:
    """`None` if the result may wrap around. The operands are integers or bools."""
    result = unwrapped(op.code, op.type.bits, args)
    return result if result and fits(result, op.type) else None


def unwrapped(opcode: Opcode, bits: int, args: list[Interval]) -> Interval | None:
    """The result in unbounded integers, or `None` if nothing is known."""
    if opcode is ops.SELECT:
        return union(args[1], args[2])
    if opcode in (ops.POPCOUNT, ops.LEADING_ZEROS, ops.TRAILING_ZEROS):
        return 0, bits
    if len(args) == 1:
        low, high = args[0]
        magnitude = (max(low, -high, 0), max(high, -low))
        return {ops.CAST: args[0], ops.NEG: (-high, -low), ops.ABS: magnitude}.get(opcode)
    if len(args) != 2:
        return None
    a, b = args
    function = _CORNERS.get(opcode)
    if opcode in (ops.SHL, ops.SHR) and b[0] >= 0 and b[1] < bits:
        function = operator.lshift if opcode is ops.SHL else operator.rshift
    elif opcode is ops.FLOORDIV and b[0] > 0:
        function = operator.floordiv
    if function:
        corners = [function(x, y) for x in a for y in b]
        return min(corners), max(corners)
    if opcode in (ops.FLOORDIV, ops.SHR) and a[0] >= 0 and b[0] >= 0:
        return 0, a[1]
    if opcode is ops.MOD and b[0] >= 0:
        return 0, max(b[1] - 1, 0)
    if opcode is ops.WRAP:
        return a if a[0] >= 0 else (a[0], max(a[1], b[1] - 1))
    if opcode is ops.AND and (a[0] >= 0 or b[0] >= 0):
        return 0, min(high for low, high in args if low >= 0)
    if opcode in (ops.OR, ops.XOR) and a[0] >= 0 and b[0] >= 0:
        return 0, (1 << max(a[1], b[1]).bit_length()) - 1
    return None
