"""Converts a value to the kind of operand that is needed, or raises an error that names it."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from lanewise.compiler import ir
from lanewise.compiler.frontend.core import Context, SourceError, Value
from lanewise.compiler.frontend.core.dtypes import INT
from lanewise.compiler.frontend.core.numbers import Number
from lanewise.compiler.frontend.core.values import Array
from lanewise.compiler.frontend.scalars.conversion import convert
from lanewise.compiler.ir import ops
from lanewise.compiler.ir.folding import same

_SELECTS = 4
"""Above this many constants, a lookup table is cheaper than a chain of selects."""


def number(cx: Context, value: Value, role: str) -> Number:
    if found := value.as_number(cx):
        return found
    fix = "Index it, or reduce it as with .sum()." if isinstance(value, Array) else value.hint
    raise SourceError(TypeError, f"{role} must be a number, not {value.describe()}", fix)


def whole_number(cx: Context, value: Value, role: str) -> Number:
    found = value.as_number(cx)
    if not found or found.kind not in "biu":
        fix = "Convert it with int(), or divide with //." if found else ""
        raise SourceError(TypeError, f"{role} must be an integer, not {value.describe()}", fix)
    return found


def int64(cx: Context, value: Value, role: str) -> ir.Value:
    return convert(cx, whole_number(cx, value, role), INT).value


def array(value: Value, role: str) -> Array:
    if not isinstance(value, Array):
        raise SourceError(TypeError, f"{role} must be an array, not {value.describe()}")
    return value


def pick(cx: Context, index: ir.Value, options: Sequence[ir.Value]) -> ir.Value:
    """`options[index]`, for an index that is known to be in range."""
    b, type = cx.b, options[0].type
    if all(same(option, options[0]) for option in options):
        return options[0]
    known = [option.value for option in options if isinstance(option, ir.Const)]
    if len(known) == len(options) > _SELECTS:
        stored = ir.U8 if type is ir.BOOL else ir.F32 if type in ir.HALVES else type
        contents = np.array(known, f"{stored.kind}{stored.size}").tobytes()
        table = b.input(ops.CONSTANT_TABLE, contents, ir.GLOBAL)
        access = ir.Access(frozenset(), stored.size)
        return b.cast(b.op(ops.LOAD, stored, table, b.mul(index, stored.size), attr=access), type)
    result = options[0]
    for position, option in enumerate(options[1:], 1):
        result = b.select(b.eq(index, position), option, result)
    return result
