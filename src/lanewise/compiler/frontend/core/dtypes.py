"""The types of numbers, and NumPy's rules for mixing them."""

from __future__ import annotations

from functools import cache
from typing import Any, TypeAlias

import numpy as np

from lanewise.compiler import ir
from lanewise.compiler.frontend.core.errors import SourceError
from lanewise.compiler.signature import ScalarType

DType: TypeAlias = np.dtype[Any]

BOOL, INT, FLOAT, COMPLEX = (
    ScalarType(np.dtype(kind), weak=True) for kind in (bool, np.int64, float, complex)
)
WEAK: dict[type, ScalarType] = {bool: BOOL, int: INT, float: FLOAT, complex: COMPLEX}


class _Wide(ScalarType):
    """It equals no other type, though it promotes as `INT` does."""


WIDE = _Wide(INT.dtype, weak=True)
"""A Python int that may be any int64 or uint64. Its parts are its low 64 bits, and its sign."""

PYTHON_INTS = INT, WIDE
PYTHON_TYPES: dict[ScalarType, type] = {type: kind for kind, type in WEAK.items()} | {WIDE: int}

_RANKS = {"b": 0, "i": 1, "u": 1, "f": 2, "c": 3}
_HALF = np.dtype(np.float16)


def strong(dtype: Any) -> ScalarType:
    return ScalarType(np.dtype(dtype))


@cache
def kind_of(dtype: DType) -> str:
    """NumPy's letter, with bfloat16 as a float; empty if a kernel has no such number."""
    if dtype.name == "bfloat16":
        return "f"
    largest = 16 if dtype.kind == "c" else 8
    return (
        dtype.kind if dtype.kind in _RANKS and dtype.isnative and dtype.itemsize <= largest else ""
    )


def is_half(dtype: DType) -> bool:
    return dtype.itemsize == 2 and kind_of(dtype) == "f"


def part_of(dtype: DType) -> DType:
    """The dtype of a number's real part."""
    return np.dtype(f"f{dtype.itemsize // 2}") if dtype.kind == "c" else dtype


@cache
def register_type(dtype: DType) -> ir.Type:
    """The type of each of a number's parts, while it is computed with."""
    if dtype.kind == "b":
        return ir.BOOL
    part = part_of(dtype)
    if is_half(part):
        return ir.F16 if part == _HALF else ir.BF16
    return ir.NUMBERS[part.kind, 8 * part.itemsize]


def memory_type(dtype: DType) -> ir.Type:
    """The type of each of a number's parts in memory."""
    return ir.U8 if dtype.kind == "b" else register_type(dtype)


def name_of(type: ScalarType) -> str:
    return PYTHON_TYPES[type].__name__ if type.weak else type.dtype.name


@cache
def promote(a: ScalarType, b: ScalarType) -> ScalarType:
    if a == b:
        return a
    if a.weak and b.weak:
        return max(a, b, key=lambda type: (_rank(type), type == WIDE))
    if a.weak or b.weak:
        weak, other = (a, b) if a.weak else (b, a)
        if _rank(weak) <= _rank(other):
            return other
        narrow = kind_of(other.dtype) == "f" and other.dtype.itemsize <= 4
        return strong(np.complex64 if narrow else weak.dtype)
    if is_half(a.dtype) and is_half(b.dtype):
        return strong(np.float32)
    result = np.promote_types(_native(a.dtype), _native(b.dtype))
    if _rank(a) == _rank(b) == 1 and result.kind == "f":
        raise SourceError(
            TypeError,
            f"{a.dtype} and {b.dtype} have no common integer type, and NumPy would use float64",
            "Convert one of them first, with np.uint64(...) or np.int64(...).",
        )
    return strong(_restore(result, (a, b)))


@cache
def loop_of(function: np.ufunc, types: tuple[ScalarType, ...]) -> tuple[ScalarType, ...]:
    """The types that NumPy converts a ufunc's operands to."""
    if len({type.dtype for type in types if is_half(type.dtype)}) > 1:
        types = tuple(strong(np.float32) if is_half(type.dtype) else type for type in types)
    given = [PYTHON_TYPES[t] if t.weak and t != BOOL else _native(t.dtype) for t in types]
    try:
        resolved = function.resolve_dtypes((*given, *[None] * function.nout))
    except TypeError:
        resolved = (np.dtype(object),)
    if not all(map(kind_of, resolved)):
        names = " and ".join(map(name_of, types))
        raise SourceError(TypeError, f"np.{function.__name__} doesn't take {names}")
    return tuple(strong(_restore(dtype, types)) for dtype in resolved[: function.nin])


def _rank(type: ScalarType) -> int:
    return _RANKS[kind_of(type.dtype)]


def _native(dtype: DType) -> DType:
    """bfloat16 is promoted as float16 is."""
    return _HALF if is_half(dtype) else dtype


def _restore(dtype: DType, operands: tuple[ScalarType, ...]) -> DType:
    halves = [type.dtype for type in operands if is_half(type.dtype)]
    return halves[0] if halves and dtype == _HALF else dtype
