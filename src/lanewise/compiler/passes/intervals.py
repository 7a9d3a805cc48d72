"""The least and the greatest result of an integer operation, from those of its operands."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import TypeAlias

from lanewise.compiler import code, ir
from lanewise.compiler.code import Source

Interval: TypeAlias = tuple[int, int]

_INPUTS: dict[str | Source, Interval] = {
    "index": (0, code.MAX_EXTENT - 1),
    "local_id": (0, code.MAX_GROUP_SIZE - 1),
    "lane": (0, 63),
    "subgroup_id": (0, code.MAX_GROUP_SIZE - 1),
    "group_id": (0, code.MAX_GROUPS - 1),
    "group_size": (1, code.MAX_GROUP_SIZE),
    "num_groups": (1, code.MAX_GROUPS),
    Source.SHAPE: (0, code.MAX_EXTENT),
    Source.EXTENT: (1, code.MAX_EXTENT),
    Source.SHARED_BYTES: (0, code.MAX_EXTENT),
}
_CORNERS: dict[str, Callable[[int, int], int]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "min": min,
    "max": max,
}


def of_input(value: ir.Input) -> Interval:
    key = value.attr.source if value.name == "parameter" else value.name
    return _INPUTS.get(key, value.type.bounds)


def union(a: Interval, b: Interval) -> Interval:
    return min(a[0], b[0]), max(a[1], b[1])


def of_operation(op: ir.Op, args: list[Interval]) -> Interval:
    """`args` has an interval for each operand, all of which are integers or bools."""
    least, greatest = op.type.bounds
    result = _unwrapped(op.name, op.type.bits, args)
    return result if result and least <= result[0] and result[1] <= greatest else (least, greatest)


def _unwrapped(name: str, bits: int, args: list[Interval]) -> Interval | None:
    if name == "select":
        return union(args[1], args[2])
    if name in ("popcount", "leading_zeros", "trailing_zeros"):
        return 0, bits
    if len(args) == 1:
        low, high = args[0]
        magnitude = (max(low, -high, 0), max(high, -low))
        return {"cast": args[0], "neg": (-high, -low), "abs": magnitude}.get(name)
    if len(args) != 2:
        return None
    a, b = args
    function = _CORNERS.get(name)
    if name in ("shl", "shr") and b[0] >= 0 and b[1] < bits:
        function = operator.lshift if name == "shl" else operator.rshift
    elif name == "floordiv" and b[0] > 0:
        function = operator.floordiv
    if function:
        corners = [function(x, y) for x in a for y in b]
        return min(corners), max(corners)
    if name in ("floordiv", "shr") and a[0] >= 0 and b[0] >= 0:
        return 0, a[1]
    if name == "mod" and b[0] >= 0:
        return 0, max(b[1] - 1, 0)
    if name == "wrap":
        return a if a[0] >= 0 else (min(a[0] + b[0], 0), max(a[1], b[1] - 1))
    if name == "and" and (a[0] >= 0 or b[0] >= 0):
        return 0, min(high for low, high in args if low >= 0)
    if name in ("or", "xor") and a[0] >= 0 and b[0] >= 0:
        return 0, (1 << max(a[1], b[1]).bit_length()) - 1
    return None
