"""The norms of `np.linalg.norm`, by NumPy's formulas. The order and the axes are constants."""

from typing import Any

import numpy as np


def squared(x: Any) -> Any:
    """`abs(x) ** 2`, of a number or an array."""
    return x.real * x.real + x.imag * x.imag if x.dtype.kind == "c" else x * x


def euclidean(x: Any, axes: Any, keepdims: bool) -> Any:
    return np.sqrt(np.sum(squared(x), axes, keepdims=keepdims))


def _largest(sizes: Any, axis: int, keepdims: bool) -> Any:
    if sizes.shape[axis] == 0:
        return sizes.sum(axis, keepdims=keepdims)
    return sizes.max(axis, keepdims=keepdims)


def of_vectors(x: Any, order: Any, axis: int, keepdims: bool) -> Any:
    sizes = abs(x)
    if order == np.inf:
        return _largest(sizes, axis, keepdims)
    if order == -np.inf:
        return sizes.min(axis, keepdims=keepdims)
    if order == 0:
        return (sizes != 0).astype(sizes.dtype).sum(axis, keepdims=keepdims)
    if order == 1:
        return sizes.sum(axis, keepdims=keepdims)
    power = sizes.dtype.type(order)
    return (sizes**power).sum(axis, keepdims=keepdims) ** (1 / power)


def of_matrices(x: Any, order: Any, shape: tuple[int, ...]) -> Any:
    """The matrices are on the last two axes, and `shape` is the result's."""
    if order == "nuc":
        result = np.linalg.svdvals(x).sum(-1)
    else:
        sizes = (
            np.linalg.svdvals(x) if abs(order) == 2 else abs(x).sum(-2 if abs(order) == 1 else -1)
        )
        result = _largest(sizes, -1, False) if order > 0 else sizes.min(-1)
    return np.array(result).reshape(shape) if shape else result
