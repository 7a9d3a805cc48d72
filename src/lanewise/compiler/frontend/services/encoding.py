"""Cuts numbers into the 32-bit words that messages carry, and puts them together again."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from lanewise.compiler import ir, limits
from lanewise.compiler.code import Setting, Source
from lanewise.compiler.frontend.core.context import Context
from lanewise.compiler.frontend.core.errors import SourceError
from lanewise.compiler.frontend.core.numbers import integer
from lanewise.compiler.frontend.core.values import Tuple, Value
from lanewise.compiler.frontend.scalars import operands
from lanewise.compiler.hostcall_requests import Request


def register(cx: Context, request: Request) -> Value:
    """The host's number for it. As that is no constant, many requests can share one function."""
    cx.sites.requests.append(request)
    first = cx.b.parameter(Source.SETTING, axis=Setting.FIRST_REQUEST.value)
    return integer(cx.b.add(first, len(cx.sites.requests)))


def layout(types: Sequence[ir.Type], what: str) -> str:
    """The format in which `struct` reads and writes the words of these values."""
    if len(types) > limits.MESSAGE_VALUES:
        count = f"{len(types)} run-time numbers, and the limit is {limits.MESSAGE_VALUES}"
        raise SourceError(ValueError, f"{what} has {count}")
    return "<" + "".join(map(_code, types))


def _code(type: ir.Type) -> str:
    if type.kind == "f":
        return "d" if type is ir.F64 else "f"
    letter = "q" if type.bits == 64 else "i"
    return letter if type.kind == "i" else letter.upper()


def words_of(cx: Context, values: Sequence[ir.Value]) -> Tuple:
    b, words = cx.b, []
    for value in map(b.widened, values):
        if value.type.kind == "f":
            value = b.bitcast(value, ir.NUMBERS["u", value.type.bits])
        bits = b.cast(value, ir.I64)
        halves = (bits, b.shr(bits, 32)) if value.type.bits == 64 else (bits,)
        words += [integer(b.and_(half, 2**32 - 1)) for half in halves]
    return Tuple(tuple(words))


def from_words(cx: Context, type: ir.Type, words: Iterator[Value]) -> ir.Value:
    b, bits = cx.b, operands.int64(cx, next(words), "a word")
    if type.bits == 64:
        bits = b.or_(bits, b.shl(operands.int64(cx, next(words), "a word"), 32))
    if type.kind == "f":
        sent = ir.F64 if type is ir.F64 else ir.F32
        return b.cast(b.bitcast(b.cast(bits, ir.NUMBERS["u", sent.bits]), sent), type)
    return b.cast(bits, type)
