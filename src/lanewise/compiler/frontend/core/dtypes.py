"""The types of numbers. Python's are weak, and NumPy's are strong, as in NEP 50."""

from __future__ import annotations

from functools import cache, lru_cache
from typing import Any, TypeAlias

import numpy as np

from lanewise.compiler import ir
from lanewise.compiler.frontend.core.errors import SourceError
from lanewise.compiler.signature import ScalarType
from lanewise.compiler.signature import is_float8 as is_float8
from lanewise.compiler.signature import is_time as is_time

DType: TypeAlias = np.dtype[Any]

BOOL, INT, FLOAT, COMPLEX = (
    ScalarType(np.dtype(kind), weak=True) for kind in (bool, np.int64, float, complex)
)
WEAK: dict[type, ScalarType] = {bool: BOOL, int: INT, float: FLOAT, complex: COMPLEX}


class _Wide(ScalarType):
    """Unequal to `INT`, though it has the same fields and promotes alike."""


WIDE = _Wide(INT.dtype, weak=True)
"""A Python int that may be any int64 or uint64. Its parts are its low 64 bits, and its sign."""

FLOAT32, COMPLEX64 = (ScalarType(np.dtype(kind), weak=True) for kind in (np.float32, np.complex64))
"""Python's float and complex, as computed at run time under `floats=np.float32`."""

PYTHON_INTS = INT, WIDE
PYTHON_TYPES: dict[ScalarType, type] = {type: kind for kind, type in WEAK.items()}
PYTHON_TYPES |= {WIDE: int, FLOAT32: float, COMPLEX64: complex}

NARROWER: dict[DType, DType] = {FLOAT.dtype: FLOAT32.dtype, COMPLEX.dtype: COMPLEX64.dtype}


def strong(dtype: Any) -> ScalarType:
    if is_encoded(dtype := np.dtype(dtype)):
        problem = f"a kernel can do this with NumPy's plain numbers, but not with {dtype}"
        raise SourceError(TypeError, problem, "Convert with .astype, or loop over the elements.")
    return ScalarType(dtype)


@lru_cache(1024)  # there is no end of record dtypes
def kind_of(dtype: DType) -> str:
    """`dtype.kind`, with bfloat16 as a float. It is empty unless the IR has such numbers."""
    if dtype.name == "bfloat16":
        return "f"
    largest = 16 if dtype.kind == "c" else 8
    is_supported = dtype.kind in "biufc" and dtype.isnative and dtype.itemsize <= largest
    return dtype.kind if is_supported and not is_float8(dtype) else ""


def is_encoded(dtype: DType) -> bool:
    """Whether its scalars are those of `scalars/encoded.py`."""
    return not kind_of(dtype) and dtype.names is None


def is_double(type: ScalarType) -> bool:
    """Whether it is NumPy's float64 or complex128."""
    return not type.weak and type.dtype in NARROWER


def is_half(dtype: DType) -> bool:
    return dtype.itemsize == 2 and kind_of(dtype) == "f"


def part_of(dtype: DType) -> DType:
    """The dtype of a number's real part."""
    return np.dtype(f"f{dtype.itemsize // 2}") if dtype.kind == "c" else dtype


@cache
def register_type(dtype: DType) -> ir.Type:
    """The IR type of each of a number's parts in registers."""
    if dtype.kind == "b":
        return ir.BOOL
    part = part_of(dtype)
    if is_half(part):
        return ir.F16 if part == np.float16 else ir.BF16
    return ir.NUMBERS[part.kind, 8 * part.itemsize]


def memory_type(dtype: DType) -> ir.Type:
    """The IR type of each of a number's parts in memory."""
    return ir.U8 if dtype.kind == "b" else register_type(dtype)


def name_of(type: ScalarType) -> str:
    return PYTHON_TYPES[type].__name__ if type.weak else type.dtype.name
