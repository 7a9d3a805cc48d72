"""Loops over the axes of small arrays."""

from collections.abc import Sequence

UNROLLED = 4
"""Loops over a matrix of up to so many rows and columns are unrolled, to keep it in registers."""


def indices(size: int, start: int, stop: int) -> Sequence[int]:
    """`range(start, stop)`, for an array whose longest axis has `size` elements.

    It is a built-in in a kernel, where it is a tuple if `size` is a constant up to `UNROLLED`.
    """
    return range(start, stop)
