"""SPIR-V's instructions and OpenCL.std's functions, which LLVM IR spells as mangled calls."""

from __future__ import annotations

from typing import NamedTuple

from lanewise.compiler import ir
from lanewise.compiler.ir import Type
from lanewise.compiler.targets.emitters.instructions import PURE
from lanewise.compiler.targets.emitters.simt import SimtEmitter
from lanewise.compiler.targets.emitters.writer import Operand

_LETTERS = dict(zip(ir.NUMBERS.values(), "csilhtjmfd", strict=True)) | {ir.BOOL: "b"}
"""Each type's letter in an Itanium-mangled name, from which the back end reads the types."""

_SPACES = {ir.GLOBAL: 1, ir.SHARED: 3}

_NARROW = {8: "uchar", 16: "ushort", 32: "uint"}


class Features(NamedTuple):
    subgroup_size: int
    has_atomic64: bool
    flat_groups: bool
    calls_host: bool
    """Whether the host may read and write the kernel's arrays while the kernel runs."""


class CallEmitter(SimtEmitter[Features]):
    def instruction(
        self,
        name: str,
        type: Type,
        *operands: Operand | int,
        pointee: Type = ir.U8,
        attributes: str = "convergent nounwind",
    ) -> Operand:
        """Emit the instruction `Op<name>`. A Python int stands for a 32-bit constant."""
        args = [self.constant(ir.I32, x) if isinstance(x, int) else x for x in operands]
        letters = [
            _LETTERS.get(arg.type) or f"PU3AS{_SPACES[arg.type]}{_LETTERS[pointee]}" for arg in args
        ]
        name = f"__spirv_{name}"
        mangled = f"_Z{len(name)}{name}{''.join(letters)}"
        return self.call(mangled, type, *args, attributes=attributes)

    def convert(self, instruction: str, value: Operand, type: Type) -> Operand:
        if instruction != "trunc":
            return super().convert(instruction, value, type)
        # LLVM 22's back end merges a `trunc` and a `zext` into an `and` of two different widths.
        return self.instruction(f"UConvert_R{_NARROW[type.bits]}", type, value, attributes=PURE)

    def library(self, name: str, *args: Operand) -> Operand:
        """Exact even under `fast_math`: the `native_` forms may be wrong in the fifth digit."""
        return self.instruction(f"ocl_{name}", args[0].type, *args, attributes=PURE)
