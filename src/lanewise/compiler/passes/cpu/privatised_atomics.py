"""Reduction privatisation: finds the arrays whose atomics a CPU thread may accumulate privately.

    k = load x i
    atomic add counts k 1    ->    the same, with `counts` marked no_alias

Nothing in the launch may be able to tell. So every access to such an array is an atomic of one
kind, whose old value is unused, and nothing orders or waits for memory. The host tests at each
launch that no other argument overlaps the array.
"""

from __future__ import annotations

from collections import defaultdict

from lanewise.compiler import ir
from lanewise.compiler.ir import ops
from lanewise.compiler.ir.ops import Opcode

_COMMUTING = frozenset({ops.ADD, ops.MIN, ops.MAX, ops.AND, ops.OR, ops.XOR})


def find_privatisable(kernel: ir.Kernel) -> None:
    atomics = list(ir.operations(kernel.roots, ops.ATOMIC))
    waits = any(op.access.is_system or op.access.operation is ops.LOAD for op in atomics)
    if not atomics or waits or any(ir.operations(kernel.roots, ops.FENCE, ops.PAUSE)):
        return
    used = {arg for statement in ir.walk(kernel.roots) for arg in statement.args}
    kinds: defaultdict[int, set[tuple[Opcode | None, ir.Type] | None]] = defaultdict(set)
    for op in ir.operations(kernel.roots, *ops.ACCESSES):
        may_defer = op.access.operation in _COMMUTING and op not in used
        for leaf in op.access.leaves:
            is_argument = leaf >= 0 and op.args[0].type is ir.GLOBAL
            kinds[leaf].add((op.access.operation, op.type) if may_defer and is_argument else None)
    kernel.no_alias = {
        leaf: True for leaf, found in kinds.items() if len(found) == 1 and None not in found
    }
