"""A kernel with its data and its right answer, for the rows that time it against a peer's."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

_SAMPLES = 250
_TOLERANCE = 3e-4


@dataclass(frozen=True)
class Work:
    title: str
    kernel: Any
    arguments: tuple[Any, ...]
    """NumPy arrays and Python numbers."""
    sizes: tuple[int, ...]
    """What a peer in C takes after the arguments, as its arrays have no shapes."""
    expected: Callable[..., Any] | None
    """The result's elements after one launch, given an array of indices for each of its axes."""
    shape: tuple[int, ...]
    """What `over` is given, or else the number of groups."""
    group: tuple[int, ...] | None = None
    result: int = -1
    """The index of the argument that the kernel writes."""

    def sized(self, kernel: Any = None) -> Callable[..., None]:
        """The launch of the work's kernel, or of `kernel` in its place."""
        kernel = kernel or self.kernel
        return kernel.over(self.shape) if self.group is None else kernel[self.shape, self.group]

    def check(self, result: Any) -> None:
        """Compare two corners and a sample of the elements with NumPy's."""
        rng = np.random.default_rng(0)
        at = tuple(np.r_[0, size - 1, rng.integers(size, size=_SAMPLES)] for size in result.shape)
        expected = self.expected(*at)
        relative = _TOLERANCE if result.dtype.kind == "f" else 0
        absolute = relative * np.abs(expected).mean()
        np.testing.assert_allclose(result[at], expected, relative, absolute, err_msg=self.title)


def uniform(*shape: int, seed: int = 0) -> Any:
    """float32 from 0 to 1."""
    return np.random.default_rng(seed).random(shape, np.float32)


def integers(stop: int, *shape: int, dtype: Any = np.int32) -> Any:
    return np.random.default_rng(stop).integers(stop, size=shape, dtype=dtype)
