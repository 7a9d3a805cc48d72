"""The interface between the pipeline and a target."""

from __future__ import annotations

from typing import Literal, NamedTuple, Protocol, TypeAlias

from lanewise.compiler import ir
from lanewise.compiler.code import Parameter, Scratch
from lanewise.compiler.signature import Options
from lanewise.compiler.stages import Stage

Output: TypeAlias = Literal["optimized", "assembly", "binary"]


class Emitted(NamedTuple):
    module: str
    parameters: tuple[Parameter, ...]
    scratch: Scratch = Scratch()
    flat_groups: bool = False
    extra_shared_bytes: int = 0
    """Static shared memory that the emitter added to the kernel's own."""


class Target(Protocol):
    subgroup_size: int
    has_float64: bool = True
    has_atomic64: bool = True

    @property
    def stages(self) -> tuple[Stage, ...]:
        """The passes that run before `emit`, in order."""

    def runs(self, other: Target) -> bool:
        """Whether this target's hardware can run code that was compiled for `other`."""

    def emit(self, kernel: ir.Kernel, entry: str, options: Options) -> Emitted:
        """Write LLVM IR for a kernel that has been through the stages."""

    def identity(self, module: str) -> str:
        """The cache key's part for all that the binary depends on beside the text and versions."""

    def generate(self, output: Output, module: str) -> bytes:
        """Run LLVM on the emitted text, as far as the optimised IR, the assembly or the binary."""
