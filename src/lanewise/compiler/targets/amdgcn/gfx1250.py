"""Errata of gfx1250 that LLVM works around only after version 22.

Those of the registers above 255 need nothing: a kernel that can run in groups of 1,024 has fewer.
"""

from __future__ import annotations

from collections.abc import Callable

from lanewise.compiler.source.locations import compile_error

PROLOGUE = " prologue <4 x i32> <i32 u0xEE174000, i32 u0x40000, i32 0, i32 u0x7E000000>"
"""`global_prefetch_b8` and `v_nop`, with which every kernel must start."""

NO_DUAL_ISSUE = "--amdgpu-enable-vopd=false"
"""The chip misreads a register in some pairs. Turning the feature off would drop the kernel."""

_SHORT_BRANCH_BYTES = 1 << 17


def require_short_branches(relocatable: bytes, assembly: Callable[[], bytes]) -> None:
    """LLVM makes a longer one with `s_add_pc_i64`, which is broken."""
    if len(relocatable) >= _SHORT_BRANCH_BYTES and b"s_add_pc_i64" in assembly():
        raise compile_error(
            RuntimeError,
            "this kernel branches across more than 128 KiB of code, which is too far for gfx1250",
            fix="Unroll less, or split the kernel.",
        )
