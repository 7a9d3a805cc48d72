"""Chooses the variant of a kernel to compile first, and shows the compiler the launch's values."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from lanewise._native import Launch
from lanewise.compiler.code import Parameter, Source, word_of_scalar
from lanewise.compiler.signature import Signature, Variant, Words

COARSENED_THREADS = 2**16
"""A thread takes several indices only if that leaves this many threads, to fill the device."""

MISSES = 2
"""After a launch breaks an assumption, others are tried this many times before general code."""

_USUAL_WIDTH = 4
_WIDE_ROW = 64


def large_size() -> int:
    """The least size of a launch that is worth compiling a coarsened variant for."""
    return _USUAL_WIDTH * COARSENED_THREADS


def first(signature: Signature, launch: Launch | None, leaves: Sequence[Any]) -> Signature:
    """For the first launch with some types."""
    is_coarsened = bool(launch and signature.rank and math.prod(launch._sizes[0]) >= large_size())
    variant = Variant.COARSENED if is_coarsened else Variant.USUAL
    return replace(signature, variant=variant, words=words_of(launch, leaves))


def ahead(signature: Signature, launch: Launch | None, leaves: Sequence[Any]) -> Signature:
    """For `.compile`, whose result may be launched with any size, and shouldn't compile again."""
    signature = first(signature, launch, leaves)
    if launch and signature.rank and launch._sizes[0][0] >= _WIDE_ROW:
        return replace(signature, variant=Variant.COARSENED)
    return signature


def words_of(launch: Launch | None, leaves: Sequence[Any]) -> Words:
    """The values that C++ will pack. It holds no array, as a compile's garbage keeps it alive."""
    shapes = [getattr(leaf, "shape", None) for leaf in leaves]
    strides = [getattr(leaf, "strides", None) for leaf in leaves]
    scalars = list(map(word_of_scalar, leaves))
    sizes = launch._sizes if launch else None
    extent = launch._shape if launch and launch._rank >= 0 else ()

    def word(parameter: Parameter) -> int | None:
        source, leaf, axis = parameter
        if source in (Source.SHAPE, Source.STRIDE) and leaf < len(shapes):
            axes = (shapes if source is Source.SHAPE else strides)[leaf]
            return None if axes is None else int(axes[axis])
        if source is Source.VALUE and leaf < len(scalars):
            return scalars[leaf]
        if sizes is None:
            return None
        if source is Source.EXTENT:
            return int(np.asarray(extent).flat[axis])
        groups, group, shared_bytes = sizes
        if source in (Source.GROUPS, Source.GROUP_SIZE):
            return (groups if source is Source.GROUPS else group)[axis]
        return shared_bytes if source is Source.SHARED_BYTES else None

    return word
