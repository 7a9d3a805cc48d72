"""Works out, while compiling, the pure operations whose results are known."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from lanewise.compiler.ir import BOOL, F32, F64, FITS, Const, Op, Type, Value

_EXACT: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "neg": operator.neg,
    "abs": abs,
    "min": min,
    "max": max,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "eq": operator.eq,
    "ne": operator.ne,
    "lt": operator.lt,
    "le": operator.le,
    "floordiv": lambda a, b: a // b if b else 0,
    "mod": lambda a, b: a % b if b else 0,
    "below": lambda i, n: 0 <= i < n,
    "wrap": lambda i, n: i + n if i < 0 else i,
}


def constant(type: Type, value: Any) -> Const:
    """`value` converted to `type`, as a cast would."""
    if type is BOOL:
        return Const(type, bool(value))
    if type.kind == "f":
        with np.errstate(all="ignore"):
            return Const(type, float(np.float32(value) if type is F32 else value))
    if isinstance(value, float):
        least, greatest = type.bounds
        return Const(type, 0 if math.isnan(value) else int(min(max(value, least), greatest)))
    return Const(type, type.wrap(int(value)))


def fold(name: str, type: Type, args: tuple[Value, ...]) -> Value | None:
    """The operation's result, if it is a constant or a value that exists already."""
    values = [arg.value for arg in args if isinstance(arg, Const)]
    if len(values) == len(args) and (result := _evaluate(name, type, args[0].type, values)):
        return result
    if name == "select":
        return _fold_select(*args)
    if name in ("cast", "bitcast"):
        return _fold_cast(name, type, args[0])
    if name == "abs" and type.kind == "u":  # the targets' own `abs` takes the top bit for a sign
        return args[0]
    if len(args) == 2 and args[0].type.kind in "biu":
        return _fold_integers(name, type, *args)
    return None


def _evaluate(name: str, type: Type, source: Type, values: list[Any]) -> Const | None:
    if name in _EXACT:
        return constant(type, _EXACT[name](*values))
    if name in FITS:
        a, b = values
        result = a << b % source.bits if name == "shl_fits" else _EXACT[FITS[name]](a, b)
        return Const(BOOL, source.wrap(result) == result)
    if name in ("shl", "shr"):
        shift = operator.lshift if name == "shl" else operator.rshift
        return constant(type, shift(values[0], values[1] % type.bits))
    with np.errstate(all="ignore"):
        if name == "div":
            return constant(type, np.float64(values[0]) / values[1])
        if name == "cast":
            number = np.array(values[0], _dtype(source))
            return constant(type, number.astype(_dtype(type)) if type.kind == "f" else values[0])
        if name == "bitcast":
            result = np.array(values[0], _dtype(source)).view(_dtype(type)).item()
            # Going through a Python float could change a NaN's bits.
            return None if math.isnan(result) else Const(type, result)
        if name == "to_half":
            return Const(type, int(np.float16(values[0]).view(np.uint16)))
        if name == "from_half" and values[0] & 0x7FFF <= 0x7C00:
            return Const(type, float(np.uint16(values[0]).view(np.float16)))
    return None


def _dtype(type: Type) -> np.dtype[Any]:
    return np.dtype(f"{type.kind}{type.size}")


def _fold_select(condition: Value, chosen: Value, other: Value) -> Value | None:
    if isinstance(condition, Const):
        return chosen if condition.value else other
    if chosen.type is BOOL and _is(chosen, True) and _is(other, False):
        return condition
    return chosen if same(chosen, other) else None


def _fold_cast(name: str, type: Type, value: Value) -> Value | None:
    if value.type is type:
        return value
    if isinstance(value, Op) and value.name == name and value.args[0].type is type:
        widened = value.type.bits >= type.bits and value.type.is_integer and type.kind in "biu"
        if name == "bitcast" or widened or (type is F32 and value.type is F64):
            return value.args[0]
    return None


def _fold_integers(name: str, type: Type, a: Value, b: Value) -> Value | None:
    if name in ("add", "mul", "and", "or", "xor") and isinstance(a, Const):
        a, b = b, a
    if a is b and name in ("eq", "ne", "lt", "le"):
        return Const(BOOL, name in ("eq", "le"))
    if not isinstance(b, Const):
        return None
    ones = a.type.wrap(-1)
    if b.value == {"mul": 1, "floordiv": 1, "and": ones}.get(name):
        return a
    if b.value == 0 and name in ("add", "sub", "or", "xor", "shl", "shr"):
        return a
    if b.value == {"mul": 0, "and": 0, "or": ones}.get(name):
        return b
    if name == "xor" and isinstance(a, Op) and a.name == "xor" and same(a.args[1], b):
        return a.args[0]
    return None


def identity(value: Value) -> Hashable:
    """A key that constants with the same bits share."""
    return (value.type, repr(value.value)) if isinstance(value, Const) else value


def same(a: Value, b: Value) -> bool:
    return identity(a) == identity(b)


def _is(value: Value, number: int) -> bool:
    return isinstance(value, Const) and value.value == number
