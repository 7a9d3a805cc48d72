"""Byte strings of a bounded length, in registers: the elements of arrays such as those of "S8"."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial, reduce

import numpy as np

from lanewise.compiler import ir, limits
from lanewise.compiler.frontend.core import Context, SourceError, Value, messages, method
from lanewise.compiler.frontend.core.dtypes import DType, strong
from lanewise.compiler.frontend.core.numbers import Number, boolean, integer
from lanewise.compiler.frontend.core.symbols import MIRRORED, OPCODES
from lanewise.compiler.frontend.core.values import (
    HostObject,
    Iterator,
    PythonBuffer,
    Slice,
    Static,
    Tuple,
)
from lanewise.compiler.frontend.operations import indexing, operators
from lanewise.compiler.frontend.prelude import sequences
from lanewise.compiler.frontend.scalars import operands
from lanewise.compiler.frontend.scalars.constants import at_compile_time
from lanewise.compiler.frontend.scalars.encoded import Encoded
from lanewise.compiler.ir import ops
from lanewise.compiler.ir.builder import Builder
from lanewise.compiler.ir.folding import constant

_ZERO = constant(ir.U8, 0)


@dataclass(eq=False)
class Bytes(Encoded):
    """The words from `length` on are 0."""

    length: ir.Value

    families = ("S",)
    hint = "A kernel can compare, index, slice and loop over bytes."

    @classmethod
    def from_words(cls, cx: Context, dtype: DType, words: tuple[ir.Value, ...]) -> Bytes:
        """NumPy drops an element's trailing zeros."""
        b, length = cx.b, integer(0).value
        for count, chunk in enumerate(_chunks(b, words), 1):
            zeros = b.cast(b.shr(b.unary(ops.TRAILING_ZEROS, chunk), 3), ir.I64)
            length = b.select(b.ne(chunk, 0), b.sub(8 * count, zeros), length)
        return cls(dtype, words, length)

    @classmethod
    def convert(cls, cx: Context, value: Value, dtype: DType, is_cast: bool) -> Bytes | None:
        if isinstance(value, Static) and isinstance(value.object, str):
            value = at_compile_time(cx, str.encode, value, Static("ascii"))
        found = bytes_of(cx, value, dtype.itemsize)
        return found and cls.from_words(cx, dtype, found.padded(dtype.itemsize))

    def padded(self, width: int) -> tuple[ir.Value, ...]:
        return (self.words + (_ZERO,) * width)[:width]

    def join(self, cx: Context, other: Value) -> Value | None:
        return join(cx, self, other)

    def coerce(self, cx: Context, value: Value) -> list[ir.Value]:
        found = bytes_of(cx, value, len(self.words))
        assert found
        return [*found.padded(len(self.words)), found.length]

    def truth(self, cx: Context) -> ir.Value:
        return cx.b.ne(self.length, 0)

    def compare(self, cx: Context, name: str, x: Value, y: Value) -> Value | None:
        if not (other := bytes_of(cx, y if x is self else x, len(self.words) + 1)):
            return None
        name, b = name if x is self else MIRRORED[name], cx.b
        first, second = (other, self) if name in ("gt", "ge") else (self, other)
        opcode = OPCODES[MIRRORED[name] if name in ("gt", "ge") else name]
        width = max(len(self.words), len(other.words))
        result = b.binary(opcode, first.length, second.length)
        chunks = [_chunks(b, each.padded(width))[::-1] for each in (first, second)]
        for p, q in zip(*chunks, strict=True):
            result = b.select(b.eq(p, q), result, b.binary(opcode, p, q))
        return boolean(result)

    def contains(self, cx: Context, item: Value) -> ir.Value | None:
        if not (part := bytes_of(cx, item, len(self.words) + 1)):
            return None
        return operators.truth(cx, cx.call(sequences.contains, self, part))

    def get_item(self, cx: Context, key: Value) -> Value:
        if not isinstance(key, Slice):
            return self._item(cx, indexing.checked_index(cx, key, integer(self.length), "bytes"))
        b, (start, length, step) = cx.b, indexing.resolve_slice(cx, key, self.length)
        count = len(self.words)
        stop = key.stop.fixed if isinstance(key.stop, Number) else None
        if stop is not None and stop >= 0 and isinstance(step, ir.Const) and step.value > 0:
            count = min(count, stop)
        cx.spend(count * len(self.words))
        places = [b.add(start, b.mul(step, index)) for index in range(count)]
        words = [b.select(b.lt(n, length), self._byte(cx, at), 0) for n, at in enumerate(places)]
        return make(tuple(words), length)

    def iterate(self, cx: Context) -> Iterator:
        return Iterator(self.length, partial(self._item, cx), held=(self,))

    def to_host(self) -> HostObject:
        words = [Number(strong(np.uint8), (word,)) for word in self.words]
        return messages.applied(_on_host, integer(self.length), *words)

    def _item(self, cx: Context, index: ir.Value) -> Number:
        return integer(cx.b.cast(self._byte(cx, index), ir.I64))

    def _byte(self, cx: Context, index: ir.Value) -> ir.Value:
        """Any byte, for an index that is out of range."""
        if isinstance(index, ir.Const):
            return self.words[int(index.value)] if 0 <= index.value < len(self.words) else _ZERO
        b, chunks = cx.b, _chunks(cx.b, self.words or (_ZERO,))
        index = b.select(b.binary(ops.BELOW, index, len(self.words)), index, 0)
        shift = b.cast(b.sub(56, b.shl(b.and_(index, 7), 3)), ir.U64)
        return b.cast(b.shr(operands.pick(cx, b.shr(index, 3), chunks), shift), ir.U8)


