"""How an array's axes merge into the fewest, in the order of memory."""

from functools import lru_cache
from typing import NamedTuple


class Layout(NamedTuple):
    order: tuple[int, ...]
    """The array's axes, from the largest stride to the smallest."""
    sizes: tuple[int, ...]
    """The shape after transposing to `order`, and merging where that needs no copy."""
    chosen: tuple[int, ...]
    """The axes of `sizes` that hold the chosen axes, the longest first. There is at least one."""


@lru_cache(maxsize=1024)
def layout(shape: tuple[int, ...], strides: tuple[int, ...], axes: tuple[int, ...]) -> Layout:
    """Merge neighbouring axes, though never one of `axes` with one that isn't."""
    order = tuple(sorted(range(len(shape)), key=lambda axis: -abs(strides[axis])))
    sizes: list[int] = []
    chosen: list[int] = []
    last = None
    for axis in order:
        if shape[axis] == 1:
            continue
        alike = last is not None and (last in axes) == (axis in axes)
        if last is not None and alike and strides[last] == shape[axis] * strides[axis]:
            sizes[-1] *= shape[axis]
        else:
            if axis in axes:
                chosen.append(len(sizes))
            sizes.append(shape[axis])
        last = axis
    if not chosen:
        chosen.append(len(sizes))
        sizes.append(1)
    return Layout(order, tuple(sizes), tuple(sorted(chosen, key=lambda axis: -sizes[axis])))
