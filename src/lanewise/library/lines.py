"""Reductions and scans along the middle axis of an array (outer, line, inner).

No work-item may wait for another, so a long line takes several launches. Each shortens it to the
totals of its segments. A scan sums those totals, and then goes over the segments a second time.
"""

import math
from typing import Any

import numpy as np

from lanewise.arrays.array import Array
from lanewise.arrays.creation import empty_beside
from lanewise.library import segment_kernels as kernels
from lanewise.library.segment_kernels import Operation

GROUP_SIZE = 256

ALONG = 4096
ACROSS = 32
"""The longest segment of each kernel. It bounds the rounding error too, as sums form a tree."""

WIDE = 32
"""An axis this long fills the lanes of a subgroup."""


def reduce_lines(x: Array, operation: Operation, dtype: np.dtype[Any]) -> Array:
    """Each line's total, as an array (outer, 1, inner) of `dtype`."""
    if segments(x) <= 1:
        return totals_of(x, operation, dtype)
    totals = totals_of(x, operation, operation.identity.dtype)
    return reduce_lines(totals, widened(operation), dtype)


def scan_lines(x: Array, operation: Operation, dtype: np.dtype[Any]) -> Array:
    """Each line's running sums, as an array of `dtype`."""
    totals = None
    if segments(x) > 1:
        wide = operation.identity.dtype
        totals = scan_lines(totals_of(x, operation, wide), widened(operation), wide)
    out = empty_beside(x, x.shape, dtype)
    launch(kernels.scan_along, kernels.scan_across, (x, out, totals), operation)
    return out


def totals_of(x: Array, operation: Operation, dtype: np.dtype[Any]) -> Array:
    totals = empty_beside(x, (x.shape[0], segments(x), x.shape[2]), dtype)
    launch(kernels.reduce_along, kernels.reduce_across, (x, totals), operation)
    return totals


def widened(operation: Operation) -> Operation:
    """The operation for totals, which must not be rounded to the result's dtype."""
    return Operation(operation.combine, operation.identity, operation.identity.dtype)


def runs_along(x: Array) -> bool:
    return x.shape[2] < WIDE <= x.shape[1]


def segments(x: Array) -> int:
    return -(-x.shape[1] // segment_length(x))


def segment_length(x: Array) -> int:
    if not runs_along(x):
        return ACROSS
    if x.shape[1] <= ALONG:
        return ALONG
    # A subgroup's iterations are serial, so two launches are quickest with an even share each.
    return min(ALONG, 256 * (math.isqrt(x.shape[1] - 1) // 256 + 1))


def launch(along: Any, across: Any, arrays: tuple[Any, ...], operation: Operation) -> None:
    """Give each segment of `arrays[0]` to a subgroup or to a work-item, whichever fills lanes."""
    x = arrays[0]
    outer, _, inner = x.shape
    if runs_along(x):
        work_items = outer * segments(x) * inner * x.device.limits.subgroup_size
        along[-(-work_items // GROUP_SIZE), GROUP_SIZE](*arrays, segment_length(x), operation)
    elif inner >= min(WIDE, outer):
        across.over((outer, segments(x), inner))(*arrays, segment_length(x), operation)
    else:
        transposed = [None if array is None else array.T for array in arrays]
        across.over((inner, segments(x), outer))(*transposed, ACROSS, operation)
