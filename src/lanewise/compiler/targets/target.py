"""What the pipeline needs of a target."""

from __future__ import annotations

from typing import NamedTuple, Protocol

from lanewise.compiler import ir
from lanewise.compiler.code import Parameter, Scratch
from lanewise.compiler.signature import Options


class Emitted(NamedTuple):
    module: str
    parameters: tuple[Parameter, ...]
    scratch: Scratch = Scratch()
    flat_groups: bool = False


class Target(Protocol):
    @property
    def subgroup_size(self) -> int: ...

    @property
    def is_gpu(self) -> bool: ...

    @property
    def batches_turns(self) -> bool:
        """Whether a loop gains by loading for several of its turns at once."""

    @property
    def has_float64(self) -> bool: ...

    @property
    def has_atomic64(self) -> bool: ...

    @property
    def has_fma(self) -> bool: ...

    def runs(self, other: Target) -> bool:
        """Whether this hardware can run code for the other."""

    def lower(self, kernel: ir.Kernel) -> None:
        """Spell out the statements and operations that it lacks."""

    def emit(self, kernel: ir.Kernel, entry: str, options: Options) -> Emitted:
        """Write LLVM IR for a kernel that has been lowered and cut at its barriers."""

    def identity(self, module: str) -> str:
        """All that the binary depends on, beside the module's text and LLVM's version."""

    def binary(self, module: str) -> bytes: ...

    def optimized(self, module: str) -> str: ...

    def assembly(self, module: str) -> str: ...
