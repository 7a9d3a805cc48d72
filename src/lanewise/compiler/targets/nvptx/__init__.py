"""NVIDIA's GPUs. The binary is PTX, which the driver compiles for the chip at hand."""

from __future__ import annotations

import re

from lanewise.compiler import ir, stages
from lanewise.compiler.signature import Options
from lanewise.compiler.source.locations import compile_error
from lanewise.compiler.stages import Stage
from lanewise.compiler.targets.emitters.simt import POINTER_TYPES
from lanewise.compiler.targets.emitters.writer import Module
from lanewise.compiler.targets.nvptx import workarounds
from lanewise.compiler.targets.nvptx.emitter import NvptxEmitter
from lanewise.compiler.targets.nvptx.libdevice import LIBDEVICE
from lanewise.compiler.targets.target import Emitted, Output, Target
from lanewise.compiler.targets.toolchain import llvm

TRIPLE = "nvptx64-nvidia-cuda"

_CHIPS = {
    **dict.fromkeys((60, 61, 62, 70, 72, 75, 80, 86, 87, 89, 90), 80),
    100: 86,
    101: 86,
    103: 88,
    110: 90,
    120: 87,
    121: 88,
}
"""The compute capabilities that LLVM knows, each with its PTX version. CUDA 12.0 has PTX 8.0."""

_OLD_PARAMETER_WORDS = 512
"""More parameters than this need PTX 8.1 and sm_70."""


class Nvptx(Target):
    subgroup_size = 32

    def __init__(self, capability: int) -> None:
        if capability < min(_CHIPS):
            problem = f"sm_{capability} is too old: the oldest target is sm_{min(_CHIPS)}"
            raise compile_error(ValueError, problem)
        self.capability = capability
        self._chip = max(chip for chip in _CHIPS if chip <= capability)

    def runs(self, other: Target) -> bool:
        return isinstance(other, Nvptx) and other._chip <= self._chip

    @property
    def stages(self) -> tuple[Stage, ...]:
        return stages.for_gpu(self.subgroup_size, workarounds.EXPANSIONS, batches_loads=True)

    def emit(self, kernel: ir.Kernel, entry: str, options: Options) -> Emitted:
        function = NvptxEmitter(Module(TRIPLE, POINTER_TYPES), kernel, options, self._chip)
        function.run()
        words = function.parameters
        if len(words) > _OLD_PARAMETER_WORDS and self._chip < 70:
            raise compile_error(
                ValueError,
                f"the arguments take {8 * len(words):,} bytes, above sm_{self._chip}'s limit "
                f"of {8 * _OLD_PARAMETER_WORDS:,}",
            )
        header = f"ptx_kernel void @{entry}({', '.join(function.declared_parameters())})"
        function.finish(entry, f"{header} convergent nounwind")
        return Emitted(function.module.text(), tuple(words))

    def identity(self, module: str) -> str:
        return f"sm_{self._chip} {LIBDEVICE.identity(module)}"

    def generate(self, output: Output, module: str) -> bytes:
        has_many_words = re.search(rf"%word{_OLD_PARAMETER_WORDS}\b", module)
        version = max(_CHIPS[self._chip], 81 if has_many_words else 0)
        machine = llvm.machine(TRIPLE, f"sm_{self._chip}", f"+ptx{version}", 2)
        with llvm.optimized(module, machine, link=LIBDEVICE.link) as optimized:
            if output == "optimized":
                return str(optimized).encode()
            return workarounds.rewrite_ptx(machine.emit_assembly(optimized)).encode()
