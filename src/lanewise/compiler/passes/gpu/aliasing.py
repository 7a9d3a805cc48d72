"""Marks arguments `noalias` and `readonly`. Each launch tests that no written array overlaps.

    a = load x 0; store y 0 a    ->    the same, with x read-only and y no_alias

The pass only notes the fact, with which LLVM and the vendor's compiler move loads past stores.
"""

from __future__ import annotations

from collections.abc import Set

from lanewise.compiler import ir
from lanewise.compiler.ir import ops

_PAIRS = 48
"""The most pairs of arrays that are worth a launch's time to compare."""


def assume_no_alias(kernel: ir.Kernel, reads: Set[int], writes: Set[int]) -> None:
    unchanged = reads - writes
    if not 0 < len(writes) * len(unchanged) + len(writes) * (len(writes) - 1) // 2 <= _PAIRS:
        return
    codes = ops.FENCE, ops.PAUSE, ops.ADDRESS, ops.ATOMIC, *ops.COLLECTIVES
    ordering = list(ir.operations(kernel.roots, *codes))
    if any(map(_sees_outside, ordering)):
        return
    kernel.no_alias = dict.fromkeys(unchanged, False)
    # LLVM takes a `noalias` pointer to be the thread's own, whatever barrier it passes.
    if not ordering:
        kernel.no_alias |= dict.fromkeys(writes, True)


def _sees_outside(op: ir.Op) -> bool:
    """Whether `op` may observe writes from outside the launch, or the arrays' addresses."""
    if op.code is ops.ATOMIC:
        return bool(op.access.is_system or op.access.operation is ops.LOAD)
    return op.code not in ops.COLLECTIVES
