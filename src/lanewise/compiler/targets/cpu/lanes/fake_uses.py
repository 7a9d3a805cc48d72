"""Holds values in the place where they are made, which keeps LLVM's time down in large kernels.

Each check or access branches, and LLVM moves a value down past one after another, as a failure
further on doesn't need it. For a chain of them that takes quadratic time, and crowds the registers.
"""

from __future__ import annotations

from lanewise.compiler import ir
from lanewise.compiler.ir import ops
from lanewise.compiler.targets.cpu.lanes.vectors import Vectors
from lanewise.compiler.targets.emitters.writer import Operand

_FEW_BRANCHES = 64


def to_pin(statements: list[ir.Statement]) -> set[ir.Value]:
    """The numbers that are first used beyond a check or a load, in a kernel with many of those."""
    unused: dict[ir.Value, int] = {}
    found: set[ir.Value] = set()
    branches = 0
    for statement in statements:
        found.update(arg for arg in statement.args if unused.pop(arg, branches) < branches)
        if isinstance(statement, ir.Op):
            branches += statement.code in (ops.CHECK, ops.LOAD, ops.STORE)
            unused[statement] = branches
    return {v for v in found if v.type.kind in "iuf"} if branches > _FEW_BRANCHES else set()


def pin(f: Vectors, vector: Operand) -> None:
    f.module.items["llvm.fake.use"] = "declare void @llvm.fake.use(...)"
    f.do(f"call void (...) @llvm.fake.use({vector})")


def opaque(f: Vectors, mask: Operand) -> Operand:
    """The same mask, of which LLVM knows nothing."""
    return f.like(mask, f'call {mask.llvm_type} asm "", "=r,0"({mask})')
