"""Presumes that no array which a kernel writes overlaps another. Each launch tests that.

    a = load x 0                    a = load x 0, which never changes
    store y 0 a             ->      store y 0 a
    b = load x 0                    store y 4 a
    store y 4 b

The pass only notes the fact, and LLVM and the driver's compiler make use of it.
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
    ordering = list(
        ir.operations(kernel.roots, ops.FENCE, ops.PAUSE, ops.ADDRESS, ops.ATOMIC, *ops.COLLECTIVES)
    )
    if any(map(_sees_further, ordering)):
        return
    kernel.no_alias = dict.fromkeys(unchanged, False)
    # LLVM takes a pointer with no alias to be the thread's own, whatever barrier it passes.
    if not ordering:
        kernel.no_alias |= dict.fromkeys(writes, True)


def _sees_further(op: ir.Op) -> bool:
    """Whether it may learn of writes from outside the launch, or of where its arrays lie."""
    if op.code is ops.ATOMIC:
        return bool(op.access.is_system or op.access.operation is ops.LOAD)
    return op.code not in ops.COLLECTIVES
