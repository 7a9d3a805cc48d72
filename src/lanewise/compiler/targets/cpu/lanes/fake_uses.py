"""Fake uses and opaque copies, which bound LLVM's compile time on large kernels.

Each check or access is a branch. LLVM sinks a value past one branch after another, as their failure
paths don't need it. That takes quadratic time and raises register pressure. An `llvm.fake.use`
right after the definition stops it.
"""

from __future__ import annotations

from lanewise.compiler import ir
from lanewise.compiler.ir import ops
from lanewise.compiler.targets.cpu.lanes.vectors import VectorWriter
from lanewise.compiler.targets.emitters.writer import Operand

_FEW_BRANCHES = 64


def needed(statements: list[ir.Statement]) -> set[ir.Value]:
    """The numbers that are first used after a later check or access, if the kernel has many."""
    unused: dict[ir.Value, int] = {}
    found: set[ir.Value] = set()
    branches = 0
    for statement in statements:
        found.update(arg for arg in statement.args if unused.pop(arg, branches) < branches)
        if isinstance(statement, ir.Op):
            branches += statement.code in (ops.CHECK, ops.LOAD, ops.STORE)
            unused[statement] = branches
    return {v for v in found if v.type.kind in "iuf"} if branches > _FEW_BRANCHES else set()


def emit(f: VectorWriter, vector: Operand) -> None:
    f.module.items["llvm.fake.use"] = "declare void @llvm.fake.use(...)"
    f.append(f"call void (...) @llvm.fake.use({vector})")


def opaque(f: VectorWriter, mask: Operand) -> Operand:
    """A copy of the mask that LLVM can't see through."""
    return f.emit_like(mask, f'call {mask.llvm_type} asm "", "=r,0"({mask})')
