"""Warnings about kernels that are valid, but probably don't do what their author meant."""

from __future__ import annotations

import warnings
from collections import Counter
from collections.abc import Iterable
from typing import TypeAlias

import numpy as np

from lanewise.compiler import ir
from lanewise.compiler.ir import ops
from lanewise.compiler.signature import ArrayType, Signature, flatten
from lanewise.compiler.source.locations import Location

KernelWarning: TypeAlias = tuple[Location | None, str]

_FLOAT64 = (
    "this {} does float64 arithmetic, which is slow on most GPUs, in a kernel with no float64 "
    "array. Python's floats and `/` on integers give float64, as does a global array of NumPy's "
    "default dtype. Set @lw.kernel(floats=np.float32), or convert with np.float32(...). "
    "floats=np.float64 keeps it, with no warning"
)

_ONE_INSTRUCTION = "floor ceil trunc rint copysign minimum maximum fmin fmax fma"
_COSTS = {code: code.cost for code in (ops.ADD, ops.SUB, ops.MUL, ops.DIV, *ops.MATH)}
_COSTS |= {ops.TABLE[name]: 1 for name in _ONE_INSTRUCTION.split()}

_HIDDEN_COST = 16
"""About the float64 additions that a consumer GPU hides behind a work-item's memory accesses."""

_given: set[tuple[str, int, str]] = set()


def warn_once(found: Iterable[KernelWarning]) -> None:
    """Warn once for each line, however many times it is compiled."""
    for location, message in found:
        if location and (key := (location.filename, location.line, message)) not in _given:
            warnings.warn_explicit(message, RuntimeWarning, location.filename, location.line)
            _given.add(key)


def slow_float64(kernel: ir.Kernel, signature: Signature) -> list[KernelWarning]:
    """Float64 that nobody asked for: in a loop, or else enough to set the kernel's speed."""
    arrays = [leaf for leaf in flatten(signature.arguments) if isinstance(leaf, ArrayType)]
    if kernel.asks_for_float64 or any(_holds_float64(array.dtype) for array in arrays):
        return []
    statements = ir.walk(kernel.body)
    loops = [s for s in statements if isinstance(s, ir.For | ir.Loop) and not _is_ours(s)]
    for loop in loops:
        for op in ir.operations(loop.bodies[0], *_COSTS):
            if op.type is ir.F64:
                return [(op.location, _FLOAT64.format("loop"))]
    if not all(loop.args and all(isinstance(x, ir.Const) for x in loop.args) for loop in loops):
        return []  # a loop of unknown length probably takes most of the time
    costs = _costs_by_line([s for unit in kernel.units for s in ir.walk(unit.body)])
    if costs.total() <= _HIDDEN_COST:
        return []
    return [(costs.most_common(1)[0][0], _FLOAT64.format("line"))]


def _costs_by_line(statements: list[ir.Statement]) -> Counter[Location | None]:
    """Arithmetic on arguments alone, such as `dt / dx**2`, is how anyone writes a coefficient."""
    costs: Counter[Location | None] = Counter()
    uniform: set[ir.Value] = set()
    for op in statements:
        if isinstance(op, ir.Op) and op.code.is_pure:
            if all(
                x in uniform or isinstance(x, ir.Const) or x.code is ops.PARAMETER for x in op.args
            ):
                uniform.add(op)
            elif op.type is ir.F64:
                costs[op.location] += _COSTS.get(op.code, 0)
    return costs


def _is_ours(loop: ir.Statement) -> bool:
    """Whether the loop is in a Lanewise function, where all operations get the call's location."""
    found = [op for op in ir.walk(loop.bodies[0]) if isinstance(op, ir.Op) and op.location]
    return len({op.location for op in found}) <= 1


def _holds_float64(dtype: np.dtype[np.generic]) -> bool:
    if dtype.base.names:
        return any(_holds_float64(dtype.base[name]) for name in dtype.base.names)
    return dtype.base in (np.float64, np.complex128)
