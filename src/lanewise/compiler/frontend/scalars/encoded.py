"""Scalars that aren't the IR's numbers: times, float8, bytes, and a record's other fields.

Each is held as the integers that memory has. `kinds/` has a subclass for each family of dtypes.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar

import numpy as np

from lanewise.compiler import ir, limits
from lanewise.compiler.frontend.core import Context, SourceError, Value, dtypes, messages
from lanewise.compiler.frontend.core.dtypes import DType
from lanewise.compiler.frontend.core.numbers import Number, integer
from lanewise.compiler.frontend.core.values import Array, HostObject, Static, Tuple
from lanewise.compiler.frontend.scalars import memory, operands
from lanewise.compiler.frontend.scalars.conversion import cast
from lanewise.compiler.ir.folding import constant

_FAMILIES: dict[str, type[Encoded]] = {}


@dataclass(eq=False)
class Encoded(Value):
    """By itself, it can only be moved and shown."""

    dtype: DType
    words: tuple[ir.Value, ...]

    strict_equality = True
    families: ClassVar[tuple[str, ...]] = ()
    """The dtypes that a subclass stands for: NumPy's kinds, or "float8"."""

    def __init_subclass__(cls) -> None:
        _FAMILIES.update(dict.fromkeys(cls.families, cls))

    @classmethod
    def from_words(cls, cx: Context, dtype: DType, words: tuple[ir.Value, ...]) -> Encoded:
        return cls(dtype, words)

    @classmethod
    def convert(cls, cx: Context, value: Value, dtype: DType, is_cast: bool) -> Encoded | None:
        """As a store does, or `astype` if `is_cast`. It declines with None."""
        return None

    @property
    def raw(self) -> Number:
        """Its one word."""
        return Number(dtypes.strong(word_of(self.dtype)), self.words)

    def to_number(self, cx: Context) -> Number | None:
        """The number that `astype` converts."""
        return self.as_number(cx)

    def describe(self) -> str:
        return str(self.dtype)

    def python_type(self) -> Any:
        return self.dtype.type

    def get_attribute(self, cx: Context, name: str) -> Value | None:
        sizes = {
            "itemsize": self.dtype.itemsize,
            "nbytes": self.dtype.itemsize,
            "size": 1,
            "ndim": 0,
        }
        if name in sizes:
            return integer(sizes[name])
        return {"dtype": Static(self.dtype), "shape": Tuple(())}.get(name)

    def to_host(self) -> HostObject:
        type = dtypes.strong(word_of(self.dtype))
        words = [Number(type, (word,)) for word in self.words]
        return messages.applied(partial(_on_host, self.dtype), *words)


def word_of(dtype: DType) -> DType:
    return np.dtype(np.int64 if dtypes.is_time(dtype) else np.uint8)


def make(cx: Context, dtype: DType, *words: ir.Value) -> Encoded:
    return _family(dtype).from_words(cx, dtype, words)


def literal(cx: Context, scalar: Any) -> Encoded:
    word = word_of(scalar.dtype)
    words = np.frombuffer(scalar.tobytes(), word).tolist()
    return make(cx, scalar.dtype, *[constant(dtypes.register_type(word), x) for x in words])


def convert(cx: Context, value: Value, dtype: DType, is_cast: bool = False) -> Encoded:
    value = scalar(cx, value) or value
    if isinstance(value, Encoded) and value.dtype == dtype:
        return value
    if found := _family(dtype).convert(cx, value, dtype, is_cast):
        return found
    raise SourceError(TypeError, f"{value.describe()} can't become {dtype} in a kernel")


def astype(cx: Context, value: Value, dtype: DType) -> Value:
    """Convert a scalar of any dtype to any other."""
    if dtypes.is_encoded(dtype):
        return convert(cx, value, dtype, is_cast=True)
    number = value.to_number(cx) if isinstance(value, Encoded) else None
    return cast(
        cx, number or operands.number(cx, value, f"what becomes {dtype}"), dtypes.strong(dtype)
    )


def scalar(cx: Context, value: Value) -> Number | Encoded | None:
    """The scalar that a value stands for in an operation."""
    if isinstance(value, Array) and not value.shape and not value.is_record:
        value = read(cx, value)
    return value if isinstance(value, Encoded) else value.as_number(cx)


def read(cx: Context, element: Array) -> Value:
    """Load an element of any dtype but a record's."""
    if not dtypes.is_encoded(element.dtype):
        return memory.load(cx, element)
    return make(cx, element.dtype, *[memory.load(cx, x).value for x in words_in(cx, element)])


def store(cx: Context, element: Array, value: Value) -> None:
    """Store in an element of any dtype but a record's."""
    if not dtypes.is_encoded(element.dtype):
        return memory.store(cx, element, operands.number(cx, value, "what is stored"))
    targets, converted = words_in(cx, element), convert(cx, value, element.dtype)
    for target, word in zip(targets, converted.words, strict=True):
        memory.store(cx, target, Number(dtypes.strong(target.dtype), (word,)))


def words_in(cx: Context, element: Array) -> list[Array]:
    size, word = element.dtype.itemsize, word_of(element.dtype)
    if size > limits.ELEMENT_BYTES:
        problem = (
            f"an element of {element.dtype} is above the limit of {limits.ELEMENT_BYTES} bytes"
        )
        raise SourceError(ValueError, problem, "Pass the array's .view(np.uint8), and loop.")
    offsets = [cx.b.add(element.offset, start) for start in range(0, size, word.itemsize)]
    return [replace(element, dtype=word, offset=offset) for offset in offsets]


def _family(dtype: DType) -> type[Encoded]:
    name = "float8" if dtypes.is_float8(dtype) else dtype.kind
    return _FAMILIES.get(name, Encoded) if dtype.isnative else Encoded


def _on_host(dtype: DType, *words: int) -> object:
    return np.array(words, word_of(dtype)).view(dtype)[0]
