"""Works around miscompiles in the PTX compiler of CUDA 13.0 and of driver 580.

LLVM selects the affected instructions from many kinds of IR, so most of this rewrites the PTX.
"""

from __future__ import annotations

import re

from lanewise.compiler import ir
from lanewise.compiler.ir import ops
from lanewise.compiler.ir.builder import Builder
from lanewise.compiler.ir.ops import Opcode
from lanewise.compiler.passes.lowering.loops_and_division import Expansion

_STORE = re.compile(r"^\s*(st\.[\w.:]*\.[bus](8|16|32)\s+\[[^\]]*\],) ([^;]*);", re.MULTILINE)
_SIGN = re.compile(r"^\s*(neg|abs)\.s(16|32|64)\s+(%\w+), ([^;]*);", re.MULTILINE)
_WIDTHS = {"rs": 16, "r": 32, "rd": 64}


def rewrite_ptx(ptx: str) -> str:
    return _SIGN.sub(_wrapping, _STORE.sub(_copy_before_store, ptx))


def _copy_before_store(store: re.Match[str]) -> str:
    """A narrow store of a register that a float instruction wrote converts the value to an integer.

    A store of a copy truncates the bits, as it should.
    """
    start, bits, values = store.groups()
    copies: list[str] = []

    def copied(register: re.Match[str]) -> str:
        width = _WIDTHS[register[1]]
        if width <= int(bits):
            return register[0]
        name = f"%low{len(copies)}"
        copies.append(f".reg .b{width} {name}; mov.b{width} {name}, {register[0]};")
        return name

    values = re.sub(r"%(rs|rd|r)\d+", copied, values)
    return f"\t{{ {' '.join(copies)} {start} {values}; }}" if copies else store[0]


def _wrapping(instruction: re.Match[str]) -> str:
    """The compiler assumes `abs` isn't negative, and wraps neither it nor `neg` at 16 bits."""
    name, bits, result, value = instruction.groups()
    if name == "neg" and bits != "16":
        return instruction[0]
    wide = max(int(bits), 32)
    steps = [f".reg .b{wide} %wide, %sign", f"cvt.s{wide}.s{bits} %wide, {value}"]
    if name == "neg":
        steps.append("neg.s32 %wide, %wide")
    else:
        steps.append(f"shr.s{wide} %sign, %wide, {wide - 1}")
        steps += [f"xor.b{wide} %wide, %wide, %sign", f"sub.s{wide} %wide, %wide, %sign"]
    return f"\t{{ {'; '.join(steps)}; cvt.u{bits}.u{wide} {result}, %wide; }}"


def _compare_with_abs(b: Builder, op: ir.Op) -> ir.Value:
    """The compiler folds `-1 < abs(x)` to true, which is wrong for a NaN."""
    low, high = op.args
    is_abs = high.code is ops.ABS and high.type.kind == "f"
    if is_abs and isinstance(low, ir.Const) and low.value < 0:
        return b.eq(high, high)
    b.body.append(op)
    return op


EXPANSIONS: dict[Opcode, Expansion] = {ops.LT: _compare_with_abs, ops.LE: _compare_with_abs}
