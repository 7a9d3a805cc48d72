"""Functions that join and multiply small arrays. Those with an `out` fill it."""

from typing import Any

import numpy as np


def concatenate(out: Any, parts: tuple[Any, ...]) -> None:
    """Along the last axis."""
    start = 0
    for part in parts:
        out[..., start : start + part.shape[-1]] = part
        start += part.shape[-1]


def outer(a: Any, b: Any) -> Any:
    return np.array(a).reshape(-1, 1) * np.array(b).reshape(-1)


def cross(out: Any, a: Any, b: Any) -> None:
    """Of the vectors on the last axis."""
    a, b = a.copy(), b.copy()  # each element is used twice, and should be loaded once
    for i, j, k in ((0, 1, 2), (1, 2, 0), (2, 0, 1)):
        out[..., i] = a[..., j] * b[..., k] - a[..., k] * b[..., j]


def vecdot(x1: Any, x2: Any, /) -> Any:
    a, b = np.asarray(x1).conj(), np.asarray(x2)
    return a @ b if b.ndim == 1 else (a[..., None, :] @ b[..., None])[..., 0, 0]


def matvec(x1: Any, x2: Any, /) -> Any:
    return (np.asarray(x1)[..., :, :] @ np.asarray(x2)[..., :, None])[..., 0]


def vecmat(x1: Any, x2: Any, /) -> Any:
    return (np.asarray(x1).conj()[..., None, :] @ np.asarray(x2)[..., :, :])[..., 0, :]
