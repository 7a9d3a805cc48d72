"""The IR's types. The front end takes complex numbers, tuples and records apart into scalars."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property


@dataclass(frozen=True, eq=False, repr=False)
class Type:
    """`kind` is NumPy's letter, "p" for a pointer, "a" for an array or "v" for void."""

    name: str
    kind: str
    bits: int

    def __repr__(self) -> str:
        return self.name

    @cached_property
    def is_integer(self) -> bool:
        return self.kind in "iu"

    @property
    def size(self) -> int:
        return (self.bits + 7) // 8

    @cached_property
    def bounds(self) -> tuple[int, int]:
        """The least and the greatest value of an integer or a bool."""
        least = -(1 << self.bits - 1) if self.kind == "i" else 0
        return least, least + (1 << self.bits) - 1

    def wrap(self, value: int) -> int:
        least = self.bounds[0]
        return (value - least) % (1 << self.bits) + least


VOID = Type("void", "v", 0)
BOOL = Type("bool", "b", 1)
I8, I16, I32, I64 = (Type(f"i{bits}", "i", bits) for bits in (8, 16, 32, 64))
U8, U16, U32, U64 = (Type(f"u{bits}", "u", bits) for bits in (8, 16, 32, 64))
F32, F64 = (Type(f"f{bits}", "f", bits) for bits in (32, 64))
F16, BF16 = Type("f16", "f", 16), Type("bf16", "f", 16)
ARRAY = Type("array", "a", 0)
GLOBAL, SHARED, PRIVATE = (Type(space, "p", 64) for space in ("global", "shared", "private"))

NUMBERS = {(t.kind, t.bits): t for t in (I8, I16, I32, I64, U8, U16, U32, U64, F32, F64)}
HALVES = F16, BF16
