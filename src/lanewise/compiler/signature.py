"""What a kernel is compiled for: its arguments' types, its kind of launch and its options.

Arguments are flattened as JAX flattens a pytree. The *leaves* are the scalars and arrays inside
tuples and dataclasses, numbered from 0 across all the arguments, depth first. A constant isn't a
leaf, as nothing of it is passed at run time.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from lanewise._contract import Variant as Variant
from lanewise.compiler.constant_keys import constant_key
from lanewise.compiler.prologue import History

if TYPE_CHECKING:
    from lanewise.compiler.code import Parameter


@dataclass(frozen=True)
class ScalarType:
    """A number. Python's own are weak, with the dtypes bool, int64, float64 and complex128."""

    dtype: np.dtype[Any]
    weak: bool = False


@dataclass(frozen=True)
class ArrayType:
    """A strided array."""

    dtype: np.dtype[Any]
    ndim: int
    unit_axis: int | None = None
    """An axis along which the elements are known to be adjacent."""
    aligned: bool = True
    """Whether the address and the strides are multiples of `dtype.alignment`."""


@dataclass(frozen=True)
class CompoundType:
    """A tuple, a list, a named tuple, a dataclass or a record scalar (of the kind `np.void`)."""

    kind: type
    names: tuple[str, ...] | None
    """The fields' names; a plain tuple has none."""
    items: tuple[ArgumentType, ...]
    unpassed: frozenset[str] = frozenset()
    """The instance's attributes that aren't fields."""


class BufferType(CompoundType):
    """`bytes`, a `memoryview` or its like. Its one item is the array, read as Python's numbers."""


@dataclass(frozen=True)
class ConstantType:
    """A value to specialise on: `None`, a str, an enum's member, a function or any `Const`."""

    value: object = field(compare=False)
    key: object = field(init=False, repr=False)
    """Unlike `value`, it keeps no object alive."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "key", constant_key(self.value))


def is_float8(dtype: np.dtype[Any]) -> bool:
    """By name, so that other programs needn't import ml_dtypes."""
    return dtype.itemsize == 1 and dtype.name.startswith("float8_")


def is_time(dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "Mm" and dtype.isnative


ArgumentType: TypeAlias = ScalarType | ArrayType | CompoundType | ConstantType


def flatten(types: Iterable[ArgumentType]) -> Iterator[ScalarType | ArrayType | ConstantType]:
    """The leaves and the constants, depth first."""
    for each in types:
        yield from flatten(each.items) if isinstance(each, CompoundType) else [each]


ANY_LAUNCH = Variant.GENERAL | Variant.OVERLAPPING

Words: TypeAlias = Callable[["Parameter"], int | None]
"""Gives the value of a parameter word in one launch, as an int64, or `None` if it isn't known."""


@dataclass(frozen=True)
class Signature:
    """The type of each of the function's parameters, in order, and the kind of launch."""

    arguments: tuple[ArgumentType, ...]
    rank: int | None
    """The number of axes given to `over`, or `None` for a launch in groups."""
    variant: Variant = Variant.USUAL
    words: Words | None = field(default=None, compare=False)
    """The words of the launch that asks for the code, which its assumptions should allow."""
    history: History | None = field(default=None, compare=False)
    """What tells the globals that keep changing. Without it, all are constants."""
    passes_tables: bool = False
    """Whether the launch may write a NumPy global through an argument, so that none is constant."""


@dataclass(frozen=True)
class Options:
    """The arguments of `@kernel`."""

    name: str
    checks: bool = True
    wraparound: bool = True
    fast_math: bool = False
    unsafe_fp_atomics: bool = False
    fuse: bool | None = None
    """By default, only the multiplies in sums of products fuse with their adds."""
    atomic_updates: bool = True
    floats: type[np.float32 | np.float64] | None = None
    """The precision of Python's floats. `None` is float64 too, with a warning where it is slow."""
    rules: object = None
    """The front end's `Rules`, for a dialect. `@kernel` has no such argument."""

    @property
    def fuses_all(self) -> bool:
        return self.fast_math if self.fuse is None else self.fuse
