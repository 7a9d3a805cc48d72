"""The least and the greatest result of an integer operation, from those of its operands."""

from __future__ import annotations

import operator
from collections.abc import Callable, Hashable, Mapping
from typing import TypeAlias

from lanewise.compiler import code, ir
from lanewise.compiler.code import Source

Interval: TypeAlias = tuple[int, int]

_INPUTS: dict[str | Source, Interval] = {
    "index": (0, code.MAX_EXTENT - 1),
    "local_id": (0, code.MAX_GROUP_SIZE - 1),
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

SMALL = 2**30
"""Two integers that are at most this, and not both as much, have a sum of 32 bits."""

_LANDMARKS = 0, SMALL, 2**31 - 1


def of_input(value: ir.Input, presumed: Mapping[Hashable, Interval]) -> Interval:
    if known := presumed.get((value.name, value.attr)):
        return known
    if value.name == "lane":
        return 0, value.attr - 1
    key = value.attr.source if value.name == "parameter" else value.name
    return _INPUTS.get(key, value.type.bounds)


def of_position(op: ir.Op, presumed: Mapping[Hashable, Interval]) -> int | None:
    """The most that a product of a group's size and their number, or a group's place, can be."""
    count, size = op.args
    if not (isinstance(count, ir.Input) and isinstance(size, ir.Input) and count.attr == size.attr):
        return None
    known = presumed.get(("global_size", size.attr)) if size.name == "group_size" else None
    return known[1] if known and count.name in ("group_id", "num_groups") else None


def widened(before: Interval, after: Interval, type: ir.Type) -> Interval:
    """Move each end that has grown to a landmark, or a counter would take a round per value."""
    least, greatest = type.bounds
    low = max([least, *(-mark for mark in _LANDMARKS if -mark <= after[0])])
    high = min([greatest, *(mark for mark in _LANDMARKS if mark >= after[1])])
    return before[0] if after[0] == before[0] else low, before[1] if after[1] == before[1] else high


def of_truth(name: str, a: Interval, b: Interval) -> Interval:
    """A comparison's result, or that of an operation on bools."""
    if name in ("and", "or"):
        pick = min if name == "and" else max
        return pick(a[0], b[0]), pick(a[1], b[1])
    if name in ("eq", "ne", "xor"):
        are_apart = a[1] < b[0] or b[1] < a[0]
        return (int(name != "eq"),) * 2 if are_apart else (0, 1)
    if name not in ("lt", "le", "below"):
        return 0, 1
    gap = int(name != "le")
    return int(a[1] + gap <= b[0] and (name != "below" or a[0] >= 0)), int(a[0] + gap <= b[1])


def union(a: Interval, b: Interval) -> Interval:
    return min(a[0], b[0]), max(a[1], b[1])


def fits(interval: Interval, type: ir.Type) -> bool:
    least, greatest = type.bounds
    return least <= interval[0] and interval[1] <= greatest


def of_operation(op: ir.Op, args: list[Interval]) -> Interval | None:
    """`None` if it may wrap around. The operands are integers or bools."""
    result = unwrapped(op.name, op.type.bits, args)
    return result if result and fits(result, op.type) else None


def unwrapped(name: str, bits: int, args: list[Interval]) -> Interval | None:
    """With integers that have no limit. `None` if nothing is known."""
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
        return a if a[0] >= 0 else (a[0], max(a[1], b[1] - 1))
    if name == "and" and (a[0] >= 0 or b[0] >= 0):
        return 0, min(high for low, high in args if low >= 0)
    if name in ("or", "xor") and a[0] >= 0 and b[0] >= 0:
        return 0, (1 << max(a[1], b[1]).bit_length()) - 1
    return None
