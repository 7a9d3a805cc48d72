"""The instruction sets that code is generated for, and detection of the host's."""

from __future__ import annotations

import ctypes
import os
from dataclasses import dataclass, replace
from functools import cache

from lanewise.compiler.source.locations import compile_error
from lanewise.compiler.targets.toolchain import llvm

_X86, _ARM = "x86_64-unknown-linux-gnu", "aarch64-unknown-linux-gnu"


@dataclass(frozen=True)
class InstructionSet:
    triple: str
    cpu: str
    register_bits: int
    variant: str
    """The ISA letter of libmvec's vector ABI. Calling another's functions crashes, or is wrong."""
    needs: tuple[str, ...] = ()
    features: str = ""

    @property
    def subgroup_size(self) -> int:
        return 16 if self.register_bits > 128 else 8

    @property
    def lanes(self) -> int:
        """The lanes under `over`: two registers of float32, which hide each other's latency."""
        return self.register_bits // 16

    @property
    def converts_halves(self) -> bool:
        return self.triple == _ARM or self.register_bits > 128

    @property
    def fuses(self) -> bool:
        """Whether it has a fused multiply and add."""
        return self.triple == _ARM or "fma" in self.needs

    @property
    def runs_here(self) -> bool:
        triple, features = _host_features()
        return self.triple == triple and features.issuperset(self.needs)

    def masks(self, bits: int) -> bool:
        """Whether it has masked loads and stores for elements of this size."""
        return self.register_bits == 512 or (self.register_bits == 256 and bits >= 32)

    def has_function(self, symbol: str) -> bool:
        """Whether the host's libmvec has it. Cross-compiled code calls libm for each lane."""
        return self.triple == _host_features()[0] and hasattr(_libmvec(), symbol)


_V3 = ("avx2", "bmi", "bmi2", "f16c", "fma", "lzcnt", "movbe")
_V4 = (*_V3, "avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl")

NAMES = {
    "x86-64": InstructionSet(_X86, "x86-64", 128, "b"),
    "x86-64-v3": InstructionSet(_X86, "x86-64-v3", 256, "d", _V3),
    "x86-64-v4": InstructionSet(_X86, "x86-64-v4", 512, "e", _V4),
    "aarch64": InstructionSet(_ARM, "generic", 128, "n"),
}


def instruction_set(name: str) -> InstructionSet:
    if name != "cpu":
        return NAMES[name]
    if chosen := os.environ.get("LANEWISE_CPU_TARGET"):
        usable = [known for known, found in NAMES.items() if found.runs_here]
        if chosen not in usable:
            problem = f"LANEWISE_CPU_TARGET is {chosen!r}, but this CPU runs {', '.join(usable)}"
            raise compile_error(ValueError, problem)
        return NAMES[chosen]
    return _host()


@cache
def _host() -> InstructionSet:
    usable = [found for found in NAMES.values() if found.runs_here]
    if not usable:
        problem = f"there is no code for this CPU ({_host_features()[0]}), only x86-64 and aarch64"
        raise compile_error(NotImplementedError, problem)
    if usable[-1].cpu == "x86-64":
        return usable[-1]  # with AVX alone, LLVM would pass vectors unlike libmvec's "b" functions
    binding = llvm.binding()
    features = binding.get_host_cpu_features().flatten()
    return replace(usable[-1], cpu=binding.get_host_cpu_name(), features=features)


@cache
def _host_features() -> tuple[str, frozenset[str]]:
    binding = llvm.binding()
    architecture = binding.get_process_triple().partition("-")[0]
    features = frozenset(name for name, on in binding.get_host_cpu_features().items() if on)
    return f"{architecture}-unknown-linux-gnu", features


@cache
def _libmvec() -> ctypes.CDLL | None:
    try:
        return ctypes.CDLL("libmvec.so.1")
    except OSError:
        return None
