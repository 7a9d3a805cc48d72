"""Kernels that reduce or scan the segments of lines, each of `length` elements.

Every array here has the axes (outer, line, inner), and `x[outer, :, inner]` is one line. In the
`along` kernels a subgroup takes a segment, with its lanes side by side along it. In the `across`
kernels a work-item takes one, so that lanes lie side by side along `inner`.
"""

from collections.abc import Callable
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from lanewise.api.kernels import kernel
from lanewise.language import group_id, index, subgroup

BATCH = tuple(range(8))
"""A work-item issues this many loads before it uses one: a GPU needs them in flight together."""


class Operation(NamedTuple):
    """How elements are combined. They are cast to `dtype`, and then to the type of `identity`."""

    combine: Callable[[Any, Any], Any]
    identity: Any
    dtype: np.dtype[Any]

    def load(self, line: Any, place: int) -> Any:
        return line[place].astype(self.dtype).astype(self.identity.dtype)

    def batch(self, line: Any, first: int, step: int) -> tuple[Any, ...]:
        return tuple(self.load(line, first + k * step) for k in BATCH)


def add(a: Any, b: Any) -> Any:
    return a + b


def smaller(a: Any, b: Any) -> Any:
    if a.dtype.kind == "c":
        return a if a != a or (b == b and precedes(a, b)) else b
    return np.minimum(a, b)


def larger(a: Any, b: Any) -> Any:
    if a.dtype.kind == "c":
        return a if a != a or (b == b and precedes(b, a)) else b
    return np.maximum(a, b)


def precedes(a: Any, b: Any) -> Any:
    """NumPy's order of complex numbers."""
    return a.real < b.real or (a.real == b.real and a.imag < b.imag)


@kernel(checks=False, wraparound=False)
def reduce_along(x: Any, totals: Any, length: int, operation: Operation) -> None:
    outer, segment, inner = subgroup_place(x, length)
    if outer >= x.shape[0]:
        return
    line = x[outer, segment * length : (segment + 1) * length, inner]
    total = fold(line, subgroup.lane(), subgroup.size(), operation)
    for bit in (1, 2, 4, 8, 16, 32):
        if bit < subgroup.size():
            total = operation.combine(total, subgroup.shuffle_xor(total, bit))
    if subgroup.lane() == 0:
        totals[outer, segment, inner] = total


@kernel(checks=False, wraparound=False)
def reduce_across(x: Any, totals: Any, length: int, operation: Operation) -> None:
    outer, segment, inner = index()
    line = x[outer, segment * length : (segment + 1) * length, inner]
    totals[outer, segment, inner] = fold(line, 0, 1, operation)


def fold(line: Any, first: int, step: int, operation: Operation) -> Any:
    """Combine `line[first::step]`, in loops whose trip counts don't depend on `first`."""
    combine, total = operation.combine, operation.identity
    whole = len(line) - len(line) % (len(BATCH) * step)
    for start in range(0, whole, len(BATCH) * step):
        total = combine(total, reduce(combine, operation.batch(line, start + first, step)))
    for start in range(whole, len(line), step):
        if start + first < len(line):
            total = combine(total, operation.load(line, start + first))
    return total


@kernel(checks=False, wraparound=False)
def scan_along(x: Any, out: Any, totals: Any, length: int, operation: Operation) -> None:
    """`totals` holds the running sum at the end of each segment, or is None if there is one."""
    outer, segment, inner = subgroup_place(x, length)
    if outer >= x.shape[0]:
        return
    line = x[outer, segment * length : (segment + 1) * length, inner]
    sums = out[outer, segment * length : (segment + 1) * length, inner]
    before = sum_before(totals, outer, segment, inner, operation)
    lane, lanes = subgroup.lane(), subgroup.size()

    # `before` may be far larger than the elements, so it is added last, and rounds only once.
    carry = operation.identity
    whole = len(line) - len(line) % (len(BATCH) * lanes)
    for start in range(0, whole, len(BATCH) * lanes):
        for k, value in enumerate(operation.batch(line, start + lane, lanes)):
            running = subgroup.cumsum(value)
            sums[start + lane + k * lanes] = before + (carry + running)
            carry += subgroup.shuffle(running, lanes - 1)
    for start in range(whole, len(line), lanes):
        inside = start + lane < len(line)
        value = operation.load(line, start + lane) if inside else operation.identity
        running = subgroup.cumsum(value)
        if inside:
            sums[start + lane] = before + (carry + running)
        carry += subgroup.shuffle(running, lanes - 1)


@kernel(checks=False, wraparound=False)
def scan_across(x: Any, out: Any, totals: Any, length: int, operation: Operation) -> None:
    outer, segment, inner = index()
    line = x[outer, segment * length : (segment + 1) * length, inner]
    sums = out[outer, segment * length : (segment + 1) * length, inner]
    before = sum_before(totals, outer, segment, inner, operation)

    carry = operation.identity
    whole = len(line) - len(line) % len(BATCH)
    for start in range(0, whole, len(BATCH)):
        for k, value in enumerate(operation.batch(line, start, 1)):
            carry += value
            sums[start + k] = before + carry
    for place in range(whole, len(line)):
        carry += operation.load(line, place)
        sums[place] = before + carry


def sum_before(totals: Any, outer: int, segment: int, inner: int, operation: Operation) -> Any:
    if totals is None:
        return operation.identity
    return totals[outer, segment - 1, inner] if segment > 0 else operation.identity


def subgroup_place(x: Any, length: int) -> tuple[int, int, int]:
    """The subgroup's segment. Neighbours in the launch take neighbours in memory."""
    rest, inner = divmod(group_id() * subgroup.count() + subgroup.id(), x.shape[2])
    outer, segment = divmod(rest, (x.shape[1] + length - 1) // length)
    return outer, segment, inner