def _chunks(b: Builder, words: tuple[ir.Value, ...]) -> list[ir.Value]:
    """Eight bytes to an integer, the first highest, so that those are ordered as the bytes are."""
    placed = [b.shl(b.cast(word, ir.U64), 56 - 8 * (n % 8)) for n, word in enumerate(words)]
    return [reduce(b.or_, placed[start : start + 8]) for start in range(0, len(words), 8)]


def make(words: tuple[ir.Value, ...], length: ir.Value) -> Bytes:
    return Bytes(np.dtype(f"S{len(words)}"), words, length)


def bytes_of(cx: Context, value: Value, width: int) -> Bytes | None:
    """The value in registers. Only its first `width` bytes are needed."""
    if isinstance(value, Static) and isinstance(value.object, bytes):
        head = value.object[:width]
        return make(tuple(constant(ir.U8, byte) for byte in head), integer(len(head)).value)
    if isinstance(value, PythonBuffer) and value.holds_bytes:
        items = [cx.call(sequences.byte_or_zero, value.array, integer(k)) for k in range(width)]
        length = cx.b.binary(ops.MIN, value.array.shape[0], width)
        return make(tuple(item.split()[0] for item in items), length)
    return value if isinstance(value, Bytes) else None


def join(cx: Context, a: Value, b: Value) -> Value | None:
    if isinstance(a, PythonBuffer) or isinstance(b, PythonBuffer):
        return None
    first, second = (bytes_of(cx, x, limits.ELEMENT_BYTES + 1) for x in (a, b))
    if not (first and second):
        return None
    width = max(len(first.words), len(second.words))
    if isinstance(a, Bytes) and width == len(a.words):
        return a
    return make(first.padded(width), first.length) if width <= limits.ELEMENT_BYTES else None


def _has_affix(at_end: bool, cx: Context, text: Bytes, affix: Value, /) -> Value:
    b, found = cx.b, boolean(False).value
    for each in affix.items if isinstance(affix, Tuple) else [affix]:
        if not (part := bytes_of(cx, each, len(text.words) + 1)):
            raise SourceError(TypeError, f"bytes can't start or end with {each.describe()}")
        if at_end:
            start = integer(b.sub(text.length, part.length))
            holds = operators.truth(cx, cx.call(sequences.has_at, text, start, part))
        else:  # the usual case needs no run-time index
            pairs = enumerate(zip(text.words, part.words, strict=False))
            tests = [b.or_(b.le(part.length, n), b.eq(p, q)) for n, (p, q) in pairs]
            holds = reduce(b.and_, tests, b.le(part.length, text.length))
        found = b.or_(found, holds)
    return boolean(found)


method(Bytes, "startswith")(partial(_has_affix, False))
method(Bytes, "endswith")(partial(_has_affix, True))


def _on_host(length: int, *words: int) -> bytes:
    return bytes(words[:length])
