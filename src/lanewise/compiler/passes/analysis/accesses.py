"""Mod/ref analysis: which arguments a kernel reads and writes."""

from __future__ import annotations

from lanewise.compiler import ir
from lanewise.compiler.ir import ops

_CONTROL = ops.IF, ops.BLOCK, ops.LOOP, ops.FOR, ops.EXIT, ops.CHECK, ops.CALL, ops.RETURN
_MEMORY = *ops.ACCESSES, ops.IS_EXCLUSIVE, ops.FENCE, ops.PAUSE, ops.BACK_OFF, ops.SAFEPOINT
_MODELLED = {*_CONTROL, *_MEMORY, *ops.COLLECTIVES, ops.DECLARE, ops.GET, ops.SET}
"""The impure operations that the passes know. Those that move or drop accesses look for these by
name, and would take any other for one that touches no memory."""


def reads_and_writes(kernel: ir.Kernel) -> tuple[frozenset[int], frozenset[int]]:
    """The leaves that may be read, and those that may be written."""
    reads: set[int] = set()
    writes: set[int] = set()
    for op in ir.walk(kernel.roots):
        if op.code in ops.ACCESSES:
            action = op.access.operation or op.code
            reads |= op.access.leaves if action is not ops.STORE else set()
            writes |= op.access.leaves if action is not ops.LOAD else set()
        elif not op.code.is_pure and op.code not in _MODELLED:
            raise NotImplementedError(f"the passes don't know `{op.code}`: see `_MODELLED`")
    return frozenset(n for n in reads if n >= 0), frozenset(n for n in writes if n >= 0)


def modified_atomically(kernel: ir.Kernel) -> frozenset[int]:
    """The leaves with read-modify-write atomics. SPIR-V needs one to store under 32 bits."""
    return frozenset(
        leaf
        for op in ir.operations(kernel.roots, ops.ATOMIC)
        if op.access.operation is not ops.LOAD
        and (op.access.operation is not ops.STORE or op.type.bits < 32)
        for leaf in op.access.leaves
        if leaf >= 0
    )
