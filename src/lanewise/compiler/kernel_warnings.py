"""Warnings about kernels that are valid, but probably don't do what their author meant."""

from __future__ import annotations

import warnings
from collections.abc import Iterable
from typing import TypeAlias

import numpy as np

from lanewise.compiler import ir
from lanewise.compiler.ir import ops
from lanewise.compiler.signature import ArrayType, Signature, flatten
from lanewise.compiler.source.locations import Location

KernelWarning: TypeAlias = tuple[Location | None, str]

_FLOAT64 = (
    "this loop does float64 arithmetic, which is slow on most GPUs, in a kernel with no float64 "
    "array. Python's floats and `/` on integers give float64: convert with np.float32(...)"
)

_ARITHMETIC = ops.ADD, ops.SUB, ops.MUL, ops.DIV, *ops.MATH
_given: set[tuple[str, int, str]] = set()


def warn_once(found: Iterable[KernelWarning]) -> None:
    """Warn once for each line, however many times it is compiled."""
    for location, message in found:
        if location and (key := (location.filename, location.line, message)) not in _given:
            warnings.warn_explicit(message, RuntimeWarning, location.filename, location.line)
            _given.add(key)


def float64_in_loops(kernel: ir.Kernel, signature: Signature) -> list[KernelWarning]:
    arrays = [leaf for leaf in flatten(signature.arguments) if isinstance(leaf, ArrayType)]
    if not any(_holds_float64(array.dtype) for array in arrays):
        for loop in ir.walk(kernel.body):
            if isinstance(loop, ir.For | ir.Loop) and not _is_ours(loop):
                for op in ir.operations(loop.bodies[0], *_ARITHMETIC):
                    if op.type is ir.F64:
                        return [(op.location, _FLOAT64)]
    return []


def _is_ours(loop: ir.Statement) -> bool:
    """Whether the loop is in a Lanewise function, where all operations get the call's location."""
    found = [op for op in ir.walk(loop.bodies[0]) if isinstance(op, ir.Op) and op.location]
    return len({op.location for op in found}) <= 1


def _holds_float64(dtype: np.dtype[np.generic]) -> bool:
    if dtype.base.names:
        return any(_holds_float64(dtype.base[name]) for name in dtype.base.names)
    return dtype.base in (np.float64, np.complex128)
